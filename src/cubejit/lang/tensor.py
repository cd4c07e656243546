"""Strided arrays in global, shared and local memory."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from cubejit.errors import CompileError, KernelError
from cubejit.frontend import Scalar, Vector, current, is_const, messages
from cubejit.frontend.indexing import as_index, indexable
from cubejit.frontend.objects import FIXED
from cubejit.frontend.primitives import assignable, cast, describe, truth
from cubejit.frontend.trace import active as tracing
from cubejit.ir import Access, Buffer, DType, Parameter, Value, constant_of, ops
from cubejit.ir.dtypes import bool_, index
from cubejit.lang import conversions, functions
from cubejit.lang.indexable import Checks, Derived, Element, Indexable
from cubejit.lang.subscripts import Position, Span, is_exactly
from cubejit.lang.swizzle import Swizzle
from cubejit.lang.vectors import lane_count, vector


def _advance(offset: Any, steps: Any, stride: Any) -> Any:
    if is_exactly(steps, 0):
        return offset
    distance = steps if is_exactly(stride, 1) else steps * stride
    return distance if is_exactly(offset, 0) else offset + distance


def _sizes(numbers: tuple[Parameter | int, ...]) -> tuple[Any, ...]:
    return tuple(Scalar(n.value, index) if isinstance(n, Parameter) else n for n in numbers)


@dataclass(frozen=True, eq=False, repr=False)
class Tensor(Indexable):
    """An array as a kernel sees it. It indexes and slices as a NumPy array does."""

    buffer: Buffer = field(metadata=FIXED)
    shape: tuple[Any, ...]
    steps: tuple[Any, ...]  # in elements; NumPy's `strides` are in bytes
    offset: Any = 0
    valid: Any = True
    contiguous: Any = False  # only `True` counts: joining two paths may make it a run-time value
    checked: bool = field(default=True, metadata=FIXED)
    swizzle: Swizzle | None = field(default=None, metadata=FIXED)
    lanes: int = field(default=0, metadata=FIXED)  # 0 if the items are scalars
    lane_stride: Any = 1

    @staticmethod
    def of(buffer: Buffer, swizzle: Swizzle | None = None) -> Tensor:
        """The whole of one of the IR's buffers."""
        shape, strides = _sizes(buffer.shape), _sizes(buffer.strides)
        return Tensor(buffer, shape, strides, contiguous=buffer.contiguous, swizzle=swizzle)

    @property
    def dtype(self) -> DType:
        """The type of its elements."""
        return self.buffer.dtype

    @property
    def buffer_len(self) -> Any:
        """How many items would fit between the first and the last element of the whole array."""
        shape, strides = _sizes(self.buffer.shape), _sizes(self.buffer.strides)
        span = 1 + sum((size - 1) * abs(stride) for size, stride in zip(shape, strides, strict=True))
        return functions.select(functions.min(1, 1, *shape) == 0, 0, span) // self.vector_size

    def stride(self, axis: Any) -> Any:
        """The distance between neighbours along an axis, in scalar elements."""
        return self._along(self.steps, axis)

    def coordinate(self, flat: Any, axis: Any) -> Any:
        """The index along an axis of the item that lies `flat` items from the first in memory."""
        stride, size = (functions.max(self._along(numbers, axis), 1) for numbers in (self.steps, self.shape))
        return as_index(flat) * self.vector_size // stride % size

    def _along(self, numbers: tuple[Any, ...], axis: Any) -> Any:
        return numbers[self._axis(axis)] if is_const(axis) else indexable(numbers)[axis]

    @property
    def T(self) -> Tensor:
        return self.transpose()

    def transpose(self, *axes: Any) -> Tensor:
        order = self._order(axes)
        shape, strides = (tuple(numbers[axis] for axis in order) for numbers in (self.shape, self.steps))
        contiguous = self.contiguous is True and order == tuple(sorted(order))
        return replace(self, shape=shape, steps=strides, contiguous=contiguous)

    @property
    def flat(self) -> Indexable:
        if self.ndim == 1:
            return self
        if self.contiguous is True:
            return replace(self, shape=(self.size,), steps=(self.vector_size,))
        return super().flat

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
        name = f"`{self.buffer.name}`" if self.buffer.space == "global" else self.buffer.name
        own, whole = ([getattr(n, "value", n) for n in shape] for shape in (self.shape, self.buffer.shape))
        return name if own == whole else f"a view of {name}"

    @property
    def _valid(self) -> Any:
        return self.valid

    @property
    def _checks(self) -> Checks:
        return super()._checks if self.checked else Checks.NONE

    def _offset_of(self, position: Position) -> Any:
        offset = self.offset
        for k, stride in zip(position, self.steps, strict=True):
            offset = _advance(offset, k, stride)
        return offset

    def _element(self, position: Position, active: Any, checks: Checks) -> Cell:
        if self.buffer in current().freed:
            raise CompileError(f"This uses {self._name} after its free().")
        return Cell(self, self._offset_of(position), active)

    def _window(self, spans: list[Span], active: Any) -> Tensor:
        kept = [span for span in spans if span.length is not None]
        whole = [is_exactly(span.step, 1) and span.length is self.shape[span.axis or 0] for span in kept]
        in_order = all(span.length is not None and span.axis is not None for span in spans[-len(kept) :])
        is_block = all(whole[1:]) and all(is_exactly(span.step, 1) for span in kept[:1]) and in_order
        return replace(
            self,
            shape=tuple(span.length for span in kept),
            steps=tuple(0 if s.axis is None else _advance(0, self.steps[s.axis], s.step) for s in kept),
            offset=self._offset_of(tuple(span.start for span in spans if span.axis is not None)),
            valid=active,
            contiguous=self.contiguous is True and is_block,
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
            offset = swizzled(offset, tensor.swizzle.in_elements(tensor.dtype.size))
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

    def load(self) -> Any:
        tensor, width = self.tensor, self._lanes_per_access()
        pieces = [
            current().value(ops.LOAD, *self.address(k), dtype=tensor.dtype, lanes=width, attr=self._access)
            for k in range(0, tensor.vector_size, width)
        ]
        if len(pieces) == 1:
            return (Vector if tensor.lanes else Scalar)(pieces[0])
        return vector(*(lane for piece in pieces for lane in Vector(piece)))

    def store(self, value: Any) -> None:
        value, width, lanes = self.converted(value), self._lanes_per_access(), self.tensor.vector_size
        for k in range(0, lanes, width):
            piece = value if width == lanes else value[k : k + width]
            current().op(ops.STORE, *self.address(k), piece.value, attr=self._access)

    def as_row(self) -> Tensor:
        tensor = self.tensor
        if not tensor.lanes:
            raise CompileError(f"Too many indices: the items of {tensor._name} are scalars.")
        row = replace(tensor, shape=(tensor.lanes,), steps=(tensor.lane_stride,), lanes=0, lane_stride=1)
        return replace(row, offset=self.offset, valid=self.ok, contiguous=False)

    @property
    def _access(self) -> Access:
        return Access(self.tensor.buffer, min(self.tensor.dtype.size, self.tensor.buffer.align))

    def _lanes_per_access(self) -> int:
        """How many lanes at a time are sure to be neighbours in memory."""
        tensor = self.tensor
        if not is_exactly(tensor.lane_stride, 1):
            return 1
        if not tensor.swizzle:
            return tensor.vector_size
        unmoved = 1 << tensor.swizzle.in_elements(tensor.dtype.size).base
        return math.gcd(tensor.vector_size, unmoved, divisor(cast(self.offset, index).value))


def swizzled(offset: Any, swizzle: Swizzle) -> Any:
    """Whole periods are added afterwards, so that accesses to other stages and rows share the XOR."""
    constant, moved, unmoved = 0, 0, 0
    for value, factor in _terms(cast(offset, index).value):
        if (number := constant_of(value)) is not None:
            constant += int(number) * factor
        elif factor % swizzle.period:
            moved = _advance(moved, Scalar(value, index), factor)
        else:
            unmoved = _advance(unmoved, Scalar(value, index), factor)
    near = constant % swizzle.period
    return _advance(_advance(swizzle(_advance(moved, near, 1)), unmoved, 1), constant - near, 1)


def _terms(offset: Value, factor: int = 1, depth: int = 8) -> list[tuple[Value, int]]:
    """An offset as a sum of multiples. Only the last few operations are looked at."""
    if depth and offset.op and offset.op.code is ops.ADD:
        return [term for arg in offset.op.args for term in _terms(arg, factor, depth - 1)]
    if depth and offset.op and offset.op.code is ops.MUL:
        for value, other in offset.op.args, offset.op.args[::-1]:
            if (number := constant_of(other)) is not None and abs(factor * int(number)) < 1 << 31:
                return _terms(value, factor * int(number), depth - 1)
    return [(offset, factor)]


def divisor(offset: Value) -> int:
    """A number that plainly divides an offset. Only the last few operations are looked at."""

    def of(value: Value, depth: int) -> int:
        if (constant := constant_of(value)) is not None:
            return abs(int(constant))
        if not depth or not value.op or value.op.code not in (ops.ADD, ops.MUL):
            return 1
        a, b = (of(arg, depth - 1) for arg in value.op.args)
        return a * b if value.op.code is ops.MUL else math.gcd(a, b)

    return of(offset, 8)


class Vectorized(NamedTuple):
    """An argument that the kernel is to see as vectors."""

    array: Any
    lanes: int


def vectorized(x: Any, lanes: int) -> Any:
    """Views the last axis as vectors of this many lanes. It works at the launch and in a kernel."""
    if hasattr(type(x), "vectorized"):  # a struct that stands in for a tensor
        return x.vectorized(lane_count(lanes))
    if not (isinstance(x, Indexable) or tracing.get()):
        return Vectorized(x, lane_count(lanes))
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
    strides = (*x.steps[:-1], x.steps[-1] * lanes)
    return replace(x, shape=(*outer, length // lanes), steps=strides, lanes=lanes, lane_stride=x.steps[-1])


def _as_scalars(x: Tensor) -> Tensor:
    if not x.lanes:
        return x
    if not (is_exactly(x.lane_stride, 1) and is_exactly(x.steps[-1], x.lanes)):
        raise CompileError(f"The vectors of {x._name} do not follow each other, so they cannot be regrouped.")
    return replace(x, shape=(*x.shape[:-1], x.shape[-1] * x.lanes), steps=(*x.steps[:-1], 1), lanes=0)


@dataclass(frozen=True, eq=False, repr=False)
class _Reinterpreted(Derived):
    """The bytes along a tensor's last axis as scalars of another type."""

    dtype: DType
    lanes = 0

    @property
    def _split(self) -> int:
        return max(1, self.source.dtype.size // self.dtype.size)

    @property
    def shape(self) -> tuple[Any, ...]:  # type: ignore[override]
        return (*self.source.shape[:-1], self.source.shape[-1] * self._split)

    def _element(self, position: Position, active: Any, checks: Checks) -> Element:
        whole, part = divmod(position[-1], self._split)
        cell = self.source._element((*position[:-1], whole), active, checks)
        return _Bits(cell, self.source.dtype, self.dtype, part if self._split > 1 else None, cell.ok)


@dataclass
class _Bits(Element):
    cell: Element
    stored: DType
    dtype: DType
    part: Any  # which part of the cell; None for all of it
    ok: Any

    def load(self) -> Any:
        bits = conversions.reinterpret(self.cell.load(), self.dtype)
        return (
            bits
            if self.part is None and isinstance(bits, Scalar)
            else bits[0 if self.part is None else self.part]
        )

    def store(self, value: Any) -> None:
        if self.part is not None:
            raise CompileError("An array reinterpreted as a smaller type can only be read.")
        self.cell.store(conversions.reinterpret(assignable(value, self.dtype), self.stored))
