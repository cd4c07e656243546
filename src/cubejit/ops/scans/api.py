"""`cumsum` and `scan`: NumPy's axes and types, brought to the one form of `Problem`."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import cubejit as cj
from cubejit.ops.arrays import (
    check_storable,
    checked_array,
    checked_numbers,
    copied,
    counting_type,
    readable,
    result,
    working_type,
)
from cubejit.ops.axes import by_stride, checked_axis, common_order, merged
from cubejit.ops.elementwise.problem import is_turned
from cubejit.ops.errors import ArgumentTypeError, ShapeError
from cubejit.ops.scans import choice
from cubejit.ops.scans.problem import Operator, Problem


@cj.host_function(writes="out")
def cumsum(x: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    """The running sums along an axis, as `np.cumsum` gives them. Without an axis, `x` is flattened.

    Bools and integers are summed in 64 bits and floats keep their type, unless `dtype` or a wider `out` says.
    """
    x, out = checked_numbers("cumsum", "x", x), None if out is None else checked_array("cumsum", "out", out)
    wanted = working_type("cumsum", dtype, counting_type(x.dtype), out)
    (out,) = _results("cumsum", [x], axis, [out], [wanted])
    check_storable("cumsum", wanted, out.dtype)
    if dtype is None and out.dtype.is_integer:
        wanted = out.dtype  # its sums wrap to the same bits, and are quicker
    elif dtype is not None and wanted.is_storage and wanted is not x.dtype:
        x = copied(x, wanted)  # the items are rounded to `dtype`, though their sums are not
    function = operator.or_ if wanted is cj.bool_ else operator.add
    _run(Operator(function, (_widened(wanted),), False), [x], [out], axis)
    return out


@cj.host_function(writes="out")
def scan(fn: Callable[[Any, Any], Any], x: Any, axis: int | None = None, *, out: Any = None) -> Any:
    """`x[0]`, `fn(x[0], x[1])`, `fn(fn(x[0], x[1]), x[2])`, ... along an axis, for an associative `fn`.

    It need not be commutative. `x` may be a tuple of arrays of one shape: `fn` then takes two tuples and
    gives one, and the result and `out` are tuples too. Without an axis, `x` is flattened.
    """
    if not callable(fn):
        raise ArgumentTypeError(f"scan: fn is a {type(fn).__name__}, not a function")
    is_tuple = isinstance(x, tuple | list)
    inputs = [checked_numbers("scan", "x", each) for each in (x if is_tuple else [x])]
    outs = [None] * len(inputs) if out is None else out if isinstance(out, tuple | list) else [out]
    if not inputs or len(outs) != len(inputs):
        raise ArgumentTypeError(f"scan: x has {len(inputs)} arrays and out {len(outs)}; they need as many")
    if len({each.shape for each in inputs}) > 1:
        raise ShapeError(f"scan: the arrays have different shapes, {[each.shape for each in inputs]}")
    combine = Operator(fn, tuple(_widened(each.dtype) for each in inputs), is_tuple)
    given = cj.result_type(Operator.sample, combine, inputs)
    if len(given) != len(inputs):
        raise ArgumentTypeError(f"scan: fn gives {len(given)} numbers, for {len(inputs)} arrays")
    outputs = _results("scan", inputs, axis, outs, [each.dtype for each in inputs])
    for dtype, each, stored in zip(given, inputs, outputs, strict=True):
        check_storable("scan", dtype, each.dtype)
        check_storable("scan", each.dtype, stored.dtype)
    _run(combine, inputs, outputs, axis)
    return tuple(outputs) if is_tuple else outputs[0]


def _widened(dtype: cj.DType) -> cj.DType:
    return cj.f32 if dtype.is_storage else dtype


def _results(
    function: str, inputs: Sequence[cj.Array], axis: Any, outs: Sequence[Any], dtypes: Sequence[cj.DType]
) -> list[cj.Array]:
    shape = inputs[0].shape
    if axis is not None:
        checked_axis(function, axis, len(shape) or 1)
    is_flat = axis is None or not shape
    shape, order = ((math.prod(shape),), ()) if is_flat else (shape, common_order(inputs, shape))
    return [result(function, out, shape, dtype, order) for out, dtype in zip(outs, dtypes, strict=True)]


def _run(combine: Operator, inputs: Sequence[cj.Array], outputs: Sequence[cj.Array], axis: Any) -> None:
    shape, size = inputs[0].shape, inputs[0].size
    if not size:
        return
    if axis is None or not shape:
        outputs, order = [out.reshape(shape) for out in outputs], list(range(len(shape)))
        length, inner = size, 1
    else:
        order, axis = by_stride(outputs[0]), operator.index(axis) % len(shape)
        length, inner = shape[axis], math.prod(shape[each] for each in order[order.index(axis) + 1 :])
    inputs = [_lined_up(readable(x, shape, outputs).transpose(order)) for x in inputs]
    outputs = [out.transpose(order) for out in outputs]
    problem = Problem(combine, inputs, outputs, size // (length * inner), length, inner)
    choice.way(problem).run(problem)


def _lined_up(x: cj.Array) -> cj.Array:
    """An input that lies across the result is turned first, which is quicker than reading it as it is."""
    return copied(x) if x.size >= 1 << 16 and is_turned(merged([x])[0]) else x
