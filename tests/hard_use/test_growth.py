"""The work of compiling grows linearly. `benchmarks/hard_use.py growth` has the times."""

import cProfile
import itertools

import numpy as np
import pytest
from large_kernels import KERNELS, exits, loads, nested_loops

import cubejit as cj
from cubejit.backends.cpu import compiler
from cubejit.frontend import carrying
from cubejit.runtime import cache


def work_for(kernel, size, target):
    """The calls of functions that it takes to make the source, and the length of that."""
    with cProfile.Profile() as profile:
        source = kernel[1, 64].compile(np.zeros((64, 64), np.float32), size, target=target).source
    return np.array([sum(entry.callcount for entry in profile.getstats()), len(source)])


# The GPUs' backends take turns, for brevity.
CASES = [*zip(KERNELS, itertools.cycle(["wgpu", "cuda:sm_90"])), *((kernel, "cpu") for kernel in KERNELS)]


@pytest.mark.parametrize(("kernel", "target"), CASES, ids=lambda case: getattr(case, "__name__", case))
def test_four_times_the_kernel_is_four_times_the_work(kernel, target, monkeypatch):
    monkeypatch.setattr(cache, "binary_for", lambda compiler, source: b"")
    size = {nested_loops: 960, exits: 400}.get(kernel, 150)  # the first exits cost less
    work_for(kernel, 100, target)  # for what is done only once
    assert (work_for(kernel, 4 * size, target) < 5.5 * work_for(kernel, size, target)).all()


@pytest.mark.parametrize("most_blocks", [compiler.MOST_BLOCKS, 0])
def test_the_cpus_code_for_large_kernels_is_right(most_blocks, monkeypatch):
    monkeypatch.setattr(compiler, "MOST_BLOCKS", most_blocks)
    count = 250 + bool(most_blocks)
    x = np.random.default_rng(0).integers(9, size=(2, 39 + count)).astype(np.float32)
    loads[1, 40](x, 8 * count)
    assert x[0, :40].tolist() == [x[1, i : i + count].sum() for i in range(40)]
    with pytest.raises(cj.BoundsError, match=rf"Index \(1, {x.shape[1]}\)"):
        loads[1, 41](x, 8 * count)


def test_a_long_wait_for_nvrtc_is_announced(monkeypatch):
    monkeypatch.setattr("cubejit.backends.cuda.compiler.MANY_BRANCHES", 20)
    # Warnings are errors here, so this also shows that it comes before the wait.
    with pytest.raises(RuntimeWarning, match=r"`loads` has \d\d branches .* may take minutes"):
        loads[1, 64].compile(np.zeros((64, 64), np.float32), 8 * 20, target="cuda:sm_90")


@cj.func
def nest(depth, n, total, last):
    """Each level widens `total` late, and `last` is a float only where no loop is left."""
    if depth == 0:
        return total + 0.5, last
    for _ in range(n):
        while True:
            last = 7
            if n > 0:
                break
            last = 0.5
        total, last = nest(depth - 1, n, total, last)
    return total, last


def test_loops_nested_deeply_keep_their_types():
    depth = carrying.DEEP + 3

    @cj.kernel
    def store(out, n):
        total, last = nest(depth, n, 0, 0)
        out[0], out[1] = total, last >> 1

    store[1, 1](out := np.zeros(2), 2)
    total, last = nest(depth, 2, 0, 0)
    assert out.tolist() == [total, last >> 1]


@cj.func
def nested_whiles(x, value, depth):
    if depth == 0:
        return value + x[1, 0]
    while True:
        value = nested_whiles(x, value, depth - 1)
        if value > x[0, 0]:
            return value


def test_loops_that_begin_unrolled_are_not_traced_twice_at_each_level(monkeypatch):
    @cj.kernel
    def nest(x, depth: cj.Const[int]):
        x[0, 0] = nested_whiles(x, 0, depth)

    monkeypatch.setattr(cache, "binary_for", lambda compiler, source: b"")
    work_for(nest, 1, "cpu")
    assert (work_for(nest, 10, "cpu") < 5.5 * work_for(nest, 5, "cpu")).all()
