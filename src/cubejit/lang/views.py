"""`cj.View`: an array seen through a layout."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cubejit.errors import CompileError
from cubejit.frontend import Vector, current, struct
from cubejit.frontend.conditions import if_
from cubejit.frontend.functions import callable_in_kernel
from cubejit.frontend.primitives import cast, common_type, describe, truth
from cubejit.ir import Region, ops
from cubejit.ir.dtypes import bool_
from cubejit.lang.indexable import Checks, Element, Indexable, admit
from cubejit.lang.subscripts import Position, as_position, as_subscript, as_text
from cubejit.lang.tensor import Vectorized


@struct(eq=False, frozen=True)
class View(Indexable):
    """Reads, writes and slices like a tensor, at the places that a layout says.

    A layout is any struct with `shape`, `source(pos)` and `is_in_bounds(pos)`. A position is what one writes
    between brackets: an int for one axis, a tuple for more. `tensor` is a tensor, another view, or any
    struct with `shape` and item access.
    """

    tensor: Any
    layout: Any

    def __post_init__(self) -> None:
        for name in ("shape", "source", "is_in_bounds"):
            if not (hasattr(type(self.layout), name) or hasattr(self.layout, name)):
                raise CompileError(
                    "A layout is a struct with `shape`, `source(pos)` and `is_in_bounds(pos)`, and "
                    f"{describe(self.layout)} has no `{name}`."
                )

    @property
    def shape(self) -> tuple[Any, ...]:  # type: ignore[override]
        """That of its layout."""
        return _shape_of(self.layout)

    @property
    def dtype(self) -> Any:
        """The type of its elements."""
        return self.tensor.dtype

    @property
    def lanes(self) -> int:  # type: ignore[override]
        """The length of its vectors, or 0 if its items are scalars."""
        if isinstance(self.tensor, Indexable | Vectorized):
            return self.tensor.lanes
        return getattr(self.tensor, "vector_size", 0)

    @property
    def buffer(self) -> Any:
        """The IR's buffer under it, if there is one."""
        return self.tensor.buffer if isinstance(self.tensor, Indexable) else None

    def _element(self, position: Position, active: Any, checks: Checks) -> Element:
        array = self.tensor if isinstance(self.tensor, Indexable) else _StandIn(self.tensor)
        layout, key = self.layout, as_subscript(position)
        exists, source = callable_in_kernel(layout.is_in_bounds), callable_in_kernel(layout.source)
        present = admit(
            lambda: truth(_ask(active, lambda: truth(exists(key)), False)),
            active,
            checks,
            lambda: f"Index {as_text(position)} is out of bounds for the layout {type(layout).__name__}.",
        )
        place = _ask(present, lambda: as_position(source(key), array.ndim), (0,) * array.ndim)
        return array.element(place, present, checks)


def _shape_of(thing: Any) -> tuple[Any, ...]:
    shape = thing.shape
    return tuple(shape) if isinstance(shape, tuple | list) else (shape,)


def _ask(active: Any, question: Callable[[], Any], otherwise: Any) -> Any:
    """Asks a layout, for the active units. One that only computes is asked by all, which needs no branch."""
    region, everyone = current().region, cast(True, bool_).value
    condition, first = truth(active), len(region.ops)
    answer = if_(condition, question, lambda: otherwise)
    if not isinstance(condition, bool):
        guard = next(op for op in region.ops[first:] if op.code is ops.IF)
        if _only_computes(guard.regions[0]):
            guard.args[0] = everyone
    return answer


def _only_computes(region: Region) -> bool:
    inside = set(region.walk())
    return all(
        op.attr in inside
        if op.code is ops.EXIT
        else op.code.effect == "none" or op.code in (ops.IF, ops.BLOCK, ops.YIELD)
        for op in inside
    )


class _StandIn(Indexable):
    """A struct with `shape` and item access."""

    def __init__(self, holder: Any) -> None:
        if not hasattr(holder, "shape"):
            raise CompileError(
                f"A view needs a tensor, or a struct with `shape` and item access, not {describe(holder)}."
            )
        self.holder, self.shape = holder, _shape_of(holder)

    @property
    def _name(self) -> str:
        return describe(self.holder)

    def _element(self, position: Position, active: Any, checks: Checks) -> Element:
        return _Item(self.holder, as_subscript(position), active)


@dataclass
class _Item(Element):
    holder: Any
    key: Any
    ok: Any

    def load(self) -> Any:
        holder, key, form = self.holder, self.key, _Form()
        # The item is traced even if no unit reads it, since that tells what a zero is.
        ok = True if self.ok is True else cast(self.ok, bool_)
        return if_(ok, lambda: form.learn(holder[key]), form.zero)

    def store(self, value: Any) -> None:
        holder, key = self.holder, self.key
        if_(truth(self.ok), lambda: holder.__setitem__(key, value), None)


class _Form:
    """The type and lanes of an item."""

    def learn(self, item: Any) -> Any:
        self.dtype, self.lanes = common_type(item), len(item) if isinstance(item, Vector) else 0
        return item

    def zero(self) -> Any:
        zero = cast(0, self.dtype)
        return Vector.fill(zero, self.lanes) if self.lanes else zero
