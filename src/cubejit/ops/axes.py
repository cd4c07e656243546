"""NumPy's `axis=`, and the fewest axes that describe a group of arrays."""

import operator
from collections.abc import Sequence
from typing import Any

import cubejit as cj
from cubejit.ops.errors import ArgumentTypeError, AxisError, ShapeError


def checked_axis(function: str, axis: Any, ndim: int) -> int:
    """`axis`, counted from the first."""
    if isinstance(axis, bool) or not hasattr(axis, "__index__") or isinstance(axis, cj.Array):
        raise ArgumentTypeError(f"{function}: an axis is an integer, not a {type(axis).__name__}")
    if not -ndim <= (place := operator.index(axis)) < ndim:
        raise AxisError(f"{function}: axis {place} is out of bounds for an array of dimension {ndim}")
    return place % ndim


def checked_axes(function: str, axes: Any, ndim: int) -> tuple[int, ...]:
    """One axis, several, or None for all, in rising order."""
    if axes is None:
        return tuple(range(ndim))
    given = axes if isinstance(axes, tuple | list) else (axes,)
    places = sorted(checked_axis(function, axis, ndim) for axis in given)
    if len(set(places)) < len(places):
        raise ShapeError(f"{function}: duplicate value in axis={axes}")
    return tuple(places)


def by_stride(x: cj.Array, axes: Sequence[int] | None = None) -> list[int]:
    """`axes`, or all, from the outermost in memory to the innermost."""
    every = range(x.ndim) if axes is None else axes
    return sorted(every, key=lambda axis: (x.shape[axis] > 1, -abs(x.strides[axis])))


def merged(arrays: Sequence[cj.Array], start: int = 0, stop: int | None = None) -> list[cj.Array]:
    """Views in which the axes `start:stop` are as few as the strides of all the arrays allow, perhaps none.

    The arrays have the same sizes on those axes. Axes of size 1 go, and the order of elements stays.
    """
    span = range(arrays[0].ndim)[start:stop]
    sizes: list[int] = []
    outer = None
    for axis in span:
        if (size := arrays[0].shape[axis]) == 1:
            continue
        if outer is not None and all(x.steps[outer] == size * x.steps[axis] for x in arrays):
            sizes[-1] *= size
        else:
            sizes.append(size)
        outer = axis
    return [x.reshape((*x.shape[: span.start], *sizes, *x.shape[span.stop :])) for x in arrays]


def common_order(operands: Sequence[cj.Array], shape: tuple[int, ...]) -> Sequence[int]:
    """That of the axes of the operands that are not broadcast, if they agree. Else C order."""
    long = [axis for axis, size in enumerate(shape) if size > 1]
    whole = [x for x in operands if x.shape == shape and all(x.steps[axis] for axis in long)]
    orders = {tuple(by_stride(x, long)) for x in whole}
    if len(orders) != 1:
        return ()
    order = iter(orders.pop())
    return [next(order) if axis in long else axis for axis in range(len(shape))]
