"""What rewritten functions call. With Python values each does just what Python would."""

from typing import Any

from cubejit.frontend import messages, scopes
from cubejit.frontend.conditions import and_, compare, each, if_, not_, or_
from cubejit.frontend.functions import callable_in_kernel
from cubejit.frontend.indexing import indexable
from cubejit.frontend.loops import Loop
from cubejit.frontend.objects import globals_of
from cubejit.frontend.primitives import truth
from cubejit.frontend.rewrite import RETURN
from cubejit.frontend.scopes import Body, Jump, Scope, cleanup
from cubejit.frontend.values import Scalar

__all__ = [
    "Jump",
    "and_",
    "callable_in_kernel",
    "cleanup",
    "compare",
    "each",
    "if_",
    "indexable",
    "not_",
    "or_",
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


def in_place(array: Any) -> Any:
    """For `x[i][k] = v`, which must reach the array even if reading `x[i]` gives a vector, a copy."""
    return getattr(array, "_in_place", array)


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
