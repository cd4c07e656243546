"""`uniform`, `normal` and `bernoulli`. These check the numbers, which the host function only forwards."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import cubejit as cj
from cubejit.ops.arrays import assign, broadcast_shape, checked_array, checked_dtype, readable, result
from cubejit.ops.axes import merged
from cubejit.ops.elementwise.problem import is_turned
from cubejit.ops.errors import ArgumentTypeError, ShapeError
from cubejit.ops.random.distributions import FLOATS, Bernoulli, Distribution, Normal, Uniform
from cubejit.ops.random.filling import fill

Shape = int | Sequence[int] | None

_DISTRIBUTIONS: dict[str, Callable[[cj.DType], Distribution]] = {
    "uniform": Uniform,
    "normal": Normal,
    "bernoulli": Bernoulli,
}
_NUMBERS = (float, int, np.floating, np.integer, np.bool_)


class ParameterError(cj.LaunchError, ValueError):
    pass


def uniform(
    shape: Shape = None,
    low: Any = 0.0,
    high: Any = 1.0,
    *,
    seed: Any,
    offset: Any = 0,
    dtype: Any = None,
    like: Any = None,
    out: Any = None,
) -> Any:
    """Floats from `low` up to but without `high`: the items of the seed's stream from `offset` on.

    The result is of the kind and on the device of `like`, or else a `cj.Array` on the current device. By
    default it has the shape and the float type of `like`, or f32. The parameters may be arrays.
    """
    if isinstance(low, _NUMBERS) and isinstance(high, _NUMBERS):
        low, high = float(low), float(high)
        if not 0 <= high - low < math.inf:
            raise ParameterError(f"uniform: from low={low} to high={high} is no finite range")
    return _draw("uniform", shape, dtype, like, out, seed, offset, low, high)


def normal(
    shape: Shape = None,
    mean: Any = 0.0,
    std: Any = 1.0,
    *,
    seed: Any,
    offset: Any = 0,
    dtype: Any = None,
    like: Any = None,
    out: Any = None,
) -> Any:
    """Normally distributed floats. The other arguments are those of `uniform`."""
    if isinstance(std, _NUMBERS) and not std >= 0:
        raise ParameterError(f"normal: std is {std}, but must be at least 0")
    return _draw("normal", shape, dtype, like, out, seed, offset, mean, std)


def bernoulli(
    shape: Shape = None,
    p: Any = 0.5,
    *,
    seed: Any,
    offset: Any = 0,
    dtype: Any = None,
    like: Any = None,
    out: Any = None,
) -> Any:
    """Bools that are true with probability `p`, or 1 and 0 in another type. See `uniform` for the rest."""
    if isinstance(p, _NUMBERS) and not 0 <= p <= 1:
        raise ParameterError(f"bernoulli: p is {p}, but must be from 0 to 1")
    return _draw("bernoulli", shape, dtype, like, out, seed, offset, p)


@cj.host_function(writes="out", forwards=("seed", "offset", "parameters"))
def _draw(
    name: str, shape: Shape, dtype: Any, like: Any, out: Any, seed: Any, offset: Any, *parameters: Any
) -> Any:
    for x in parameters:
        if not isinstance(x, cj.Array | cj.Forwarded | int | float | np.generic):
            raise ArgumentTypeError(f"{name}: a parameter is a {type(x).__name__}, not an array or a number")
    like, out = (
        None if x is None else checked_array(name, what, x) for what, x in (("like", like), ("out", out))
    )
    shapes = [x.shape for x in parameters if isinstance(x, cj.Array)]
    model = like if out is None else out
    sizes = _checked_shape(name, shape) if shape is not None else None if model is None else model.shape
    if (common := broadcast_shape(name, [*shapes, sizes or ()])) != sizes and sizes is not None:
        raise ShapeError(f"{name}: parameters of the shapes {shapes} do not broadcast to {sizes}")
    out = result(name, out, common, _result_type(name, dtype, like, out))
    seed, offset = _position(name, "seed", seed, out), _position(name, "offset", offset, out)
    if out.size:
        parameters = tuple(readable(x, common, [out]) if isinstance(x, cj.Array) else x for x in parameters)
        dense = out.device.empty(common, out.dtype) if is_turned(merged([out])[0]) else out
        fill(dense, _DISTRIBUTIONS[name](out.dtype), seed, offset, parameters)
        if dense is not out:
            assign(out, dense)
    return out


def _checked_shape(name: str, shape: Any) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else (shape,)))
    except TypeError:
        raise ArgumentTypeError(
            f"{name}: shape is {shape!r}, not integers; pass an array as like= or out="
        ) from None
    if min(sizes, default=0) < 0:
        raise ShapeError(f"{name}: shape is {sizes}, but negative dimensions are not allowed")
    return sizes


def _result_type(name: str, dtype: Any, like: cj.Array | None, out: cj.Array | None) -> cj.DType:
    if dtype is not None:
        found = checked_dtype(name, "dtype", dtype)
    elif out is not None:
        found = out.dtype
    elif name == "bernoulli":
        found = cj.bool_
    else:
        found = like.dtype if like is not None and like.dtype in FLOATS else cj.f32
    if out is not None and out.dtype is not found:
        raise ArgumentTypeError(f"{name}: out holds {out.dtype}, but dtype is {found}")
    if name != "bernoulli" and found not in FLOATS:
        raise ArgumentTypeError(f"{name}: the type must be one of {FLOATS}, not {found}")
    return found


def _position(name: str, what: str, x: Any, out: cj.Array) -> Any:
    """A number, whose range the launch checks, or an array of one integer."""
    if isinstance(x, cj.Array) and x.size == 1 and x.dtype.is_integer and not x.overlaps(out):
        return x.reshape(())
    if not isinstance(x, cj.Forwarded | int | np.integer):
        raise ArgumentTypeError(
            f"{name}: {what} must be an integer, or an array of one that is apart from out"
        )
    return x
