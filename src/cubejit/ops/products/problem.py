"""A matrix product in the one form that every path takes."""

import math
from dataclasses import dataclass

import cubejit as cj
from cubejit.ops.choosing import Way
from cubejit.ops.parts.epilogues import Epilogue
from cubejit.ops.parts.packing import unbroadcast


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
    def batch(self) -> tuple[int, ...]:
        return self.out.shape[:-2]

    @property
    def batches(self) -> int:
        return math.prod(self.batch)

    @property
    def room(self) -> int:
        """The bytes of scratch memory that a path may take: as many as the operands and the result have."""
        return sum(unbroadcast(x).nbytes for x in (self.a, self.b, self.out))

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


Candidate = Way[Problem]
