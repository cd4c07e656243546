"""log and the functions built on it. Each writes its argument as 2^n m, with m between 2^-0.5 and 2^0.5."""

import math
from typing import Any

from cubejit.frontend import Number, fallback
from cubejit.ir import ops
from cubejit.ir.dtypes import i32
from cubejit.lang.fallbacks.coefficients import LN2, LOG, LONG_LOG, TWELFTH
from cubejit.lang.fallbacks.exponentials import LOG2_E, exp_limit, nearest_exponent, scaled_exp
from cubejit.lang.fallbacks.floats import (
    FORMATS,
    at_least,
    bits_of,
    from_bits,
    mended,
    polynomial,
    power_of_two,
)
from cubejit.lang.functions import copysign, floor, fma, select, sqrt


def _exponent(x: Number) -> Any:
    """n, as an integer, for a positive normal number."""
    return (bits_of(x) - bits_of(x.dtype(math.sqrt(0.5)))) >> FORMATS[x.dtype].mantissa


def _split_normal(x: Number) -> tuple[Any, Any]:
    """n, as a float, and m - 1, for a positive normal number."""
    n = _exponent(x)
    m = from_bits(bits_of(x) - (n << FORMATS[x.dtype].mantissa))
    return x.dtype(i32(n)), m - 1  # few vector units convert from 64 bits


def _split(x: Number) -> tuple[Any, Any]:
    """The same for any positive number."""
    subnormal = x < FORMATS[x.dtype].least_normal
    n, f = _split_normal(select(subnormal, x * 2.0**64, x))
    return select(subnormal, n - 64, n), f


def _small_log1p(f: Number) -> Any:
    s = f / (f + 2)
    square = s * s
    # The series starts with 2 s = f - s f, so the rounding of s only touches a small term.
    return fma(s, fma(square, polynomial(square, LOG), -f), f)


def with_log_edges(x: Number, logarithm: Number) -> Any:
    """Completes a logarithm that is right for positive finite x."""
    outside = select(x == 0, x.dtype(-math.inf), math.nan)
    return select(x > 0, select(x < math.inf, logarithm, x), outside)


@fallback(ops.LOG)
def log(x: Number) -> Any:
    n, f = _split(x)
    return with_log_edges(x, fma(n, math.log(2), _small_log1p(f)))


@fallback(ops.LOG2)
def log2(x: Number) -> Any:
    n, f = _split(x)
    return with_log_edges(x, fma(_small_log1p(f), LOG2_E, n))


def _log1p(x: Number, doubled: Number | None = None) -> Any:
    """log(1 + x), plus ln 2 where `doubled`. The sign of zero is lost."""
    total = x + 1
    n, f = _split_normal(total)
    # What the sum rounded away comes back, scaled as m was.
    f = fma(x - (total - 1), power_of_two(at_least(FORMATS[x.dtype].bias - _exponent(total), 0)), f)
    if doubled is not None:
        n = select(doubled, n + 1, n)
    return with_log_edges(total, fma(n, math.log(2), _small_log1p(f)))


@fallback(ops.LOG1P)
def log1p(x: Number) -> Any:
    return copysign(_log1p(x), x)


_HUGE = 2.0**60  # past this asinh and acosh are log(2 x), and soon x^2 overflows


@fallback(ops.ASINH)
def asinh(x: Number) -> Any:
    magnitude, square = abs(x), x * x
    huge = magnitude > _HUGE
    return copysign(_log1p(select(huge, magnitude, magnitude + square / (sqrt(square + 1) + 1)), huge), x)


@fallback(ops.ACOSH)
def acosh(x: Number) -> Any:
    excess, huge = x - 1, x > _HUGE
    result = _log1p(select(huge, x, excess + sqrt(fma(excess, excess, excess + excess))), huge)
    return select(x < 1, math.nan, result)


@fallback(ops.ATANH)
def atanh(x: Number) -> Any:
    magnitude = abs(x)
    return copysign(_log1p((magnitude + magnitude) / (1 - magnitude)) * 0.5, x)


def long_log(x: Number) -> tuple[Any, Any]:
    """log(x) as a sum of two floats, since pow magnifies its error by up to the log of the greatest float.

    With s = 2 (m - 1) / (m + 1), log(m) = s + s^3 / 12 + s^5 P(s^2). A name with `_low` is what rounding took
    from the name without. No plain product is added to anything, so a backend finds nothing to fuse.
    """
    n, f = _split(x)
    inverse = 1 / fma(f, 0.5, 1)
    s = fma(f, inverse, 0)
    s_low = fma(s * -0.5, f, f - s) * inverse
    square = s * s
    cube = square * s
    cube_low = fma(fma(s, s, -square), s, fma(square, s, -cube))
    twelfth, twelfth_low = TWELFTH[x.dtype]
    head = fma(cube, twelfth, s)
    low = fma(cube_low, twelfth, fma(cube, twelfth, s - head))
    low = fma(s_low, fma(fma(square, 1 / 16, 1 / 4), square, 1), low)  # times the slope of the series
    low = fma(cube, fma(square, polynomial(square, LONG_LOG), twelfth_low), low)
    ln2, ln2_low = LN2[x.dtype]
    high = fma(n, ln2, head)
    return high, fma(n, ln2_low, low + (fma(n, ln2, -high) + head))


@fallback(ops.POW)
def power(x: Number, y: Number) -> Any:
    high, low = long_log(abs(x))
    logarithm = high + low
    n, twice_biased = nearest_exponent(y * logarithm, 2 * FORMATS[x.dtype].bias)
    ln2, ln2_low = LN2[x.dtype]
    result = scaled_exp(fma(y, high, n * -ln2) + fma(y, low, n * -ln2_low), twice_biased)
    usual = (x > 0) & (x < math.inf) & (abs(y * logarithm) <= exp_limit(x))
    return mended(usual, result, lambda: _special_power(x, y, logarithm, result))


def _special_power(x: Number, y: Number, logarithm: Number, result: Number) -> Any:
    """C99's special cases, given log|x| and |x|^y as they come out where both are finite and in range."""
    growth = y * with_log_edges(abs(x), logarithm)
    result = select(abs(growth) <= exp_limit(x), result, at_least(growth * math.inf, 0))
    result = select((y == 0) | (abs(x) == 1), 1, result)
    whole, half = floor(y) == y, y * 0.5
    result = select(whole & (floor(half) != half), copysign(result, x), result)
    return select(~whole & (x < 0) & (x > -math.inf), math.nan, result)
