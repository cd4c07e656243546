"""`map` and `contiguous`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import cubejit as cj
from cubejit.ops.arrays import (
    assign,
    broadcast_shape,
    check_storable,
    checked_array,
    checked_dtype,
    readable,
    result,
)
from cubejit.ops.axes import common_order
from cubejit.ops.elementwise import launching
from cubejit.ops.elementwise.problem import Problem
from cubejit.ops.errors import ArgumentTypeError


@cj.host_function(writes="out", forwards="arrays")
def map(fn: Callable[..., Any], /, *arrays: Any, out: Any = None, out_dtype: Any = None) -> Any:
    """`fn` of the items of arrays and numbers, which broadcast as in NumPy. It is any kernel function.

    The result has the type of what `fn` returns, unless `out` or `out_dtype` has another. If `fn` returns a
    tuple, so does this, and `out` is a tuple too.
    """
    if not callable(fn):
        raise ArgumentTypeError(f"map: fn is a {type(fn).__name__}, not a function")
    for place, x in enumerate(arrays):
        if not isinstance(x, cj.Array | cj.Forwarded | int | float | np.generic):
            raise ArgumentTypeError(f"map: operand {place} is a {type(x).__name__}, not an array or a number")
    outs = () if out is None else out if isinstance(out, tuple | list) else (out,)
    given = [checked_array("map", "out", x) for x in outs]
    operands = [x for x in arrays if isinstance(x, cj.Array)]
    shape = broadcast_shape("map", [x.shape for x in (*operands, *given)])
    types = cj.result_type(_of_first_items, _Function(fn), arrays, given)
    is_tuple = isinstance(types, tuple)
    types = types if is_tuple else (types,)
    if not types or (out is not None and len(given) != len(types)):
        raise ArgumentTypeError(f"map: fn gives {len(types)} results, for {len(given)} arrays in out")
    dtypes = _result_types(types, given, out_dtype)
    outputs = [
        result("map", x, shape, dtype, common_order(operands, shape))
        for x, dtype in zip(outs or [None] * len(dtypes), dtypes, strict=True)
    ]
    if outputs[0].size:
        inputs = [readable(x, shape, outputs) if isinstance(x, cj.Array) else x for x in arrays]
        launching.run(Problem.of(fn, inputs, outputs))
    return tuple(outputs) if is_tuple else outputs[0]


@cj.host_function(writes="out")
def contiguous(x: Any, *, out: Any = None) -> Any:
    """`x` in C order: itself if it is, or else a copy. With `out`, a copy in that array's layout."""
    x = checked_array("contiguous", "x", x)
    if out is None and _is_contiguous(x):
        return x
    out = result("contiguous", out, x.shape, x.dtype)
    if out.dtype is not x.dtype:
        raise ArgumentTypeError(f"contiguous: out holds {out.dtype}, but x holds {x.dtype}; convert with map")
    assign(out, readable(x, x.shape, [out]))
    return out


@cj.struct(frozen=True)
class _Function:
    fn: cj.Const[Any]


def _of_first_items(function: _Function, operands: Sequence[Any], outputs: Sequence[Any]) -> Any:
    """The outputs are arguments because they too decide what a `real` is."""
    return function.fn(*(x[(0,) * x.ndim] if isinstance(x, cj.Tensor) else x for x in operands))


def _result_types(types: Sequence[cj.DType], outs: Sequence[cj.Array], out_dtype: Any) -> list[cj.DType]:
    wanted = None if out_dtype is None else checked_dtype("map", "out_dtype", out_dtype)
    dtypes = [x.dtype for x in outs] or [wanted or dtype for dtype in types]
    for given, stored in zip(types, dtypes, strict=True):
        if wanted and stored is not wanted:
            raise ArgumentTypeError(f"map: out holds {stored}, but out_dtype is {wanted}")
        check_storable("map", given, stored)
    return dtypes


def _is_contiguous(x: cj.Array) -> bool:
    dense = 1
    for size, step in zip(x.shape[::-1], x.steps[::-1], strict=True):
        if size > 1 and step != dense:
            return not x.size
        dense *= size
    return True
