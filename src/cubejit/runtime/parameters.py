"""Run-time arguments: what the code is specialised on, the parameters that remain, and their words."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cubejit import frontend, lang
from cubejit.device.tape import Int, Ref, Word, greatest, python_api
from cubejit.errors import LaunchError
from cubejit.ir import Buffer, DType, Parameter, Value, dtypes, evaluate, ops
from cubejit.runtime.operands import Operand, product

WIDE_ACCESS = 16  # bytes
_I32, _I64 = dtypes.i32.limits, dtypes.i64.limits


@dataclass(frozen=True)
class Static:
    array: Any
    axes: tuple[int, ...] | None


def static(array: Any, axes: int | Iterable[int] | None = None) -> Static:
    """Makes an argument's sizes on `axes` (all by default) Python ints, and compiles the kernel for each."""
    if axes is None:
        return Static(array, None)
    return Static(array, tuple(map(operator.index, axes if isinstance(axes, Iterable) else [axes])))


class Unknown(NamedTuple):
    """All that the code may assume about a number that the launch supplies."""

    dtype: DType
    bounds: tuple[int, int] | None = None
    multiple: int = 1

    def declare(self, name: str) -> Parameter:
        return Parameter(name, Value(self.dtype), self.bounds, self.multiple)


class ArrayArgument:
    def __init__(self, operand: Operand, static_axes: set[int], lanes: list[int]) -> None:
        self.operand = operand
        self._lanes = lanes
        self.words: list[Int] = []  # those that follow its address
        small = self._is_small()
        limits = _I32 if small else _I64
        self._shape = [
            int(size)
            if axis in static_axes
            else self._supply(size, (0, limits[1]), self._size_multiple(axis))
            for axis, size in enumerate(operand.shape)
        ]
        known = self._known_strides()
        aligned = bool(operand.address & WIDE_ACCESS - 1 == 0)
        per_access = WIDE_ACCESS // operand.dtype.size
        others = [stride for axis, stride in enumerate(operand.strides) if axis not in known]
        rows_aligned = aligned and not any(stride & per_access - 1 for stride in others)
        self._strides = [
            known.get(axis) or self._supply(stride, limits, per_access if rows_aligned else 1)
            for axis, stride in enumerate(operand.strides)
        ]
        self._align = WIDE_ACCESS if aligned else operand.dtype.size
        self._small, self._contiguous = small, self._is_contiguous()
        self.key: Hashable = (
            operand.dtype,
            self._align,
            small,
            self._contiguous,
            *self._shape,
            *self._strides,
            tuple(lanes),
        )

    def declare(self) -> list[Buffer | Parameter]:
        name = self.operand.name
        shape, strides = (
            tuple(
                number if isinstance(number, int) else number.declare(f"{name}.{what}[{axis}]")
                for axis, number in enumerate(numbers)
            )
            for what, numbers in (("shape", self._shape), ("strides", self._strides))
        )
        self.buffer = Buffer(name, self.operand.dtype, "global", self._align, shape, strides, self._small)
        self.buffer.contiguous = self._contiguous
        return [self.buffer, *(number for number in shape + strides if isinstance(number, Parameter))]

    def traced(self) -> Any:
        tensor = lang.Tensor.of(self.buffer)
        for lanes in self._lanes:
            tensor = lang.vectorized(tensor, lanes)
        return tensor

    def _supply(self, word: Int, bounds: tuple[int, int], multiple: int) -> Unknown:
        self.words.append(word)
        return Unknown(dtypes.i64, bounds, multiple)

    def _is_small(self) -> bool:
        operand = self.operand
        low, high = operand.reach
        largest = greatest(high - low, operand.size)
        for size, stride in zip(operand.shape, operand.strides, strict=True):
            largest = greatest(greatest(largest, size), 1 if stride == 1 else greatest(stride, -stride))
        return bool(largest <= _I32[1])

    def _is_contiguous(self) -> bool:
        shape, strides = self.operand.shape, self.operand.strides
        return all(stride == product(shape[axis + 1 :]) for axis, stride in reversed([*enumerate(strides)]))

    def _size_multiple(self, axis: int) -> int:
        return max(self._lanes, default=1) if axis == len(self.operand.shape) - 1 else 1

    def _known_strides(self) -> dict[int, int]:
        """Those that are 1, and those that follow from static sizes."""
        known = {}
        dense = 1
        for axis in reversed(range(len(self._shape))):
            stride, size = self.operand.strides[axis], self._shape[axis]
            if stride == 1:
                known[axis] = 1
            elif dense > 1 and stride == dense:
                known[axis] = dense
            dense *= size if isinstance(size, int) else 0
        return known


