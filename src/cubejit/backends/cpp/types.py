"""How types and constants are spelled. A storage float is held as the unsigned integer of its bits."""

import math
from typing import Any

import numpy as np

from cubejit.ir import DType, dtypes

TYPEDEFS = """\
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef unsigned long long u64;
typedef float f32; typedef double f64;"""


def held(dtype: DType) -> DType:
    return dtypes.unsigned(dtype) if dtype.is_storage else dtype


def type_name(dtype: DType) -> str:
    return "bool" if dtype is dtypes.bool_ else held(dtype).name


def stored_name(dtype: DType) -> str:
    """The type in memory, where any byte but zero is true."""
    return "u8" if dtype is dtypes.bool_ else type_name(dtype)


def to_bits(number: str, dtype: DType) -> str:
    """A number as the unsigned integer of its size."""
    if dtype is dtypes.f32:
        return f"__float_as_uint({number})"
    if dtype is dtypes.f64:
        return f"(u64)__double_as_longlong({number})"
    return f"(u{dtype.bits}){number}"


def from_bits(bits: str, dtype: DType) -> str:
    if dtype is dtypes.f32:
        return f"__uint_as_float({bits})"
    if dtype is dtypes.f64:
        return f"__longlong_as_double({bits})"
    return f"({stored_name(dtype)})({bits})"


def literal(number: Any, dtype: DType) -> str:
    """An exact constant that needs no brackets around it."""
    dtype = held(dtype)
    if dtype is dtypes.bool_:
        return "true" if number else "false"
    if not dtype.is_float:
        if dtype is dtypes.i32 and number >= 0:
            return str(int(number))
        return f"({dtype.name}){int(number)}" if abs(int(number)) < 1 << 63 else _by_bits(number, dtype)
    if not math.isfinite(number) or 0 < abs(number) < np.finfo(dtype.dtype).tiny:
        return _by_bits(number, dtype)
    text = repr(float(number)) + "f" * (dtype is dtypes.f32)
    return f"({text})" if text.startswith("-") else text


def _by_bits(number: Any, dtype: DType) -> str:
    bits = dtype.carrier.type(number).view(dtypes.unsigned(dtype).carrier)
    return from_bits(f"{int(bits):#x}ull", dtype)
