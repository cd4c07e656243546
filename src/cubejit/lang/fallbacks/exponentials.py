"""exp and the functions built on it. Each writes its argument as n ln 2 + r, with |r| <= ln 2 / 2."""

import math
from typing import Any

from cubejit.frontend import Number, fallback
from cubejit.ir import ops
from cubejit.ir.dtypes import f32
from cubejit.lang.fallbacks.coefficients import ERF, EXP, LN2, SINH
from cubejit.lang.fallbacks.floats import (
    FORMATS,
    at_least,
    at_most,
    bits_of,
    odd_polynomial,
    polynomial,
    power_of_two,
)
from cubejit.lang.functions import copysign, fma, select

LOG2_E = 1 / math.log(2)


def nearest_exponent(x: Number, offset: int) -> tuple[Any, Any]:
    """The integer n nearest to x / ln 2, as a float, and an integer whose low bits are n + offset."""
    rounder = FORMATS[x.dtype].rounder + offset
    shifted = fma(x, LOG2_E, rounder)
    return shifted - rounder, bits_of(shifted)


def _reduce(x: Number, offset: int) -> tuple[Any, Any]:
    """r, and n + offset in the low bits of an integer."""
    n, biased = nearest_exponent(x, offset)
    high, low = LN2[x.dtype]
    return fma(n, -low, fma(n, -high, x)), biased


def scaled_exp(r: Number, twice_biased: Number, divisor: Number | None = None) -> Any:
    """2^n e^r / divisor, given n + 2 bias. Scaling in two halves reaches subnormal numbers and infinity."""
    half, near_one = twice_biased >> 1, fma(fma(polynomial(r, EXP), r, 1), r, 1)
    unscaled = near_one if divisor is None else near_one / divisor
    return unscaled * power_of_two(half) * power_of_two(twice_biased - half)


def _small_expm1(r: Number) -> Any:
    return fma(r * r, polynomial(r, EXP), r)


def _negative_expm1(x: Number) -> Any:
    """expm1 from -64 to 0, where the result's flatness hides the rounding of ln 2."""
    n, biased = nearest_exponent(x, FORMATS[x.dtype].bias)
    scale = power_of_two(biased)
    return fma(_small_expm1(fma(n, -math.log(2), x)), scale, scale - 1)


def exp_limit(x: Number) -> float:
    """The reach of `scaled_exp`. At its low end the scales are 0, which spares exp(-inf) a slow underflow."""
    return 2 * FORMATS[x.dtype].bias * math.log(2)


@fallback(ops.EXP)
def exp(x: Number) -> Any:
    limit = exp_limit(x)
    return scaled_exp(*_reduce(at_most(at_least(x, -limit), limit), 2 * FORMATS[x.dtype].bias))


@fallback(ops.EXP2)
def exp2(x: Number) -> Any:
    limit = 2 * FORMATS[x.dtype].bias
    x = at_most(at_least(x, -limit), limit)
    rounder = FORMATS[x.dtype].rounder + limit
    shifted = x + rounder
    return scaled_exp((x - (shifted - rounder)) * math.log(2), bits_of(shifted))


@fallback(ops.EXPM1)
def expm1(x: Number) -> Any:
    bias = FORMATS[x.dtype].bias
    r, biased = _reduce(at_most(at_least(x, -64), (bias + 1.25) * math.log(2)), bias - 1)
    half_scale = power_of_two(biased)  # 2^n itself may overflow
    half = fma(_small_expm1(r), half_scale, half_scale - 0.5)
    return select(abs(x) < 2.0**-60, x, half + half)


def _half_exp(magnitude: Number) -> Any:
    offset = 2 * FORMATS[magnitude.dtype].bias - 1
    return scaled_exp(*_reduce(at_most(magnitude, exp_limit(magnitude)), offset))


@fallback(ops.COSH)
def cosh(x: Number) -> Any:
    half = _half_exp(abs(x))
    return half + 0.25 / half


@fallback(ops.SINH)
def sinh(x: Number) -> Any:
    half = _half_exp(abs(x))
    return select(abs(x) < 1, odd_polynomial(x, x * x, SINH), copysign(half - 0.25 / half, x))


@fallback(ops.TANH)
def tanh(x: Number) -> Any:
    change = _negative_expm1(at_most(abs(x), 32) * -2)
    return copysign(change / (change + 2), x)


@fallback(ops.ERF)
def erf(x: Number) -> Any:
    magnitude = at_most(abs(x), 4 if x.dtype is f32 else 6)  # from there on it rounds to 1
    return copysign(_negative_expm1(fma(magnitude, polynomial(magnitude, ERF), -magnitude)), x)
