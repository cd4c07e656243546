"""What tensors and views share: NumPy's indexing, bounds checks, and the quiet forms of access."""

from __future__ import annotations

import enum
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from cubejit.errors import BoundsError, CompileError, KernelError
from cubejit.frontend import Vector, current, func, is_const, messages
from cubejit.frontend.indexing import as_index
from cubejit.frontend.loops import stands_in_for_tensor
from cubejit.frontend.primitives import assignable, cast, describe, truth
from cubejit.frontend.values import is_number
from cubejit.ir.dtypes import bool_, index, u64
from cubejit.lang import functions

Position = tuple[Any, ...]


class Checks(enum.Enum):
    REPORT = enum.auto()  # a stray access is dropped, and raises BoundsError
    QUIET = enum.auto()  # it is dropped
    NONE = enum.auto()


class Element(ABC):
    """One item of an array, which only the units where `ok` holds may touch."""

    ok: Any

    @abstractmethod
    def load(self) -> Any: ...

    @abstractmethod
    def store(self, value: Any) -> None: ...


class Span(NamedTuple):
    """What a subscript takes from one axis."""

    axis: int | None  # None for a new axis
    start: Any
    step: Any = 1
    length: Any = None  # None if an integer removes the axis


def both(a: Any, b: Any) -> Any:
    return b if a is True else a if b is True else a & b


def within(position: Sequence[Any], shape: Sequence[Any]) -> Any:
    inside: Any = True
    for k, size in zip(position, shape, strict=True):
        # Read as unsigned, a negative index is too large.
        known = is_const([k, size])
        inside = both(inside, bool(0 <= k < size) if known else cast(cast(k, index), u64) < cast(size, u64))
    return inside


def as_position(position: Any, rank: int) -> Position:
    indices = tuple(map(as_index, position if isinstance(position, tuple | list) else [position]))
    if len(indices) != rank:
        raise CompileError(f"An array with {rank} axes needs {rank} indices here, not {len(indices)}.")
    return indices


def as_subscript(position: Position) -> Any:
    """A position as it is written between brackets."""
    return position[0] if len(position) == 1 else position


def unravel(flat: Any, shape: Sequence[Any]) -> Position:
    """The position of the item with this index in C order."""
    rest, position = flat, []
    for size in shape[:0:-1]:
        rest, along = divmod(rest, size or 1) if is_const(size) else divmod(rest, size)
        position.append(along)
    return (rest, *position[::-1]) if shape else ()


class Indexable(ABC):
    _run_time = True
    shape: tuple[Any, ...]

    @abstractmethod
    def _element(self, position: Position, active: Any, checks: Checks) -> Element:
        """The item at a position that is known to be inside wherever `active` holds."""

    @abstractmethod
    def _window(self, spans: list[Span], active: Any) -> Any:
        """The part that these spans take, which can be touched only where `active` holds."""

    @property
    def _name(self) -> str:
        return "a view"

    @property
    def _valid(self) -> Any:
        """False where this is a row that was out of range; that has been reported already."""
        return True

    def _contains(self, position: Position) -> Any:
        return within(position, self.shape)

    def _default_checks(self) -> Checks:
        return Checks.REPORT if current().checked else Checks.NONE

    def _admit(self, inside: Any, active: Any, checks: Checks, shown: Any) -> Any:
        """The predicate of an access, after any check."""
        active = both(active, self._valid)
        if checks is Checks.NONE and not current().target.has("always_checked"):
            return active
        ok = inside()
        if checks is not Checks.QUIET:
            shape = tuple(self.shape)
            text = f"Index {shown} is out of bounds for {self._name} with shape {shape}."
            messages.check(ok if active is True else ok | ~cast(active, bool_), BoundsError, text)
        return both(active, ok)

    def element(self, position: Any, active: Any = True, checks: Checks | None = None) -> Element:
        position, checks = as_position(position, self.ndim), checks or self._default_checks()
        active = self._admit(lambda: self._contains(position), active, checks, as_subscript(position))
        return self._element(position, active, checks)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        """The number of items."""
        return math.prod(self.shape[1:], start=self.shape[0]) if self.shape else 1

    @property
    def flat(self) -> Indexable:
        """The items in C order, on one axis."""
        return _Flat(self)

    @property
    def unchecked(self) -> Indexable:
        """The same items without bounds checks. The simulator still makes them."""
        return _Unchecked(self)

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

    def __bool__(self) -> bool:
        raise CompileError("An array has no truth value. Write `x is not None`, or `len(x) > 0`.")

    def __getitem__(self, key: Any) -> Any:
        part = self._select(key)
        return part.load() if isinstance(part, Element) else part

    def __setitem__(self, key: Any, value: Any) -> None:
        part = self._select(key)
        if isinstance(part, Element):
            part.store(value)
        else:
            _assign(part, value)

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
        return functions.select(element.ok, value, assignable(other, value.dtype))

    def write_checked(self, position: Any, value: Any) -> None:
        """Stores the item at this position; outside it does nothing."""
        self.element(position, checks=Checks.QUIET).store(value)

    def _select(self, key: Any) -> Any:
        spans, written = _spans(key if isinstance(key, tuple) else (key,), self.shape)
        points = [span for span in spans if span.length is None]
        starts, checks = tuple(span.start for span in points), self._default_checks()
        if len(points) == len(spans):
            active = self._admit(lambda: self._contains(starts), True, checks, as_subscript(written))
            return self._element(starts, active, checks)
        sizes = [self.shape[span.axis or 0] for span in points]
        return self._window(
            spans, self._admit(lambda: within(starts, sizes), True, checks, as_subscript(written))
        )


