"""Tracing a whole kernel, and turning whatever goes wrong into an error at the user's line."""

import dataclasses
import dis
import gc
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

import numpy as np

from cubejit.errors import CompileError, Error, Line
from cubejit.frontend import messages, objects, primitives, scopes
from cubejit.frontend.functions import func
from cubejit.frontend.joins import check_pins, unassigned_name
from cubejit.frontend.origins import call_chain, current_line, is_users_file
from cubejit.frontend.snapshots import ForbiddenChangeError, Snapshot, reachable
from cubejit.frontend.source import GENERATED_SCOPE
from cubejit.frontend.trace import Trace, active
from cubejit.frontend.values import Number
from cubejit.ir import DType, Program, Region, ops
from cubejit.ir.dtypes import tracing_cast
from cubejit.ir.scoping import close_scopes
from cubejit.targets import Target

RECURSION_LIMIT = 8000
MAX_CALLS_SHOWN = 8

Bind = Callable[[], tuple[Any, dict[str, Any]]]

_settings_lock = threading.Lock()
_settings: list[tuple[int, bool]] = []  # as each user found them; the last to leave restores the first
_users: list[int] = []  # their threads


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Sets the interpreter up for compiling.

    Nested regions are traced and transformed by recursion, several Python calls to a level. The garbage
    collector is paused, since it would walk the growing program again and again.
    """
    with _settings_lock:
        _settings.append((sys.getrecursionlimit(), gc.isenabled()))
        sys.setrecursionlimit(max(RECURSION_LIMIT, sys.getrecursionlimit()))
        gc.disable()
        _users.append(threading.get_ident())
    try:
        yield
    finally:
        with _settings_lock:
            _leave(threading.get_ident())


def _leave(thread: int) -> None:
    _users.remove(thread)
    limit, collecting = _settings.pop()
    sys.setrecursionlimit(limit)
    if collecting:
        gc.enable()


def _forget_other_threads() -> None:
    for thread in [thread for thread in _users if thread != threading.get_ident()]:
        _leave(thread)
    _settings_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_settings_lock.acquire,
        after_in_parent=_settings_lock.release,
        after_in_child=_forget_other_threads,
    )


@contextmanager
def tracing(trace: Trace) -> Iterator[Trace]:
    tokens = active.set(trace), tracing_cast.set(primitives.cast)
    try:
        with np.errstate(all="ignore"):
            yield trace
    finally:
        active.reset(tokens[0])
        tracing_cast.reset(tokens[1])


def trace_kernel(
    function: Callable[..., Any], bind: Bind, program: Program, target: Target, *, checked: bool, real: DType
) -> None:
    """Fills the program's body by running the function on the arguments that `bind` makes."""
    helper: Any = func(function)
    code = helper.__wrapped__.__code__
    line = Line(code.co_filename, code.co_firstlineno)

    def new_trace(program: Program) -> Trace:
        return Trace(program, target, line, checked=checked, real=real)

    trace = new_trace(program)
    with deep_recursion():
        try:
            _run(trace, helper, bind)
        except ForbiddenChangeError as error:
            again = new_trace(dataclasses.replace(program, body=Region()))
            found = _where_it_changes(again, lambda: _run(again, helper, bind))
            raise CompileError(error.message, *(found or _lines(error) or [line])) from None
        except Exception as error:
            cause = None if isinstance(error, Error | NameError | RecursionError) else error
            raise CompileError(_explain(error, trace), *(_lines(error) or [line])) from cause
        close_scopes(program)


def _run(trace: Trace, helper: Callable[..., Any], bind: Bind) -> None:
    def body() -> None:
        args, kwargs = bind()
        if helper(*args, **kwargs) is not None:
            raise CompileError("A kernel cannot return a value. Store it in an array argument.")

    captured = Snapshot([helper])
    with tracing(trace):
        try:
            with suppress(scopes.PathEnded):
                scopes.run_kernel(body)
            trace.op(ops.YIELD)
            check_pins()
        finally:
            leaked = _take_back_run_time_values(captured)
    if trace.failure:
        raise trace.failure
    if leaked:
        raise CompileError(
            f"{leaked} is given a run-time value, but the object was made outside the kernel and all units "
            "would share it. Make it inside the kernel, or pass it as an argument."
        )


def _take_back_run_time_values(captured: Snapshot) -> str | None:
    leaked = None
    for thing, before in captured.contents.values():
        if objects.has_slots(thing) and len(now := objects.parts(thing)) == len(before):
            for k, value in enumerate(now):
                if value is not before[k] and _holds_run_time_value(value):
                    objects.set_part(thing, k, before[k])
                    leaked = objects.part_name(thing, k)
    return leaked


def _holds_run_time_value(thing: Any) -> bool:
    held = [part for _, parts in reachable([thing]).values() for part in parts]
    return any(isinstance(part, Number) for part in [thing, *held])


def _lines(error: BaseException) -> list[Line]:
    calls = call_chain(traceback.walk_tb(error.__traceback__))
    return list(dict.fromkeys([*getattr(error, "lines", ()), *calls]))[:MAX_CALLS_SHOWN]


def _explain(error: Exception, trace: Trace) -> str:
    if isinstance(error, Error):
        return messages.readable(error.message)
    if isinstance(error, RecursionError):
        return f"Calls are nested more than {RECURSION_LIMIT} deep. Does a recursion never end?"
    if name := unassigned_name(error):
        return trace.unassigned.get(name) or (
            f"`{name}` may be unassigned here. Give it a value before the `if` or loop that assigns it."
        )
    text = messages.readable(f"{type(error).__name__}: {GENERATED_SCOPE.sub('', str(error))}")
    if error is trace.failure and _comes_from_raise(error):
        return f"A kernel cannot raise under a run-time condition; use `assert`. This raises {text}"
    return f"Compiling the kernel raised {text}"


def _comes_from_raise(error: Exception) -> bool:
    innermost = error.__traceback__
    while innermost and innermost.tb_next:
        innermost = innermost.tb_next
    assert innermost is not None
    code = innermost.tb_frame.f_code
    return is_users_file(code.co_filename) and code.co_code[innermost.tb_lasti] == dis.opmap["RAISE_VARARGS"]


def _where_it_changes(trace: Trace, run: Callable[[], None]) -> list[Line]:
    """Runs the trace again, looking after each line for a change that is not allowed."""
    found: list[Line] = []
    last: list[Line] = []

    def step(frame: FrameType, event: str, _: Any) -> Any:
        nonlocal last
        if found or not is_users_file(frame.f_code.co_filename):
            return None
        try:
            for scope in trace.scopes:
                if scope.snapshot:
                    scope.snapshot.changes()
        except ForbiddenChangeError:
            found.extend(last)
        last = [current_line(frame.f_back if event == "return" else frame, trace.line)]
        return step

    previous = sys.gettrace()
    sys.settrace(step)
    try:
        with suppress(Exception):
            run()
    finally:
        sys.settrace(previous)
    return found
