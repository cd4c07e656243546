"""The arithmetic of NumPy's subscripts: positions, slices and bounds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from cubejit.errors import CompileError, KernelError
from cubejit.frontend import Number, is_const, messages
from cubejit.frontend.indexing import as_index
from cubejit.frontend.primitives import cast, describe, truth
from cubejit.frontend.values import is_number
from cubejit.ir.dtypes import i64, index, u64
from cubejit.lang import conversions, functions

Position = tuple[Any, ...]


class Span(NamedTuple):
    """What a subscript takes from one axis."""

    axis: int | None  # None for a new axis
    start: Any
    step: Any = 1
    length: Any = None  # None if an integer removes the axis


def is_exactly(number: Any, constant: int) -> bool:
    return isinstance(number, int) and number == constant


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
    indices = tuple(map(_integer, position if isinstance(position, tuple | list) else [position]))
    if len(indices) != rank:
        raise CompileError(f"A {rank}-D array needs an index for each axis here, not {len(indices)}.")
    return indices


def as_subscript(position: Position) -> Any:
    """A position as it is written between brackets."""
    return position[0] if len(position) == 1 else position


def as_text(key: Any) -> str:
    """A subscript as a message shows it."""
    if not isinstance(key, tuple):
        return ":" if isinstance(key, slice) else "..." if key is ... else f"{key}"
    return as_text(key[0]) if len(key) == 1 else f"({', '.join(map(as_text, key))})"


def unravel(flat: Any, shape: Sequence[Any]) -> Position:
    """The position of the item with this index in C order."""
    rest, position = flat, []
    for size in shape[:0:-1]:
        rest, along = divmod(rest, functions.max(size, 1))
        position.append(along)
    return (rest, *position[::-1]) if shape else ()


def spans_of(key: Any, shape: Sequence[Any]) -> list[Span]:
    """What a subscript takes from each axis."""
    keys = key if isinstance(key, tuple) else (key,)
    taken = sum(key is not None and key is not ... for key in keys)
    if taken > len(shape):
        raise CompileError(f"Too many indices: the array is {len(shape)}-D, and {taken} were given.")
    if sum(key is ... for key in keys) > 1:
        raise CompileError("A subscript can have only one `...`.")
    rest = next((k for k, key in enumerate(keys) if key is ...), len(keys))
    spans, axes = [], iter(enumerate(shape))
    for key in (*keys[:rest], *[slice(None)] * (len(shape) - taken), *keys[rest + 1 :]):
        if key is None:
            spans.append(Span(None, 0, 0, 1))
        elif isinstance(key, slice):
            spans.append(_slice(key, *next(axes)))
        else:
            axis, size = next(axes)
            spans.append(Span(axis, _place(key, size)))
    return spans


def _integer(key: Any) -> Any:
    if not is_number(key):
        raise CompileError(
            f"An index must be an integer, not {describe(key)}. To gather items, index once for each."
        )
    return as_index(key)


def _place(key: Any, size: Any) -> Any:
    # A run-time value never counts from the end, even if the compiler happens to know it.
    k = _integer(key)
    return size + k if not isinstance(key, Number) and k < 0 else k


def _slice(key: slice, axis: int, size: Any) -> Span:
    step = 1 if key.step is None else _integer(key.step)
    if is_exactly(step, 0):
        raise CompileError("The step of a slice must not be zero.")
    messages.check(truth(step != 0), KernelError, "The step of a slice must not be zero.")
    backwards = truth(step < 0)

    def by_direction(ascending: Any, descending: Any) -> Any:
        if isinstance(backwards, bool):
            return descending if backwards else ascending
        return functions.select(backwards, descending, ascending)

    low, high = by_direction(0, -1), by_direction(size, size - 1)

    def limit(given: Any, default: Any) -> Any:
        if isinstance(given, Number) and given.dtype is u64:
            given = conversions.cast(given, i64, saturate=True)
        return default if given is None else functions.clamp(_place(given, size), low, high)

    start, stop = limit(key.start, by_direction(low, high)), limit(key.stop, by_direction(high, low))
    if key.start is None and key.stop is None and is_exactly(abs(step), 1):
        return Span(axis, start, step, size)
    return Span(axis, start, step, functions.max(functions.div_ceil(stop - start, step), 0))
