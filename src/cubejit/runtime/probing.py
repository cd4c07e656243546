"""What a kernel function would give, found without compiling it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cubejit import frontend
from cubejit.errors import CompileError
from cubejit.frontend.primitives import describe
from cubejit.frontend.trace import current
from cubejit.ir import DType, dtypes
from cubejit.runtime.kernels import Kernel
from cubejit.runtime.passing import PYTHON_TYPES


def result_type(function: Callable[..., Any], *args: Any) -> Any:
    """The type of the number that `function(*args)` gives in a kernel, or a tuple of types for a tuple.

    The arguments are a launch's. An `index` counts as i64, and a `real` as f32 or f64.
    """
    found: list[Any] = []
    _probe.over(1).trace(function, args, found)
    return found[-1]


@Kernel
def _probe(function: frontend.Const[Any], args: tuple[Any, ...], found: frontend.Const[Any]) -> None:
    value = function(*args)
    found.append(tuple(map(_type_of, value)) if isinstance(value, tuple | list) else _type_of(value))


def _type_of(value: Any) -> DType:
    if issubclass(type(value), np.generic):
        dtype = dtypes.as_dtype(type(value))
    else:
        dtype = value.dtype if issubclass(type(value), frontend.Scalar) else PYTHON_TYPES.get(type(value))
    if dtype is None:
        raise CompileError(f"The function must give a number or a tuple of numbers, not {describe(value)}.")
    return current().real if dtype is dtypes.real else dtypes.i64 if dtype.weak else dtype
