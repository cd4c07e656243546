"""`@cj.struct`."""

import dataclasses
import enum
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Annotated, Any, TypeAlias, TypeVar, dataclass_transform, overload

from cubejit.frontend.functions import func
from cubejit.frontend.objects import STRUCT_MARK

_Class = TypeVar("_Class", bound=type)
_Struct = TypeVar("_Struct")
_T = TypeVar("_T")


class Mark(enum.Enum):
    COMPILE_TIME = "compile time"


COMPILE_TIME = Mark.COMPILE_TIME
Const: TypeAlias = Annotated[_T, COMPILE_TIME]
"""A parameter or field annotated `cj.Const[int]` is a plain Python value; the kernel is compiled for each."""


@overload
def struct(cls: _Class, /) -> _Class: ...
@overload
def struct(**options: bool) -> Callable[[_Class], _Class]: ...
@dataclass_transform()
def struct(cls: Any = None, /, **options: bool) -> Any:
    """Makes a dataclass whose methods are helpers and whose fields may change in run-time control flow.

    A struct is a reference, private to each unit. `frozen`, `kw_only` and the like go to `dataclass`.
    """
    if cls is None:
        return lambda cls: struct(cls, **options)
    for name, member in list(vars(cls).items()):
        if (helper := _as_helper(member)) is not member and not name.startswith("__annotate"):
            setattr(cls, name, helper)
    setattr(cls, STRUCT_MARK, True)
    return dataclasses.dataclass(cls, **{**options, "slots": False})


def _as_helper(member: Any) -> Any:
    if isinstance(member, FunctionType) and member.__name__ != "<lambda>":
        return func(member)
    if isinstance(member, staticmethod | classmethod):
        return type(member)(_as_helper(member.__func__))
    if isinstance(member, property):
        return property(_as_helper(member.fget), _as_helper(member.fset), member.fdel, member.__doc__)
    return member


def with_fields(original: _Struct, fields: Mapping[str, Any]) -> _Struct:
    """A copy of a struct with some fields replaced, made without running its `__init__`."""
    copy = object.__new__(type(original))
    vars(copy).update(vars(original), **fields)
    return copy
