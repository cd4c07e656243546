"""Where a call of the library goes when it cannot simply run."""

from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake

from cubejit.runtime.interpreter import MISSED
from cubejit.runtime.operands import is_traced_by_fx
from cubejit.torch import autocast, gradients, operator
from cubejit.torch.trees import leaves_of

_PLAIN = (torch.Tensor, torch.nn.Parameter)


def diverted(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result of a call that is autocast, records a gradient, or is traced; for others, MISSED."""
    if torch._C._is_any_autocast_enabled():
        return autocast.cast_call(function, args, kwargs)
    if torch.is_grad_enabled():
        for x in args:  # the common case, found sooner
            if isinstance(x, torch.Tensor) and x.requires_grad:
                return gradients.recorded(function, args, kwargs)
    tensors = [x for x in leaves_of((args, kwargs)) if isinstance(x, torch.Tensor)]
    if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
        return gradients.recorded(function, args, kwargs)
    if any(type(x) not in _PLAIN and is_fake(x) for x in tensors) or (tensors and is_traced_by_fx()):
        return operator.call(function, args, kwargs)
    return MISSED
