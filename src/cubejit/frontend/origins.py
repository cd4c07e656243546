"""Telling the user's code from cubejit's and from libraries that count as frozen."""

import functools
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from types import FrameType

from cubejit.errors import Line

# Names that the rewriter makes up begin with this.
GENERATED = "__cj"

_PACKAGE = Path(__file__).parent.parent
_COMPILER = (str(_PACKAGE / "frontend"), str(_PACKAGE / "lang"), str(_PACKAGE / "ir"))
_LIBRARIES = frozenset({"cubejit", "numpy", "ml_dtypes", "torch", "cupy", "jax"})
_STANDARD = sysconfig.get_path("stdlib")


@functools.lru_cache(1024)
def _is_standard(file: str) -> bool:
    return file.startswith("<frozen") or (file.startswith(_STANDARD) and not is_installed(file))


@functools.lru_cache(1024)
def is_users_file(file: str) -> bool:
    return not (file == "<string>" or file.startswith(_COMPILER) or _is_standard(file))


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


def current_line(default: Line) -> Line:
    """The line of the user's code that is running."""
    frame: FrameType | None = sys._getframe(1)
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
