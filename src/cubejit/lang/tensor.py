"""Strided arrays in global, shared and local memory."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from cubejit.errors import CompileError, KernelError
from cubejit.frontend import Scalar, Vector, current, is_const, messages
from cubejit.frontend.objects import FIXED
from cubejit.frontend.primitives import assignable, cast, describe, truth
from cubejit.ir import Access, Buffer, DType, Parameter, Value, ops
from cubejit.ir.dtypes import bool_, index
from cubejit.lang import functions
from cubejit.lang.indexable import Checks, Derived, Element, Indexable, Position, Span
from cubejit.lang.swizzle import Swizzle
from cubejit.lang.vectors import lane_count, vector


def _is(number: Any, constant: int) -> bool:
    return isinstance(number, int) and number == constant


def _advance(offset: Any, steps: Any, stride: Any) -> Any:
    if _is(steps, 0):
        return offset
    distance = steps if _is(stride, 1) else steps * stride
    return distance if _is(offset, 0) else offset + distance


def _sizes(numbers: tuple[Parameter | int, ...]) -> tuple[Any, ...]:
    return tuple(Scalar(n.value, index) if isinstance(n, Parameter) else n for n in numbers)


@dataclass(frozen=True, eq=False, repr=False)
class Tensor(Indexable):
    """An array as a kernel sees it. It indexes and slices as a NumPy array does."""

    buffer: Buffer = field(metadata=FIXED)
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    offset: Any = 0
    valid: Any = True
    contiguous: bool = field(default=False, metadata=FIXED)
    checked: bool = field(default=True, metadata=FIXED)
    swizzle: Swizzle | None = field(default=None, metadata=FIXED)
    lanes: int = field(default=0, metadata=FIXED)  # 0 if the items are scalars
    lane_stride: Any = 1

    @staticmethod
    def of(buffer: Buffer, swizzle: Swizzle | None = None) -> Tensor:
        shape, strides = _sizes(buffer.shape), _sizes(buffer.strides)
        return Tensor(buffer, shape, strides, contiguous=buffer.contiguous, swizzle=swizzle)

    def __repr__(self) -> str:
        return f"<{self.dtype} tensor {self.buffer.name} with {self.ndim} axes>"

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def vector_size(self) -> int:
        """The number of lanes in an item."""
        return self.lanes or 1

    @property
    def nbytes(self) -> Any:
        return self.size * (self.vector_size * self.dtype.size)

    @property
    def buffer_len(self) -> Any:
        """How many items would fit between the first and the last element of the whole array."""
        shape, strides = _sizes(self.buffer.shape), _sizes(self.buffer.strides)
        span = 1 + sum((size - 1) * abs(stride) for size, stride in zip(shape, strides, strict=True))
        return functions.select(functions.min(1, 1, *shape) == 0, 0, span) // self.vector_size

    def stride(self, axis: int) -> Any:
        """The distance between neighbours along an axis, in scalar elements."""
        return self.strides[self._axis(axis)]

    def coordinate(self, flat: Any, axis: int) -> Any:
        """The index along an axis of the item that lies `flat` items from the first in memory."""
        return flat * self.vector_size // self.stride(axis) % self.shape[self._axis(axis)]

    def _axis(self, axis: int) -> int:
        if not -self.ndim <= operator.index(axis) < self.ndim:
            raise CompileError(f"Axis {int(axis)} is out of range for {self._name}, which has {self.ndim}.")
        return int(axis) % self.ndim

    @property
    def T(self) -> Tensor:
        return self.transpose()

    def transpose(self, *axes: int) -> Tensor:
        """The axes in this order; by default reversed."""
        order = [self._axis(axis) for axis in axes] or list(range(self.ndim))[::-1]
        if sorted(order) != list(range(self.ndim)):
            raise CompileError(f"{axes} is not an order of {self.ndim} axes.")
        shape, strides = (tuple(numbers[axis] for axis in order) for numbers in (self.shape, self.strides))
        return replace(
            self, shape=shape, strides=strides, contiguous=self.contiguous and order == sorted(order)
        )

    @property
    def flat(self) -> Indexable:
        if self.ndim == 1:
            return self
        return (
            replace(self, shape=(self.size,), strides=(self.vector_size,))
            if self.contiguous
            else super().flat
        )

    @property
    def unchecked(self) -> Tensor:
        return replace(self, checked=False)

    def free(self) -> None:
        """Lets shared arrays that are made later take this one's memory. It does not synchronise."""
        if self.buffer.space != "shared":
            raise CompileError(f"Only shared memory can be freed, and {self._name} is {self.buffer.space}.")
        current().op(ops.FREE, attr=self.buffer)
        current().freed.append(self.buffer)

    @property
    def _name(self) -> str:
        return f"`{self.buffer.name}`" if self.buffer.space == "global" else self.buffer.name

    @property
    def _valid(self) -> Any:
        return self.valid

    def _default_checks(self) -> Checks:
        return super()._default_checks() if self.checked else Checks.NONE

    def _offset_of(self, position: Position) -> Any:
        offset = self.offset
        for k, stride in zip(position, self.strides, strict=True):
            offset = _advance(offset, k, stride)
        return offset

    def _element(self, position: Position, active: Any, checks: Checks) -> Element:
        if self.buffer in current().freed:
            raise CompileError(f"This uses {self._name} after its free().")
        return Cell(self, self._offset_of(position), active)

    def _window(self, spans: list[Span], active: Any) -> Tensor:
        kept = [span for span in spans if span.length is not None]
        whole = [_is(span.step, 1) and span.length is self.shape[span.axis or 0] for span in kept]
        in_order = all(span.length is not None and span.axis is not None for span in spans[-len(kept) :])
        is_block = all(whole[1:]) and all(_is(span.step, 1) for span in kept[:1]) and in_order
        return replace(
            self,
            shape=tuple(span.length for span in kept),
            strides=tuple(0 if s.axis is None else _advance(0, self.strides[s.axis], s.step) for s in kept),
            offset=self._offset_of(tuple(span.start for span in spans if span.axis is not None)),
            valid=active,
            contiguous=self.contiguous and is_block,
        )

    def _reinterpreted(self, dtype: DType) -> Indexable:
        if not self.shape:
            raise CompileError("An array with no axes cannot be reinterpreted. Reinterpret its item.")
        scalars = _as_scalars(self)
        return _Reinterpreted(vectorized(scalars, max(1, dtype.size // self.dtype.size)), dtype)


@dataclass
class Cell(Element):
    tensor: Tensor
    offset: Any
    ok: Any

    def address(self, lane: int = 0) -> tuple[Value, Value]:
        """The offset of a lane and the predicate, as the IR takes them."""
        tensor = self.tensor
        offset = _advance(self.offset, lane, tensor.lane_stride)
        if tensor.swizzle:
            offset = tensor.swizzle.in_elements(tensor.dtype.size)(offset)
        return cast(offset, index).value, cast(self.ok, bool_).value

    def converted(self, value: Any) -> Any:
        """A value as the item would hold it."""
        tensor = self.tensor
        value = assignable(value, tensor.dtype)
        if value.value.lanes not in (1, tensor.lanes):
            items = f"vectors of {tensor.lanes}" if tensor.lanes else "scalars; see cj.vectorized"
            raise CompileError(f"The items of {tensor._name} are {items}, and this is {describe(value)}.")
        is_scalar = tensor.lanes and value.value.lanes == 1
        return Vector.fill(Scalar(value.value), tensor.lanes) if is_scalar else value

    def _access(self) -> tuple[Access, bool]:
        """The attribute, and whether one access reaches all lanes."""
        tensor = self.tensor
        together = not tensor.lanes or (_is(tensor.lane_stride, 1) and not tensor.swizzle)
        return Access(tensor.buffer, min(tensor.dtype.size, tensor.buffer.align)), together

    def load(self) -> Any:
        (access, together), tensor = self._access(), self.tensor

        def read(lane: int, lanes: int) -> Value:
            return current().value(
                ops.LOAD, *self.address(lane), dtype=tensor.dtype, lanes=lanes, attr=access
            )

        if together:
            return (Vector if tensor.lanes else Scalar)(read(0, tensor.vector_size))
        return vector(*(Scalar(read(lane, 1)) for lane in range(tensor.lanes)))

    def store(self, value: Any) -> None:
        (access, together), value = self._access(), self.converted(value)
        for lane, part in enumerate([value] if together else value):
            current().op(ops.STORE, *self.address(lane), part.value, attr=access)


class Vectorized(NamedTuple):
    """An argument that the kernel is to see as vectors."""

    array: Any
    lanes: int


def vectorized(x: Any, lanes: int) -> Any:
    """Views the last axis as vectors of this many lanes. It works at the launch and in a kernel."""
    if not isinstance(x, Indexable):
        return Vectorized(x, lanes)
    if not isinstance(x, Tensor) or not x.shape:
        raise CompileError(
            "cj.vectorized takes a tensor with at least one axis. Vectorize it before viewing it."
        )
    x, lanes = _as_scalars(x), lane_count(lanes)
    *outer, length = x.shape
    text = f"The last axis of {x._name} has length {length}, which vectors of {lanes} do not divide."
    if is_const(length) and length % lanes:
        raise CompileError(text)
    messages.check(truth(length % lanes == 0), KernelError, text)
    strides = (*x.strides[:-1], x.strides[-1] * lanes)
    return replace(
        x, shape=(*outer, length // lanes), strides=strides, lanes=lanes, lane_stride=x.strides[-1]
    )


def _as_scalars(x: Tensor) -> Tensor:
    if not x.lanes:
        return x
    if not (_is(x.lane_stride, 1) and _is(x.strides[-1], x.lanes)):
        raise CompileError(f"The vectors of {x._name} do not follow each other, so they cannot be regrouped.")
    return replace(x, shape=(*x.shape[:-1], x.shape[-1] * x.lanes), strides=(*x.strides[:-1], 1), lanes=0)


@dataclass(frozen=True, eq=False, repr=False)
class _Reinterpreted(Derived):
    """The bytes along a tensor's last axis as scalars of another type."""

    dtype: DType
    lanes = 0

    @property
    def _split(self) -> int:
        return max(1, self.source.dtype.size // self.dtype.size)  # type: ignore[no-any-return]

    @property
    def shape(self) -> tuple[Any, ...]:  # type: ignore[override]
        return (*self.source.shape[:-1], self.source.shape[-1] * self._split)

    def _element(self, position: Position, active: Any, checks: Checks) -> Element:
        whole, part = divmod(position[-1], self._split)
        cell = self.source.element((*position[:-1], whole), active, checks)
        return _Bits(cell, self.dtype, part if self._split > 1 else None, cell.ok)


@dataclass
class _Bits(Element):
    cell: Cell
    dtype: DType
    part: Any  # which part of the cell; None for all of it
    ok: Any

    def load(self) -> Any:
        bits = functions.reinterpret(self.cell.load(), self.dtype)
        return (
            bits
            if self.part is None and isinstance(bits, Scalar)
            else bits[0 if self.part is None else self.part]
        )

    def store(self, value: Any) -> None:
        if self.part is not None:
            raise CompileError("An array reinterpreted as a smaller type can only be read.")
        self.cell.store(functions.reinterpret(assignable(value, self.dtype), self.cell.tensor.dtype))
