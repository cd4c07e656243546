"""Telling the user's code from cubejit's and from libraries that count as frozen."""

import functools
import os
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from types import FrameType

import numpy as np

from cubejit.errors import Line

# Names that the rewriter makes up begin with this.
GENERATED = "__cj"

_PACKAGE = Path(__file__).parent.parent
_OWN = f"{_PACKAGE}{os.sep}"
_OWN_KERNELS = (str(_PACKAGE / "ops"), str(_PACKAGE / "demo.py"))  # written as a user would write them
_NUMPY = f"{Path(np.__file__).parent}{os.sep}"
_LIBRARIES = frozenset({"cubejit", "numpy", "ml_dtypes", "torch", "cupy", "jax"})
_STANDARD = sysconfig.get_path("stdlib")


@functools.lru_cache(1024)
def _is_standard(file: str) -> bool:
    return file.startswith("<frozen") or (file.startswith(_STANDARD) and not is_installed(file))


@functools.lru_cache(1024)
def is_users_file(file: str) -> bool:
    if file.startswith(_OWN):
        return file.startswith(_OWN_KERNELS)
    return not (file == "<string>" or file.startswith(_NUMPY) or _is_standard(file))


def is_installed(file: str) -> bool:
    return "-packages" in file


def is_frozen(module: str | None) -> bool:
    """Whether the globals of the module with this name are taken never to change."""
    package = (module or "").partition(".")[0]
    if package in sys.stdlib_module_names:
        # The user's own module may have the name of a standard one.
        file = getattr(sys.modules.get(package), "__file__", None)
        return file is None or file.startswith(_STANDARD)
    return package in _LIBRARIES


def current_line(frame: FrameType | None, default: Line) -> Line:
    """The line of the user's code that is running, from this frame outwards."""
    while frame:
        if is_users_file(frame.f_code.co_filename):
            return Line(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return default


def call_chain(frames: Iterable[tuple[FrameType, int]]) -> list[Line]:
    """The user's lines in a traceback, innermost first, one for each call."""
    lines: list[Line] = []
    for frame, number in frames:
        if is_users_file(frame.f_code.co_filename):
            if lines and frame.f_code.co_name.startswith(GENERATED):
                lines.pop()
            lines.append(Line(frame.f_code.co_filename, number))
    return list(dict.fromkeys(reversed(lines)))
