"""The gradients of the library's functions, computed by the library.

Those calls are made in the open: if PyTorch records them, for a second derivative, they too either have a
gradient or refuse.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch.autograd import Function

from cubejit import ops
from cubejit.errors import LaunchError
from cubejit.torch.shapes import per_axis, reduced_axes
from cubejit.torch.trees import leaves_of

_WITH_INTEGER_RESULTS = ("argmin", "argmax", "any", "all")


def recorded(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Makes a call of which an argument requires gradients."""
    name = function.__name__
    if rule := _RULES.get(name):
        return rule(function, *args, **kwargs)
    arguments = inspect.signature(function).bind(*args, **kwargs).arguments
    arguments.pop("like", None)  # it gives only a shape and a type
    is_read = any(isinstance(x, torch.Tensor) and x.requires_grad for x in leaves_of(arguments))
    if is_read and name not in _WITH_INTEGER_RESULTS:
        subject = "this function" if name.startswith("_") else f"ops.{name}"
        _refuse(subject, " (a second derivative would need it)" if "_grad" in name else "")
    with torch.no_grad():
        return function(*args, **kwargs)


def _refuse(subject: str, more: str = "") -> NoReturn:
    raise LaunchError(
        f"an argument requires gradients, but {subject} has none{more}; "
        "pass x.detach(), use torch.no_grad(), or give it one with cj.torch.op"
    )


def _refuse_options(function: Callable[..., Any], options: dict[str, Any]) -> None:
    for name, value in options.items():
        if value is not None:
            _refuse(f"ops.{function.__name__} with {name}=")


def _summed_to(gradient: Any, shape: Sequence[int], dtype: torch.dtype) -> Any:
    """The gradient of an array that was broadcast."""
    padded = (1,) * (gradient.ndim - len(shape)) + tuple(shape)
    axes = tuple(k for k, n in enumerate(padded) if n == 1 and gradient.shape[k] != 1)
    return (
        ops.sum(gradient, axes, torch.promote_types(dtype, gradient.dtype)) if axes else gradient
    ).reshape(shape)


def _matmul(
    function: Any,
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    out_dtype: Any = None,
    tf32: bool = False,
    **others: Any,
) -> Any:
    _refuse_options(function, others)
    for x in a, b:
        if not isinstance(x, torch.Tensor):
            _refuse(f"ops.matmul of a {type(x).__name__}")
        if x.itemsize == 1 and x.is_floating_point():
            _refuse("ops.matmul of 8-bit floats")
    return _Matmul.apply(a, b, bias, out_dtype, tf32)


class _Matmul(Function):
    @staticmethod
    def forward(ctx: Any, a: Any, b: Any, bias: Any, out_dtype: Any, tf32: bool) -> Any:
        of_a, of_b, of_bias, *_ = ctx.needs_input_grad
        ctx.save_for_backward(a if of_b else None, b if of_a else None)
        ctx.known = a.shape, b.shape, _by_columns(a), _by_columns(b), a.dtype, tf32
        ctx.bias = of_bias and (bias.shape, bias.dtype)
        return ops.matmul(a, b, bias=bias, out_dtype=out_dtype, tf32=tf32)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        (a, b), (a_shape, b_shape, a_turned, b_turned, dtype, tf32) = ctx.saved_tensors, ctx.known
        da = db = None
        g = gradient if gradient.dtype is dtype else gradient.to(dtype)
        g = g if len(b_shape) > 1 else g[..., None]
        g = g if len(a_shape) > 1 else g[..., None, :]
        if b is not None:
            da = _product(g, b.mT if b.ndim > 1 else b[None], a_shape, a_turned, tf32)
        if a is not None:
            db = _product(a.mT if a.ndim > 1 else a[:, None], g, b_shape, b_turned, tf32)
        return da, db, _summed_to(gradient, *ctx.bias) if ctx.bias else None, None, None


def _by_columns(x: Any) -> bool:
    return x.ndim > 1 and bool(x.stride(-2) < x.stride(-1))


def _product(x: Any, y: Any, shape: Sequence[int], by_columns: bool, tf32: bool) -> Any:
    """`x @ y`, summed down to `shape`. The batch axes that go are summed as part of the inner one."""
    if x.ndim > 2 or y.ndim > 2:
        batch = torch.broadcast_shapes(x.shape[:-2], y.shape[:-2])
        wanted = (1,) * (len(batch) - len(shape[:-2])) + tuple(shape[:-2])
        if gone := [k for k, n in enumerate(wanted) if n == 1 and batch[k] != 1]:
            x, y = (_folded(z.expand(*batch, -1, -1), gone) for z in (x.mT, y))
            x = x.mT
    product = ops.matmul(y.mT, x.mT, tf32=tf32).mT if by_columns else ops.matmul(x, y, tf32=tf32)
    return product if product.shape == shape else product.reshape(shape)


def _folded(x: Any, axes: list[int]) -> Any:
    """With these batch axes merged into that of the rows."""
    first = x.ndim - 2 - len(axes)
    return x.movedim(axes, [*range(first, x.ndim - 2)]).flatten(first, -2)


def _conv(
    function: Any,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    **others: Any,
) -> Any:
    _refuse_options(function, others)
    return _Conv.apply(input, weight, bias, (stride, padding, dilation, groups))


