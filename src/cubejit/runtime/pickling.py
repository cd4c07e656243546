"""Kernels are pickled as functions are: by name, or with cloudpickle by value where no name would do.

So a kernel is reduced to a function, and the pickler decides.
"""

import operator
import sys
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

Definition = Callable[[], tuple[Callable[..., Any], dict[str, Any], dict[str, Any]]]

_kernels: WeakValueDictionary[Definition, Any] = WeakValueDictionary()


def definition(kernel: Any, attribute: str, options: dict[str, Any], state: dict[str, Any]) -> Definition:
    """A function whose name leads to `kernel`, as that attribute of it, and whose value can make it again."""
    function = kernel.function

    def defined() -> tuple[Callable[..., Any], dict[str, Any], dict[str, Any]]:
        return function, options, state

    defined.__module__, defined.__qualname__ = function.__module__, f"{function.__qualname__}.{attribute}"
    _kernels[defined] = kernel
    return defined


def is_found_by_name(function: Callable[..., Any]) -> bool:
    """Whether its name leads to the function itself, as it does if no decorator made the kernel."""
    try:
        return operator.attrgetter(function.__qualname__)(sys.modules[function.__module__]) is function
    except (AttributeError, KeyError):
        return False


def restored(kind: type, defined: Definition) -> Any:
    if (kernel := _kernels.get(defined)) is None:
        function, options, state = defined()
        kernel = kind(function, **options)
        vars(kernel).update(state)
    return kernel
