"""What rewritten functions call. With Python values each does just what Python would."""

import dataclasses
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from cubejit.errors import CompileError, Error
from cubejit.frontend import messages, scopes
from cubejit.frontend.conditions import and_, compare, each, if_, not_, or_
from cubejit.frontend.functions import callable_in_kernel
from cubejit.frontend.indexing import in_place, indexable
from cubejit.frontend.joins import unassigned_name
from cubejit.frontend.loops import Loop, as_counted
from cubejit.frontend.messages import converted
from cubejit.frontend.objects import globals_of
from cubejit.frontend.primitives import truth
from cubejit.frontend.rewrite import RETURN
from cubejit.frontend.scopes import Body, Jump, Scope, cleanup
from cubejit.frontend.trace import active, step
from cubejit.frontend.values import Scalar

__all__ = [
    "Jump",
    "and_",
    "callable_in_kernel",
    "cleanup",
    "compare",
    "converted",
    "each",
    "if_",
    "in_place",
    "indexable",
    "not_",
    "or_",
    "step",
    "truth",
]


def function(body: Any, local_names: tuple[str, ...]) -> Any:
    """Runs the body of a function that may return early."""
    scope = Scope.around(scopes.new_block(), RETURN, body)
    # Its own variables end with it, so they are not joined.
    scope.cells = [cell for cell in scope.cells if scope.names[id(cell)] not in local_names]
    scope.roots = [*globals_of(body), *(root for root in scope.roots if root is not body)]
    return scopes.block(scope, body)


def for_(iterable: Any, *loop: Any) -> Jump | None:
    return Loop(*loop).for_each(iterable)


def while_(test: Body, *loop: Any) -> Jump | None:
    return Loop(*loop).while_true(test)


def generate(generator: Callable[[Any], Iterator[Any]], items: Any) -> Any:
    """A generator expression that a builtin consumes. Over a run-time sequence it is one itself."""
    counted = as_counted(items)
    if counted is None or counted.has_known_length:
        return generator(items)
    item = counted.item
    return dataclasses.replace(counted, item=lambda k: next(generator([item(k)])))


def catchable(classes: Any = BaseException) -> Any:
    """What an `except` clause catches: never the tracer's own signals, and a refusal only by its name."""
    error = sys.exception()
    if isinstance(error, scopes.Signal) or unassigned_name(error):
        return ()
    if isinstance(error, CompileError):
        listed = classes if isinstance(classes, tuple) else [classes]
        return tuple(kind for kind in listed if issubclass(kind, Error))
    return classes


@contextmanager
def unsuppressed() -> Iterator[None]:
    """Keeps a refusal in the body of a `with` from being swallowed by its context manager."""
    try:
        yield
    except CompileError as refusal:
        if trace := active.get():
            trace.failure = refusal
        raise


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
