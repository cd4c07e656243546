"""The gradients of the library's functions, computed by the library.

Those calls are made in the open: if PyTorch records them, for a second derivative, they too either have a
gradient or refuse.
"""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn

import torch
from torch.autograd import Function

from cubejit import ops
from cubejit.errors import LaunchError
from cubejit.runtime.operands import NO_TRANSFORMS
from cubejit.torch.shapes import per_axis, reduced_axes
from cubejit.torch.trees import leaves_of

_WITH_INTEGER_RESULTS = ("argmin", "argmax", "any", "all")
_WITHOUT_GRADIENTS = {"out", "epilogue", "scale_a", "scale_b"}  # options, unless they are None


def recorded(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Makes a call of which an argument requires gradients."""
    name = function.__name__
    if torch._C._are_functorch_transforms_active():
        raise LaunchError(f"ops.{name} is called inside a transform of torch.func, {NO_TRANSFORMS}")
    names = _names(function, len(args), *kwargs)
    if rule := _RULES.get(name):
        if _WITHOUT_GRADIENTS.isdisjoint(names):
            return rule(function, *args, **kwargs)
        arguments = dict(zip(names, (*args, *kwargs.values()), strict=True))
        for option in names:
            if option in _WITHOUT_GRADIENTS and arguments.pop(option) is not None:
                _refuse(f"ops.{name} with {option}=")
        return rule(function, **arguments)
    arguments = inspect.signature(function).bind(*args, **kwargs).arguments
    arguments.pop("like", None)  # it gives only a shape and a type
    is_read = any(isinstance(x, torch.Tensor) and x.requires_grad for x in leaves_of(arguments))
    if is_read and name not in _WITH_INTEGER_RESULTS:
        subject = "this function" if name.startswith("_") else f"ops.{name}"
        _refuse(subject, " (a second derivative would need it)" if "_grad" in name else "")
    with torch.no_grad():
        return function(*args, **kwargs)


@functools.cache
def _names(function: Callable[..., Any], count: int, *keywords: str) -> tuple[str, ...]:
    """The parameters that a call gives, with `count` of them by position."""
    signature = inspect.signature(function)
    try:
        signature.bind(*range(count), **dict.fromkeys(keywords))
    except TypeError as error:
        raise TypeError(f"{function.__name__}(): {error}") from None
    return *[*signature.parameters][:count], *keywords


def _refuse(subject: str, more: str = "") -> NoReturn:
    raise LaunchError(
        f"an argument requires gradients, but {subject} has none{more}; "
        "pass x.detach(), use torch.no_grad(), or give it one with cj.torch.op"
    )


class _Gradient(Function):
    """`record` is `apply` without its costly Python, which serves only the transforms of `torch.func`."""

    record: ClassVar[Callable[..., Any]]

    def __init_subclass__(cls) -> None:
        cls.record = super(Function, cls).apply


def _readable(gradient: Any) -> Any:
    """PyTorch's own gradients may be sparse, negated lazily, or zeros that have no memory."""
    if gradient.layout is not torch.strided:
        return gradient.to_dense()
    return gradient.clone() if gradient._is_zerotensor() or gradient.is_neg() else gradient


def _summed_to(gradient: Any, shape: Sequence[int], dtype: torch.dtype) -> Any:
    """The gradient of an array that was broadcast."""
    padded = (1,) * (gradient.ndim - len(shape)) + tuple(shape)
    axes = tuple(k for k, n in enumerate(padded) if n == 1 and gradient.shape[k] != 1)
    return (
        ops.sum(gradient, axes, torch.promote_types(dtype, gradient.dtype)) if axes else gradient
    ).reshape(shape)


def _matmul(function: Any, a: Any, b: Any, **options: Any) -> Any:
    for x in a, b:
        if not isinstance(x, torch.Tensor):
            _refuse(f"ops.matmul of a {type(x).__name__}")
        if x.itemsize == 1 and x.is_floating_point():
            _refuse("ops.matmul of 8-bit floats")
    return _Matmul.record(a, b, options.get("bias"), options)


class _Matmul(_Gradient):
    @staticmethod
    def forward(ctx: Any, a: Any, b: Any, bias: Any, options: dict[str, Any]) -> Any:
        of_a, of_b, of_bias, _ = ctx.needs_input_grad
        ctx.save_for_backward(a if of_b else None, b if of_a else None)
        ctx.known = a.shape, b.shape, a.stride(), b.stride(), a.dtype, options.get("tf32")
        ctx.bias = of_bias and (bias.shape, bias.dtype)
        return ops.matmul(a, b, **options)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        (a, b), (a_shape, b_shape, a_strides, b_strides, dtype, tf32) = ctx.saved_tensors, ctx.known
        da = db = None
        gradient = _readable(gradient)
        g = gradient if gradient.dtype is dtype else gradient.to(dtype)
        g = g if len(b_shape) > 1 else g[..., None]
        g = g if len(a_shape) > 1 else g[..., None, :]
        if b is not None:
            da = _product(g, b.mT if b.ndim > 1 else b[None], a_shape, a_strides, tf32)
        if a is not None:
            db = _product(a.mT if a.ndim > 1 else a[:, None], g, b_shape, b_strides, tf32)
        return da, db, _summed_to(gradient, *ctx.bias) if ctx.bias else None, None


def _product(x: Any, y: Any, shape: Sequence[int], strides: Sequence[int], tf32: bool) -> Any:
    """`x @ y` as the gradient of an array of this layout. Batch axes that go join the inner one."""
    if x.ndim > 2 or y.ndim > 2:
        batch = torch.broadcast_shapes(x.shape[:-2], y.shape[:-2])
        wanted = (1,) * (len(batch) - len(shape[:-2])) + tuple(shape[:-2])
        if gone := [k for k, n in enumerate(wanted) if n == 1 and batch[k] != 1]:
            x, y = (_folded(z.expand(*batch, -1, -1), gone) for z in (x.mT, y))
            x = x.mT
    multiply: Any = functools.partial(ops.matmul, tf32=True) if tf32 else ops.matmul  # a keyword costs time
    by_columns = len(shape) > 1 and strides[-2] < strides[-1]
    product = multiply(y.mT, x.mT).mT if by_columns else multiply(x, y)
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
) -> Any:
    return _Conv.record(input, weight, bias, function, (stride, padding, dilation, groups))


