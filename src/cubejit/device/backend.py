"""What a backend implements: a compiler, which needs no hardware, and a device that runs its output."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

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


class Compiler(ABC):
    target: Target

    @abstractmethod
    def generate(self, program: Program) -> Source:
        """Runs the passes on a traced program, which it may change, and prints the result."""

    @abstractmethod
    def assemble(self, source: Source) -> bytes:
        """Makes the binary. It depends only on `text` and `options`, so it is cached under them."""


class Executable(ABC):
    """A loaded kernel. Dropping the last reference unloads it. Threads may share it."""

    @abstractmethod
    def launch(self, grid: Sequence[int], args: Sequence[int | float], stream: int) -> None:
        """Runs a grid of any size but zero: three cube counts, or an extent for each axis.

        `args` follow `program.params`: a buffer's address, a storage float's bits, or a number.
        """

    def record(
        self, tape: Tape, program: Program, grid: Sequence[Int], words: Sequence[Int], stream: Int
    ) -> None:
        """Launches with each parameter's bits in the low end of a word; f32 has those of a double.

        A backend whose launch is a C call overrides this to make it through `tape`, so that it can be replayed.
        """
        tape.replayable = False
        numbers = [_number(param, peek(word)) for param, word in zip(program.params, words, strict=True)]
        self.launch([peek(count) for count in grid], numbers, peek(stream))


def _number(param: Buffer | Parameter, word: int) -> int | float:
    if isinstance(param, Buffer):
        return word
    dtype = dtypes.f64 if param.value.dtype is dtypes.f32 else param.value.dtype
    number: int | float = np.array([word], np.int64).view(dtype.carrier)[0].item()
    return number
