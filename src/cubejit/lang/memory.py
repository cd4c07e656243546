"""Shared and local memory, and the barriers and fences that order accesses."""

import math
import operator
from typing import Any, Literal, get_args

from cubejit.errors import CompileError
from cubejit.frontend import current
from cubejit.ir import Buffer, ops
from cubejit.ir.attrs import Scope
from cubejit.lang.conversions import type_named
from cubejit.lang.positions import cubes
from cubejit.lang.swizzle import Swizzle
from cubejit.lang.tensor import Tensor

_WIDEST_ACCESS = 16


def streamed(x: Tensor) -> None:
    """Says that the kernel reads an argument about once, so that it need not push others out of the cache."""
    if not isinstance(x, Tensor) or x.buffer.space != "global":
        raise CompileError("cj.streamed takes an array that was passed to the kernel.")
    x.buffer.streamed = True


def shared(shape: Any, dtype: Any, align: int | None = None, swizzle: int | Swizzle | None = None) -> Tensor:
    """An uninitialised array that the units of a cube share.

    `align` is in bytes. `swizzle` is 32, 64 or 128, or a `Swizzle` of byte offsets; indexing hides it.
    """
    cubes("Shared memory")
    align = operator.index(_WIDEST_ACCESS if align is None else align)
    if align < 1 or align & align - 1 or align > 1024:
        raise CompileError(f"An alignment is a power of two up to 1024, not {align}.")
    if swizzle and not isinstance(swizzle, Swizzle):
        swizzle = Swizzle.of_bytes(swizzle)
    buffer = _declare("shared", shape, dtype, max(align, min(swizzle.period, 1024) if swizzle else 1))
    if swizzle and (nbytes := buffer.length * buffer.dtype.size) % swizzle.span:
        raise CompileError(
            f"An array swizzled over {swizzle.span} bytes needs a multiple of them, not {nbytes}."
        )
    return Tensor.of(buffer, swizzle or None)


def internal_shared(shape: Any, dtype: Any, align: int | None = None) -> Tensor:
    """For barriers and cube operations. It keeps clear of freed arrays, which other units may still read."""
    tensor = shared(shape, dtype, align)
    tensor.buffer.internal = True
    return tensor


def local(shape: Any, dtype: Any) -> Tensor:
    """An uninitialised array that is private to the unit."""
    return Tensor.of(_declare("local", shape, dtype, _WIDEST_ACCESS))


def _declare(space: Literal["shared", "local"], shape: Any, dtype: Any, align: int) -> Buffer:
    trace = current()
    given = shape if isinstance(shape, tuple | list) else [shape]
    if not all(hasattr(size, "__index__") for size in given):
        raise CompileError(f"cj.{space} takes a shape of integers and then a type, not {shape!r} first.")
    sizes = tuple(map(operator.index, given))
    if min(sizes, default=0) < 0:
        raise CompileError(f"The shape {sizes} has a negative size.")
    dtype = trace.concrete(type_named(dtype))
    strides = tuple(math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))
    buffer = Buffer(f"a {space} array", dtype, space, max(align, dtype.size), sizes, strides, contiguous=True)
    trace.op(ops.DECLARE, attr=buffer)
    return buffer


def sync_cube() -> None:
    """Waits for every unit of the cube, and makes what each wrote visible to the others."""
    cubes("cj.sync_cube")
    current().op(ops.SYNC_CUBE)


def sync_plane() -> None:
    """Makes what the lanes that reach this call wrote visible to each other."""
    cubes("cj.sync_plane")
    current().op(ops.SYNC_PLANE)


def fence(scope: Scope = "device") -> None:
    """Orders the unit's accesses before it against those after it, for every unit in the scope."""
    current().op(ops.FENCE, attr=one_of("scope", scope, get_args(Scope)))


def one_of(what: str, given: Any, choices: tuple[str, ...]) -> Any:
    if given not in choices:
        raise CompileError(f"The {what} must be one of {', '.join(map(repr, choices))}, not {given!r}.")
    return given
