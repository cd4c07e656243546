"""The meanings of operations against Python's integers and mpmath, on arrays and on scalars."""

import math

import mpmath
import numpy as np
import pytest

from cubejit.ir import dtypes, evaluate, ops
from cubejit.ir.dtypes import f32, f64

INTEGERS = [*dtypes.SIGNED.values(), *dtypes.UNSIGNED.values()]


def apply(code, operands, source, result=None):
    """Evaluates on arrays, and checks that scalars give the same."""
    result = result or source
    whole = evaluate(code, operands, source, result)
    singles = [evaluate(code, row, source, result) for row in zip(*operands, strict=True)]
    assert {type(single) for single in singles} == {result.carrier.type} == {whole.dtype.type}
    np.testing.assert_array_equal(whole, singles)
    return whole


def bits(number, width):
    return format(number % 2**width, f"0{width}b")


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


ON_INTEGERS = {
    ops.FLOOR_DIV: lambda a, b, width: a // b if b else 0,
    ops.MOD: lambda a, b, width: a % b if b else 0,
    ops.QUOTIENT: lambda a, b, width: truncated(a, b) if b else 0,
    ops.REMAINDER: lambda a, b, width: a - b * truncated(a, b) if b else 0,
    ops.SHL: lambda a, b, width: a << b if 0 <= b < width else 0,
    ops.SHR: lambda a, b, width: a >> (b if 0 <= b < width else width),
    ops.MUL_HI: lambda a, b, width: a * b >> width,
    ops.COUNT_ONES: lambda a, width: bits(a, width).count("1"),
    ops.LEADING_ZEROS: lambda a, width: (bits(a, width) + "1").index("1"),
    ops.REVERSE_BITS: lambda a, width: int(bits(a, width)[::-1], 2),
}


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_operations(dtype):
    least, greatest = dtype.limits
    edges = [n for n in (least, least + 1, -7, -1, 0, 1, 3, dtype.bits, greatest - 1, greatest) if n >= least]
    pairs = [grid.ravel() for grid in np.meshgrid(*[np.array(edges, dtype.dtype)] * 2)]
    for code, meaning in ON_INTEGERS.items():
        operands = pairs[: meaning.__code__.co_argcount - 1]
        exact = [meaning(*map(int, row), dtype.bits) for row in zip(*operands, strict=True)]
        assert apply(code, operands, dtype).tolist() == [
            (n - least) % 2**dtype.bits + least for n in exact
        ], code


@pytest.mark.parametrize("source", [f32, f64], ids=str)
@pytest.mark.parametrize("target", INTEGERS, ids=str)
def test_floats_saturate_into_integers(source, target):
    least, greatest = target.limits
    x = np.array([0.9, -0.9, -1.5, 100.5, least, greatest, 1e30, -1e30, math.inf, -math.inf], source.dtype)
    x = np.concatenate([x, np.nextafter(x, 0), [math.nan]], dtype=source.dtype)
    expected = [0 if math.isnan(n) else int(min(max(n, least), greatest)) for n in x.tolist()]
    assert apply(ops.CAST, [x], source, target).tolist() == expected


@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
def test_fma_rounds_once(dtype):
    a, b = np.random.default_rng(0).normal(size=(2, 200)).astype(dtype.dtype)
    c = -(a * b) * np.resize(np.array([1, 2**-30, 2**20], dtype.dtype), 200)
    # In f32, this sum lies just off a tie, but on it once it is rounded to f64.
    a[0], b[0], c[0] = 1 + 2**-12, 1 + 2**-12, 2**-70
    exact = [mpmath.fmul(x, y, exact=True) for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    precision = np.finfo(dtype.dtype).nmant + 1
    expected = [float(mpmath.fadd(x, y, prec=precision)) for x, y in zip(exact, c.tolist(), strict=True)]
    assert apply(ops.FMA, [a, b, c], dtype).tolist() == expected


@pytest.mark.parametrize("dtype", [f32, f64], ids=str)
def test_math_keeps_its_type_and_special_values(dtype):
    x = np.array([-math.inf, -0.0, 0.25, 9], dtype.dtype)
    np.testing.assert_allclose(apply(ops.ERF, [x], dtype), [float(mpmath.erf(n)) for n in x.tolist()], 1e-7)
    roots = apply(ops.POW, [x, np.full_like(x, 0.5)], dtype)
    assert roots.tolist() == [math.inf, 0, 0.5, 3]
    assert not np.signbit(roots).any()


@pytest.mark.parametrize(
    ("target", "greatest"),
    [(dtypes.e4m3, 448), (dtypes.e5m2, 57344), (dtypes.tf32, (2 - 2**-10) * 2**127)],
    ids=str,
)
def test_a_saturating_cast_stops_at_the_greatest_number(target, greatest):
    codes = apply(
        ops.SATURATING_CAST, [np.array([math.inf, -math.inf, math.nan, 1.5], np.float32)], f32, target
    )
    np.testing.assert_array_equal(apply(ops.CAST, [codes], target, f32), [greatest, -greatest, math.nan, 1.5])
