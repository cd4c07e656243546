"""From codes to floats."""

import math
from typing import Any

import cubejit as cj
from cubejit.ops.products.registers import vector_width
from cubejit.ops.quantization.formats import FORMATS
from cubejit.ops.quantization.rows import Rows
from cubejit.ops.quantization.tensor import (
    Quantized,
    check_arrays,
    packed_order,
    rows_of,
    with_packed_last,
)


def expanded(function: str, q: Quantized, dtype: cj.DType | None = None) -> cj.Array:
    """The elements, in scratch memory."""
    check_arrays(function, q)
    order = packed_order(q)
    stored = q.values.device.empty([q.shape[axis] for axis in order], dtype or q.dtype)
    out: cj.Array = stored.transpose([order.index(axis) for axis in range(q.ndim)])
    decode(q, out)
    return out


_RUNS = 4


def decode(q: Quantized, out: cj.Array) -> None:
    if out.size:
        out = with_packed_last(out, q.axis)
        on_cpu = out.device.target.vector_bytes
        run = math.gcd(FORMATS[q.format].per_byte, out.shape[-1]) if on_cpu else vector_width(out)
        runs = out.shape[-1] // run
        each = 1 if on_cpu or runs < 32 * _RUNS else _RUNS
        units = cj.div_ceil(runs, each)
        _decode.over((*out.shape[:-1], units))(rows_of(q, run), cj.vectorized(out, run), units, each)


@cj.kernel(checked=False)
def _decode(rows: Rows, out: Any, units: int, each: cj.Const[int]) -> None:
    """A unit has several runs of a row, so that their loads are in flight together."""
    row, first = cj.position()[:-1], cj.position()[-1]
    places = [first, *(min(first + n * units, out.shape[-1] - 1) for n in range(1, each))]
    runs = [cj.vector(*rows.values(row, index, False)) for index in places]
    for n, run in enumerate(runs):
        if n == 0 or first + n * units < out.shape[-1]:
            out[*row, places[n]] = cj.cast(run, out.dtype)
