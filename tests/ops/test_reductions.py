"""The reductions against NumPy: every path and tiling on random layouts, then edge cases and refusals."""

import math
import random
import warnings
from unittest import mock

import numpy as np
import pytest

import cubejit as cj
from cubejit.ops.reductions import gpu
from cubejit.ops.reductions.gpu_kernel import Tiling
from cubejit.ops.reductions.loads import Loads
from cubejit.ops.reductions.problem import Problem

NAMES = ("sum", "prod", "mean", "min", "max", "argmin", "argmax", "any", "all")
TYPES = (cj.f32, cj.f32, cj.f16, cj.bf16, cj.f64, cj.i8, cj.u8, cj.i16, cj.i32, cj.u64, cj.bool_)


def numbers(shape, dtype, seed=0):
    """Few and whole, so that there are ties, and sums are exact in any order."""
    return np.random.default_rng(seed).integers(-5, 6, shape).astype(dtype)


def random_array(rng, dtype, most):
    """Sliced, stepped, reversed, permuted or broadcast at times, with a few NaNs at times."""
    shape = [most]
    while math.prod(shape) >= most:
        shape = [int(2 ** rng.uniform(0, 13)) * rng.choice((1, 1, 8)) for _ in range(rng.randint(1, 4))]
    skips, steps = ([rng.choice(some) for _ in shape] for some in ((0, 0, 0, 1, 8), (1, 1, 1, 1, -1, 2)))
    x = numbers((np.add(shape, skips) * np.abs(steps)).tolist(), dtype, rng.randrange(99))
    if dtype.is_float and rng.random() < 0.3:
        x.flat[rng.choices(range(x.size), k=3)] = np.nan
    x = x[tuple(slice(None, None, step) for step in steps)][tuple(slice(skip, None) for skip in skips)]
    if rng.random() < 0.1:
        x = np.broadcast_to(x[..., None], (*shape, 3))
    return x.transpose(rng.sample(range(x.ndim), x.ndim)) if rng.random() < 0.4 else x


def random_axis(rng, x):
    several = tuple(rng.sample(range(x.ndim), rng.randint(0, x.ndim)))
    return rng.choice((None, several, rng.randrange(-x.ndim, x.ndim), rng.randrange(x.ndim)))


def as_rows(x, axis):
    axes = range(x.ndim) if axis is None else sorted(np.lib.array_utils.normalize_axis_tuple(axis, x.ndim))
    moved = np.moveaxis(x, axes, range(-len(axes), 0))
    return moved.reshape(*moved.shape[: x.ndim - len(axes)], -1)


def last_nonzero(a, b):
    """Associative, and not commutative."""
    if b == 0:
        return a
    return b


def check(name, x, axis):
    rows = as_rows(x, axis)
    is_float = cj.as_dtype(x.dtype).is_float
    if name == "ordered":
        got = cj.ops.reduce(cj.func(last_nonzero), x, axis)
        backward = rows[..., ::-1]
        expected = np.take_along_axis(backward, np.argmax(backward != 0, -1)[..., None], -1)[..., 0]
    else:
        got = getattr(cj.ops, name)(x, axis)
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(rows.astype(np.float64) if is_float else rows, -1)
            expected = expected.astype(getattr(np, name)(np.ones(1, x.dtype)).dtype)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if name == "mean":
        np.testing.assert_allclose(
            got.astype(float), expected.astype(float), {2: 8e-3}.get(got.itemsize, 1e-6)
        )
    else:
        np.testing.assert_array_equal(*(a.astype(float) if is_float else a for a in (got, expected)))


def random_case(rng, target, most):
    name, dtype = rng.choice((*NAMES, "sum", "argmax", "ordered", "ordered")), rng.choice(TYPES)
    if not target.has("f64") and (dtype is cj.f64 or name == "mean"):
        dtype = cj.f32
    x = random_array(rng, cj.i32 if name == "prod" else dtype, most)
    return name, x | 1 if name == "prod" else x, random_axis(rng, x)


def test_random_layouts(device):
    rng = random.Random(1)
    for _ in range({"sim": 40, "cpu": 24}.get(device.name, 6)):
        check(*random_case(rng, device.target, 100_000))


