"""Text with run-time values in it, for `print` and failed checks.

Formatting a run-time value gives a marker, so f-strings, `str.format` and `+` all just work.
"""

import re
import string
from typing import Any

import numpy as np

from cubejit.errors import CompileError, KernelError
from cubejit.frontend import scopes
from cubejit.frontend.overloads import overloads
from cubejit.frontend.primitives import cast, lane
from cubejit.frontend.trace import current
from cubejit.frontend.values import Number, Scalar, Vector
from cubejit.ir import Field, Message, Value, ops
from cubejit.ir.dtypes import bool_, f32

MAX_SHOWN = 64
_MARKER = re.compile("\U000f0c10([0-9]+)\U000f0c11")


@overloads(format)
def _marker(number: Number, spec: str = "", conversion: Any = "") -> str:
    trace = current()
    if number.dtype.is_storage and number.dtype.size == 1:
        number = cast(number, f32)
    kind = str if conversion else np.float32 if number.dtype.is_float else number.value.dtype.dtype.type
    try:
        format(kind(0), spec)
    except ValueError as error:
        raise CompileError(f"{error}.") from None
    markers = []
    for k in range(number.value.lanes):
        trace.shown.append((lane(number.value, k), Field(conversion, spec)))
        markers.append(f"\U000f0c10{len(trace.shown) - 1}\U000f0c11")
    return f"[{' '.join(markers)}]" if isinstance(number, Vector) else markers[0]


@overloads(repr)
def _repr(number: Number) -> str:
    return _marker(number, "", "s")


def converted(thing: Any, conversion: str, spec: str) -> str:
    """`f"{thing!s:spec}"`, where the padding is that of the value and not of its marker."""
    if isinstance(thing, Scalar):
        return _marker(thing, spec, "s")
    return format(string.Formatter().convert_field(thing, conversion), spec)


def require_known(*things: Any) -> None:
    if any(type(thing) is str and _MARKER.search(thing) for thing in things):
        raise CompileError("Text with run-time values in it can only be printed, or be an assert's message.")


def _parse(text: str, error: type[KernelError] | None) -> tuple[Message, list[Value]]:
    pieces = _MARKER.split(text)
    shown = [current().shown[int(number)] for number in pieces[1::2]]
    if len(shown) > MAX_SHOWN:
        raise CompileError(
            f"One message can show {MAX_SHOWN} run-time values, and this one has {len(shown)}."
        )
    pieces[1::2] = [field for _, field in shown]
    return Message(tuple(filter(None, pieces)), error), [value for value, _ in shown]


def readable(text: str) -> str:
    """For an error at compile time, when the values are not known."""
    return _MARKER.sub("<run-time value>", text)


def show(text: str) -> None:
    message, values = _parse(text, None)
    current().op(ops.PRINT, *values, attr=message)


def check(ok: Any, error: type[KernelError], text: str) -> None:
    """Records a failure for the units where `ok` is false. They go on."""
    if ok is not True:
        message, values = _parse(text, error)
        current().op(ops.CHECK, cast(ok, bool_).value, *values, attr=message)


def assertion(ok: Any, message: Any) -> None:
    text = "An assertion failed." if message is None else f"An assertion failed: {message}"
    if ok is False and not scopes.is_conditional():
        raise CompileError(text)
    check(ok, KernelError, text)
