"""Memory stays bounded, and running out of it does no harm. `benchmarks/hard_use.py` has the full sizes."""

import sys

import numpy as np
import pytest
from memory_use import add_constant, bytes_in_use, launch_different_kernels, new_kernel
from processes import printed_by

import cubejit as cj
from cubejit.backends.cpu import jit
from cubejit.backends.streams import device as streams
from cubejit.backends.wgpu import device as wgpu
from cubejit.runtime import cache, kernels

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it asks glibc and /proc")


@pytest.fixture(params=["cpu", "wgpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def real(request):
    """Each device that runs its own code."""
    return request.getfixturevalue("webgpu") if request.param == "wgpu" else cj.device(request.param)


def test_different_kernels_leave_nothing_behind(real, monkeypatch):
    # Caches so small that a few kernels fill them.
    monkeypatch.setattr(cache, "_binaries", cache.Recent(1))
    monkeypatch.setattr(kernels, "VARIANTS_KEPT", 1)
    monkeypatch.setattr(streams, "_UNUSED_MODULES", 0)
    monkeypatch.setattr(wgpu, "_UNUSED_KERNELS", 0)
    x, varied, count = real.zeros(4, cj.i32), cj.kernel(add_constant.function), 2 * jit.LIBRARIES_PER_LINKER

    def use_after(first):
        for numbers in range(first, first + count - 2), [first + count - 2], [first + count - 1]:
            launch_different_kernels(x, numbers, varied)
            real.sync()
            used = bytes_in_use()  # it collects the kernels that the next load unloads
        return used

    growth = np.diff([use_after(turn * count) for turn in range(3)])
    assert growth.min() / count < 6000
    assert (x.numpy() == 3 * sum(range(3 * count))).all()


def test_launches_leave_nothing_behind(real):
    @cj.host_function(writes="x")
    def with_scratch(x):
        add.over(4)(real.zeros(4, cj.i32))
        add.over(4)(x)

    def use_after(count):
        for k in range(count):
            add.over(4)(x)
            if k % 10 == 0:
                with_scratch(x)
        real.sync()
        return bytes_in_use()

    add, x, count = new_kernel(1), real.zeros(4, cj.i32), 2000
    growth = np.diff([use_after(count) for _ in range(12)])
    assert growth.min() / count < 4  # a driver's pools may grow now and then; a leak does every time
    assert (x.numpy() == 12 * (count + count // 10)).all()


def test_an_allocation_that_cannot_fit_leaves_the_device_usable(real):
    x = real.zeros(4, cj.i32)
    for allocate in real.empty, real.zeros, lambda size: cj.ops.contiguous(np.broadcast_to(0, size)):
        with pytest.raises(MemoryError), real:
            allocate(1 << 50)
        add_constant.over(4)(x, 1)
    assert (x.numpy() == 3).all()


FILLING = """
import resource, sys, numpy as np, cubejit as cj

@cj.kernel
def add(x):
    x[cj.ABSOLUTE_POS] += 1

@cj.kernel
def with_large_arrays(x):
    own = cj.local(100_000, cj.i32)
    own[x[0]] = 1
    cj.sync_cube()
    x[1] = own[x[0]]

def launch_large():
    with_large_arrays[1, 1024](np.zeros(2, np.int32))

device, held = cj.device(sys.argv[1]), []
x = device.zeros(4, cj.i32)
for _ in range(3):
    add.over(4)(x)
    launch_large()
x.numpy()
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + (300 << 20),) * 2)
for work in launch_large, lambda: held.append(device.empty(2**24)):
    try:
        for _ in range(10):
            work()
    except MemoryError:
        print("full")
held.clear()
add.over(4)(x)
add.over(4)(again := device.zeros(2**24, cj.i32))
print(x.numpy()[0], again[:1].numpy()[0])
"""


@pytest.mark.parametrize("real", ["cpu", "wgpu"], indirect=True)
def test_a_device_that_was_filled_works_again(real, tmp_path):
    if real.name == "wgpu" and not real.target.has("software"):
        pytest.skip("only a software adapter's memory is the process's own")
    assert printed_by(FILLING, tmp_path, real.name).split() == ["full", "full", "4", "1"]