def random_plan(rng):
    def plan(problem):
        loads = Loads.widest(problem, may_shift=True)
        columns = rng.choice((1 + loads.is_shifted, 4, 32)) if loads.is_across else 1
        team = max(rng.choice((1, 2, 4, 8, 128 // columns)), loads.least_team)
        depth, repeats = rng.choice((2, 3)), 1 if loads.is_shifted else rng.choice((1, 2))
        units, turns = max(64, columns * team), rng.choice((1, 3, 40))
        return Tiling(units, columns, team, loads.lanes, loads.is_across, depth, repeats, loops=True), turns

    return plan


def test_any_tiling_is_right(hopper, monkeypatch):
    rng = random.Random(2)
    monkeypatch.setattr(gpu, "plan", random_plan(rng))
    for _ in range(30 if hopper.name.startswith("sim") else 4):
        check(*random_case(rng, hopper.target, 6000))


def test_misaligned_columns_are_read_as_aligned_vectors(hopper, monkeypatch):
    rng = random.Random(3)
    monkeypatch.setattr(gpu, "plan", random_plan(rng))
    for seed in range(12 if hopper.name.startswith("sim") else 2):
        shape = rng.choice((1, 3)), rng.randrange(24, 150), rng.randrange(14, rng.choice((40, 140)))
        x = numbers(shape, (cj.f32, cj.f16, cj.i8)[seed % 3], seed)[..., rng.choice((0, 1, 6)) :]
        check(("sum", "argmax")[seed % 2], x[:, :: rng.choice((1, -1))], 1)


@pytest.mark.parametrize(
    ("name", "shape", "axis"),
    [("sum", (2, 65 * 105, 5), 1), ("argmin", (67 * 171, 3), 0), ("mean", (70, 11, 49), (0, 2))],
)
def test_short_lines_are_read_as_long_ones(hopper, monkeypatch, name, shape, axis):
    monkeypatch.setattr(gpu, "_LARGE", 1)
    x = (
        np.random.default_rng(0)
        .integers(-2000, 2000, shape)
        .astype(np.float16 if name == "mean" else np.int16)
    )
    with mock.patch.object(Problem, "deferring", autospec=True, side_effect=Problem.deferring) as deferring:
        check(name, x, axis)
    assert deferring.called


@pytest.mark.parametrize(
    ("name", "shape", "axis"),
    [
        ("argmin", (3, 140_001), 1),
        ("argmax", (2100, 200), 0),
        ("argmax", (30_000, 5), 0),
        ("sum", (7, 6, 301), (0, 2)),
        ("sum", (301, 8), 1),
        ("ordered", (2, 40_001), 1),
    ],
)
def test_each_kind_of_walk(device, name, shape, axis):
    x = numbers(math.prod(shape) + 1, cj.f32)[1:].reshape(shape)
    x[np.random.default_rng(0).random(shape) < 0.999 * (name != "sum")] = 0
    check(name, x, axis)


@pytest.mark.parametrize("name", ["cpu", "sim", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("shape", [(1 << 20,), (1 << 16, 24)], ids=str)
def test_long_sums_are_accurate_and_the_same_every_time(name, shape):
    x = np.random.default_rng(0).random(shape, np.float32)
    with cj.device(name):
        first, second = cj.ops.sum(x, 0), cj.ops.sum(x, 0)
    assert first.tobytes() == second.tobytes()
    np.testing.assert_allclose(first, x.sum(0, np.float64), 3e-7)


@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_sum_goes_on_where_adding_one_changes_nothing(name):
    ones = cj.device(name).array(np.ones(1 << 12, np.float32)).broadcast_to((1 << 15, 1 << 12))
    assert cj.ops.sum(ones).numpy() == 1 << 27


@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_more_elements_than_32_bits_count(name):
    device, rows = cj.device(name), (1 << 16) + 1
    rising = device.array(np.arange(rows, dtype=np.float32))[:, None].broadcast_to((rows, 1 << 16))
    assert cj.ops.argmax(rising).numpy() == 1 << 32


def test_special_values(device):
    nan, inf = np.nan, np.inf
    x = np.float32(
        [[-inf] * 4, [inf] * 4, [1, nan, inf, nan], [-0.0, 0, -0.0, 0], [-0.0] * 4, [2, -inf, 2, 0]]
    )
    for name in "min", "max", "argmin", "argmax", "any", "all", "sum":
        check(name, x, 1)
    assert not np.signbit(cj.ops.sum(x, 1)[4]) or device.name == "wgpu"


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("shape", "axis"), [((0, 3), 0), ((0, 3), 1), ((0, 0), 0), ((), None), ((2, 3), 1)])
def test_empty_axes_scalars_and_keepdims(name, shape, axis):
    x = np.full(shape, 1.5, np.float32)
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = getattr(np, name)(x, axis, keepdims=True)
    except ValueError:
        with pytest.raises(ValueError, match="no elements"):
            getattr(cj.ops, name)(x, axis)
    else:
        np.testing.assert_array_equal(getattr(cj.ops, name)(x, axis, keepdims=True), expected, strict=True)


@pytest.mark.parametrize("axis", [0, np.int8(-1)])
def test_a_scalar_has_one_axis(axis):
    assert cj.ops.sum(np.array(1.5), axis) == 1.5


@pytest.mark.parametrize(
    ("name", "x", "dtype"),
    [
        ("sum", np.int8([100, 100, 100]), np.int8),
        ("sum", np.int8([-1, 0, -2]), np.uint64),
        ("sum", np.float32([0.5, 0.7, 2.5]), np.int32),
        ("sum", np.float32([2**24, 1]), np.float64),
        ("sum", np.int32([1, -1]), np.bool_),
        ("prod", np.int32([256, 256, 0]), np.bool_),
        ("prod", np.float16([0.5, -3, 100]), None),
        ("prod", np.uint8([200] * 5), None),
        ("mean", np.int64([2**62] * 4), None),
        ("mean", np.int32([-3, -4]), np.int32),
        ("mean", np.float16([60000, 60000]), None),
        ("mean", np.array([True, False]), np.float32),
    ],
)
def test_types(name, x, dtype):
    got, expected = (getattr(module, name)(x, dtype=dtype) for module in (cj.ops, np))
    np.testing.assert_array_equal(got, expected, strict=True)


def test_out_may_be_wider_strided_or_part_of_the_input(device):
    x = numbers((40, 64), cj.f16) * np.float16(1000)
    expected, out = x.sum(0, np.float32), np.zeros(128, np.float32)[::-2]
    assert cj.ops.sum(x, 0, out=out) is out
    np.testing.assert_array_equal(out, expected)
    expected = x.min(1)
    np.testing.assert_array_equal(cj.ops.min(x, 1, out=x[0, :40]), expected)


def test_the_result_lies_as_the_input_does():
    x = numbers((3, 4, 5, 6), cj.f32).transpose(2, 0, 3, 1)
    assert cj.ops.sum(x, 1).strides == x.sum(1).strides


def test_initial_comes_first_and_once(device):
    x = numbers((2, 70_000), cj.i32)
    got = cj.ops.reduce(lambda a, b: a + b, x, 1, initial=7, commutative=True)
    np.testing.assert_array_equal(got, x.sum(1, np.int32) + 7, strict=True)
    assert cj.ops.reduce(lambda a, b: a, x[0, :9], initial=70) == 70
    assert cj.ops.reduce(cj.max, x[:, :0], 1, initial=-3).tolist() == [-3, -3]


def test_a_function_sees_only_elements_and_its_own_results(device):
    @cj.func
    def least(a, b):
        assert a > 0 and b > 0
        return min(a, b)

    assert cj.ops.reduce(least, np.arange(1001, 3, -1, np.int32)) == 4


def test_a_function_keeps_its_bounds_checks():
    def look_up(a, b):
        table = cj.local(4, cj.i32)
        table[:] = 1
        return table[a + b]

    with pytest.raises(cj.BoundsError):
        cj.ops.reduce(look_up, np.int32([2, 2]))


def test_a_function_is_compiled_again_when_what_it_reads_changes():
    limits = [0]

    def saturating(a, b):
        return cj.min(a + b, limits[0])

    for limits[0] in 3, 3, 3, 5:
        assert cj.ops.reduce(saturating, np.ones(9, np.int32)) == limits[0]


X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: cj.ops.sum(X, 2), np.exceptions.AxisError, "axis 2 is out of bounds"),
        (lambda: cj.ops.sum(X, (1, -1)), ValueError, "duplicate"),
        (lambda: cj.ops.sum(X, 1.0), TypeError, "not a float"),
        (lambda: cj.ops.sum("abc"), TypeError, "not an array"),
        (lambda: cj.ops.max(cj.device("cpu").zeros(4, cj.e2m1x2)), TypeError, "two numbers"),
        (lambda: cj.ops.reduce(cj.max, X, initial=np.complex64(1j)), TypeError, "not a real number"),
        (lambda: cj.ops.sum(X, dtype=complex), TypeError, "dtype"),
        (lambda: cj.ops.sum(X, 0, out=np.empty(2)), ValueError, "out has the shape"),
        (lambda: cj.ops.argmax(X, 0, out=np.empty(3)), TypeError, "out holds f64"),
        (lambda: cj.ops.argmax(np.ones(300), out=np.empty((), np.int8)), TypeError, "cannot index 300"),
        (lambda: cj.ops.reduce(3, X), TypeError, "not a function"),
        (lambda: cj.ops.reduce(cj.max, X[:0]), ValueError, "pass initial="),
        (lambda: cj.ops.reduce(cj.max, np.int8([1]), initial=0.5), TypeError, "cannot hold"),
        (lambda: cj.ops.reduce(cj.hypot, np.int32([3, 5])), cj.CompileError, "pass dtype="),
    ],
)
def test_refusals(call, error, text):
    with pytest.raises(error, match=text):
        call()
