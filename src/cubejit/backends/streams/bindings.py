"""A vendor's Python bindings: loading them, calling them, and what their statuses mean."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cubejit.device import forks
from cubejit.errors import KernelError, LaunchError

NOT_READY = 600  # HIP's statuses have the numbers of CUDA's
_OUT_OF_MEMORY, _NOT_INITIALIZED = 2, 3
# A kernel's faults, after which the driver refuses all work in this process.
_FATAL = frozenset({700, 702, 710, 714, 715, 716, 717, 718, 719})


def _advice(status: int) -> str:
    return f". {forks.ADVICE}" if status == _NOT_INITIALIZED else ""


@dataclass
class Bindings:
    """Each of their functions gives a status, then its results."""

    backend: str  # also the name of cubejit's extra
    module_name: str
    initialiser: str
    library: str  # what the bindings load, in words
    advice: str  # for when that is missing
    explain: Callable[[int], str]  # a status

    @cached_property
    def module(self) -> Any:
        needs = f"{self.backend.upper()} needs"
        try:
            module = importlib.import_module(self.module_name)
        except ImportError as error:
            raise LaunchError(
                f"{needs} cubejit's extra for it: pip install 'cubejit[{self.backend}]'"
            ) from error
        try:
            (status,) = getattr(module, self.initialiser)(0)
        except RuntimeError as error:
            raise LaunchError(f"{needs} {self.library}, and none was found: {self.advice}") from error
        if status:
            raise LaunchError(f"{self.library} cannot use any GPU: {status.name}{_advice(status)}")
        return module

    def api(self) -> Any:
        return self.module

    def call(self, name: str, *args: Any) -> Any:
        """Calls a function and gives its first result, if it has one."""
        status, *results = getattr(self.module, name)(*args)
        if status:
            raise self.error_for(status, name)
        return results[0] if results else None

    def error_for(self, status: int, action: str) -> Exception:
        text = f"{action} failed: {self.explain(status)}{_advice(status)}"
        if status in _FATAL:
            return KernelError(
                f"{text}. An earlier kernel faulted, and this process can use the GPU no more; "
                "run it with bounds checks, or on cj.device('sim'), to find the line"
            )
        return MemoryError(text) if status == _OUT_OF_MEMORY else LaunchError(text)

    def check_ordinal(self, ordinal: int, count: int) -> None:
        if ordinal >= count:
            raise LaunchError(
                f"there is no device {self.backend}:{ordinal}; {self.library} sees {count} GPU(s)"
            )
