"""`cj.View`: an array seen through a layout."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cubejit.errors import BoundsError
from cubejit.frontend import hooks, messages, struct
from cubejit.frontend.functions import callable_in_kernel
from cubejit.frontend.primitives import cast, truth
from cubejit.ir.dtypes import bool_
from cubejit.lang.indexable import (
    Checks,
    Element,
    Indexable,
    Position,
    Span,
    Window,
    as_position,
    as_subscript,
    both,
    within,
)


@struct(eq=False, frozen=True)
class View(Indexable):
    """Reads, writes and slices like a tensor, at the places that a layout says.

    A layout is any struct with `shape`, `source(pos)` and `is_in_bounds(pos)`. A position is what one writes
    between brackets: an int for one axis, a tuple for more. `tensor` is a tensor, another view, or any
    struct with `shape` and item access.
    """

    tensor: Any
    layout: Any

    @property
    def shape(self) -> tuple[Any, ...]:  # type: ignore[override]
        shape = self.layout.shape
        return tuple(shape) if isinstance(shape, tuple | list) else (shape,)

    @property
    def dtype(self) -> Any:
        return self.tensor.dtype

    @property
    def vector_size(self) -> int:
        return getattr(self.tensor, "vector_size", 1)

    @property
    def buffer(self) -> Any:
        return getattr(self.tensor, "buffer", None)

    def _contains(self, position: Position) -> Any:
        inside = within(position, self.shape)
        return truth(_where(inside, self.layout.is_in_bounds, position, lambda: False))

    def _element(self, position: Position, active: Any, checks: Checks) -> Element:
        rank = len(self.tensor.shape)
        source = _where(
            active,
            lambda pos: as_position(callable_in_kernel(self.layout.source)(pos), rank),
            position,
            lambda: (0,) * rank,
        )
        if isinstance(self.tensor, Indexable):
            return self.tensor.element(source, active, checks)
        inside = within(source, self.tensor.shape)
        if checks is Checks.REPORT:
            text = f"Index {as_subscript(source)} is out of bounds for {type(self.tensor).__name__} with shape {self.tensor.shape}."
            messages.check(inside | ~cast(active, bool_), BoundsError, text)
        return _Item(self.tensor, as_subscript(source), both(active, inside))

    def _window(self, spans: list[Span], active: Any) -> Any:
        return Window(self, tuple(spans), active)


def _where(active: Any, method: Any, position: Position, otherwise: Callable[[], Any]) -> Any:
    """Asks a layout. It may read memory, as an indirect one does, so only the active units ask."""
    return hooks.if_(truth(active), lambda: callable_in_kernel(method)(as_subscript(position)), otherwise)


@dataclass
class _Item(Element):
    """An item of a struct that stands in for a tensor."""

    holder: Any
    key: Any
    ok: Any

    def load(self) -> Any:
        holder, key = self.holder, self.key
        zero = cast(0, holder.dtype) if hasattr(holder, "dtype") else 0
        return hooks.if_(truth(self.ok), lambda: holder[key], lambda: zero)

    def store(self, value: Any) -> None:
        holder, key = self.holder, self.key
        hooks.if_(truth(self.ok), lambda: holder.__setitem__(key, value), None)
