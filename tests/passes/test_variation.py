"""Uniformity and strides."""

import numpy as np
import pytest
from passes.lowering import find, floats, lowered

import cubejit as cj
from cubejit import passes
from cubejit.ir import ops

LANES = {(ops.UNIT_POS, 0): (0, 1, 2, 3)}


def stored_strides(kernel):
    program = lowered(kernel[2, 4], np.arange(64), np.zeros((20, 8), np.int64), 3)
    lanes = passes.variation(program, LANES)
    return [lanes.stride(op.args[2]) for op in find(program, ops.STORE) if op.attr.buffer.name == "out"]


def test_arithmetic():
    @cj.kernel
    def kernel(x, out, n):
        i = cj.ABSOLUTE_POS
        linear = [
            cj.CUBE_POS * n,
            i + n,
            n - 3 * i,
            i << 2,
            i - cj.UNIT_POS,
            cj.i32(i),
            i if n > 2 else i + n,
        ]
        others = [i * n, i // 2, cj.i8(i), cj.i32(i + n), i if n > 2 else n, n if i > 2 else 0]
        for k, value in enumerate(linear + others):
            out[k, i] = value

    assert stored_strides(kernel) == [0, 1, -3, 4, 0, 1, 1] + [None] * 6


def test_memory_and_planes():
    @cj.kernel
    def kernel(x, out, n):
        i, own = cj.ABSOLUTE_POS, cj.local(1, cj.i64)
        own[0] = i
        for k, value in enumerate([x[n], cj.plane.sum(i), x[i], own[0], cj.plane.inclusive_sum(n)]):
            out[k, i] = value

    assert stored_strides(kernel) == [0, 0, None, None, None]


def test_divergent_loops():
    @cj.kernel
    def kernel(x, out, n):
        i = cj.ABSOLUTE_POS
        count, moving, late, later = 0, i, 0, 0
        while x[count] < i:
            out[0, i], out[1, i], out[2, i] = count, moving, later
            count, moving, late, later = count + 1, moving + n, late + i, late
        out[3, i] = count

    assert stored_strides(kernel) == [0, 1, None, None]


def test_convergence():
    @cj.kernel
    def kernel(out, n):
        for k in range(n):
            if k > cj.UNIT_POS:
                for _ in range(n):
                    out[cj.UNIT_POS] += 1

    program = lowered(kernel[1, 4], floats(4), 3)
    lanes = passes.variation(program, LANES)
    assert [lanes.is_converged(loop.regions[0]) for loop in find(program, ops.LOOP)] == [True, False]


@pytest.mark.parametrize(("orders", "axis"), [("CCC", 1), ("FFF", 0), ("FFC", 0), ("CFC", 1)])
def test_lane_axis_follows_most_accesses(orders, axis):
    @cj.kernel
    def kernel(x, y, out):
        out[cj.position()] = x[cj.position()] + y[cj.position()]

    arrays = [np.zeros((3, 5), np.float32, order) for order in orders]
    assert passes.lane_axis(lowered(kernel.over((3, 5)), *arrays)) == axis
