"""Run-time indices into Python lists and tuples."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from cubejit.errors import BoundsError, CompileError
from cubejit.frontend import messages, primitives, scopes
from cubejit.frontend.functions import callable_in_kernel
from cubejit.frontend.objects import has_slots, is_record
from cubejit.frontend.trace import current
from cubejit.frontend.values import Scalar, is_const
from cubejit.ir import Region, ops
from cubejit.ir.dtypes import index

Action = Callable[[Any], Any]


def indexable(thing: Any, steps: int = 0) -> Any:
    """`steps` counts the items, attributes and calls that follow at once: 2 for `rows[i][j].size`."""
    return _Items(thing, steps) if isinstance(thing, (list, tuple)) else thing


def in_place(array: Any) -> Any:
    """For `x[i][k] = v`, which must reach the array even if reading `x[i]` gives a vector, a copy."""
    return getattr(array, "_in_place", array)


def as_index(position: Any) -> Any:
    """A Python int or a run-time `index`."""
    dtype = primitives.common_type(position)
    if not dtype.is_integer or not isinstance(primitives.operand(position), int | Scalar):
        raise CompileError(f"An index must be an integer, not {primitives.describe(position)}.")
    return int(position) if is_const(position) else primitives.cast(position, index)


class _Items:
    def __init__(self, items: Any, steps: int) -> None:
        self.items = items
        self.steps = steps

    def __getitem__(self, key: Any) -> Any:
        if not _is_run_time(key):
            return self.items[key]
        if self.steps and self.items and all(has_slots(x) and not is_record(x) for x in self.items):
            position = checked_position(key, len(self.items))
            return _Chosen(functools.partial(_switch, list(self.items), position), self.steps)
        return pick(self.items, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not _is_run_time(key):
            self.items[key] = value
            return
        position = checked_position(key, len(self.items))
        for k, old in enumerate(list(self.items)):
            self.items[k] = _choose(position == k, value, old)

    def __delitem__(self, key: Any) -> None:
        del self.items[key]


class _Chosen:
    """One of several objects that can change. The last step is taken on each, in a branch of its own."""

    def __init__(self, apply: Callable[[Action], Any], steps: int) -> None:
        vars(self).update(_apply=apply, _steps=steps)

    def _then(self, step: Action, steps_left: int) -> Any:
        apply = self._apply
        if steps_left == 0:
            return apply(step)
        return _Chosen(lambda action: apply(lambda item: action(step(item))), steps_left)

    @property
    def _in_place(self) -> Any:
        return self._then(in_place, self._steps)

    def __getitem__(self, key: Any) -> Any:
        left = self._steps - 1
        return self._then(lambda item: indexable(item, left)[key], left)

    def __getattr__(self, name: str) -> Any:
        return self._then(lambda item: getattr(item, name), self._steps - 1)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._apply(lambda item: callable_in_kernel(item)(*args, **kwargs))

    def __setitem__(self, key: Any, value: Any) -> None:
        self._apply(lambda item: operator.setitem(indexable(item), key, value))

    def __setattr__(self, name: str, value: Any) -> None:
        self._apply(lambda item: setattr(item, name, value))


def _switch(items: Sequence[Any], position: Any, action: Action) -> Any:
    if len(items) == 1:
        return action(items[0])
    half, region = len(items) // 2, current().region
    condition = (position < half).value
    at = len(region.ops)
    result = scopes.branch(
        condition,
        lambda: _switch(items[:half], position, action),
        lambda: _switch(items[half:], position - half, action),
    )
    if any(op.code.effect == "collective" for op in Region(region.ops[at:]).walk()):
        raise CompileError("A method that uses its plane or cube needs an object chosen at compile time.")
    return result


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
