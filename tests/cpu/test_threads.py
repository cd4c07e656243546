"""The pool, and what a process may do around it."""

import gc
import os
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cubejit as cj
from cubejit.backends import cpu as backend


@cj.kernel
def count_up(steps, out):
    for _ in range(steps):
        out[cj.ABSOLUTE_POS] += 1


def run_script(tmp_path, text):
    (tmp_path / "script.py").write_text(text)
    env = {**os.environ, "CUBEJIT_THREADS": "3"}
    return subprocess.run(
        [sys.executable, tmp_path / "script.py"], env=env, capture_output=True, text=True, timeout=100
    )


def test_two_cubes_run_at_once(threaded):
    @cj.kernel
    def meet(arrived):
        cj.atomic.add(arrived, 0, 1)
        while cj.atomic.load(arrived, 0) < 2:
            pass

    for pause in 0, 0.05, 0:  # with the helpers awake and asleep
        time.sleep(pause)
        arrived = np.zeros(1, np.int32)
        meet[2, 1](arrived)
        assert arrived[0] == 2


def test_python_threads_launch_together_and_get_their_own_errors(threaded):
    def launch_many(n):
        out = np.zeros(n, np.int32)
        with threaded:
            for _ in range(100):
                count_up.over(n)(2, out)
                with pytest.raises(cj.BoundsError, match=f"Index {n} "):
                    count_up.over(n + 1)(1, out)
        return set(out.tolist())

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(launch_many, [10, 5000, 50_000, 100_001])) == [{300}] * 4


def test_fork_and_interrupt(tmp_path):
    script = """
import os, signal, numpy as np, cubejit as cj

@cj.kernel
def meet(arrived):
    cj.atomic.add(arrived, 0, 1)
    while cj.atomic.load(arrived, 0) < 2:
        pass

@cj.kernel
def spin(out):
    cj.atomic.add(out, 1, 1)
    while cj.atomic.load(out, 1) < 2:
        pass
    while cj.CUBE_POS == 1 and out[0] != 1:  # on a helper, while the caller sleeps
        out[0] += 2

@cj.kernel
def endless(out):
    if cj.ABSOLUTE_POS % 1000 == 1001 + out[0]:
        out[1] = 1

meet[2, 1](np.zeros(1, np.int32))
if not os.fork():
    meet[2, 1](np.zeros(1, np.int32))
    os._exit(7)
print(os.waitstatus_to_exitcode(os.wait()[1]))

signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.5)
try:
    endless.over(2**50)(np.zeros(2, np.int32))
except KeyboardInterrupt:
    print("interrupted")
signal.setitimer(signal.ITIMER_REAL, 0.5)
try:
    spin[2, 1](np.zeros(2, np.int32))
except KeyboardInterrupt:
    print("interrupted in a loop")
meet[2, 1](np.zeros(1, np.int32))
"""
    result = run_script(tmp_path, script)
    assert (result.stdout, result.returncode) == ("7\ninterrupted\ninterrupted in a loop\n", 0), result.stderr


@pytest.mark.parametrize("setting", ["0", "-1", "two", "99999"])
def test_a_bad_thread_count_is_refused(monkeypatch, setting):
    monkeypatch.setenv("CUBEJIT_THREADS", setting)
    with pytest.raises(cj.LaunchError, match="CUBEJIT_THREADS"):
        backend.open_device("cpu")


def test_the_thread_count_can_be_set(monkeypatch):
    monkeypatch.setenv("CUBEJIT_THREADS", "5")
    assert backend.open_device("cpu").target.processors == 5


def test_code_is_unloaded_with_its_executable(threaded):
    program = cj.ir.Program("empty", cj.ir.Over(0, small=True))
    cj.ir.Builder(program.body, cj.errors.Line(__file__, 1)).op(cj.ir.ops.YIELD)
    source = threaded.compiler.generate(program)
    executable = threaded.load(source, threaded.compiler.assemble(source))
    executable.launch([], [], 0)
    library = weakref.ref(executable._library)
    del executable
    gc.collect()
    assert library() is None


def test_a_long_log_is_cut_with_a_warning(threaded, capsys):
    @cj.kernel
    def chatter():
        print(*[cj.ABSOLUTE_POS] * 63)

    chatter.over(20_000)()
    printed, warned = capsys.readouterr()
    assert len(printed.splitlines()) == (1 << 20) // 64
    assert "left out" in warned
