"""From codes to floats."""

import math
from typing import Any

import cubejit as cj
from cubejit.ops.parts.packing import ALIGN, padded_length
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

_WORTH_PADDING = 64  # elements of a row


def expanded(function: str, q: Quantized, dtype: cj.DType | None = None) -> cj.Array:
    """The elements, in scratch memory. A GPU gets rows of whole vectors, which are quicker."""
    check_arrays(function, q)
    order, device, dtype = packed_order(q), q.values.device, dtype or q.dtype
    shape, back = [q.shape[axis] for axis in order], [order.index(axis) for axis in range(q.ndim)]
    length = shape[-1] if shape and q.size and not device.target.vector_bytes else 0
    if length >= _WORTH_PADDING and length * dtype.size % ALIGN:
        stored, run = device.empty((*shape[:-1], padded_length(length, dtype)), dtype), ALIGN // dtype.size
        launch = _decode.over((*shape[:-1], cj.div_ceil(length, run)))
        launch(rows_of(q, run), cj.vectorized(stored, run), True)
        out: cj.Array = stored[..., :length].transpose(back)
    else:
        out = device.empty(shape, dtype).transpose(back)
        decode(q, out)
    return out


def decode(q: Quantized, out: cj.Array) -> None:
    if out.size:
        out = with_packed_last(out, q.axis)
        on_cpu = out.device.target.vector_bytes
        run = math.gcd(FORMATS[q.format].per_byte, out.shape[-1]) if on_cpu else vector_width(out)
        _decode.over((*out.shape[:-1], out.shape[-1] // run))(rows_of(q, run), cj.vectorized(out, run), False)


@cj.kernel(checked=False)
def _decode(rows: Rows, out: Any, ragged: cj.Const[bool]) -> None:
    position = cj.position()
    out[position] = cj.cast(cj.vector(*rows.values(position[:-1], position[-1], ragged)), out.dtype)
