"""Functions of `math` that are no operation of any target, on f32 and f64.

erfc and gamma are exponentials of large numbers, so their exponents are kept as sums of two floats.
"""

import math
from typing import Any

from cubejit.frontend import Number
from cubejit.ir.dtypes import f32
from cubejit.lang.fallbacks.coefficients import ERFC, LN2, LOG10_E, LOG_SINC, STIRLING
from cubejit.lang.fallbacks.exponentials import nearest_exponent, scaled_exp
from cubejit.lang.fallbacks.floats import FORMATS, at_most, polynomial, two_sum
from cubejit.lang.fallbacks.logarithms import long_log, with_log_edges
from cubejit.lang.functions import copysign, floor, fma, isinf, log, round, select


def log10(x: Number) -> Any:
    """Exact at the powers of ten."""
    high, low = long_log(x)
    factor, factor_low = LOG10_E[x.dtype]
    return with_log_edges(x, fma(high, factor, fma(high, factor_low, low * factor)))


def cbrt(x: Number) -> Any:
    root = copysign(abs(x) ** (1 / 3), x)
    # A step of Newton's makes up for the rounding of 1 / 3.
    return select((x == 0) | isinf(x), x, root - (root - x / (root * root)) / 3)


def _flat_part(x: Number, table: Any) -> Any:
    t = x / (x + 2)
    return t * polynomial(t - 0.5, table)


def _exp_over(high: Number, low: Number, divisor: Number) -> Any:
    """exp(high + low) / divisor, with no overflow or underflow on the way."""
    n, twice_biased = nearest_exponent(high + low, 2 * FORMATS[high.dtype].bias)
    ln2, ln2_low = LN2[high.dtype]
    return scaled_exp(fma(n, -ln2, high) + fma(n, -ln2_low, low), twice_biased, divisor)


def erfc(x: Number) -> Any:
    magnitude = at_most(abs(x), 11 if x.dtype is f32 else 28)  # from there on it rounds to 0
    square = fma(magnitude, magnitude, 0)
    divisor, divisor_low = two_sum(magnitude, 1)
    low = _flat_part(magnitude, ERFC) - (fma(magnitude, magnitude, -square) + divisor_low / divisor)
    tail = _exp_over(-square, low, divisor)
    return select(x < 0, 2 - tail, tail)


def _log_factorial(x: Number) -> tuple[Any, Any]:
    """lgamma(x + 1) for x >= 0, as x (L - 1) + L / 2 and a small rest, where L = log(x + 1)."""
    successor, successor_low = two_sum(x, 1)
    logarithm, logarithm_low = long_log(successor)
    logarithm_low += successor_low / successor
    slope, slope_low = two_sum(logarithm, -1)
    product = fma(x, slope, 0)
    high, low = two_sum(product, logarithm * 0.5)
    low += fma(x, slope_low + logarithm_low, fma(x, slope, -product))
    return high, fma(logarithm_low, 0.5, low) + _flat_part(x, STIRLING)


def _gamma_parts(x: Number) -> tuple[Any, Any, Any]:
    """high, low and divisor, with gamma(x) = exp(high + low) / divisor. At a pole the divisor is 0.

    Above 0 it is x! / x. Below, it is pi / (sin(pi x) (-x)!).
    """
    high, low = _log_factorial(abs(x))
    nearest = round(x)
    offset = x - nearest
    square, half, negative = offset * offset, nearest * 0.5, x < 0
    return (
        select(negative, -high, high),
        select(negative, -fma(square, polynomial(square, LOG_SINC), low), low),
        select(negative, select(floor(half) == half, offset, -offset), x),
    )


def gamma(x: Number) -> Any:
    limit = 48 if x.dtype is f32 else 200  # even, so that moving by it keeps the sign
    inside = select(x < -limit, x - 2 * floor(x * 0.5) - limit, at_most(x, limit))
    result = _exp_over(*_gamma_parts(inside))
    # Rounding makes the smaller factorials exact.
    return select(floor(x) == x, select(x < 0, math.nan, round(result)), result)


def lgamma(x: Number) -> Any:
    high, low, divisor = _gamma_parts(x)
    result = select(isinf(high), abs(high), high + (low - log(abs(divisor))))
    return select(isinf(x), math.inf, select((x == 1) | (x == 2), 0, result))
