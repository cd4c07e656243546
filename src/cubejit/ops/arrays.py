"""Arguments, results and NumPy's copies, for `cj.Array`s of any strides."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

import cubejit as cj
from cubejit.ops.elementwise import copying, launching
from cubejit.ops.errors import ArgumentTypeError, ShapeError


def checked_array(function: str, name: str, x: Any) -> cj.Array:
    if not isinstance(x, cj.Array):
        raise ArgumentTypeError(f"{function}: {name} is a {type(x).__name__}, not an array")
    return x


def checked_numbers(function: str, name: str, x: Any) -> cj.Array:
    """An array each of whose items is one number."""
    if (array := checked_array(function, name, x)).dtype is cj.e2m1x2:
        raise ArgumentTypeError(f"{function}: each item of {name} holds two numbers; unpack the e2m1x2 first")
    return array


def checked_flag(function: str, name: str, given: Any) -> bool:
    if not isinstance(given, int | np.integer | np.bool_):
        raise ArgumentTypeError(f"{function}: {name} is a {type(given).__name__}, not True or False")
    return bool(given)


def checked_dtype(function: str, name: str, given: Any) -> cj.DType:
    dtype = cj.as_dtype(given)
    if dtype is None or dtype.weak:
        raise ArgumentTypeError(f"{function}: {name} is {given!r}, which is no type that arrays have")
    return dtype


def check_storable(function: str, given: cj.DType, stored: cj.DType) -> None:
    """As in a kernel, floats need a cast to become integers, and numbers to become bools."""
    if (given.is_float and not stored.is_float) or (stored is cj.bool_ and given is not cj.bool_):
        raise ArgumentTypeError(f"{function}: results of {given} cannot be stored as {stored} without a cast")


def check_indices(function: str, out: cj.Array, count: int) -> None:
    if not (out.dtype.is_integer and count - 1 <= out.dtype.limits[1]):
        raise ArgumentTypeError(f"{function}: out holds {out.dtype}, which cannot index {count}")


def counting_type(dtype: cj.DType) -> cj.DType:
    """NumPy's type for sums and products."""
    return dtype if dtype.is_float else cj.u64 if dtype.kind == "uint" else cj.i64


def working_type(function: str, given: Any, default: cj.DType, out: cj.Array | None) -> cj.DType:
    """What `dtype=` says, or else the default. As in NumPy, a wider `out` widens that."""
    if given is not None:
        return checked_dtype(function, "dtype", given)
    return out.dtype if out is not None and np.can_cast(default.dtype, out.dtype.dtype) else default


def broadcast_shape(function: str, shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(shape) for shape in shapes)
        raise ShapeError(
            f"{function}: arrays of the shapes {listed} could not be broadcast together"
        ) from None


def result(
    function: str, out: Any, shape: tuple[int, ...], dtype: cj.DType, order: Sequence[int] = ()
) -> cj.Array:
    """The caller's `out`, of any type, or else a new array."""
    if out is None:
        return cj.new_result(shape, dtype, order)
    if (given := checked_array(function, "out", out)).shape != shape:
        raise ShapeError(f"{function}: out has the shape {given.shape}, but the result has {shape}")
    return given


@contextmanager
def apart(out: cj.Array, inputs: Iterable[Any]) -> Iterator[cj.Array]:
    """`out`, or if it overlaps an array among `inputs`, scratch that is then copied to it."""
    if any(isinstance(x, cj.Array) and out.overlaps(x) for x in inputs):
        scratch = out.device.empty(out.shape, out.dtype)
        yield scratch
        assign(out, scratch)
    else:
        yield out


def readable(x: cj.Array, shape: tuple[int, ...], outputs: Sequence[cj.Array]) -> cj.Array:
    """`x` broadcast. It is copied first if an output overlaps it, other than item for item."""
    whole = x.broadcast_to(shape)
    if not any(out.overlaps(x) and _layout(out) != _layout(whole) for out in outputs):
        return whole
    return copied(x).broadcast_to(shape)


def _layout(x: cj.Array) -> tuple[int, ...]:
    return (
        x.address,
        x.dtype.size,
        *(stride for size, stride in zip(x.shape, x.strides, strict=True) if size > 1),
    )


def assign(out: cj.Array, x: cj.Array) -> None:
    """`out[...] = x`, for arrays of one shape that do not overlap."""
    if out.size:
        launching.run(copying.copy(x, out))


def copied(x: cj.Array, dtype: cj.DType | None = None) -> cj.Array:
    """In scratch memory, in C order."""
    copy = x.device.empty(x.shape, dtype or x.dtype)
    assign(copy, x)
    return copy


def spanned(x: cj.Array) -> tuple[cj.Array, int]:
    """All the memory that `x` spans, as one axis, and where its first element is in that."""
    reaches = [(size - 1) * step for size, step in zip(x.shape, x.steps, strict=True)]
    below = -sum(reach for reach in reaches if reach < 0)
    return x.as_strided((1 + sum(map(abs, reaches)),), (1,), -below), below


def reshaped(x: cj.Array, shape: tuple[int, ...]) -> cj.Array:
    """A view if the strides allow one, or else a copy."""
    try:
        return x.reshape(shape)
    except ValueError:
        return copied(x).reshape(shape)
