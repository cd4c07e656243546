"""`quantize` and `dequantize`."""

from contextlib import ExitStack
from typing import Any

import numpy as np

import cubejit as cj
from cubejit.ops.arrays import apart, assign, checked_array, checked_flag, result
from cubejit.ops.axes import checked_axis
from cubejit.ops.errors import ArgumentTypeError, ShapeError
from cubejit.ops.quantization import decoding, encoding
from cubejit.ops.quantization.formats import format_named
from cubejit.ops.quantization.scaling import Coding
from cubejit.ops.quantization.tensor import (
    FLOATS,
    SCALE_TYPES,
    Quantized,
    arrays_of,
    check_arrays,
    checked_block,
    checked_type,
    packed_last,
    packed_order,
    replaced,
    scales_of,
    scales_shape,
    values_shape,
    with_packed_last,
)

_NUMBERS = cj.Forwarded | int | float | np.integer | np.floating


@cj.host_function(writes="out", forwards=("scales", "tensor_scale"))
def quantize(
    x: Any,
    format: Any = "i8",
    *,
    block: Any = None,
    axis: int = -1,
    scales: Any = None,
    scale_dtype: Any = None,
    tensor_scale: Any = None,
    full_range: bool = False,
    table: Any = None,
    out: Quantized | None = None,
) -> Quantized:
    """The codes nearest to `x / scale`, in "i8", "i4", "i2", "e4m3", "e5m2" or "e2m1", packed along `axis`.

    Each block has a scale: that in `scales`, or else the least that clips nothing. `block` is None for the
    whole tensor, a length along `axis`, or an edge for each axis; -1 spans an axis. A block that holds NaN or
    infinity gets a scale of NaN.
    """
    x = checked_array("quantize", "x", x)
    form, axis = format_named("quantize", format), checked_axis("quantize", axis, max(1, x.ndim))
    full_range = checked_flag("quantize", "full_range", full_range)
    if full_range and (form.float_type or table is not None):
        raise ArgumentTypeError("quantize: full_range is for integers without a table")
    dtype = checked_type("quantize", "the type of x", x.dtype, FLOATS)
    edges = checked_block("quantize", block, x.shape, axis)
    if out is not None and not isinstance(out, Quantized):
        raise ArgumentTypeError(f"quantize: out is a {type(out).__name__}, not a Quantized")
    scale_type = _scale_type(scale_dtype, scales if out is None else out.scales)
    if tensor_scale is None and scale_type is cj.e4m3 and scales is None:
        tensor_scale = "auto"
    if isinstance(tensor_scale, str) and (tensor_scale != "auto" or scales is not None):
        raise ArgumentTypeError('quantize: tensor_scale is a number, an array, or without scales "auto"')

    layout: dict[str, Any] = {
        "values": (values_shape(x.shape, axis, form.name), form.storage if table is None else cj.u8),
        "scales": (scales_shape(x.shape, edges), scale_type, packed_last(range(x.ndim), axis)),
        **({} if tensor_scale is None else {"tensor_scale": ((), cj.f32)}),
        **(
            {} if table is None else {"table": (checked_array("quantize", "table", table).shape, table.dtype)}
        ),
    }
    fields: dict[str, Any] = {
        "shape": x.shape,
        "format": form.name,
        "block": edges,
        "axis": axis,
        "dtype": dtype,
    }
    if out is None:
        arrays: dict[str, Any] = {name: cj.new_result(*made) for name, made in layout.items()}
        out = Quantized(**arrays, **fields)
    else:
        _check_out(out, fields, layout)
        check_arrays("quantize", replaced(out, table=table))
    with ExitStack() as stack:
        inputs = x, scales, tensor_scale, table
        q = replaced(out, **{name: stack.enter_context(apart(getattr(out, name), inputs)) for name in layout})
        if table is not None:
            assign(q.table, table)
        _fill(q, x, scales, tensor_scale, Coding(table, form, full_range, dtype))
    return out


@cj.host_function(writes="out")
def dequantize(q: Quantized, dtype: Any = None, *, out: Any = None) -> Any:
    """The elements, by default in the type that was quantised. The packed axis is the innermost in memory."""
    if not isinstance(q, Quantized):
        raise ArgumentTypeError(f"dequantize takes a Quantized, not a {type(q).__name__}")
    check_arrays("dequantize", q)
    wanted = q.dtype if dtype is None else checked_type("dequantize", "dtype", dtype, FLOATS)
    out = result("dequantize", out, q.shape, wanted, packed_order(q))
    checked_type("dequantize", "the type of out", out.dtype, FLOATS if dtype is None else [wanted])
    with apart(out, arrays_of(q)) as target:
        decoding.decode(q, target)
    return out


def _scale_type(spelling: Any, model: Any) -> cj.DType:
    if spelling is not None:
        return checked_type("quantize", "scale_dtype", spelling, SCALE_TYPES)
    return model.dtype if isinstance(model, cj.Array) and model.dtype in SCALE_TYPES else cj.f32


def _check_out(out: Quantized, fields: dict[str, Any], layout: dict[str, Any]) -> None:
    check_arrays("quantize", out)
    found = {name: (getattr(out, name), needs) for name, needs in fields.items()}
    for name in ("scales", "tensor_scale", "table"):
        has = getattr(getattr(out, name), "dtype", None)
        found[f"type of the {name}"] = has, layout[name][1] if name in layout else None
    for name, (has, needs) in found.items():
        if has != needs:
            raise ShapeError(f"quantize: the {name} of out is {has}, but that of the result is {needs}")


def _fill(q: Quantized, x: cj.Array, scales: Any, tensor_scale: Any, coding: Coding) -> None:
    if x.size == 0:  # the scale of nothing is 1
        scales, tensor_scale = (
            1.0 if scales is None else scales,
            1.0 if isinstance(tensor_scale, str) else tensor_scale,
        )
    x = with_packed_last(x, q.axis)
    if isinstance(tensor_scale, str):
        encoding.measure_tensor(x, coding, q.tensor_scale)
    elif tensor_scale is not None:
        encoding.fill_scales(_given("tensor_scale", tensor_scale, ()), q.tensor_scale)
    if scales is None:
        return encoding.measure_and_encode(x, coding, scales_of(q), q.values)
    if x.size and q.scales.size == 1:
        return encoding.encode(x, coding, scales_of(q), q.values, _given("scales", scales, ()))
    encoding.fill_scales(_given("scales", scales, q.scales.shape), q.scales)
    return encoding.encode(x, coding, scales_of(q), q.values) if x.size else None


def _given(name: str, scales: Any, shape: tuple[int, ...]) -> Any:
    """A number, or an array of this shape. Axes of size 1 may be left out or added."""
    if isinstance(scales, _NUMBERS):
        return scales
    checked_type(
        "quantize",
        f"the type of {name}",
        checked_array("quantize", name, scales).dtype,
        (*SCALE_TYPES, cj.f64),
    )
    if scales.size == 1:
        return scales.reshape(()).broadcast_to(shape)
    if [size for size in scales.shape if size != 1] != [size for size in shape if size != 1]:
        raise ShapeError(f"quantize: {name} has the shape {scales.shape}, but the blocks need {shape}")
    return scales.reshape(shape)
