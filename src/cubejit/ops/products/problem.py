"""A matrix product in the one form that every path takes."""

import math
from dataclasses import dataclass
from typing import Protocol

import cubejit as cj
from cubejit.ops.parts.epilogues import Epilogue


@dataclass(frozen=True)
class Problem:
    """out = epilogue(a @ b). No size is 0, and `out` overlaps nothing that is read.

    All three have the same batch axes, merged into as few as possible (often none); a broadcast one has
    stride 0. `a` and `b` have any strides and alignment. The rows of `out` are its longer stride.
    """

    a: cj.Array  # (*batch, m, k)
    b: cj.Array  # (*batch, k, n)
    out: cj.Array  # (*batch, m, n)
    epilogue: Epilogue
    tf32: bool = False  # whether f32 operands may be rounded to tf32

    @property
    def m(self) -> int:
        return self.out.shape[-2]

    @property
    def n(self) -> int:
        return self.out.shape[-1]

    @property
    def k(self) -> int:
        return self.a.shape[-1]

    @property
    def batches(self) -> int:
        return math.prod(self.out.shape[:-2])

    @property
    def sum_type(self) -> cj.DType:
        return cj.i32 if self.a.dtype.is_integer else cj.f64 if self.a.dtype is cj.f64 else cj.f32

    @property
    def is_too_small_to_copy(self) -> bool:
        """Whether plain arithmetic is done before a launch that aligns the operands would be."""
        return self.k <= 128 and self.batches * self.m * self.n * self.k < 60_000_000

    @property
    def target(self) -> cj.Target:
        return self.out.device.target


class Candidate(Protocol):
    """One way to compute a product: a frozen dataclass, whose repr names it in the tuner's records.

    It is right for every problem that its path `can_run`, whatever the sizes.
    """

    def run(self, problem: Problem) -> None: ...


class Path(Protocol):
    """A module of this package."""

    def can_run(self, problem: Problem) -> bool:
        """Whether the types and the target allow it."""

    def suits(self, problem: Problem) -> bool:
        """Whether it is the path to use, given that none before it in the list was."""

    def candidates(self, problem: Problem) -> list[Candidate]:
        """The few that are worth timing, the likeliest first."""
