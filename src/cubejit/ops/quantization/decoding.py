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


def decode(q: Quantized, out: cj.Array) -> None:
    if out.size:
        out = with_packed_last(out, q.axis)
        on_cpu = out.device.target.vector_bytes
        run = math.gcd(FORMATS[q.format].per_byte, out.shape[-1]) if on_cpu else vector_width(out)
        _decode.over((*out.shape[:-1], out.shape[-1] // run))(rows_of(q, run), cj.vectorized(out, run))


@cj.kernel(checked=False)
def _decode(rows: Rows, out: Any) -> None:
    position = cj.position()
    out[position] = cj.cast(cj.vector(*rows.values(position[:-1], position[-1], False)), out.dtype)
