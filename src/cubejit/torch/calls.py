"""Where a call of the library goes when it cannot simply run."""

from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake

from cubejit.runtime.interpreter import MISSED
from cubejit.torch import gradients, operator
from cubejit.torch.trees import leaves_of

_PLAIN = (torch.Tensor, torch.nn.Parameter)


def diverted(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result of a call that records a gradient, or is on the compiler's tensors; for others, MISSED."""
    if torch.is_grad_enabled():
        for x in (*args, *kwargs.values()):
            if isinstance(x, torch.Tensor) and x.requires_grad:
                return gradients.recorded(function, args, kwargs)
    tensors = [x for x in leaves_of((args, kwargs)) if isinstance(x, torch.Tensor)]
    if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):  # in a tuple or a struct
        return gradients.recorded(function, args, kwargs)
    if any(type(x) not in _PLAIN and is_fake(x) for x in tensors):
        return operator.call(function, args, kwargs)
    return MISSED