class _Conv(Function):
    @staticmethod
    def forward(ctx: Any, x: Any, weight: Any, bias: Any, options: Any) -> Any:
        ctx.save_for_backward(x, weight, bias)
        ctx.options = options
        return ops.conv(x, weight, bias, *options)

    @staticmethod
    def backward(ctx: Any, g: Any) -> Any:
        (x, weight, bias), (of_x, of_weight, of_bias, _) = ctx.saved_tensors, ctx.needs_input_grad
        dx = dw = None
        if of_x:
            dx = ops.conv_grad_input(x.shape, weight, g, *ctx.options, out=torch.empty_like(x))
        if of_weight:
            dw = ops.conv_grad_weight(x, weight.shape, g, *ctx.options, out=torch.empty_like(weight))
        return dx, dw, _by_channel(bias, weight, g) if of_bias else None, None


def _by_channel(bias: Any, weight: Any, gradient: Any) -> Any:
    return _summed_to(gradient, (*bias.shape, *[1] * (weight.ndim - 2)), bias.dtype).flatten()


def _conv_transpose(
    function: Any,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    **others: Any,
) -> Any:
    _refuse_options(function, others)
    return _ConvTranspose.apply(input, weight, bias, (stride, padding, output_padding, groups, dilation))


class _ConvTranspose(Function):
    @staticmethod
    def forward(ctx: Any, x: Any, weight: Any, bias: Any, options: Any) -> Any:
        ctx.save_for_backward(x, weight, bias)
        ctx.options = options
        return ops.conv_transpose(x, weight, bias, *options)

    @staticmethod
    def backward(ctx: Any, g: Any) -> Any:
        (x, weight, bias), (of_x, of_weight, of_bias, _) = ctx.saved_tensors, ctx.needs_input_grad
        stride, padding, extra, groups, dilation = ctx.options
        options, rank = (stride, padding, dilation, groups), weight.ndim - 2
        # An output_padding of a stride or more makes room for pixels that `x` does not have.
        more = [n // step for n, step in zip(per_axis(extra, rank), per_axis(stride, rank), strict=True)]
        whole = torch.nn.functional.pad(x, [n for m in more[::-1] for n in (0, m)]) if any(more) else x
        dx = dw = None
        if of_x:
            dx = ops.conv(g, weight, None, *options, out=torch.empty_like(whole))
            dx = dx[..., *map(slice, x.shape[-rank:])]
        if of_weight:
            dw = ops.conv_grad_weight(g, weight.shape, whole, *options, out=torch.empty_like(weight))
        return dx, dw, _by_channel(bias, weight, g) if of_bias else None, None


def _reduction(
    function: Any, x: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Any:
    _refuse_options(function, {"out": out})
    return _Sum.apply(x, function, axis, dtype, keepdims)


class _Sum(Function):
    """`sum` or `mean`."""

    @staticmethod
    def forward(ctx: Any, x: Any, function: Any, axis: Any, dtype: Any, keepdims: bool) -> Any:
        ctx.known = x.shape, axis, function.__name__ == "mean"
        return function(x, axis, dtype, None, keepdims)

    @staticmethod
    def backward(ctx: Any, g: Any) -> Any:
        shape, axis, is_mean = ctx.known
        axes = reduced_axes(axis, len(shape))
        g = g / math.prod(shape[k] for k in axes) if is_mean else g
        return g.reshape([1 if k in axes else n for k, n in enumerate(shape)]).expand(shape), *[None] * 4


def _softmax(function: Any, x: Any, axis: Any = -1, **others: Any) -> Any:
    _refuse_options(function, others)
    return _Softmax.apply(x, axis)


class _Softmax(Function):
    @staticmethod
    def forward(ctx: Any, x: Any, axis: Any) -> Any:
        ctx.axis, result = axis, ops.softmax(x, axis)
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx: Any, g: Any) -> Any:
        return ops.softmax_grad(g, ctx.saved_tensors[0], ctx.axis), None


def _layer_norm(
    function: Any, x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, **others: Any
) -> Any:
    _refuse_options(function, others)
    return _Norm.apply(function, ops.layer_norm_grad, eps, x, weight, bias)


def _rms_norm(function: Any, x: Any, weight: Any = None, eps: float | None = None, **others: Any) -> Any:
    _refuse_options(function, others)
    return _Norm.apply(function, ops.rms_norm_grad, eps, x, weight)


class _Norm(Function):
    @staticmethod
    def forward(ctx: Any, function: Any, gradient: Any, eps: Any, *arrays: Any) -> Any:
        ctx.save_for_backward(*arrays)
        ctx.gradient, ctx.eps = gradient, eps
        return function(*arrays, eps)

    @staticmethod
    def backward(ctx: Any, g: Any) -> Any:
        of_parameters = any(ctx.needs_input_grad[4:])
        return None, None, None, *ctx.gradient(g, *ctx.saved_tensors, ctx.eps, parameters=of_parameters)


# Each takes its function, then that function's arguments.
_RULES: dict[str, Callable[..., Any]] = {
    "matmul": _matmul,
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "sum": _reduction,
    "mean": _reduction,
    "softmax": _softmax,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
}
