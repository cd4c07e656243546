"""`conv` and its relatives: PyTorch's forms of a convolution, brought to those of `Convolution`."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import cubejit as cj
from cubejit.ops.arrays import assign
from cubejit.ops.convolutions import choice
from cubejit.ops.convolutions.api_geometry import Geometry, Sizes, check_arrays, shape_of
from cubejit.ops.convolutions.api_phases import phases
from cubejit.ops.convolutions.problem import Convolution, Window
from cubejit.ops.errors import ArgumentTypeError
from cubejit.ops.parts.epilogues import Epilogue, Term

_Function = Callable[[Any], Any] | None


@cj.host_function(writes="out")
def conv(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    epilogue: _Function = None,
    out: Any = None,
) -> Any:
    """`epilogue` of what `torch.nn.functional.conv1d`, `conv2d` or `conv3d` gives, in the layout of `input`.

    `input` is ([images,] channels, *sizes) and `weight` is (filters, channels // groups, *taps).
    """
    check_arrays("conv", input=input, weight=weight, out=out)
    geometry = Geometry("conv", weight.shape, stride, padding, dilation, groups)
    shape, finish = geometry.result_shape(input.shape), _epilogue(geometry, bias, epilogue, len(weight))

    def compute(y: cj.Array) -> None:
        x, w = geometry.channels_last(input), geometry.channels_last(weight)
        _run(Convolution(x, w, y, geometry.window, geometry.groups, finish))

    return _result(geometry, shape, out, (input, weight, bias), compute)


@cj.host_function(writes="out")
def conv_transpose(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    *,
    epilogue: _Function = None,
    out: Any = None,
) -> Any:
    """`epilogue` of what `torch.nn.functional.conv_transpose1d`, `2d` or `3d` gives.

    `weight` is (channels, filters // groups, *taps).
    """
    check_arrays("conv_transpose", input=input, weight=weight, out=out)
    geometry = Geometry("conv_transpose", weight.shape, stride, padding, dilation, groups)
    shape = geometry.transposed_shape(input.shape, output_padding)
    finish = _epilogue(geometry, bias, epilogue, weight.shape[1] * geometry.groups)
    return _result(
        geometry, shape, out, (input, weight, bias), lambda y: _spread(geometry, input, weight, y, finish)
    )


@cj.host_function(writes="out")
def conv_grad_input(
    input_size: Sequence[int],
    weight: Any,
    grad_output: Any,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    out: Any = None,
) -> Any:
    """The gradient of `conv`'s input, as by `torch.nn.grad.conv2d_input`, in the layout of `grad_output`."""
    check_arrays("conv_grad_input", weight=weight, grad_output=grad_output, out=out)
    geometry = Geometry("conv_grad_input", weight.shape, stride, padding, dilation, groups)
    shape = shape_of(geometry.name, "input_size", input_size)
    geometry.check_gradient(shape, grad_output.shape)
    return _result(
        geometry,
        shape,
        out,
        (grad_output, weight),
        lambda x: _spread(geometry, grad_output, weight, x, Epilogue()),
    )


@cj.host_function(writes="out")
def conv_grad_weight(
    input: Any,
    weight_size: Sequence[int],
    grad_output: Any,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    out: Any = None,
) -> Any:
    """The gradient of `conv`'s weight, as by `torch.nn.grad.conv2d_weight`, in the layout of `input`."""
    check_arrays("conv_grad_weight", input=input, grad_output=grad_output, out=out)
    shape = shape_of("conv_grad_weight", "weight_size", weight_size)
    geometry = Geometry("conv_grad_weight", shape, stride, padding, dilation, groups)
    geometry.check_gradient(input.shape, grad_output.shape)

    def compute(w: cj.Array) -> None:
        x, y = geometry.channels_last(input), geometry.channels_last(grad_output)
        _run(Convolution(x, w, y, geometry.window, geometry.groups, of_weights=True))

    return _result(geometry, shape, out, (input, grad_output), compute)


def _epilogue(geometry: Geometry, bias: Any, function: Any, filters: int) -> Epilogue:
    if not (function is None or callable(function)):
        raise ArgumentTypeError(f"{geometry.name}: epilogue is a {type(function).__name__}, not a function")
    if bias is None:
        return Epilogue(function=function)
    check_arrays(geometry.name, bias=bias)
    if bias.shape != (filters,):
        geometry.refuse(f"bias has the shape {bias.shape}, but the result has {filters} channels")
    return Epilogue(bias=Term(bias, (-1,)), function=function)


def _result(
    geometry: Geometry,
    shape: tuple[int, ...],
    out: cj.Array | None,
    read: tuple[Any, ...],
    compute: Callable[[cj.Array], None],
) -> cj.Array:
    """Has `compute` fill a channels-last view of the result, which is laid out as the first array read."""
    model, order = read[0], list(range(len(shape)))
    if _has_channels_last(model, len(geometry.taps)):
        order.append(order.pop(-len(geometry.taps) - 1))
    if out is None:
        out = cj.new_result(shape, model.dtype, order)
    elif out.shape != shape:
        geometry.refuse(f"out has the shape {out.shape}, but the result has {shape}")
    if any(x is not None and out.overlaps(x) for x in read):
        scratch = out.device.empty([shape[axis] for axis in order], out.dtype)
        scratch = scratch.transpose([order.index(axis) for axis in range(len(shape))])
        compute(geometry.channels_last(scratch))
        assign(out, scratch)
    elif out.size:
        compute(geometry.channels_last(out))
    return out


def _has_channels_last(x: cj.Array, rank: int) -> bool:
    """With one channel both layouts are the same memory, and its stride tells which was meant."""
    step, (channels, *sizes) = abs(x.steps[-rank - 1]), x.shape[-rank - 1 :]
    return 0 < step < abs(x.steps[-1]) or channels == step == 1 < math.prod(sizes)


def _run(problem: Convolution) -> None:
    if problem.x.size:
        window = problem.window
        stride, dilation = (
            _unless_single(window.stride, problem.y),
            _unless_single(window.dilation, problem.w),
        )
        choice.run(dataclasses.replace(problem, window=Window(stride, dilation, window.padding)))
    else:
        _fill_with_empty_sums(problem.w if problem.of_weights else problem.y, problem.epilogue)


def _unless_single(spacings: tuple[int, ...], x: cj.Array) -> tuple[int, ...]:
    """The stride of one pixel and the dilation of one tap mean nothing, so they should bar no path."""
    return tuple(spacing if size > 1 else 1 for spacing, size in zip(spacings, x.shape[1:-1], strict=True))


def _fill_with_empty_sums(out: cj.Array, epilogue: Epilogue) -> None:
    values = out.device.empty(out.shape[-1], out.dtype)
    _finish_zeros.over(values.size)(values, epilogue)
    assign(out, values.broadcast_to(out.shape))


@cj.kernel
def _finish_zeros(values: cj.Tensor, epilogue: Epilogue) -> None:
    zero = cj.f64(0) if values.dtype is cj.f64 else cj.f32(0)
    values[cj.ABSOLUTE_POS] = cj.cast(epilogue(zero, (cj.ABSOLUTE_POS,)), values.dtype)


def _spread(
    geometry: Geometry, source: cj.Array, weight: cj.Array, out: cj.Array, epilogue: Epilogue
) -> None:
    """The transposed convolution."""
    x = geometry.channels_last(source)
    problems = phases(x, weight, out, geometry.window, geometry.groups, epilogue) if x.size else []
    if sum(problem.y.size for problem in problems) < out.size:
        _fill_with_empty_sums(out, epilogue)
    for problem in problems:
        _run(problem)
