"""What rewritten functions call. With Python values each does just what Python would."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from cubejit.frontend import functions, messages, scopes
from cubejit.frontend.indexing import indexable
from cubejit.frontend.loops import Counted, Loop, as_counted
from cubejit.frontend.objects import globals_of
from cubejit.frontend.primitives import truth
from cubejit.frontend.rewrite import RETURN
from cubejit.frontend.scopes import Body, Jump, Scope, cleanup
from cubejit.frontend.trace import current
from cubejit.frontend.values import Number, Scalar, Vector, is_const
from cubejit.ir.dtypes import bool_

__all__ = ["Jump", "cleanup", "indexable", "truth"]


def callee(function: Any) -> Any:
    return functions.callable_in_kernel(function)


def function(body: Any, local_names: tuple[str, ...]) -> Any:
    """Runs the body of a function that may return early."""
    scope = Scope.around(scopes.new_block(), RETURN, body)
    # Its own variables end with it, so they are not joined.
    scope.cells = [cell for cell in scope.cells if scope.names[id(cell)] not in local_names]
    scope.roots = [*globals_of(body), *scope.roots[1:]]
    return scopes.block(scope, body)


def if_(condition: Any, then: Body, otherwise: Body | None) -> Any:
    if isinstance(condition, Scalar):
        return scopes.branch(condition.value, then, otherwise)
    arm = then if condition else otherwise
    return arm() if arm else None


def for_(iterable: Any, *loop: Any) -> Jump | None:
    return Loop(*loop).for_each(iterable)


def while_(test: Body, *loop: Any) -> Jump | None:
    return Loop(*loop).while_true(test)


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
    arms = (operand, lambda: final) if goes_on_if else (lambda: final, operand)
    return scopes.branch(condition.value, *arms, consumed)


def each_until(items: Iterable[Any], stop: bool) -> Any:
    """`any` and `all`: an item is evaluated only for the units that earlier ones have left undecided."""
    if isinstance(items, list | tuple | Vector):
        return functools.reduce(operator.or_ if stop else operator.and_, map(truth, items), not stop)
    return _next_until(iter(items), stop)


def _next_until(items: Iterator[Any], stop: bool) -> Any:
    for item in items:
        if (condition := truth(item)) is not (not stop):
            return _short_circuit(condition, lambda: _next_until(_consumed(), stop), not stop, items)
    return not stop


def _consumed() -> Any:
    return current().scopes[-1].consumed


def each(*conditions: Any) -> Any:
    return each_until(conditions, False)


def not_(condition: Any) -> Any:
    return ~condition if isinstance(condition, Scalar) else not condition


def compare(left: Any, kind: str, evaluate_right: Body, *rest: Any) -> Any:
    right = evaluate_right()
    result = _COMPARISONS[kind](left, right)
    return and_(result, lambda: compare(right, *rest)) if rest else result


def _is(a: Any, b: Any) -> Any:
    # A bool or an IntEnum member that has become a run-time value is still "the same" when it is equal.
    for number, other in ((a, b), (b, a)):
        if isinstance(number, Scalar) and isinstance(other, int | np.bool_) and type(other) is not int:
            return number == other if (number.dtype is bool_) == isinstance(other, bool | np.bool_) else False
    return a is b


def _is_in(item: Any, container: Any) -> Any:
    counted = as_counted(container)
    if isinstance(container, range | Counted) and counted and not (is_const(item) and is_const(container)):
        reached = not_(truth(Counted(item, counted.start, counted.step).includes(item)))
        return each(counted.includes(item), reached, (item - counted.start) % counted.step == 0)
    if isinstance(item, Number) or (isinstance(container, list | tuple | Vector) and not is_const(container)):
        return each_until([item == member for member in container], True)
    return item in container


_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "Is": _is,
    "IsNot": lambda a, b: not_(_is(a, b)),
    "In": _is_in,
    "NotIn": lambda item, container: not_(_is_in(item, container)),
}


def bind(reader: Any, value: Any) -> Any:
    """`:=`, on the one variable that `reader` reads."""
    if reader.__closure__:
        reader.__closure__[0].cell_contents = value
    else:
        reader.__globals__[reader.__code__.co_names[0]] = value
    return value


def assert_(condition: Any, message: Body | None) -> None:
    if isinstance(condition, Scalar) and message:
        scopes.branch(condition.value, None, lambda: messages.assertion(False, message()))
    elif condition is not True:
        messages.assertion(condition, message() if message else None)
