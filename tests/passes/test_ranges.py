"""Ranges hold every value that can occur, and are tight enough to drop checks and to narrow."""

import itertools
import random

import numpy as np
import pytest
from passes.lowering import counts, find, floats, lowered

import cubejit as cj
from cubejit import passes
from cubejit.errors import Line
from cubejit.ir import Builder, Region, Value, evaluate, ops
from cubejit.ir.dtypes import bool_, i8, u8
from cubejit.passes.intervals import Range, result_range

UNARY = [ops.NEG, ops.ABS, ops.NOT, ops.COUNT_ONES, ops.LEADING_ZEROS, ops.CAST]
BINARY = [ops.ADD, ops.SUB, ops.MUL, ops.MIN, ops.MAX, ops.LT, ops.LE, ops.AND, ops.OR, ops.XOR, ops.MUL_HI]
BINARY += [ops.FLOOR_DIV, ops.MOD, ops.QUOTIENT, ops.REMAINDER, ops.SHL, ops.SHR]


@pytest.mark.parametrize("code", UNARY + BINARY, ids=str)
def test_intervals_hold_every_result(code):
    rng = random.Random(0)

    def some_range(dtype):
        step = rng.choice([1, 1, 2, 8])
        ends = [*dtype.limits, 0, 1, 4, 7, 8, rng.randint(*dtype.limits), max(-1, dtype.limits[0])]
        return Range(*sorted(rng.choice(ends) // step * step for _ in range(2)), step)

    for dtype in [i8, u8] * 300:
        operands = [some_range(dtype) for _ in range(1 if code in UNARY else 2)]
        target = rng.choice([i8, u8, bool_]) if code is ops.CAST else None
        result = Builder(Region(), Line("", 1)).apply(code, *(Value(dtype) for _ in operands), dtype=target)
        every = np.meshgrid(*(np.arange(a, b + 1, step).astype(dtype.dtype) for a, b, step in operands))
        numbers = evaluate(code, every, dtype, result.dtype).astype(object)
        if code in (ops.QUOTIENT, ops.REMAINDER):
            numbers = numbers[every[1] != 0]
        least, greatest, multiple = result_range(result.op, operands)
        assert ((least <= numbers) & (numbers <= greatest) & (numbers % multiple == 0)).all(), operands


@cj.func
def forwards(x, i):
    total = 0.0
    for j in range(len(x)):
        if total > 9:
            break
        total += x[j] + x[len(x) - 1 - j]
    return total


@cj.func
def backwards(x, i):
    total = 0.0
    for j in range(len(x) - 1, 0, -1):
        total += x[j] * x[j - 1]
    return total


@cj.func
def by_the_grid(x, i):
    total = 0.0
    for j in range(i, len(x), cj.CUBE_COUNT * cj.CUBE_DIM):
        total += x[j]
    return total


@cj.func
def searching(x, i):
    while i < len(x) and x[i] < 3:
        i += 1
    return i


@cj.func
def neighbours(x, i):
    return x[i - 1] + x[i + 1] + x[i // 2] if 0 < i < len(x) - 1 else 0.0


@cj.func
def wrapped_and_clamped(x, i):
    if len(x) == 0:
        return 0.0
    return x[(i - 9) % len(x)] + x[max(0, min(i - 1, len(x) - 1))] + x[i + 1 if i + 1 < len(x) else 0]


@cj.func
def halving(x, i):
    tile = cj.shared((8, 5), cj.f32)
    tile[cj.UNIT_POS_Y][cj.UNIT_POS_X] = 1
    cj.sync_cube()
    step, total = cj.CUBE_COUNT * 0 + 4, 0.0
    while step > 0:
        if step > cj.UNIT_POS_Y:
            total += tile[cj.UNIT_POS_Y + step, i & 3]
        step //= 2
    return total


@cj.kernel
def apply(function, x, out):
    out.write_checked(cj.ABSOLUTE_POS, function(x, cj.ABSOLUTE_POS))


PROVED = [forwards, backwards, by_the_grid, searching, neighbours, wrapped_and_clamped, halving]


@pytest.mark.parametrize("function", PROVED, ids=lambda function: function.__name__)
def test_proved_checks_go_and_indices_narrow(function):
    launch, out, right = apply[(2, 3), (4, 8)], floats(192), floats(192)
    program = lowered(launch, function, floats(7), out, then=[passes.narrow])
    assert counts(program)[ops.CHECK] == 0
    assert not [op for op in program.body.walk() if op.args and any(r.dtype.size == 8 for r in op.results)]
    with cj.device("sim"):
        launch(function, floats(7), right)
    np.testing.assert_array_equal(out, right)


@cj.func
def one_too_far(x, i):
    total = 0.0
    for j in range(len(x)):
        total += x[j + 1]
    return total


@cj.func
def maybe_empty(x, i):
    return x[:0][i % len(x[:0])]


@cj.func
def wrapping_guard(x, i):
    j = i + (2**63 - 1)
    return x[j] if j + 1 <= len(x) else 0.0


@cj.func
def wrapping_counter(x, i):
    j, total = cj.i8(i), 0.0
    while j < len(x) and j != -128:
        total += x[j]
        j += cj.i8(100)
    return total


@pytest.mark.parametrize("function", [one_too_far, maybe_empty, wrapping_guard, wrapping_counter])
def test_needed_checks_stay(function):
    with pytest.raises(cj.BoundsError):
        lowered(apply.over(1), function, floats(200), floats(1), then=[passes.narrow])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64])
def test_total_operations_on_every_pair_of_edges(dtype):
    """Also as `index` values, which come from 32 bits or fewer and so narrow."""

    @cj.kernel
    def kernel(x, y, out):
        i = cj.ABSOLUTE_POS
        a, b = out.dtype(x[i]), out.dtype(y[i])
        for k, result in enumerate([a // b, a % b, a << b, a >> b, a // 4, a % 4, a // 7, abs(a), min(a, b)]):
            out[k, i] = result

    limits = np.iinfo(dtype)
    edges = [limits.min, limits.min + 1, -9, -1, 0, 1, 4, 31, 32, 63, 64, limits.max - 1, limits.max]
    x, y = np.array(list(itertools.product([n for n in edges if n >= limits.min], repeat=2)), dtype).T
    for wide in dtype, np.int64:
        out, a, b = np.zeros((9, len(x)), wide), x.astype(wide), y.astype(wide)
        lowered(kernel.over(len(x)), x, y, out, then=[passes.narrow])
        with np.errstate(all="ignore"):
            right = [a // b, a % b, a << b, a >> b, a // 4, a % 4, a // 7, abs(a), np.minimum(a, b)]
        np.testing.assert_array_equal(out, right)


def test_dividing_a_position_needs_no_corrections():
    @cj.kernel
    def kernel(out):
        i = cj.ABSOLUTE_POS
        out.write_checked(i, i // 7 + i % 8)

    left = counts(lowered(kernel.over(9), floats(9)))
    assert (left[ops.QUOTIENT], left[ops.REMAINDER], left[ops.SELECT]) == (1, 0, 0)


def test_counters_are_bounded_by_the_trip_count():
    @cj.kernel
    def kernel(out):
        small, large = 0, 0
        for k in range(5):
            if k != cj.ABSOLUTE_POS:
                small += 3
                large += 2**30
        out[0], out[1] = small, large

    out = np.zeros(2, np.int64)
    (loop,) = find(lowered(kernel.over(1), out, then=[passes.narrow]), ops.LOOP)
    assert sorted(arg.dtype.size for arg in loop.args) == [4, 4, 8]
    assert out.tolist() == [12, 2**32]


def test_a_flat_position_is_below_the_size_of_a_small_grid():
    @cj.kernel
    def kernel(out):
        out[0] = max(cj.ABSOLUTE_POS, cj.CUBE_POS * cj.CUBE_COUNT_X, 10**6)
        out.write_checked(cj.ABSOLUTE_POS + 0, 10**6)

    program = lowered(kernel[(2, 2, 2), (4, 2, 2)], np.zeros(1, np.int64))
    known, (product, flat) = passes.ranges(program), find(program, ops.STORE)
    assert known[flat.args[0]][:2] == (0, 2**31 - 16 - 1)
    assert known[product.args[2]].greatest > 2**31


@pytest.mark.parametrize(("start", "align"), [(4, 16), (2, 8), (1, 4)])
def test_vector_alignment(start, align):
    @cj.kernel
    def kernel(out):
        tile = cj.local(16, cj.f32)
        cj.vectorized(tile[start : start + 8], 4)[cj.ABSOLUTE_POS] = cj.Vector.fill(cj.f32(1), 4)
        out[0] = tile[start]

    store = find(lowered(kernel.over(1), floats(1)), ops.STORE)[0]
    assert store.attr.align == align
