"""Softmax, the norms and their gradients, with PyTorch's meanings."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

import cubejit as cj
from cubejit.ops.arrays import assign, checked_flag, checked_numbers, readable, reshaped, result
from cubejit.ops.axes import by_stride, checked_axis
from cubejit.ops.errors import ArgumentTypeError, ShapeError
from cubejit.ops.norms import engine, functions
from cubejit.ops.norms.engine import Arrays
from cubejit.ops.norms.problem import is_broadcast


@cj.host_function(writes="out")
def softmax(x: Any, axis: int = -1, *, out: Any = None) -> Any:
    """`exp(x) / exp(x).sum(axis)`, without overflow. A row with NaN or +inf, or with only -inf, gives NaN."""
    out = _result("softmax", _floats("softmax", "x", x), out)
    axis = checked_axis("softmax", axis, max(x.ndim, 1))
    _along(axis, functions.Softmax(is_rough=out.dtype.size < 4), [x], out)
    return out


@cj.host_function(writes="out")
def softmax_grad(grad_output: Any, output: Any, axis: int = -1, *, out: Any = None) -> Any:
    """The gradient of softmax's input, given its `output`."""
    name = "softmax_grad"
    out = _result(name, _floats(name, "output", output), out)
    inputs = [output, _floats(name, "grad_output", grad_output, output.shape)]
    _along(checked_axis(name, axis, max(output.ndim, 1)), functions.SoftmaxGradient(), inputs, out)
    return out


@cj.host_function(writes="out")
def layer_norm(x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, *, out: Any = None) -> Any:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, over the last axis."""
    weights = _parameters("layer_norm", x, weight=weight, bias=bias)
    out = _result("layer_norm", x, out)
    _along(-1, functions.LayerNorm(*_numbers("layer_norm", eps, x)), [x], out, weights)
    return out


@cj.host_function(writes="out")
def rms_norm(x: Any, weight: Any = None, eps: float | None = None, *, out: Any = None) -> Any:
    """`x / sqrt(mean(x * x) + eps) * weight`, over the last axis.

    By default `eps` is the machine epsilon of f32, or that of f64 for f64.
    """
    weights = _parameters("rms_norm", x, weight=weight)
    out = _result("rms_norm", x, out)
    _along(-1, functions.RmsNorm(*_numbers("rms_norm", eps, x)), [x], out, weights)
    return out


@cj.host_function()
def layer_norm_grad(
    grad_output: Any,
    x: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *,
    parameters: bool = True,
) -> tuple[Any, Any, Any]:
    """The gradients of `x`, `weight` and `bias`. The last two are None if absent, or without `parameters`."""
    name = "layer_norm_grad"
    weights = _parameters(name, x, weight=weight, bias=bias)
    function = functions.LayerNormGradient(functions.LayerNorm(*_numbers(name, eps, x)))
    dx, dweight, dbias = _gradients(name, function, grad_output, x, weights, parameters)
    return dx, dweight, dbias


@cj.host_function()
def rms_norm_grad(
    grad_output: Any, x: Any, weight: Any = None, eps: float | None = None, *, parameters: bool = True
) -> tuple[Any, Any]:
    """The gradients of `x` and `weight`. The second is None if absent, or without `parameters`."""
    name = "rms_norm_grad"
    weights = _parameters(name, x, weight=weight)
    function = functions.RmsNormGradient(functions.RmsNorm(*_numbers(name, eps, x)))
    dx, dweight = _gradients(name, function, grad_output, x, weights, parameters)
    return dx, dweight


def _floats(function: str, name: str, x: Any, shape: tuple[int, ...] | None = None) -> cj.Array:
    array = checked_numbers(function, name, x)
    if not array.dtype.is_float:
        raise ArgumentTypeError(f"{function}: {name} holds {array.dtype}, but must hold floats; convert it")
    if shape is not None and array.shape != shape:
        raise ShapeError(f"{function}: {name} has the shape {array.shape}, but must have {shape}")
    return array


def _result(function: str, x: cj.Array, out: Any) -> cj.Array:
    order = () if is_broadcast(x) else by_stride(x)
    return _floats(function, "out", result(function, out, x.shape, x.dtype, order))


def _parameters(function: str, x: Any, **given: Any) -> list[cj.Array | None]:
    """A norm's weight and bias, with the shape of `x`."""
    if not _floats(function, "x", x).ndim:
        raise ShapeError(f"{function}: x must have an axis")
    return [
        None if each is None else _floats(function, name, each, x.shape[-1:]).broadcast_to(x.shape)
        for name, each in given.items()
    ]


