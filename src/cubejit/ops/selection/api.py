"""PyTorch's `topk`: its arguments and refusals."""

import operator
from typing import Any

import cubejit as cj
from cubejit.ops.arrays import apart, check_indices, check_storable, checked_flag, checked_numbers, result
from cubejit.ops.axes import checked_axis
from cubejit.ops.errors import ArgumentTypeError, ShapeError
from cubejit.ops.selection.choice import select


@cj.host_function(writes="out")
def topk(x: Any, k: int, axis: int = -1, largest: bool = True, *, out: Any = None) -> tuple[Any, Any]:
    """The `k` largest or smallest elements along an axis, the best first, and their indices as i64.

    Among equal elements the lowest index comes first. NaN counts as the largest. `out` is a pair of arrays.
    """
    x, is_largest = checked_numbers("topk", "x", x), checked_flag("topk", "largest", largest)
    axis = checked_axis("topk", axis, max(x.ndim, 1))
    if isinstance(k, bool | cj.Array) or not hasattr(k, "__index__"):
        raise ArgumentTypeError(f"topk: k is an integer, not a {type(k).__name__}")
    k, length = operator.index(k), x.shape[axis] if x.ndim else 1
    if not (0 <= k <= length if x.ndim else k == 1):
        raise ShapeError(f"topk: k is {k}, but x of shape {x.shape} has {length} along axis {axis}")
    if not (out is None or (isinstance(out, tuple | list) and len(out) == 2)):
        raise ArgumentTypeError("topk: out is a pair of arrays, for the values and the indices")
    shape = tuple(k if n == axis else size for n, size in enumerate(x.shape))
    values, indices = (
        result("topk", given, shape, dtype)
        for given, dtype in zip(out or (None, None), (x.dtype, cj.i64), strict=True)
    )
    check_storable("topk", x.dtype, values.dtype)
    check_indices("topk", indices, length)

    def as_rows(array: cj.Array) -> cj.Array:
        return array.transpose(*(n for n in range(x.ndim) if n != axis), axis) if x.ndim else array[None]

    if values.size:
        with apart(values, [x]) as to_values, apart(indices, [x]) as to_indices:
            select(as_rows(x), is_largest, as_rows(to_indices), as_rows(to_values))
    return values, indices