class NumberArgument:
    def __init__(self, name: str, ref: Ref, dtype: DType, source: Ref | None = None) -> None:
        self._name, self._source = name, source
        self.dtype = dtype
        try:
            word = _float_word(ref, dtype) if dtype.is_float else _integer_word(ref, dtype)
        except OverflowError:
            bits = int(ref.value).bit_length()
            shown = f"an integer of {bits} bits" if bits > 128 else ref.value
            kind = "64 bits" if dtype.weak else dtype
            raise LaunchError(f"argument {name} is {shown}, which does not fit {kind}") from None
        except TypeError:
            given = type(ref.value).__name__
            raise LaunchError(
                f"argument {name} is a {given}, but is annotated as {dtype}; convert it"
            ) from None
        self.words: list[Int] = [word]
        self._bounds = _I32 if dtype is dtypes.index and _is_within(word, _I32) else None
        self.key: Hashable = (dtype, self._bounds)

    def at_source(self) -> NumberArgument:
        """If a host function forwarded it, the same on that function's tape."""
        return NumberArgument(self._name, self._source, self.dtype) if self._source else self

    def declare(self, real: DType) -> list[Buffer | Parameter]:
        held = real if self.dtype is dtypes.real else dtypes.i64 if self.dtype.weak else self.dtype
        self._parameter = Unknown(held, self._bounds).declare(self._name)
        return [self._parameter]

    def traced(self) -> Any:
        return frontend.Scalar(self._parameter.value, self.dtype)


def _is_within(word: Word, limits: tuple[int, int]) -> bool:
    return bool((word >= limits[0]) & (word <= limits[1]))


def _integer_word(ref: Ref, dtype: DType) -> Word:
    if dtype is dtypes.u64 and type(ref.value) is int:
        word = ref.tape.call_c(python_api("PyLong_AsUnsignedLongLong"), ref)
    elif dtype is dtypes.u64 or type(ref.value) is np.bool_:
        word = ref.tape.call(_unsigned_bits, ref).integer()
    else:
        word = ref.integer()
    if dtype.size < 8 and not _is_within(word, dtype.limits):
        raise OverflowError
    return word


def _unsigned_bits(number: Any) -> int:
    whole = int(number) if isinstance(number, np.bool_) else operator.index(number)
    return int.from_bytes(whole.to_bytes(8, "little"), "little", signed=True)


def _float_word(ref: Ref, dtype: DType) -> Word:
    if dtype.is_storage:
        return ref.tape.call(_storage_bits, ref, dtype).integer()
    if not issubclass(type(ref.value), float):
        ref = ref.tape.call(_as_float, ref, dtype)
    return ref.field(0)


def _as_float(number: Any, dtype: DType) -> float:
    # Going through a double would round a large integer twice.
    is_whole = isinstance(number, int | np.integer) and abs(int(number)) < 2**63
    return float(np.int64(number).astype(np.float32) if is_whole and dtype is dtypes.f32 else number)


def _storage_bits(number: Any, dtype: DType) -> int:
    with np.errstate(all="ignore"):
        if dtype.dtype == np.float32:  # NumPy has no type that rounds as this one does
            return int(evaluate(ops.CAST, [np.float32(number)], dtypes.f32, dtype))
        held = number if type(number) is dtype.dtype.type else np.float64(number).astype(dtype.dtype)
    return int(held.view(dtype.carrier))