def _spans(keys: tuple[Any, ...], shape: Sequence[Any]) -> tuple[list[Span], Position]:
    """What each key takes, and the integers among them as the user wrote them."""
    taken = sum(key is not None and key is not ... for key in keys)
    if taken > len(shape) or sum(key is ... for key in keys) > 1:
        raise CompileError(f"Too many indices: the array has {len(shape)} axes, and {taken} were given.")
    rest = next((k for k, key in enumerate(keys) if key is ...), len(keys))
    spans, written, axes = [], [], iter(enumerate(shape))
    for key in (*keys[:rest], *[slice(None)] * (len(shape) - taken), *keys[rest + 1 :]):
        if key is None:
            spans.append(Span(None, 0, 0, 1))
        elif isinstance(key, slice):
            spans.append(_slice(key, *next(axes)))
        else:
            axis, size = next(axes)
            written.append(k := as_index(key))
            spans.append(Span(axis, _from_end(k, size)))
    return spans, tuple(written)


def _from_end(k: Any, size: Any) -> Any:
    return size + k if isinstance(k, int) and k < 0 else k


def _slice(key: slice, axis: int, size: Any) -> Span:
    step = 1 if key.step is None else as_index(key.step)
    backwards = isinstance(step, int) and step < 0
    if not backwards:
        messages.check(
            truth(step > 0),
            KernelError,
            f"A slice's step is {step}; only a Python int may be negative, and none zero.",
        )
    first, last = (size - 1, -1) if backwards else (0, size)

    def limit(given: Any, default: Any) -> Any:
        if given is None:
            return default
        return functions.clamp(
            _from_end(as_index(given), size), *((last, first) if backwards else (first, last))
        )

    start, stop = limit(key.start, first), limit(key.stop, last)
    if key.start is None and key.stop is None and isinstance(step, int) and abs(step) == 1:
        return Span(axis, start, step, size)
    return Span(axis, start, step, functions.max(functions.div_ceil(stop - start, step), 0))


@func
def _assign(part: Indexable, value: Any) -> None:
    """`x[a:b] = value`, by the unit alone."""
    is_array = stands_in_for_tensor(value)
    if is_array and _may_overlap(part, value):
        raise CompileError("The two sides of this assignment may overlap. Copy item by item in a loop.")
    if not part.shape:
        part[()] = value[()] if is_array else value
    elif isinstance(value, tuple | list) or (isinstance(value, Vector) and not getattr(part, "lanes", 0)):
        _require_same_length(part, value)
        for k, item in enumerate(value):
            part[k] = item
    elif is_array and len(value.shape) == part.ndim:
        _require_same_length(part, value)
        for k in range(min(len(part), len(value))):
            part[k] = value[k]
    elif is_number(value) or (is_array and len(value.shape) < part.ndim):
        for k in range(len(part)):
            part[k] = value
    else:
        raise CompileError(f"Part of an array cannot be given {describe(value)}.")


@func
def _require_same_length(part: Any, value: Any) -> None:
    messages.check(
        truth(len(part) == len(value)), KernelError, f"{len(value)} items cannot fill {len(part)}."
    )


def _may_overlap(a: Any, b: Any) -> bool:
    first, second = (getattr(x, "buffer", None) for x in (a, b))
    return not (first and second) or first is second or (first.overlaps and second.overlaps)


@dataclass(frozen=True, eq=False, repr=False)
class Derived(Indexable):
    """Another way to reach the items of an array."""

    source: Any

    def __getattr__(self, name: str) -> Any:
        if name in ("dtype", "lanes", "vector_size", "buffer"):
            return getattr(self.source, name)
        raise AttributeError(name)

    def _window(self, spans: list[Span], active: Any) -> Any:
        return Window(self, tuple(spans), active)


@dataclass(frozen=True, eq=False, repr=False)
class Window(Derived):
    spans: tuple[Span, ...]
    valid: Any

    @property
    def shape(self) -> tuple[Any, ...]:  # type: ignore[override]
        return tuple(span.length for span in self.spans if span.length is not None)

    @property
    def _valid(self) -> Any:
        return self.valid

    def _default_checks(self) -> Checks:
        return self.source._default_checks()  # type: ignore[no-any-return]

    def _element(self, position: Position, active: Any, checks: Checks) -> Element:
        indices = iter(position)
        along = [
            span.start + (0 if span.length is None else next(indices) * span.step) for span in self.spans
        ]
        inner = tuple(k for k, span in zip(along, self.spans, strict=True) if span.axis is not None)
        return self.source.element(inner, active, checks)  # type: ignore[no-any-return]


class _Flat(Derived):
    @property
    def shape(self) -> tuple[Any, ...]:  # type: ignore[override]
        return (self.source.size,)

    @property
    def _name(self) -> str:
        return f"{self.source._name}.flat"

    def _element(self, position: Position, active: Any, checks: Checks) -> Element:
        return self.source.element(unravel(position[0], self.source.shape), active, checks)  # type: ignore[no-any-return]


class _Unchecked(Derived):
    @property
    def shape(self) -> tuple[Any, ...]:  # type: ignore[override]
        return self.source.shape  # type: ignore[no-any-return]

    def _default_checks(self) -> Checks:
        return Checks.NONE

    def _element(self, position: Position, active: Any, checks: Checks) -> Element:
        return self.source.element(position, active, checks)  # type: ignore[no-any-return]
