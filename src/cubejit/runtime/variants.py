"""A kernel as generated for one signature, and who is told of its launches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol, TypeVar

from cubejit.device import forks
from cubejit.device.backend import Executable, Source
from cubejit.device.device import Device
from cubejit.device.tape import Int, Tape
from cubejit.errors import LaunchError, Line
from cubejit.ir import Buffer, instructions
from cubejit.runtime import cache
from cubejit.runtime.stopwatch import Stopwatch
from cubejit.targets.tensor_maps import broken_layout_rules

if TYPE_CHECKING:
    from cubejit.runtime.arguments import Arguments
    from cubejit.runtime.grids import Grid

_Value = TypeVar("_Value")


class Variant:
    def __init__(self, device: Device, source: Source, written: Sequence[int], line: Line) -> None:
        self.device = device
        self.source = source
        self.program = source.program
        self.written = written  # places among the array arguments
        self.line = line  # where the kernel is defined
        self._stopwatch = Stopwatch()
        self._maps = instructions.maps(source.program)
        self._executable: Executable | None = None
        self._loading = forks.new_lock()

    def load(self) -> Executable:
        """Compiles on first use. Variants do so apart from each other, so threads can share the work."""
        with self._loading:
            if self._executable is None:
                binary = cache.binary_for(self.device.compiler, self.source)
                self._executable = self.device.load(self.source, binary)
            return self._executable

    def prepare(
        self, tape: Tape, counts: Sequence[Int], words: Sequence[Int], stream: Int
    ) -> Callable[[], None]:
        """Puts a launch's guards on the tape, and gives the function that issues it."""
        return self._stopwatch.prepare(self, tape, counts, words, stream)

    def counts(self, grid: Grid) -> Sequence[Int]:
        return (self.load().resident_cubes(), 1, 1) if grid.counted_by else grid.counts

    def check_maps(self, arguments: Arguments) -> None:
        for map in self._maps:
            array = arguments.operands[self._buffers().index(map.buffer)]
            shape, strides = (
                [numbers[axis] for axis in map.axes] for numbers in (array.shape, array.strides)
            )
            for rule in broken_layout_rules(map.boxes, array.address, shape, strides, array.dtype.size):
                raise LaunchError(f"argument {array.name} cannot have a tensor map: {rule}")

    def _buffers(self) -> list[object]:
        return [param for param in self.program.params if isinstance(param, Buffer)]


class Watcher(Protocol):
    """Sees every launch in Python, instead of letting it be replayed."""

    def sees(self, tape: Tape, variant: Variant, grid: Grid, arguments: Arguments) -> bool:
        """Says whether the launch is to run."""


watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def holding(variable: ContextVar[_Value], value: _Value) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
