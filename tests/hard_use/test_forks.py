"""A child can use the CPU whatever its parent was doing, and is told why it cannot use its parent's GPU."""

import pytest
from processes import printed_by

PRELUDE = """
import gc, os, signal, sys, threading, numpy as np, cubejit as cj

@cj.kernel
def meet(arrived):  # ends only if two threads run it
    cj.atomic.add(arrived, 0, 1)
    while cj.atomic.load(arrived, 0) < 2:
        pass

@cj.kernel
def add(x, amount: cj.Const):
    x[cj.ABSOLUTE_POS] += amount()

def in_child(work):
    if not os.fork():
        signal.alarm(60)
        work()
        sys.stdout.flush()
        os._exit(7)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
"""


def test_the_pool_works_in_a_child_and_goes_on_in_the_parent(tmp_path):
    script = """
def launch():
    for _ in range(3):
        meet[2, 1](arrived := np.zeros(1, np.int32))
    print(arrived[0], flush=True)

launch()
in_child(lambda: (launch(), in_child(launch)))
launch()
"""
    assert printed_by(PRELUDE + script, tmp_path).split() == ["2"] * 4


def test_a_child_compiles_the_kernel_that_another_thread_was_compiling(tmp_path):
    script = """
parent, (tracing, signal_tracing), (forked, signal_forked) = os.getpid(), os.pipe(), os.pipe()

def amount():
    if os.getpid() == parent:
        os.write(signal_tracing, b"!")
        os.read(forked, 1)
    return 5

def launch():
    add.over(1)(x := np.zeros(1, np.int32), amount)
    print(x[0], gc.isenabled(), flush=True)

threading.Thread(target=launch).start()
os.read(tracing, 1)
in_child(launch)
os.write(signal_forked, b"!")
"""
    assert printed_by(PRELUDE + script, tmp_path) == "5 True\n" * 2


@pytest.mark.parametrize(
    "is_the_moment",
    [
        "'reductions' in frame.f_code.co_filename",
        "frame.f_globals['__name__'] == 'llvmlite.binding.module'",
        "frame.f_back and isinstance(frame.f_back.f_locals.get('self'), functools.cached_property)",
    ],
    ids=["our import", "LLVM's import", "a cached property"],
)
def test_a_child_does_not_wait_for_what_another_thread_had_begun(tmp_path, is_the_moment):
    script = f"""
import functools
begun, forked = threading.Event(), threading.Event()

def pause(frame, event, arg):
    if event == "call" and {is_the_moment}:
        sys.setprofile(None)
        begun.set()
        forked.wait()

def add_up():
    print(cj.ops.sum(np.arange(5)), flush=True)

threading.setprofile(pause)
(thread := threading.Thread(target=add_up, daemon=True)).start()
begun.wait()
threading.setprofile(None)
in_child(add_up)
forked.set()
thread.join()
"""
    assert printed_by(PRELUDE + script, tmp_path).split() == ["10"] * 2


def test_a_child_is_refused_its_parents_gpu_and_has_the_cpu(gpu, tmp_path):
    script = """
gpu, one = cj.device(sys.argv[1]), lambda: 1
x, spare = gpu.zeros(4, cj.i32), [gpu.zeros(4)]
for _ in range(3):
    add.over(4)(x, one)

def child():
    for use in lambda: add.over(4)(x, one), lambda: gpu.zeros(4), x.numpy, gpu.sync:
        try:
            use()
        except cj.LaunchError as error:
            print("spawn" in str(error) or error)
    spare.clear()
    host = np.zeros(4, np.int32)
    for _ in range(3):
        add.over(4)(host, one)
    print(host[0])

in_child(child)
add.over(4)(x, one)
print(x.numpy()[0])
"""
    assert printed_by(PRELUDE + script, tmp_path, gpu).split() == ["True"] * 4 + ["3", "4"]
