"""What tensors and views share: NumPy's indexing, bounds checks, and the quiet forms of access."""

from __future__ import annotations

import enum
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

from cubejit.errors import BoundsError, CompileError
from cubejit.frontend import current, is_const, messages
from cubejit.frontend.functions import callable_in_kernel
from cubejit.frontend.indexing import as_index
from cubejit.frontend.objects import FIXED
from cubejit.frontend.primitives import assignable, cast, common_type
from cubejit.frontend.trace import active as tracing
from cubejit.frontend.values import is_number
from cubejit.ir.dtypes import bool_
from cubejit.lang import functions
from cubejit.lang.filling import fill
from cubejit.lang.subscripts import Position, Span, as_position, as_text, both, spans_of, unravel, within


class Checks(enum.Enum):
    REPORT = enum.auto()  # a stray access is dropped, and raises BoundsError
    QUIET = enum.auto()  # it is dropped
    NONE = enum.auto()


def checked(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same kernel function, with its bounds checks also in a kernel that has `checked=False`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        trace = current()
        before, trace.checked = trace.checked, True
        try:
            return callable_in_kernel(function)(*args, **kwargs)
        finally:
            trace.checked = before

    return call


def admit(inside: Callable[[], Any], active: Any, checks: Checks, complaint: Callable[[], str]) -> Any:
    """The predicate of an access by the `active` units, after any check."""
    if checks is Checks.NONE and not current().target.has("always_checked"):
        return active
    ok = inside()
    if checks is not Checks.QUIET and ok is not True:
        messages.check(ok if active is True else ok | ~cast(active, bool_), BoundsError, complaint())
    return both(active, ok)


class Element(ABC):
    """One item of an array, which only the units where `ok` holds may touch."""

    ok: Any

    @abstractmethod
    def load(self) -> Any: ...

    @abstractmethod
    def store(self, value: Any) -> None: ...

    def as_row(self) -> Indexable:
        """The lanes of this vector as an array."""
        raise CompileError("Part of this item cannot be assigned. Read the item, change it and store it.")


def _no_arithmetic(array: Indexable, *_: Any) -> NoReturn:
    item = f"x[{', '.join('ijklmnpqrs'[: array.ndim]) or '()'}]"
    raise CompileError(
        f"A unit computes on numbers, and this is {array._name}, a {array.ndim}-D array. "
        f"Read one item, as in {item}, or loop over them."
    )


class Indexable(ABC):
    _run_time = True
    shape: tuple[Any, ...]
    dtype: Any
    buffer: Any  # None if it is not known what memory this reaches
    lanes: int  # 0 if the items are scalars

    @abstractmethod
    def _element(self, position: Position, active: Any, checks: Checks) -> Element:
        """The item at a position that is known to be within the shape wherever `active` holds."""

    def _window(self, spans: list[Span], active: Any) -> Indexable:
        """The part that these spans take, which can be touched only where `active` holds."""
        return _Window(self, tuple(spans), active)

    @property
    def _name(self) -> str:
        return "a view"

    @property
    def _valid(self) -> Any:
        """False where this is a row that was out of range; that has been reported already."""
        return True

    @property
    def _checks(self) -> Checks:
        return Checks.REPORT if current().checked else Checks.NONE

    def _stray(self, key: Any) -> str:
        return f"Index {as_text(key)} is out of bounds for {self._name} with shape {tuple(self.shape)}."

    def element(self, position: Any, active: Any = True, checks: Checks = Checks.REPORT) -> Element:
        """The item at any position, for the `active` units. An unchecked array reports nothing."""
        position = as_position(position, self.ndim)
        checks = self._checks if checks is Checks.REPORT else checks
        active = both(active, self._valid)
        active = admit(lambda: within(position, self.shape), active, checks, lambda: self._stray(position))
        return self._element(position, active, checks)

    def _select(self, key: Any) -> Element | Indexable:
        spans = spans_of(key, self.shape)
        points = {span.axis or 0: span.start for span in spans if span.length is None}
        position, sizes = tuple(points.values()), [self.shape[axis] for axis in points]
        active = admit(lambda: within(position, sizes), self._valid, self._checks, lambda: self._stray(key))
        if len(points) == len(spans):
            return self._element(position, active, self._checks)
        return self._window(spans, active)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> Any:
        """The number of items."""
        return math.prod(self.shape[1:], start=self.shape[0]) if self.shape else 1

    @property
    def vector_size(self) -> int:
        """The number of lanes in an item."""
        return self.lanes or 1

    @property
    def nbytes(self) -> Any:
        """The bytes of its elements."""
        return self.size * (self.vector_size * self.dtype.size)

    @property
    def T(self) -> Indexable:
        """The axes in the opposite order."""
        return self.transpose()

    def transpose(self, *axes: Any) -> Indexable:
        """The axes in this order; by default reversed."""
        return _Transposed(self, self._order(axes))

    def _order(self, axes: Any) -> tuple[int, ...]:
        axes = tuple(axes[0]) if len(axes) == 1 and isinstance(axes[0], tuple | list) else axes
        order = [self._axis(axis) for axis in axes] or list(range(self.ndim))[::-1]
        if sorted(order) != list(range(self.ndim)):
            raise CompileError(f"{axes} is not an order of {self.ndim} axes.")
        return tuple(order)

    def _axis(self, axis: int) -> int:
        if not -self.ndim <= as_index(axis) < self.ndim:
            raise CompileError(f"Axis {int(axis)} is out of range for {self._name}, which has {self.ndim}.")
        return int(axis) % self.ndim

    @property
    def flat(self) -> Indexable:
        """The items in C order, on one axis."""
        return _Flat(self)

    @property
    def unchecked(self) -> Indexable:
        """The same items without bounds checks. The simulator still makes them."""
        return _Unchecked(self)

    def is_in_bounds(self, position: Any) -> Any:
        """Whether there is an item at this position. A negative index is outside."""
        return self.element(position, checks=Checks.QUIET).ok

    def read_checked(self, position: Any) -> Any:
        """The item at this position, or 0 outside."""
        return self.element(position, checks=Checks.QUIET).load()

    def read_masked(self, position: Any, other: Any) -> Any:
        """The item at this position, or `other` outside."""
        element = self.element(position, checks=Checks.QUIET)
        value = element.load()
        return functions.select(element.ok, value, assignable(other, common_type(value)))

    def write_checked(self, position: Any, value: Any) -> None:
        """Stores the item at this position; outside it does nothing."""
        self.element(position, checks=Checks.QUIET).store(value)

    def __getitem__(self, key: Any) -> Any:
        part = self._select(key)
        return part.load() if isinstance(part, Element) else part

    def __setitem__(self, key: Any, value: Any) -> None:
        part = self._select(key)
        if isinstance(part, Element):
            part.store(value)
        else:
            fill(part, value)

    @property
    def _in_place(self) -> Any:
        """What `x` stands for in `x[i][k] = value`, where a vector must not be just a copy."""
        return _InPlace(self)

    def __len__(self) -> Any:
        if not self.shape:
            raise CompileError("An array with no axes has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        if not is_const(length := self.__len__()):
            raise CompileError(
                "This array's length is known only at run time, so only a `for` statement can walk it. "
                "To fix the length at compile time, pass cj.static(x)."
            )
        return (self[k] for k in range(length))

    def __repr__(self) -> str:
        return f"<{self._name}, {self.ndim}-D>"

    def __bool__(self) -> bool:
        raise CompileError("An array has no truth value. Write `x is not None`, or `len(x) > 0`.")

    def __eq__(self, other: object) -> bool:
        # Python's own answer, False, would not be NumPy's.
        if tracing.get() and (is_number(other) or isinstance(other, Indexable)):
            _no_arithmetic(self)
        return self is other

    __hash__ = object.__hash__
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _no_arithmetic
    __lt__ = __le__ = __gt__ = __ge__ = __neg__ = __matmul__ = _no_arithmetic


@dataclass
class _InPlace:
    array: Indexable

    def __getitem__(self, key: Any) -> Any:
        part = self.array._select(key)
        return part.as_row() if isinstance(part, Element) else part


@dataclass(frozen=True, eq=False, repr=False)
class Derived(Indexable):
    """Another way to reach the items of an array."""

    source: Indexable

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "dtype", "lanes", "buffer"):
            return getattr(self.source, name)
        raise AttributeError(f"{self._name} has no attribute {name!r}")

    @property
    def _name(self) -> str:
        return f"a view of {self.source._name.removeprefix('a view of ')}"

    @property
    def _valid(self) -> Any:
        return self.source._valid

    @property
    def _checks(self) -> Checks:
        return self.source._checks

    def _in_source(self, position: Position) -> Position:
        return position

    def _element(self, position: Position, active: Any, checks: Checks) -> Element:
        return self.source._element(self._in_source(position), active, checks)


@dataclass(frozen=True, eq=False, repr=False)
class _Window(Derived):
    spans: tuple[Span, ...]
    valid: Any

    @property
    def shape(self) -> tuple[Any, ...]:  # type: ignore[override]
        return tuple(span.length for span in self.spans if span.length is not None)

    @property
    def _valid(self) -> Any:
        return self.valid

    def _in_source(self, position: Position) -> Position:
        indices = iter(position)
        along = [s.start + (0 if s.length is None else next(indices) * s.step) for s in self.spans]
        return tuple(k for k, span in zip(along, self.spans, strict=True) if span.axis is not None)


@dataclass(frozen=True, eq=False, repr=False)
class _Flat(Derived):
    @property
    def shape(self) -> tuple[Any, ...]:  # type: ignore[override]
        return (self.source.size,)

    def _in_source(self, position: Position) -> Position:
        return unravel(position[0], self.source.shape)


@dataclass(frozen=True, eq=False, repr=False)
class _Transposed(Derived):
    order: tuple[int, ...] = field(metadata=FIXED)

    @property
    def shape(self) -> tuple[Any, ...]:  # type: ignore[override]
        return tuple(self.source.shape[axis] for axis in self.order)

    def _in_source(self, position: Position) -> Position:
        return tuple(position[self.order.index(axis)] for axis in range(self.ndim))


@dataclass(frozen=True, eq=False, repr=False)
class _Unchecked(Derived):
    @property
    def _checks(self) -> Checks:
        return Checks.NONE
