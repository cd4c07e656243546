"""The functions that need no polynomial."""

import math
from typing import Any

from cubejit.frontend import Number, fallback, func
from cubejit.ir import ops
from cubejit.lang.fallbacks.floats import FORMATS, at_least, at_most, bits_of, from_bits
from cubejit.lang.functions import copysign, floor, fma, select, sqrt


@fallback(ops.RSQRT)
def rsqrt(x: Number) -> Any:
    return 1 / sqrt(x)


@fallback(ops.HYPOT)
def hypot(x: Number, y: Number) -> Any:
    form = FORMATS[x.dtype]
    x, y = abs(x), abs(y)
    # Both are divided by a power of two near the greater, so that no square overflows or vanishes.
    scale = bits_of(select(x > y, x, y)) & form.exponent_mask
    scale = at_most(at_least(scale, form.power_bits(1 - form.bias)), form.power_bits(form.bias - 1))
    inverse = from_bits(form.power_bits(form.bias) - scale)
    a, b = x * inverse, y * inverse
    return select((x == math.inf) | (y == math.inf), math.inf, sqrt(fma(a, a, b * b)) * from_bits(scale))


def _short_remainder(a: Number, b: Number) -> Any:
    """The exact remainder of magnitudes whose quotient is at most 2^mantissa."""
    remainder = fma(-floor(a / b), b, a)
    return select(remainder < 0, remainder + b, remainder)  # the quotient was rounded up to an integer


def _multiple_far_below(a: Number, b: Number) -> Any:
    """b times the power of two that leaves a short quotient, of about a mantissa's length."""
    form = FORMATS[a.dtype]
    mantissa = bits_of(select(b < form.least_normal, b * 2.0**64, b)) & (1 << form.mantissa) - 1
    return from_bits(bits_of(a) & form.exponent_mask | mantissa) * 2.0 ** (1 - form.mantissa)


@func
def _shorten(a: Number, b: Number) -> Number:
    """Takes multiples of b from a until their quotient is short."""
    limit = b * 2.0 ** FORMATS[a.dtype].mantissa
    while a > limit:
        a = _short_remainder(a, _multiple_far_below(a, b))
    return a


@fallback(ops.FMOD)
def fmod(x: Number, y: Number) -> Any:
    a, b = abs(x), abs(y)
    return copysign(select(a < b, a, _short_remainder(_shorten(a, b), b)), x)
