"""What the annotations of parameters and fields say about how an argument is passed."""

import inspect
import sys
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from cubejit.frontend import COMPILE_TIME
from cubejit.frontend.structs import Mark
from cubejit.ir import DType, dtypes


@dataclass(frozen=True)
class Unresolved:
    """A postponed annotation that cannot be evaluated. That only matters if a number is passed for it."""

    text: str


Passing: TypeAlias = DType | Unresolved | Mark | None  # a number's type, COMPILE_TIME, or no instruction

PYTHON_TYPES = {int: dtypes.index, float: dtypes.real, bool: dtypes.bool_}
_fields: WeakKeyDictionary[type, dict[str, Passing]] = WeakKeyDictionary()


def of_parameters(function: Callable[..., Any]) -> dict[str, Passing]:
    """Call this while `function` is being defined, when the local names that it may mention still exist."""
    function = inspect.unwrap(function)
    annotations = inspect.get_annotations(function)
    frame = inspect.currentframe() if any(isinstance(value, str) for value in annotations.values()) else None
    while frame and not any(constant is function.__code__ for constant in frame.f_code.co_consts):
        frame = frame.f_back
    names = function.__globals__ | dict(frame.f_locals if frame else {})
    return {name: _passing(value, names) for name, value in annotations.items()}


def of_fields(struct: type) -> dict[str, Passing]:
    if struct not in _fields:
        _fields[struct] = {
            name: _passing(value, {**getattr(sys.modules.get(base.__module__), "__dict__", {}), **vars(base)})
            for base in reversed(struct.__mro__)
            for name, value in inspect.get_annotations(base).items()
        }
    return _fields[struct]


def _passing(annotation: Any, names: Mapping[str, Any]) -> Passing:
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        try:
            return _passing(eval(annotation, dict(names)), names)
        except Exception:
            is_const = annotation.partition("[")[0].rpartition(".")[2] == "Const"
            return COMPILE_TIME if is_const else Unresolved(annotation)
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        if any(arg is COMPILE_TIME for arg in args):
            return COMPILE_TIME
        # Type checkers take `Annotated[float, cj.f16]`, but no bare `cj.f16`.
        return next((arg for arg in args if isinstance(arg, DType)), None) or _passing(args[0], names)
    if origin in (typing.Union, types.UnionType, tuple, list):
        # `cj.f32 | None` and `tuple[cj.f32, ...]` say of every number what `cj.f32` says of one.
        members = {_passing(arg, names) for arg in args if arg not in (type(None), ...)}
        if len(members) > 1 and origin is tuple:
            return Unresolved(str(annotation)) if members - {*PYTHON_TYPES.values(), None} else None
        return members.pop() if len(members) == 1 else None
    if isinstance(annotation, type):
        return (
            dtypes.as_dtype(annotation)
            if issubclass(annotation, np.generic)
            else PYTHON_TYPES.get(annotation)
        )
    return annotation if isinstance(annotation, DType) else None
