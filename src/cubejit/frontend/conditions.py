"""Python's logic and comparisons where an operand may be a run-time value."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import Any

import numpy as np

from cubejit.errors import CompileError
from cubejit.frontend import messages, scopes
from cubejit.frontend.loops import Counted
from cubejit.frontend.objects import is_struct
from cubejit.frontend.primitives import truth
from cubejit.frontend.scopes import Body
from cubejit.frontend.trace import current
from cubejit.frontend.values import Number, Scalar, Vector, is_const
from cubejit.ir.dtypes import bool_


def if_(condition: Any, then: Body, otherwise: Body | None) -> Any:
    """Runs one arm, or traces both. The condition comes from `truth`."""
    if isinstance(condition, Scalar):
        return scopes.branch(condition.value, then, otherwise)
    arm = then if condition else otherwise
    return arm() if arm else None


def not_(condition: Any) -> Any:
    return ~condition if isinstance(condition, Scalar) else not condition


def and_(value: Any, *rest: Body) -> Any:
    for operand in rest:
        value = _short_circuit(value, operand, True)
    return value


def or_(value: Any, *rest: Body) -> Any:
    for operand in rest:
        value = _short_circuit(value, operand, False)
    return value


def _short_circuit(value: Any, operand: Body, goes_on_if: bool, consumed: Any = None) -> Any:
    condition = truth(value)
    if not isinstance(condition, Scalar):
        return operand() if condition == goes_on_if else value
    # Where a bool ends the chain it is known, which lets `x < 0 and False` be decided now.
    final = not goes_on_if if value.dtype is bool_ else value
    then, otherwise = (operand, lambda: final) if goes_on_if else (lambda: final, operand)
    return scopes.branch(condition.value, then, otherwise, consumed)


def each_until(items: Iterable[Any], stop: bool) -> Any:
    """`any` and `all`: an item is evaluated only for the units that earlier ones have left undecided."""
    if isinstance(items, list | tuple | Vector):
        return functools.reduce(operator.or_ if stop else operator.and_, map(truth, items), not stop)
    return _next_until(iter(items), stop)


def _next_until(items: Iterator[Any], stop: bool) -> Any:
    def rest() -> Any:
        # In a closure, the iterator would be watched like the user's own objects.
        return _next_until(current().scopes[-1].consumed, stop)

    for item in items:
        if (condition := truth(item)) is not (not stop):
            return _short_circuit(condition, rest, not stop, items)
    return not stop


def each(*conditions: Any) -> Any:
    return each_until(conditions, False)


def compare(left: Any, kind: str, right: Any, *rest: Any) -> Any:
    """A comparison, named as in `ast`. In a chain, the later operands are functions."""
    if type(left) is str and type(right) is str:
        messages.require_known(left, right)
    result = _COMPARISONS[kind](left, right)
    return and_(result, lambda: compare(right, rest[0], rest[1](), *rest[2:])) if rest else result


def _are_sequences(a: Any, b: Any) -> bool:
    alike = any(isinstance(a, kind) and isinstance(b, kind) for kind in (tuple, list))
    return alike and not is_const([a, b])


def _equal(a: Any, b: Any) -> Any:
    if type(a) is type(b) and _compares_fields(a):
        a, b = ([getattr(x, f.name) for f in dataclasses.fields(x) if f.compare] for x in (a, b))
        return each(*map(_equal, a, b))
    return len(a) == len(b) and each(*map(_equal, a, b)) if _are_sequences(a, b) else a == b


def _unequal(a: Any, b: Any) -> Any:
    return not_(truth(_equal(a, b))) if _are_sequences(a, b) or _compares_fields(a) else a != b


def _compares_fields(thing: Any) -> bool:
    """Whether it is a struct with the `==` that `dataclass` writes."""
    code = getattr(type(thing).__eq__, "__code__", None) if is_struct(thing) else None
    return code is not None and code.co_filename == "<string>"


def _ordered(relation: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    if not _are_sequences(a, b):
        return relation(a, b)
    result = relation(len(a), len(b))
    for x, y in reversed(list(zip(a, b, strict=False))):
        equal = truth(_equal(x, y))
        result = equal & result | not_(equal) & truth(_ordered(relation, x, y))
    return result


def _is(a: Any, b: Any) -> Any:
    # A bool or an IntEnum member that has become a run-time value is still "the same" when it is equal.
    for number, other in ((a, b), (b, a)):
        if isinstance(number, Scalar) and isinstance(other, int | np.bool_) and type(other) is not int:
            return number == other if (number.dtype is bool_) == isinstance(other, bool | np.bool_) else False
    if a is not b and type(a) is type(b) and not current().joined.keys().isdisjoint((id(a), id(b))):
        raise CompileError("A run-time condition decides whether these are one object. Test that condition.")
    return a is b


def _is_in(item: Any, container: Any) -> Any:
    if isinstance(method := getattr(type(container), "__contains__", None), FunctionType):
        return truth(method(container, item))
    if is_const([item, container]):
        return item in container
    if isinstance(container, range | Counted):
        start, stop, step = container.start, container.stop, container.step
        too_early = truth(Counted(item, start, step).includes(item))
        return each(Counted(start, stop, step).includes(item), not_(too_early), (item - start) % step == 0)
    if isinstance(item, Number | tuple) or isinstance(container, list | tuple | Vector):
        return each_until([_equal(item, member) for member in container], True)
    return item in container


_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "Eq": _equal,
    "NotEq": _unequal,
    "Lt": functools.partial(_ordered, operator.lt),
    "LtE": functools.partial(_ordered, operator.le),
    "Gt": functools.partial(_ordered, operator.gt),
    "GtE": functools.partial(_ordered, operator.ge),
    "Is": _is,
    "IsNot": lambda a, b: not_(_is(a, b)),
    "In": _is_in,
    "NotIn": lambda item, container: not_(_is_in(item, container)),
}
