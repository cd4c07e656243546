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


def foldable(function: _Function) -> _Function:
    """On Python numbers it gives a Python number, at full precision. It also works outside a kernel."""

    @functools.wraps(function)
    def either(*args: Any, **kwargs: Any) -> Any:
        if active.get() and any(isinstance(x, Number | np.generic) for x in (*args, *kwargs.values())):
            return function(*args, **kwargs)
        with tracing(Trace(Program("", Over(0, True)), _HOST, Line("", 0), checked=True, real=f64)):
            result = function(*args, **kwargs)
        if not isinstance(result, Scalar):
            return result
        number = result.constant()
        return number.item() if result.dtype.weak or result.dtype is bool_ else number

    return cast(_Function, either)