def _numbers(function: str, eps: Any, x: cj.Array) -> tuple[float, float, float]:
    """Those that make a norm."""
    eps = np.finfo(_arithmetic([x]).dtype).eps if eps is None else eps
    if not isinstance(eps, numbers.Real):
        raise ArgumentTypeError(f"{function}: eps is a {type(eps).__name__}, not a number")
    return float(eps), float(x.shape[-1]), 1 / max(x.shape[-1], 1)


def _arithmetic(arrays: Arrays) -> cj.DType:
    return cj.f64 if any(x is not None and x.dtype is cj.f64 for x in arrays) else cj.f32


def _along(
    axis: int, function: Any, inputs: Arrays, out: cj.Array, weights: Arrays = (), kept: Arrays = ()
) -> None:
    if not out.size:
        return
    shape = out.shape or (1,)
    order = list(range(len(shape)))
    order.append(order.pop(axis))

    def turned(arrays: Arrays) -> list[Any]:
        return [
            None if x is None else readable(x, x.shape, [out]).reshape(shape).transpose(order) for x in arrays
        ]

    engine.run(
        function,
        turned([None if x is None else _lying_like(out, x) for x in inputs]),
        weights=turned(weights),
        out=out.reshape(shape).transpose(order),
        kept=kept,
        dtype=_arithmetic([*inputs, *weights, out]),
    )


def _lying_like(model: cj.Array, x: cj.Array) -> cj.Array:
    """`x`, or a copy of it if its neighbours in memory lie along another axis than the model's."""
    if is_broadcast(x) or by_stride(x)[-1:] == by_stride(model)[-1:] or x.size == 1:
        return x
    copy = _scratch_like(model, x.shape, x.dtype)
    assign(copy, x)
    return copy


def _scratch_like(model: cj.Array, shape: tuple[int, ...], dtype: cj.DType) -> cj.Array:
    order = by_stride(model)
    return model.device.empty([shape[axis] for axis in order], dtype).transpose(np.argsort(order).tolist())


def _gradients(
    name: str, function: Any, dy: Any, x: cj.Array, weights: Arrays, parameters: bool
) -> Sequence[cj.Array | None]:
    dx, parameters = _result(name, x, None), checked_flag(name, "parameters", parameters)
    dy = _lying_like(dx, _floats(name, "grad_output", dy, x.shape))
    found = [cj.new_result(x.shape[-1:], w.dtype) if parameters and w is not None else None for w in weights]
    if not (wanted := [each for each in found if each is not None]):
        _along(-1, function, [x, dy, weights[0]], dx)
    elif not x.size:
        for each in wanted:
            assign(each, x.device.zeros(each.shape, each.dtype))
    else:
        dtype = _arithmetic([x, dy, weights[0]])
        factors = [_scratch_like(dx, (*x.shape[:-1], 1), dtype) for _ in range(function.norm.factor_count)]
        _along(-1, function, [x, dy, weights[0]], dx, kept=factors)
        order = [*by_stride(dx, range(x.ndim - 1)), x.ndim - 1]

        def by_column(array: cj.Array) -> cj.Array:
            return reshaped(array.transpose(order), (x.size // x.shape[-1], array.shape[-1])).T

        inputs = [by_column(x), by_column(dy)]
        inputs += (by_column(factor).broadcast_to(inputs[0].shape) for factor in factors)
        kept = [None if each is None else each[:, None] for each in found]
        engine.run(functions.ParameterGradients(function.norm), inputs, kept=kept, dtype=dtype)
    return dx, *found
