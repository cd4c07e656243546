"""The shapes of the library's results in terms of its arguments' sizes, so that one graph serves all sizes.

A function with no rule here is compiled anew for each shape.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

Shape = Sequence[Any]  # of ints, or PyTorch's symbols for them


def hints(numbers: Shape) -> tuple[int, ...]:
    """What symbols stand for in the call that is being compiled. This ties the graph to nothing."""
    return tuple(
        int(n.node.hint if isinstance(n, torch.SymInt) and n.node.has_hint() else n) for n in numbers
    )


def symbolic(name: str, arguments: Mapping[str, Any], known: list[Any], leaves: list[Any]) -> Sequence[Shape]:
    """The shapes of a call's results, which are `known` for the present sizes."""
    if name in _RULES:
        outs = arguments.get("out")
        shapes = _RULES[name](**arguments) if outs is None else _same(outs)
        shapes = shapes * len(known) if len(shapes) == 1 else shapes[: len(known)]
        if [*map(hints, shapes)] == known:
            return shapes
    for leaf in leaves:
        for number in leaf.shape if isinstance(leaf, torch.Tensor) else [leaf]:
            if isinstance(number, torch.SymInt):
                int(number)  # ties the graph to its value
    return known


def _same(arrays: Any) -> list[Shape]:
    return [x.shape for x in (arrays if isinstance(arrays, tuple | list) else [arrays]) if x is not None]


def _like(*names: str) -> Callable[..., list[Shape]]:
    return lambda **arguments: _same([arguments[name] for name in names])


def _matmul(a: Any, b: Any, **_: Any) -> list[Shape]:
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return [(*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))]


def per_axis(option: Any, rank: int) -> list[Any]:
    values = [*option] if isinstance(option, tuple | list) else [option]
    return values * (rank // len(values))


def _windows(x: Any, weight: Any, *options: Any) -> list[tuple[Any, ...]]:
    """For each spatial axis: its size, its taps, and each option."""
    rank = weight.ndim - 2
    return [*zip(x.shape[-rank:], weight.shape[2:], *(per_axis(each, rank) for each in options), strict=True)]


def _conv(input: Any, weight: Any, stride: Any, padding: Any, dilation: Any, **_: Any) -> list[Shape]:
    axes = _windows(input, weight, stride, 0 if isinstance(padding, str) else padding, dilation)
    is_same = isinstance(padding, str) and padding == "same"
    sizes = [
        n if is_same else (n + 2 * pad - gap * (taps - 1) - 1) // step + 1 for n, taps, step, pad, gap in axes
    ]
    return [(*input.shape[: -len(axes) - 1], weight.shape[0], *sizes)]


def _conv_transpose(
    input: Any,
    weight: Any,
    stride: Any,
    padding: Any,
    output_padding: Any,
    groups: Any,
    dilation: Any,
    **_: Any,
) -> list[Shape]:
    axes = _windows(input, weight, stride, padding, dilation, output_padding)
    sizes = [(n - 1) * step - 2 * pad + gap * (taps - 1) + 1 + more for n, taps, step, pad, gap, more in axes]
    return [(*input.shape[: -len(axes) - 1], weight.shape[1] * groups, *sizes)]


def reduced_axes(axis: Any, ndim: int) -> list[int]:
    if axis is None or not ndim:
        return [*range(ndim)]
    return [int(each) % ndim for each in (axis if isinstance(axis, tuple | list) else [axis])]


def _reduction(x: Any, axis: Any, keepdims: bool, **_: Any) -> list[Shape]:
    axes = reduced_axes(axis, x.ndim)
    return [[1 if k in axes else n for k, n in enumerate(x.shape) if keepdims or k not in axes]]


def _scan(x: Any, axis: Any, **_: Any) -> list[Shape]:
    x = x[0] if isinstance(x, tuple | list) else x
    return [(x.numel(),) if axis is None else x.shape]


def _topk(x: Any, k: Any, axis: Any, **_: Any) -> list[Shape]:
    return [[k if place in reduced_axes(axis, x.ndim) else n for place, n in enumerate(x.shape)]]


def _attention(q: Any, k: Any, v: Any, **_: Any) -> list[Shape]:
    batch = torch.broadcast_shapes(*(x.shape[:-3] for x in (q, k, v)))
    return [(*batch, *q.shape[-3:-1], v.shape[-1])]


def _map(arrays: Any, **_: Any) -> list[Shape]:
    return [torch.broadcast_shapes(*(x.shape for x in arrays if isinstance(x, torch.Tensor)))]


def _random(shape: Any, like: Any, parameters: Any, **_: Any) -> list[Shape]:
    if shape is None:
        return _map([like, *parameters])
    return [shape if isinstance(shape, tuple | list) else (shape,)]


# Each takes its function's arguments by name. One shape stands for all the results.
_RULES: dict[str, Callable[..., list[Shape]]] = {
    "matmul": _matmul,
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "conv_grad_input": lambda input_size, **_: [input_size],
    "conv_grad_weight": lambda weight_size, **_: [weight_size],
    **dict.fromkeys(
        ("sum", "prod", "mean", "min", "max", "argmin", "argmax", "any", "all", "reduce"), _reduction
    ),
    **dict.fromkeys(("cumsum", "scan"), _scan),
    **dict.fromkeys(("contiguous", "softmax", "layer_norm", "rms_norm"), _like("x")),
    "softmax_grad": _like("output"),
    "layer_norm_grad": _like("x", "weight", "bias"),
    "rms_norm_grad": _like("x", "weight"),
    "topk": _topk,
    "attention": _attention,
    "map": _map,
    "_draw": _random,
}
