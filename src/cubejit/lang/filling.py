"""`x[a:b] = value`: a unit fills a part of an array by itself."""

from typing import Any

from cubejit.errors import CompileError, KernelError
from cubejit.frontend import Vector, func, is_const, messages
from cubejit.frontend.loops import stands_in_for_tensor
from cubejit.frontend.primitives import describe, truth
from cubejit.frontend.values import is_number


@func
def fill(part: Any, value: Any) -> None:
    """Broadcasts a number, a sequence or another array over the part."""
    is_array = stands_in_for_tensor(value)
    if is_array and _may_overlap(part, value):
        raise CompileError("The two sides of this assignment may overlap. Copy item by item in a loop.")
    if not (is_array or is_number(value) or isinstance(value, tuple | list)):
        raise CompileError(f"Part of an array cannot be given {describe(value)}.")
    rank = _rank(part, value)
    if rank > part.ndim:
        raise CompileError(f"A {rank}-D value cannot fill a {part.ndim}-D part.")
    if rank < part.ndim:
        for k in range(len(part)):
            part[k] = value
    elif not rank:
        part[()] = value[()] if is_array else value
    else:
        _require_length(len(part), len(value))
        if is_array:
            for k in range(len(part) if len(value) == 1 else min(len(part), len(value))):
                part[k] = value[min(k, len(value) - 1)]
        elif len(value) == 1:
            part[...] = value[0]
        else:
            for k, item in enumerate(value):
                part[k] = item


def _rank(part: Any, value: Any) -> int:
    """How many axes a value has. A vector is an axis unless the part's items are vectors."""
    if stands_in_for_tensor(value):
        return len(value.shape)
    if isinstance(value, tuple | list):
        return 1 + (_rank(part, value[0]) if value else 0)
    return int(isinstance(value, Vector) and not part.lanes)


def _require_length(needed: Any, given: Any) -> None:
    fits, text = (given == needed) | (given == 1), f"{given} items cannot fill a part of length {needed}."
    if is_const(fits) and not fits:
        raise CompileError(text)
    messages.check(truth(fits), KernelError, text)


def _may_overlap(a: Any, b: Any) -> bool:
    first, second = (getattr(x, "buffer", None) for x in (a, b))
    return not (first and second) or first is second or (first.overlaps and second.overlaps)
