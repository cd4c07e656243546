"""Arithmetic, comparisons and casts against NumPy, on each type's awkward values."""

import itertools
import math
import operator

import ml_dtypes
import numpy as np
import pytest
from plain_python import assert_means_the_same, in_kernel

import cubejit as cj

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def awkward(dtype):
    if dtype in FLOATS:
        numbers = [
            0.0,
            -0.0,
            1,
            -1,
            0.1,
            2.5,
            -3.5,
            7,
            -9,
            300,
            6e4,
            -6e4,
            1e-7,
            math.inf,
            -math.inf,
            math.nan,
        ]
        return np.array(numbers).astype(dtype)
    info = np.iinfo(dtype)
    numbers = [0, 1, 2, 3, 4, 9, 13, -1, -4, -9, -13, info.bits - 1, info.bits, 100, info.max - 1, info.max]
    return np.array([n for n in [*numbers, info.min, info.min + 1] if n >= info.min], dtype)


def pairs(first, second):
    return [grid.ravel() for grid in np.meshgrid(awkward(first), awkward(second))]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operators(device, dtype):
    @cj.func
    def operators(a, b):
        arithmetic = (
            a + b,
            a - b,
            a * b,
            a // b,
            a % b,
            -a,
            abs(a),
            a**3,
            a ** (b & 63),
            a // 4,
            a % 8,
            a // 7,
        )
        bits = a & b, a | b, a ^ b, ~a, a << b, a >> b, 1 << b, a >> 3, (a + b) // 2, (a * b) >> 1
        return *arithmetic, *bits, *(c(a, b) for c in COMPARISONS), min(a, b), np.maximum(a, b), np.sign(a)

    assert_means_the_same(operators, *pairs(dtype, dtype))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_functions(device, dtype):
    info = np.iinfo(dtype)

    def wrap(n):
        return (n - info.min) % 2**info.bits + info.min

    def truncated(a, b):
        return (abs(a) // abs(b)) * (1 if (a < 0) == (b < 0) else -1)

    def binary(a):
        return f"{a % 2**info.bits:0{info.bits}b}"

    meanings = {
        cj.div_trunc: lambda a, b: b and wrap(truncated(a, b)),
        cj.fmod: lambda a, b: b and a - b * truncated(a, b),
        cj.div_ceil: lambda a, b: b and wrap(-(-a // b)),
        cj.is_multiple_of: lambda a, b: a % b == 0 if b else a == 0,
        cj.mul_hi: lambda a, b: a * b >> info.bits,
        cj.saturating_add: lambda a, b: min(max(a + b, info.min), info.max),
        cj.saturating_sub: lambda a, b: min(max(a - b, info.min), info.max),
        lambda a, b: cj.count_ones(a): lambda a, b: binary(a).count("1"),
        lambda a, b: cj.leading_zeros(a): lambda a, b: info.bits - len(binary(a).lstrip("0")),
        lambda a, b: cj.trailing_zeros(a): lambda a, b: info.bits - len(binary(a).rstrip("0")),
        lambda a, b: cj.find_first_set(a): lambda a, b: binary(a)[::-1].find("1") + 1,
        lambda a, b: cj.reverse_bits(a): lambda a, b: wrap(int(binary(a)[::-1], 2)),
        lambda a, b: cj.cast(a, cj.i8, saturate=True): lambda a, b: wrap(min(max(a, -128), 127)),
        lambda a, b: cj.cast(a, cj.u8, saturate=True): lambda a, b: min(max(a, 0), 255),
    }
    a, b = pairs(dtype, dtype)
    functions = tuple(meanings)
    results = in_kernel(lambda a, b: tuple(f(a, b) for f in functions), [a, b], [dtype] * len(meanings))
    for k, meaning in enumerate(meanings.values()):
        assert results[k].tolist() == list(map(meaning, a.tolist(), b.tolist())), k


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_operators(device, dtype):
    @cj.func
    def operators(a, b):
        arithmetic = a + b, a - b, a * b, a / b, -a, abs(a), a * dtype(0.1), np.sqrt(a), a ** dtype(2)
        extremes = min(a, b), max(a, b), np.minimum(a, b), np.fmax(a, b), np.clip(a, dtype(-2), dtype(2))
        tests = (
            *(c(a, b) for c in COMPARISONS),
            bool(a),
            np.isnan(a),
            np.isinf(a),
            np.isfinite(a),
            np.signbit(b),
        )
        return *arithmetic, *extremes, *tests, np.floor(a), np.ceil(a), np.trunc(a), np.rint(a), np.sign(a)

    a, b = pairs(dtype, dtype)
    with np.errstate(all="ignore"):
        expected = np.array([operators(*pair) for pair in zip(a, b, strict=True)], np.float64).T
    actual = in_kernel(operators, [a, b], [np.float64] * len(expected))
    for k, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        np.testing.assert_array_equal(ours, theirs, err_msg=f"result {k}")


def test_integers_of_any_two_types_compare_exactly(device):
    values = [np.resize(awkward(dtype), 18 * 18)[:: -1 if k % 2 else 1] for k, dtype in enumerate(INTEGERS)]
    values = [np.random.default_rng(k).permutation(column) for k, column in enumerate(values)]

    def compare(*row):
        with_literals = [(a, b) for a in row[2::5] for b in (-1, 2.5, 300, 2**63, -(2**70), math.nan)]
        return tuple(
            c(a, b) for a, b in [*itertools.combinations(row, 2), *with_literals] for c in COMPARISONS[::2]
        )

    def packed(*row):
        results = compare(*row)
        return tuple(sum(int(r) << k for k, r in enumerate(results[n : n + 60])) for n in (0, 60))

    expected = [packed(*map(int, row)) for row in zip(*values, strict=True)]
    np.testing.assert_array_equal(np.transpose(in_kernel(packed, values, [np.int64] * 2)), expected)


@pytest.mark.parametrize("source", INTEGERS[::3] + FLOATS)
def test_casts(device, source):
    x = awkward(source)
    if source is np.float64:
        x = np.append(x, [2.0**31, -(2.0**31) - 1, 2.0**63, 2.0**64, 1e300, 255.9, -0.9, 1 + 2**-11 + 2**-40])
    targets = [*INTEGERS, np.bool_, np.float16, np.float32, np.float64]
    for target, actual in zip(
        targets, in_kernel(lambda v: tuple(t(v) for t in targets), [x], targets), strict=True
    ):
        if source in FLOATS and target in INTEGERS:
            low, high = np.iinfo(target).min, np.iinfo(target).max
            assert actual.tolist() == [0 if v != v else int(min(max(v, low), high)) for v in map(float, x)]
        else:
            with np.errstate(all="ignore"):
                np.testing.assert_array_equal(actual, x.astype(target))


def test_python_numbers_do_not_wrap_at_32_bits(device):
    @cj.func
    def wide(a, b):
        n = int(a) * 100_000 + int(b)
        total = 0
        for k in range(5):
            total += n * k
        return (
            n * n,
            total,
            n << 20,
            divmod(n * n, -7)[0],
            round(float(b) / 2),
            math.floor(b / 4),
            math.gcd(n, 90),
        )

    assert_means_the_same(wide, np.arange(-20_000, 20_000, 997, np.int32), np.arange(-20, 21, dtype=np.int32))


def test_literals_keep_their_precision_and_their_value(device):
    @cj.func
    def literals(x, u):
        total, best, least = 0.1, -1, 2**40
        if u > 2:
            total, best = total + x, u
        return total, x * 0.1, best, min(least, u), max(int(u) - 5, u), x * cj.sqrt(2)

    assert_means_the_same(literals, np.linspace(0, 1, 5), np.arange(5, dtype=np.uint32))


def test_a_sum_that_starts_from_a_literal_is_wide(device):
    @cj.kernel
    def total(x, out):
        result = 0
        for value in x:
            result += value
        out[0] = result

    for dtype in (np.float16, np.uint8):
        total[1, 1](np.ones(5000, dtype), out := np.zeros(1, np.float32))
        assert out[0] == 5000


def test_library_functions(device):
    @cj.func
    def functions(x, y):
        of_math = (
            math.log(x, 3),
            math.log10(x),
            math.cbrt(-x),
            math.hypot(x, y, 2),
            math.pow(x, y),
            *math.modf(y),
        )
        of_numpy = (
            np.logaddexp(x, y),
            np.heaviside(y, 0.5),
            np.where(x > y, x, y),
            np.square(y),
            np.round(x, 2),
        )
        powers = x**0.5, x**-1.5, x**-2, x**4, 2**y, round(x, 1)
        return (
            *of_math,
            *of_numpy,
            *powers,
            math.isclose(x, y, abs_tol=2),
            np.logical_xor(x > 1, y),
            x.astype(np.float32),
        )

    assert_means_the_same(functions, np.linspace(0.013, 9, 21), np.linspace(-5, 5, 21), rtol=1e-14)


@pytest.mark.parametrize(
    ("expression", "dtype"),
    [
        (lambda n, r: cj.i8(n) + cj.u8(n), cj.i16),
        (lambda n, r: cj.u32(n) * cj.i8(n), cj.i64),
        (lambda n, r: cj.u8(n) + 1, cj.u8),
        (lambda n, r: cj.u8(n) + n, cj.i32),
        (lambda n, r: cj.u64(n) + n, cj.u64),
        (lambda n, r: cj.f16(n) * 0.5, cj.f16),
        (lambda n, r: cj.f16(n) * r, cj.f32),
        (lambda n, r: cj.f16(n) + cj.bf16(n), cj.f32),
        (lambda n, r: cj.f16(n) + cj.i8(n), cj.f32),
        (lambda n, r: cj.f32(n) + cj.i64(n), cj.f32),
        (lambda n, r: cj.f32(n) * np.float64(2), cj.f64),
        (lambda n, r: cj.i32(n) / cj.i32(n), cj.real),
        (lambda n, r: cj.u8(n) / 300, cj.real),
        (lambda n, r: (n > 0) + 1, cj.index),
        (lambda n, r: math.sqrt(cj.bf16(n)), cj.bf16),
        (lambda n, r: math.ceil(r), cj.index),
        (lambda n, r: max(cj.f16(n), 0), cj.f16),
        (lambda n, r: n**-1, cj.real),
    ],
)
def test_promotion(expression, dtype):
    @cj.kernel
    def check(n, r):
        assert expression(n, r).dtype is dtype, expression(n, r).dtype

    assert check[1, 1].compile(1, 1.0, target="sim").ir


def test_functions_work_on_plain_numbers_outside_a_kernel():
    assert cj.erf(0.5) == math.erf(0.5)
    assert repr(cj.sqrt(np.float32(2))) == repr(np.sqrt(np.float32(2)))
    assert cj.div_ceil(-13, 4) == -3
    assert cj.clamp(7, 0, 5) == 5


def test_plain_numbers_give_what_typed_ones_do_whatever_was_asked_before():
    for a, b in itertools.product([-7, -4, 0, 2, 8], repeat=2):
        for function in cj.min, cj.max, cj.div_ceil, cj.is_multiple_of, lambda a, b: cj.clamp(a, b, 3):
            assert function(a, b) == function(np.int64(a), np.int64(b))
    assert [repr(cj.floor(x)) for x in (1, 1.0, True, 0.0, -0.0)] == ["1", "1.0", "True", "0.0", "-0.0"]
