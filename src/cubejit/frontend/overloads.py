"""The language's versions of Python's operators and functions, which `lang` registers."""

from collections.abc import Callable
from typing import Any, TypeVar

from cubejit.errors import CompileError

_Function = TypeVar("_Function", bound=Callable[..., Any])

# By identity, since a callable need not be hashable.
_overloads: dict[int, Callable[..., Any]] = {}
_stand_ins: dict[int, Callable[..., Any]] = {}


def overloads(*originals: Any) -> Callable[[_Function], _Function]:
    """Registers what the originals mean when an argument is a run-time value."""
    return lambda function: _register(_overloads, originals, function)


def stands_in_for(*originals: Any) -> Callable[[_Function], _Function]:
    """Registers what a kernel's calls of the originals mean, whatever the arguments."""
    return lambda function: _register(_stand_ins, originals, function)


def _register(table: dict[int, Any], originals: tuple[Any, ...], function: _Function) -> _Function:
    table.update(dict.fromkeys(map(id, originals), function))
    return function


def overload_of(original: Any) -> Callable[..., Any]:
    if not is_overloaded(original):
        raise CompileError(f"{original.__name__} cannot take run-time values.")
    return _overloads[id(original)]


def is_overloaded(original: Any) -> bool:
    return id(original) in _overloads


def stand_in_for(original: Any) -> Callable[..., Any] | None:
    return _stand_ins.get(id(original))
