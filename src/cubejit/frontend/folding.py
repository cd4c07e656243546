"""Calling the language's functions on plain numbers."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from cubejit.errors import Line
from cubejit.frontend.kernels import tracing
from cubejit.frontend.trace import Trace, active
from cubejit.frontend.values import Number, Scalar
from cubejit.ir import Over, Program
from cubejit.ir.dtypes import bool_, f64
from cubejit.targets import Target

_Function = TypeVar("_Function", bound=Callable[..., Any])
_HOST = Target("host", 1, 0, 0, 1, (1, 1, 1), 1, native=frozenset("*"))
_TYPED = Number, np.generic


def foldable(function: _Function, on_ints: Callable[..., Any] | None = None) -> _Function:
    """On Python numbers it gives a Python number, at full precision. It also works outside a kernel.

    That takes a trace, unless it has been asked before or `on_ints` gives the same.
    """
    remembered = functools.lru_cache(256, typed=True)(functools.partial(_folded, function))

    @functools.wraps(function)
    def either(*args: Any, **kwargs: Any) -> Any:
        quickest = on_ints
        for x in args:
            if (kind := type(x)) is not int:
                if kind is not bool and not (kind is float and x):  # the two zeros are equal as keys
                    break
                quickest = None
        else:
            if not kwargs:
                return (quickest or remembered)(*args)
        if active.get() and any(isinstance(x, _TYPED) for x in (*args, *kwargs.values())):
            return function(*args, **kwargs)
        return _folded(function, *args, **kwargs)

    return cast(_Function, either)


def folded_by(on_ints: Callable[..., Any]) -> Callable[[_Function], _Function]:
    """`foldable`, for the functions that size grids."""
    return lambda function: foldable(function, on_ints)


def _folded(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with tracing(Trace(Program("", Over(0, True)), _HOST, Line("", 0), checked=True, real=f64)):
        result = function(*args, **kwargs)
    if not isinstance(result, Scalar):
        return result
    number = result.constant()
    return number.item() if result.dtype.weak or result.dtype is bool_ else number
