"""The transform of Box and Muller, with the same bits on every device.

It uses only what IEEE 754 defines exactly. No product is added outside a `cj.fma`, so nothing can fuse.
"""

import math
from collections.abc import Sequence
from typing import Any

import cubejit as cj

_TERMS = {cj.f32: (5, 5), cj.f64: (11, 9)}  # of the series for the logarithm, and for the sine and cosine
_MANTISSA = {cj.f32: 23, cj.f64: 52}
_SIGNED = {cj.f32: cj.i32, cj.f64: cj.i64}


def pair(first: Any, second: Any, dtype: cj.DType) -> tuple[Any, Any]:
    """Two standard normal numbers, from two random words as wide as they are."""
    uniform = cj.fma(dtype(first), dtype(2.0**-dtype.bits), dtype(2.0 ** -(dtype.bits + 1)))
    radius = cj.sqrt(_minus_twice_log(uniform))
    # The angle is within 45 degrees of an axis, which the two lowest bits choose.
    angle = dtype(_SIGNED[dtype](second) >> 2) * (math.pi * 2.0 ** -(dtype.bits - 1))
    square, terms = angle * angle, range(_TERMS[dtype][1])
    cosine = _polynomial(square, [(-1) ** k / math.factorial(2 * k) for k in terms])
    sine = angle * _polynomial(square, [(-1) ** k / math.factorial(2 * k + 1) for k in terms])
    radius, is_swapped = cj.select(second & 2 != 0, -radius, radius), second & 1 != 0
    return radius * cj.select(is_swapped, sine, cosine), radius * cj.select(is_swapped, cosine, sine)


def _minus_twice_log(x: Any) -> Any:
    """With `x = m * 2**e` and `m` near 1, the logarithm is `e * log(2) + 2 * atanh((m - 1) / (m + 1))`."""
    dtype = x.dtype
    signed, shift = _SIGNED[dtype], _MANTISSA[dtype]
    bits = cj.reinterpret(x, signed)
    exponent = bits - cj.reinterpret(dtype(math.sqrt(0.5)), signed) >> shift
    near_one = cj.reinterpret(bits - (exponent << shift), dtype)
    ratio = (near_one - 1) / (near_one + 1)
    series = _polynomial(ratio * ratio, [-4 / (2 * k + 1) for k in range(_TERMS[dtype][0])])
    return cj.fma(dtype(exponent), dtype(-2 * math.log(2)), ratio * series)


def _polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    total = x.dtype(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = cj.fma(total, x, x.dtype(coefficient))
    return total
