"""Run-time indices into Python lists and tuples."""

from collections.abc import Sequence
from typing import Any

from cubejit.errors import BoundsError, CompileError
from cubejit.frontend import messages, primitives, scopes
from cubejit.frontend.values import Scalar, is_const
from cubejit.ir import ops
from cubejit.ir.dtypes import index


def indexable(thing: Any) -> Any:
    return _Items(thing) if isinstance(thing, list | tuple) else thing


def as_index(position: Any) -> Any:
    """A Python int or a run-time `index`."""
    dtype = primitives.common_type(position)
    if not dtype.is_integer or not isinstance(primitives.operand(position), int | Scalar):
        raise CompileError(f"An index must be an integer, not {primitives.describe(position)}.")
    return int(position) if is_const(position) else primitives.cast(position, index)


class _Items:
    def __init__(self, items: Any) -> None:
        self.items = items

    def __getitem__(self, key: Any) -> Any:
        return pick(self.items, key) if _is_run_time(key) else self.items[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        if not _is_run_time(key):
            self.items[key] = value
            return
        position = checked_position(key, len(self.items))
        for k, old in enumerate(list(self.items)):
            self.items[k] = _choose(position == k, value, old)

    def __delitem__(self, key: Any) -> None:
        del self.items[key]


def _is_run_time(key: Any) -> bool:
    return isinstance(key, Scalar) and not is_const(key)


def checked_position(key: Any, length: int) -> Any:
    """As in Python, a negative key counts from the end, and a bool is 0 or 1."""
    key = as_index(key + 0)
    inside = (key >= -length) & (key < length)
    messages.check(inside, BoundsError, f"Index {key} is out of range for {length} items.")
    return primitives.apply(ops.SELECT, key < 0, key + length, key)


def pick(items: Sequence[Any], key: Any) -> Any:
    if not items:
        raise CompileError("An empty sequence has no item to index.")
    position = checked_position(key, len(items))
    while len(items) > 1:
        odd = position & 1 == 1
        pairs = [_choose(odd, second, first) for first, second in zip(items[::2], items[1::2], strict=False)]
        items, position = [*pairs, *items[2 * len(pairs) :]], position >> 1
    return items[0]


def _choose(condition: Any, first: Any, second: Any) -> Any:
    if isinstance(first, Scalar) and isinstance(second, Scalar) and first.dtype is second.dtype:
        return primitives.apply(ops.SELECT, condition, first, second)
    return scopes.branch(condition.value, lambda: first, lambda: second)
