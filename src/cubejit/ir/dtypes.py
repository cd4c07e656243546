"""The types of numbers."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

# While a kernel is traced, calling a type records a cast; the frontend puts that behaviour here.
tracing_cast: ContextVar[Callable[[Any, DType], Any] | None] = ContextVar("tracing_cast", default=None)


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """A type of number. Calling it casts: `cj.f32(x)`. NumPy accepts it wherever it takes a dtype."""

    name: str
    kind: Literal["bool", "int", "uint", "float"]
    size: int  # in bytes
    host_name: str  # NumPy's or ml_dtypes' name
    weak: bool = False  # a Python number at run time; the IR never holds these types

    def __call__(self, value: Any) -> Any:
        if cast := tracing_cast.get():
            return cast(value, self)
        if self.weak:
            return float(value) if self.is_float else int(value)
        return self.dtype.type(value)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The type of host arrays that hold these numbers."""
        module = np if hasattr(np, self.host_name) else importlib.import_module("ml_dtypes")
        scalar_type: type[np.generic] = getattr(module, self.host_name)
        return np.dtype(scalar_type)

    @cached_property
    def carrier(self) -> np.dtype[Any]:
        """The NumPy type of IR constants and simulated values: storage floats travel as their bits."""
        return unsigned(self).dtype if self.is_storage else self.dtype

    @property
    def bits(self) -> int:
        """Those that an element takes in memory."""
        return 8 * self.size

    @property
    def itemsize(self) -> int:
        """NumPy's name for `size`."""
        return self.size

    @property
    def type(self) -> DType:
        """For NumPy's way to cast, `x.dtype.type(0)`."""
        return self

    @cached_property
    def is_float(self) -> bool:
        """Whether it is a float of any width."""
        return self.kind == "float"

    @cached_property
    def is_integer(self) -> bool:
        """Whether it is a signed or unsigned integer; a bool is not."""
        return self.kind in ("int", "uint")

    @cached_property
    def is_storage(self) -> bool:
        """Whether this is a float whose arithmetic is done in f32: any but f32 and f64."""
        return self.is_float and self.name not in ("f32", "f64", "real")

    @cached_property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of bool or an integer type."""
        if self.kind == "int":
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, 1 if self.kind == "bool" else (1 << self.bits) - 1

    def __eq__(self, other: object) -> bool:
        if isinstance(other, DType):
            return self is other
        return isinstance(other, np.dtype | type) and as_dtype(other) is self

    __hash__ = object.__hash__

    def __reduce__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return self.name


bool_ = DType("bool_", "bool", 1, "bool")
"""True or false, in a byte."""
i8 = DType("i8", "int", 1, "int8")
"""A signed integer of 8 bits."""
i16 = DType("i16", "int", 2, "int16")
"""A signed integer of 16 bits."""
i32 = DType("i32", "int", 4, "int32")
"""A signed integer of 32 bits."""
i64 = DType("i64", "int", 8, "int64")
"""A signed integer of 64 bits."""
u8 = DType("u8", "uint", 1, "uint8")
"""An unsigned integer of 8 bits."""
u16 = DType("u16", "uint", 2, "uint16")
"""An unsigned integer of 16 bits."""
u32 = DType("u32", "uint", 4, "uint32")
"""An unsigned integer of 32 bits."""
u64 = DType("u64", "uint", 8, "uint64")
"""An unsigned integer of 64 bits."""
f16 = DType("f16", "float", 2, "float16")
"""IEEE's float of 16 bits."""
bf16 = DType("bf16", "float", 2, "bfloat16")
"""The upper half of an f32."""
f32 = DType("f32", "float", 4, "float32")
"""IEEE's float of 32 bits."""
f64 = DType("f64", "float", 8, "float64")
"""IEEE's float of 64 bits."""
e4m3 = DType("e4m3", "float", 1, "float8_e4m3fn")
"""A storage float of 8 bits with no infinity: `float8_e4m3fn`."""
e5m2 = DType("e5m2", "float", 1, "float8_e5m2")
"""A storage float of 8 bits: `float8_e5m2`."""
e2m3 = DType("e2m3", "float", 1, "float6_e2m3fn")
"""A storage float of 6 bits, in a byte: `float6_e2m3fn`."""
e3m2 = DType("e3m2", "float", 1, "float6_e3m2fn")
"""A storage float of 6 bits, in a byte: `float6_e3m2fn`."""
e2m1 = DType("e2m1", "float", 1, "float4_e2m1fn")
"""A storage float of 4 bits, in a byte: `float4_e2m1fn`."""
ue8m0 = DType("ue8m0", "float", 1, "float8_e8m0fnu")
"""A power of two in 8 bits, for scales: `float8_e8m0fnu`."""

# These have no host type of their own.
e2m1x2 = DType("e2m1x2", "float", 1, "uint8")
"""Two `e2m1` in a byte, the first in the low half."""
tf32 = DType("tf32", "float", 4, "float32")
"""An f32 rounded to 10 bits of mantissa."""
flex32 = DType("flex32", "float", 4, "float32")
"""Another name for the numbers of f32, as in CubeCL."""
index = DType("index", "int", 8, "int64", weak=True)
"""A Python int at run time. It does not wrap below 64 bits."""
real = DType("real", "float", 4, "float32", weak=True)
"""A Python float at run time: f32, or f64 when an argument is f64."""

SIGNED = {dtype.size: dtype for dtype in (i8, i16, i32, i64)}
UNSIGNED = {dtype.size: dtype for dtype in (u8, u16, u32, u64)}
BY_HOST_NAME = {
    dtype.host_name: dtype
    for dtype in (
        *(bool_, *SIGNED.values(), *UNSIGNED.values()),
        *(f16, bf16, f32, f64, e4m3, e5m2, e2m3, e3m2, e2m1, ue8m0),
    )
}


def unsigned(dtype: DType) -> DType:
    """The unsigned integer of the same size."""
    return UNSIGNED[dtype.size]


def as_dtype(spelling: Any) -> DType | None:
    """The type that a DType, or a dtype of NumPy or PyTorch, stands for; None if there is none."""
    if isinstance(spelling, DType):
        return spelling
    if type(spelling).__module__ == "torch":
        return BY_HOST_NAME.get(str(spelling).removeprefix("torch."))
    try:
        return None if spelling is None else BY_HOST_NAME.get(np.dtype(spelling).name)
    except TypeError:
        return None
