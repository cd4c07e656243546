"""Under `torch.autocast`, the library's functions compute in the types that their namesakes in PyTorch do."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch

_CAST = (torch.float32, torch.float16, torch.bfloat16)
_NARROWED = {"matmul": 2, "conv": 2, "conv_transpose": 2, "attention": 3}  # how many operands each has
_WIDENED = ("softmax", "layer_norm", "rms_norm", "sum", "prod", "cumsum")  # where PyTorch widens its own


def cast_call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Makes a call with its operands cast, and autocast off. Biases, gains and masks need no cast."""
    name, names = function.__name__, _parameters(function)
    given = dict(zip(names, args, strict=False)) | kwargs
    operands: dict[str, Any] = {each: given.get(each) for each in names[: _NARROWED.get(name, 1)]}
    is_typed = given.get("out") is not None or given.get("dtype") is not None
    if not is_typed and (dtype := _type_for(name, [*operands.values()])):
        cast = {each: x.to(dtype) for each, x in operands.items()}
        args = (*(cast[each] for each in names[: min(len(args), len(cast))]), *args[len(cast) :])
        kwargs = {each: cast.get(each, x) for each, x in kwargs.items()}
    with torch._C._DisableAutocast():
        return function(*args, **kwargs)


def _type_for(name: str, operands: list[Any]) -> torch.dtype | None:
    if not all(isinstance(x, torch.Tensor) and x.dtype in _CAST for x in operands):
        return None
    place = "cuda" if operands[0].is_cuda else "cpu"
    if not torch.is_autocast_enabled(place):
        return None
    if name in _NARROWED:
        return torch.get_autocast_dtype(place)
    return torch.float32 if _is_widened(name, place) else None


@functools.cache
def _is_widened(name: str, place: str) -> bool:
    """This differs between devices, and between versions of PyTorch."""
    has_rule = torch._C._dispatch_has_kernel_for_dispatch_key
    namesake = "aten::softmax.int" if name == "softmax" else f"aten::{name}"
    return name in _WIDENED and has_rule(namesake, f"Autocast{place.upper()}")


@functools.cache
def _parameters(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)
