"""Arguments, results and NumPy's copies, for `cj.Array`s of any strides."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import cubejit as cj
from cubejit.ops.elementwise import copying, launching
from cubejit.ops.errors import ArgumentTypeError, ShapeError


def checked_array(function: str, name: str, x: Any) -> cj.Array:
    if not isinstance(x, cj.Array):
        raise ArgumentTypeError(f"{function}: {name} is a {type(x).__name__}, not an array")
    return x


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


def assign(out: cj.Array, x: cj.Array) -> None:
    """`out[...] = x`, for arrays of one shape that do not overlap."""
    if out.size:
        launching.run(copying.copy(x, out))


def reshaped(x: cj.Array, shape: tuple[int, ...]) -> cj.Array:
    """A view if the strides allow one, or else a copy."""
    try:
        return x.reshape(shape)
    except ValueError:
        copy = x.device.empty(shape, x.dtype)
        assign(copy.reshape(x.shape), x)
        return copy
