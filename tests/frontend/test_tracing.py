"""Tracing leaves the interpreter as it found it, and works wherever Python does."""

import functools
import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import cubejit as cj


def test_threads_trace_at_once():
    def total(step):
        @cj.kernel
        def kernel(out, n):
            result = 0
            for k in range(n):
                if k % step == 0:
                    result += k * 0.5
            out[0] = result

        out = np.zeros(1)
        with cj.device("sim"):
            kernel[1, 1](out, 20)
        return out[0]

    settings = sys.getrecursionlimit(), gc.isenabled()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(total, range(1, 17))) == [sum(range(0, 20, step)) / 2 for step in range(1, 17)]
    assert (sys.getrecursionlimit(), gc.isenabled()) == settings


def test_a_cached_constant_serves_several_kernels():
    third = functools.cache(lambda: cj.f16(1 / 3))

    @cj.kernel
    def kernel(out):
        out[0] = third()

    for dtype in (np.float32, np.float64):
        out = np.zeros(1, dtype)
        with cj.device("sim"):
            kernel[1, 1](out)
        assert out[0] == np.float16(1 / 3)


def test_a_definition_may_hold_lines_that_are_not_indented():
    # fmt: off
    @cj.kernel
    def kernel(
        out,
    ):
        out[0] = len("""
ab""")
    # a comment at the margin
        out[1] = (1 +
2)
        """Never compiled,
and it ends at the margin."""
    # fmt: on

    out = np.zeros(2)
    with cj.device("sim"):
        kernel[1, 1](out)
    assert out.tolist() == [3, 3]
