"""`quantize` and `dequantize`."""

from typing import Any

import numpy as np

import cubejit as cj
from cubejit.ops.arrays import apart, assign, checked_array, result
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
    }
    if out is None:
        arrays = {name: cj.new_result(*made) for name, made in layout.items()}
        out = Quantized(
            **arrays, shape=x.shape, format=form.name, block=edges, axis=axis, dtype=dtype, table=table
        )
    else:
        _check_out(out, (x.shape, form.name, edges, axis, tensor_scale is not None, table is not None))
    inputs = [y for y in (x, scales, tensor_scale, table) if isinstance(y, cj.Array)]
    is_read = any(getattr(out, name).overlaps(y) for name in layout for y in inputs)
    q = replaced(
        out, **{name: x.device.empty(*made[:2]) for name, made in layout.items() if is_read}, table=table
    )
    check_arrays("quantize", q)
    _fill(q, x, scales, tensor_scale, Coding(table, form, bool(full_range), q.dtype))
    for name in layout if is_read else ():
        assign(getattr(out, name), getattr(q, name).view(getattr(out, name).dtype))
    if out.table is not table and not out.table.overlaps(table):
        assign(out.table, table)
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


def _check_out(out: Quantized, wanted: tuple[Any, ...]) -> None:
    check_arrays("quantize", out)
    given = out.shape, out.format, out.block, out.axis, out.tensor_scale is not None, out.table is not None
    names = "shape", "format", "block", "axis", "use of a tensor_scale", "use of a table"
    for name, has, needs in zip(names, given, wanted, strict=True):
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
