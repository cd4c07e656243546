"""A number as another type: its value by `cast`, or its bits by `reinterpret`."""

from typing import Any

from cubejit.errors import CompileError
from cubejit.frontend import Number, Scalar, Vector, primitives
from cubejit.frontend.folding import foldable
from cubejit.frontend.primitives import apply, common_type, operand
from cubejit.ir import DType, ops
from cubejit.ir.dtypes import (
    UNSIGNED,
    as_dtype,
    bool_,
    e2m1,
    e2m1x2,
    f32,
    f64,
    index,
    real,
    u8,
    unsigned,
)
from cubejit.lang.functions import clamp


def type_named(spelling: Any) -> DType:
    """The type that a type of cubejit, NumPy, PyTorch or Python stands for."""
    dtype = index if spelling is int else real if spelling is float else as_dtype(spelling)
    if dtype is None:
        raise CompileError(f"{spelling!r} is not a type of number. Use one such as cj.f32.")
    return dtype


@foldable
def cast(x: Any, dtype: Any, saturate: bool = False) -> Any:
    """Converts, as calling the type does. With `saturate`, what is out of range becomes the nearest limit."""
    dtype, source = type_named(dtype), common_type(x)
    if saturate and dtype.is_storage and dtype is not e2m1x2:
        return apply(ops.SATURATING_CAST, primitives.narrowed_to_f32(_exact(x)), dtype=dtype)
    if saturate and dtype is f32:
        x = clamp(primitives.cast(x, f64), -_GREATEST_F32, _GREATEST_F32)
    elif saturate and dtype.is_integer and source.is_integer:
        (low, high), (least, greatest) = dtype.limits, source.limits
        x = clamp(x, max(low, least), min(high, greatest))
    return primitives.cast(x, dtype)


_GREATEST_F32 = (2 - 2**-23) * 2**127


def _exact(x: Any) -> Number:
    x = operand(x)
    return x if isinstance(x, Number) else primitives.cast(x, f64)


def reinterpret(x: Any, dtype: Any) -> Any:
    """The same bits as another type. A change of size changes the number of lanes; lane 0 is the low end."""
    if hasattr(x, "_reinterpreted"):
        return x._reinterpreted(type_named(dtype))
    if type(x) in (int, float):
        raise CompileError(f"A Python number has no fixed bits. Give it a type first, as in cj.f32({x}).")
    return _reinterpret(x, type_named(dtype))


@foldable
def _reinterpret(x: Any, dtype: DType) -> Any:
    x = operand(x)
    x = primitives.cast(x, u8 if common_type(x) is bool_ else x.value.dtype)
    source, lanes = x.dtype, x.value.lanes
    if dtype is bool_ or dtype.weak or source.size * lanes % dtype.size:
        raise CompileError(f"The bits of {primitives.describe(x)} cannot be read as {dtype}.")
    if source.size == dtype.size:
        return x if source is dtype else apply(ops.BITCAST, x, dtype=dtype)
    old = [_reinterpret(lane, unsigned(source)) for lane in _lanes(x)]
    word = UNSIGNED[dtype.size]
    if source.size > dtype.size:
        new = [word(lane >> shift) for lane in old for shift in range(0, source.bits, dtype.bits)]
    else:
        ratio = dtype.size // source.size
        new = [sum(word(old[k + j]) << j * source.bits for j in range(ratio)) for k in range(0, lanes, ratio)]
    return _reinterpret(Vector(primitives.pack([n.value for n in new])) if len(new) > 1 else new[0], dtype)


@primitives.casts_pairs
def _cast_pairs(x: Any, dtype: DType) -> Any:
    """An e2m1x2 holds two lanes, the first in its low half."""
    if dtype is not e2m1x2:
        codes = [code >> shift & 15 for code in _lanes(reinterpret(x, u8)) for shift in (0, 4)]
        return primitives.cast(reinterpret(Vector(primitives.pack([c.value for c in codes])), e2m1), dtype)
    codes = _lanes(reinterpret(primitives.cast(x, e2m1), u8))
    if len(codes) % 2:
        raise CompileError("An e2m1x2 holds two numbers, so only a vector of even length can be cast to it.")
    pairs = primitives.pack(
        [(low | high << 4).value for low, high in zip(codes[::2], codes[1::2], strict=True)]
    )
    return reinterpret((Vector if pairs.lanes > 1 else Scalar)(pairs), e2m1x2)


def _lanes(x: Any) -> list[Any]:
    return list(x) if isinstance(x, Vector) else [x]
