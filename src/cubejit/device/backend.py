"""What a backend implements: a compiler, which needs no hardware, and a device that runs its output."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cubejit.device.tape import Int, Tape, peek
from cubejit.ir import Buffer, Parameter, Program, dtypes
from cubejit.targets import Target


@dataclass(frozen=True)
class Source:
    """Generated code. A backend's subclass adds what its device needs to launch it."""

    program: Program  # after the passes; its `params` are the traced program's, in order
    text: str
    options: tuple[str, ...]  # all else that decides the binary, the compiler's version included

    @property
    def labels(self) -> tuple[str, ...]:
        """What the binary holds for profilers, such as names and lines. It changes nothing that runs."""
        return ()


class Compiler(ABC):
    target: Target

    @abstractmethod
    def generate(self, program: Program) -> Source:
        """Runs the passes on a traced program, which it may change, and prints the result."""

    @abstractmethod
    def assemble(self, source: Source) -> bytes:
        """Makes the binary. It depends only on `text`, `options` and `labels`, and is cached under them."""


class Executable(ABC):
    """A loaded kernel. Dropping the last reference unloads it. Threads may share it."""

    @abstractmethod
    def launch(self, grid: Sequence[int], args: Sequence[int | float], stream: int) -> None:
        """Runs a grid of any size but zero: three cube counts, or an extent for each axis.

        `args` follow `program.params`: a buffer's address, a storage float's bits, or a number.
        """

    @property
    def is_replayable(self) -> bool:
        return type(self).record is not Executable.record

    def resident_cubes(self) -> int:
        """A number of cubes that the device is sure to run at the same time."""
        return 1

    def record(
        self, tape: Tape, program: Program, grid: Sequence[Int], words: Sequence[Int], stream: Int
    ) -> None:
        """Launches with each parameter's bits in the low end of a word; f32 has those of a double.

        A backend whose launch is a C call overrides this to make it through `tape`, for replays.
        """
        tape.replayable = False
        pairs = zip(program.params, words, strict=True)
        numbers: list[Any] = [np.int64(peek(word)).view(_wide(param)).item() for param, word in pairs]
        self.launch([peek(count) for count in grid], numbers, peek(stream))

    def prepare(
        self, tape: Tape, program: Program, grid: Sequence[Int], words: Sequence[Int], stream: Int
    ) -> Callable[[], None]:
        """Like `record`, but leaves the launch to the function it gives, which adds no guard to the tape."""
        return partial(self.record, tape, program, grid, words, stream)


def words_of(program: Program, args: Sequence[int | float]) -> list[int]:
    """The arguments of `Executable.launch`, as those of `Executable.record`."""
    pairs = zip(program.params, args, strict=True)
    return [int(np.array(arg, _wide(param)).view(np.int64)) for param, arg in pairs]


def _wide(param: Buffer | Parameter) -> type[np.number[Any]]:
    """How a parameter's word is to be read."""
    dtype = dtypes.u64 if isinstance(param, Buffer) else param.value.dtype
    return np.float64 if dtype in (dtypes.f32, dtypes.f64) else np.int64 if dtype.kind == "int" else np.uint64