class _Conv(_Gradient):
    @staticmethod
    def forward(ctx: Any, x: Any, weight: Any, bias: Any, function: Any, options: Any) -> Any:
        ctx.save_for_backward(x, weight, bias)
        ctx.options = options
        return function(x, weight, bias, *options)

    @staticmethod
    def backward(ctx: Any, g: Any) -> Any:
        (x, weight, bias), (of_x, of_weight, of_bias, *_) = ctx.saved_tensors, ctx.needs_input_grad
        g, dx, dw = _readable(g), None, None
        if of_x:
            dx = ops.conv_grad_input(x.shape, weight, g, *ctx.options, out=torch.empty_like(x))
        if of_weight:
            dw = ops.conv_grad_weight(x, weight.shape, g, *ctx.options, out=torch.empty_like(weight))
        return dx, dw, _by_channel(bias, weight, g) if of_bias else None, None, None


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
) -> Any:
    return _ConvTranspose.record(
        input, weight, bias, function, (stride, padding, output_padding, groups, dilation)
    )


class _ConvTranspose(_Conv):
    @staticmethod
    def backward(ctx: Any, g: Any) -> Any:
        (x, weight, bias), (of_x, of_weight, of_bias, *_) = ctx.saved_tensors, ctx.needs_input_grad
        stride, padding, extra, groups, dilation = ctx.options
        options, rank = (stride, padding, dilation, groups), weight.ndim - 2
        # An output_padding of a stride or more makes room for pixels that `x` does not have.
        more = [n // step for n, step in zip(per_axis(extra, rank), per_axis(stride, rank), strict=True)]
        whole = torch.nn.functional.pad(x, [n for m in more[::-1] for n in (0, m)]) if any(more) else x
        g, dx, dw = _readable(g), None, None
        if of_x:
            dx = ops.conv(g, weight, None, *options, out=torch.empty_like(whole))
            dx = dx[..., *map(slice, x.shape[-rank:])]
        if of_weight:
            dw = ops.conv_grad_weight(g, weight.shape, whole, *options, out=torch.empty_like(weight))
        return dx, dw, _by_channel(bias, weight, g) if of_bias else None, None, None


def _reduction(function: Any, x: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
    return _Sum.record(x, function, axis, dtype, keepdims)


class _Sum(_Gradient):
    """`sum` or `mean`."""

    @staticmethod
    def forward(ctx: Any, x: Any, function: Any, axis: Any, dtype: Any, keepdims: bool) -> Any:
        ctx.known = x.shape, axis, function.__name__ == "mean"
        return function(x, axis, dtype, None, keepdims)

    @staticmethod
    def backward(ctx: Any, g: Any) -> Any:
        shape, axis, is_mean = ctx.known
        g, axes = _readable(g), reduced_axes(axis, len(shape))
        g = g / math.prod(shape[k] for k in axes) if is_mean else g
        return g.reshape([1 if k in axes else n for k, n in enumerate(shape)]).expand(shape), *[None] * 4


def _softmax(function: Any, x: Any, axis: Any = -1) -> Any:
    return _Softmax.record(x, axis)


class _Softmax(_Gradient):
    @staticmethod
    def forward(ctx: Any, x: Any, axis: Any) -> Any:
        ctx.axis, result = axis, ops.softmax(x, axis)
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx: Any, g: Any) -> Any:
        return ops.softmax_grad(_readable(g), ctx.saved_tensors[0], ctx.axis), None


def _layer_norm(function: Any, x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    return _Norm.record(function, ops.layer_norm_grad, eps, x, weight, bias)


def _rms_norm(function: Any, x: Any, weight: Any = None, eps: float | None = None) -> Any:
    return _Norm.record(function, ops.rms_norm_grad, eps, x, weight)


class _Norm(_Gradient):
    @staticmethod
    def forward(ctx: Any, function: Any, gradient: Any, eps: Any, *arrays: Any) -> Any:
        ctx.save_for_backward(*arrays)
        ctx.gradient, ctx.eps = gradient, eps
        return function(*arrays, eps)

    @staticmethod
    def backward(ctx: Any, g: Any) -> Any:
        options = {} if any(ctx.needs_input_grad[4:]) else {"parameters": False}
        return None, None, None, *ctx.gradient(_readable(g), *ctx.saved_tensors, ctx.eps, **options)


# Each takes its function, then that function's arguments but for those without gradients.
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
