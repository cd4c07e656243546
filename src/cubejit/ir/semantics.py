"""The meanings of the lane-wise operations that NumPy has no single function for."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cubejit.ir import dtypes
from cubejit.ir.dtypes import DType

Array = Any  # a NumPy array or scalar of a type's carrier

_GREATEST_TF32 = np.uint32(0x7F7FE000).view(np.float32)


def in_double(function: Callable[..., Array]) -> Callable[..., Array]:
    """A float function, computed with more bits and rounded once: f32 in double, f64 in long double."""

    def rounded(*args: Array) -> Array:
        wider = np.float64 if args[0].dtype == np.float32 else np.longdouble
        return function(*(arg.astype(wider) for arg in args)).astype(args[0].dtype)

    return rounded


def _per_item(function: Callable[..., Any]) -> Callable[..., Array]:
    """A function of Python numbers, with a result of its first operand's type."""
    return lambda *args: np.asarray(
        np.frompyfunc(function, len(args), 1)(*map(np.asarray, args)), args[0].dtype
    )


erf = _per_item(math.erf)


def _exact_fma(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b) and a and b):
        return a * b + c
    if not math.isfinite(c):
        return c
    (an, ad), (bn, bd), (cn, cd) = a.as_integer_ratio(), b.as_integer_ratio(), c.as_integer_ratio()
    numerator = an * bn * cd + cn * ad * bd
    try:
        return numerator / (ad * bd * cd)
    except OverflowError:
        return math.inf if numerator > 0 else -math.inf


def fma(a: Array, b: Array, c: Array) -> Array:
    if a.dtype == np.float64:
        return _per_item(_exact_fma)(a, b, c)
    # The product is exact in f64. Rounding the sum to odd makes the second rounding harmless.
    product, addend = a.astype(np.float64) * b.astype(np.float64), c.astype(np.float64)
    total = np.asarray(product + addend)
    virtual = total - product
    error = (product - (total - virtual)) + (addend - virtual)
    nudge = (np.abs(error) > 0) & (total.view(np.uint64) & 1 == 0)
    return np.where(nudge, np.nextafter(total, np.copysign(np.inf, error)), total).astype(np.float32)


def quotient(a: Array, b: Array) -> Array:
    return (a - np.fmod(a, b)) // b


def mul_hi(a: Array, b: Array) -> Array:
    bits = 8 * a.dtype.itemsize
    if bits == 64:
        return _per_item(lambda x, y: x * y >> 64)(a, b)
    wide = np.dtype(f"{a.dtype.kind}8")
    return (a.astype(wide) * b.astype(wide) >> bits).astype(a.dtype)


def _unsigned(x: Array) -> Array:
    return x.view(f"u{x.dtype.itemsize}")


def count_ones(x: Array) -> Array:
    return np.bitwise_count(_unsigned(x)).astype(x.dtype)


def leading_zeros(x: Array) -> Array:
    smeared = _unsigned(x)
    for shift in (1, 2, 4, 8, 16, 32):
        smeared = smeared | smeared >> shift
    return count_ones(~smeared).astype(x.dtype)


def reverse_bits(x: Array) -> Array:
    bits, source = 8 * x.dtype.itemsize, _unsigned(x)
    mirrored = np.zeros_like(source)
    for bit in range(bits):
        mirrored |= (source >> bit & 1) << bits - 1 - bit
    return mirrored.view(x.dtype)


def bitcast(x: Array, source: DType, target: DType) -> Array:
    return x.view(target.carrier)


def cast(x: Array, source: DType, target: DType) -> Array:
    if source.is_storage:
        return x.view(source.dtype).astype(np.float32)
    if target is dtypes.tf32:  # ten bits of mantissa, ties away from zero
        bits = x.view(np.uint32)
        return np.where(np.isnan(x), bits | 0x400000, bits + np.uint32(0x1000)) & np.uint32(0xFFFFE000)
    if source.is_float and target.is_integer:
        least, greatest = target.limits
        too_large = x >= float(greatest + 1)
        inside = np.where(too_large | np.isnan(x), 0, np.maximum(x, float(least)))
        return np.where(too_large, target.carrier.type(greatest), inside.astype(target.carrier))
    return x.astype(target.dtype).view(target.carrier)


def saturating_cast(x: Array, source: DType, target: DType) -> Array:
    import ml_dtypes

    greatest = _GREATEST_TF32 if target is dtypes.tf32 else np.float32(ml_dtypes.finfo(target.dtype).max)
    return cast(np.clip(x, -greatest, greatest), source, target)
