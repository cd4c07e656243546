"""Every exception that cubejit raises, and the source lines they point at."""

import linecache
from typing import NamedTuple


class Line(NamedTuple):
    """A line of the user's source."""

    file: str
    number: int

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.number).strip()
        where = f'  File "{self.file}", line {self.number}'
        return f"{where}\n    {text}" if text else where


class Error(Exception):
    """The base of cubejit's errors. `lines` are the places in the user's source that it is about."""

    def __init__(self, message: str, *lines: Line) -> None:
        super().__init__(message, *lines)
        self.message = message
        self.lines = lines

    def __str__(self) -> str:
        return "\n".join([self.message, *map(str, self.lines)])


class CompileError(Error):
    """The kernel says something that cannot be compiled with its Python meaning."""


class LaunchError(Error):
    """The arguments, the grid or the device are unfit. Nothing has run."""


class KernelError(Error):
    """Something went wrong while a kernel ran."""


class BoundsError(KernelError, IndexError):
    """An index was outside its array."""


class RaceError(KernelError):
    """Two units touched the same memory, one of them writing, with nothing to order them."""


class DeadlockError(KernelError):
    """Units wait for something that can never happen."""
