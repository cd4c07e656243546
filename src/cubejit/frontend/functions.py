"""Helpers, and what a call in a kernel really calls."""

import functools
import importlib
import inspect
from collections.abc import Callable, Sequence
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, TypeVar, cast

import numpy as np

from cubejit.errors import CompileError, Line
from cubejit.frontend import source
from cubejit.frontend.origins import GENERATED, is_frozen
from cubejit.frontend.overloads import is_overloaded, overload_of, stand_in_for
from cubejit.frontend.rewrite import rewrite
from cubejit.frontend.syntax import HOOKS
from cubejit.frontend.trace import active, step
from cubejit.frontend.values import Number
from cubejit.ir.dtypes import as_dtype

_Function = TypeVar("_Function", bound=Callable[..., Any])
_INSIDE_HELPER = f"{GENERATED}_helper"  # begins the qualified name of a function that was rewritten with one


class Text:
    """The source that a function had when it was decorated: its file may be edited later."""

    def __init__(self, function: FunctionType) -> None:
        self.code = function.__code__
        self.lines = source.lines_of(function)


def func(function: _Function) -> _Function:
    """Makes a helper: a function that kernels can call and that has run-time control flow.

    It is inlined where it is called. Outside a kernel it is the plain Python function.
    """
    if is_helper(function):
        return function
    if not isinstance(function, FunctionType):
        raise CompileError(f"cj.func and cj.kernel take a Python function, not {function!r}.")
    return cast(_Function, _helper_of(function, Text(function)))


def _helper_of(function: FunctionType, text: Text) -> Callable[..., Any]:
    # cloudpickle copies this with its globals, so it names only one, which goes by its name.
    @functools.wraps(function)
    def helper(*args: Any, **kwargs: Any) -> Any:
        return _meaning(function, text)(*args, **kwargs)

    return helper


def _meaning(function: FunctionType, text: Text) -> FunctionType:
    return function if active.get() is None else _with_control_flow(function, text)


def is_helper(function: Any) -> bool:
    return isinstance(function, FunctionType) and function.__code__ in _helper_of.__code__.co_consts


def _with_control_flow(function: FunctionType, text: Text) -> FunctionType:
    code = function.__code__
    if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        return cast(FunctionType, _with_calls(function))
    if code.co_qualname.startswith(_INSIDE_HELPER):
        return function
    rewritten = _rewritten(function, text if text.code is code else None, control_flow=True)
    if rewritten is None:
        raise CompileError(
            f"The source of {function.__qualname__} cannot be found, or has changed since it was imported. "
            "Define it in a file, a notebook or the prompt of Python 3.13 or later, and reload an edited "
            "module. Put generated text in `linecache.cache`, under the file name it is compiled with.",
            Line(code.co_filename, code.co_firstlineno),
        )
    return rewritten


def _with_calls(function: FunctionType) -> Any:
    if HOOKS in function.__code__.co_freevars or is_frozen(function.__globals__.get("__name__")):
        return function
    return _rewritten(function, None, control_flow=False) or function


@functools.lru_cache(4096)
def _memo(code: CodeType, file: str, control_flow: bool) -> list[CodeType | None]:
    """A place for the rewritten code. Equal code objects may come from different files."""
    return []


def _rewritten(function: FunctionType, text: Text | None, *, control_flow: bool) -> FunctionType | None:
    original = function.__code__
    memo = _memo(original, original.co_filename, control_flow)
    if not memo:
        lines = (text or Text(function)).lines
        node = source.definition_of(original, lines) if lines else None
        outer = _INSIDE_HELPER if control_flow else GENERATED
        memo.append(
            source.compiled(rewrite(node, control_flow), original, HOOKS, outer=outer) if node else None
        )
    if (code := memo[0]) is None:
        return None
    cells = dict(zip(original.co_freevars, function.__closure__ or (), strict=True))
    cells[HOOKS] = _hooks()
    closure = tuple(cells.get(name) or CellType() for name in code.co_freevars)
    rewritten = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    rewritten.__kwdefaults__ = function.__kwdefaults__
    return rewritten


@functools.cache
def _hooks() -> CellType:
    return CellType(importlib.import_module("cubejit.frontend.hooks"))


def callable_in_kernel(function: Any) -> Any:
    """What a call of `function` means in a kernel."""
    if stand_in := stand_in_for(function):
        return stand_in
    if is_overloaded(function):
        return functools.partial(_by_arguments, function)
    if isinstance(function, type) and issubclass(function, np.generic):
        return lambda *args: (as_dtype(function) if _any_run_time(args) else function)(*args)  # type: ignore[misc]
    if isinstance(function, FunctionType):
        step()
        return _with_calls(function)
    if isinstance(function, MethodType):
        return MethodType(callable_in_kernel(function.__func__), function.__self__)
    if type(function) is functools.partial:
        return functools.partial(callable_in_kernel(function.func), *function.args, **function.keywords)
    call = next((vars(base)["__call__"] for base in type(function).__mro__ if "__call__" in vars(base)), None)
    return MethodType(callable_in_kernel(call), function) if isinstance(call, FunctionType) else function


def _by_arguments(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return (overload_of(function) if _any_run_time([*args, *kwargs.values()]) else function)(*args, **kwargs)


def _any_run_time(args: Sequence[Any]) -> bool:
    return any(isinstance(arg, Number) for arg in args)
