"""Products on mma.sync, for GPUs from sm_80 on and for f64 on Hopper. This file chooses the tiles."""

from dataclasses import dataclass, replace

import cubejit as cj
from cubejit.ops.parts import packing
from cubejit.ops.products.ampere_kernel import DEPTH_BYTES, Tiling, product
from cubejit.ops.products.problem import Candidate, Problem
from cubejit.ops.products.registers import (
    VECTOR_BYTES,
    Parts,
    as_matrix,
    div_ceil,
    is_turned,
    vector_width,
)

_KERNEL = cj.kernel(product, checked=False)
_TIMED = 3
_LEAST_STEPS = 4  # in a part of k
_MOST_REGISTERS = 128  # that a unit gives to sums

TILINGS = (
    Tiling(128, 256, 64, 64),
    Tiling(128, 128, 64, 64),
    Tiling(64, 128, 32, 64),
    Tiling(128, 64, 64, 32),
    Tiling(64, 64, 32, 32),
    Tiling(32, 64, 32, 32, stages=4),
    Tiling(64, 32, 32, 32, stages=4),
    Tiling(32, 32, 16, 16, stages=4),
)


def can_run(problem: Problem) -> bool:
    a, b = (_multiplied_as(x.dtype, problem) for x in (problem.a, problem.b))
    tiles = problem.batches * div_ceil(problem.m, 32) * div_ceil(problem.n, 32)
    fits = max(problem.m, problem.n, problem.k, tiles) < 2**31 - 1024
    return fits and all(problem.target.has(f"mma.{dtype}") for dtype in (a, b))


def suits(problem: Problem) -> bool:
    """Unless padded copies of the operands would not pay, or be larger than the operands and the result."""
    room = sum(packing.unbroadcast(x).nbytes for x in (problem.a, problem.b, problem.out))
    return _copied_bytes(problem) <= (0 if problem.is_too_small_to_copy else room)


def candidates(problem: Problem) -> list[Candidate]:
    fitting = [
        Ampere(tiling)
        for tiling in TILINGS
        if tiling.shared_bytes(problem.sum_type) <= problem.target.shared_bytes
        and tiling.rows * tiling.columns * problem.sum_type.size <= 32 * 4 * _MOST_REGISTERS
    ]
    every = dict.fromkeys(way for each in fitting for way in (each, each.split_to_fill(problem)))
    return list(sorted(every, key=lambda candidate: candidate.cycles(problem))[:_TIMED])


@dataclass(frozen=True)
class Ampere:
    tiling: Tiling
    splits: int = 1  # at most

    def run(self, problem: Problem) -> None:
        tiling, steps = self.tiling, self._steps(problem)
        depth = DEPTH_BYTES // problem.a.dtype.size
        parts = Parts(problem, steps, self.splits, _copied_bytes(problem))
        a, b = (
            replace(
                as_matrix(_readable(x).view(_multiplied_as(x.dtype, problem)), (width, depth)), whole=False
            )
            for x, width in ((problem.a, tiling.m), (problem.b.mT, tiling.n))
        )
        out = as_matrix(
            parts.out, (tiling.m, tiling.n), VECTOR_BYTES // problem.sum_type.size, may_turn=False
        )
        launch = _KERNEL[self._tiles(problem) * parts.count, 32 * tiling.planes]
        launch(a, b, out, parts.epilogue, (steps, parts.steps_each), tiling)
        parts.finish()

    def _steps(self, problem: Problem) -> int:
        return div_ceil(problem.k * problem.a.dtype.size, DEPTH_BYTES)

    def _tiles(self, problem: Problem) -> int:
        return problem.batches * div_ceil(problem.m, self.tiling.m) * div_ceil(problem.n, self.tiling.n)

    def split_to_fill(self, problem: Problem) -> "Ampere":
        wanted = 8 * problem.target.processors // (self._tiles(problem) * self.tiling.planes)
        return replace(self, splits=max(1, min(wanted, self._steps(problem) // _LEAST_STEPS)))

    def cycles(self, problem: Problem) -> float:
        """An estimate, which only has to put the fastest among the first few."""
        tiling = self.tiling
        cubes = div_ceil(self._tiles(problem) * self.splits, problem.target.processors)
        multiplying = tiling.m * tiling.n / (7.5 if problem.a.dtype is cj.f64 else 15.5)
        step = (multiplying**6 + (2.8 * (tiling.m + tiling.n)) ** 6) ** (1 / 6)  # or else loading
        idling = max(1, 4 / (cubes * tiling.planes)) * (1.2 if cubes * tiling.planes < 8 else 1)
        adding_up = 5000 + problem.out.size * self.splits * problem.sum_type.size / 1000
        length = self._steps(problem) / self.splits + 2
        return float(cubes * length * step * idling + adding_up * (self.splits > 1))


def _multiplied_as(dtype: cj.DType, problem: Problem) -> cj.DType:
    """The matrix units ignore the lowest bits of an f32 that passes for a tf32."""
    return cj.tf32 if dtype is cj.f32 and problem.tf32 else dtype


def _to_copy(x: cj.Array) -> cj.Array | None:
    """Given (*batch, m or n, k): what must be copied, if anything, with its contiguous axis to be last.

    ldmatrix cannot transpose bytes, and narrow copies are slow.
    """
    x = packing.unbroadcast(x)
    oriented = x.mT if is_turned(x) and x.dtype.size > 1 else x
    is_wide = oriented.steps[-1] == 1 and vector_width(oriented) * x.dtype.size >= 8
    return None if is_wide else oriented


def _readable(x: cj.Array) -> cj.Array:
    """`x`, or a copy that may be longer by zeros."""
    if (source := _to_copy(x)) is None:
        return x
    copy = packing.copied(source)
    copy = copy if source.strides[-2:] == x.strides[-2:] else copy.mT
    return copy.broadcast_to((*x.shape[:-2], *copy.shape[-2:]))


def _copied_bytes(problem: Problem) -> int:
    return sum(packing.copied_bytes(x) for x in map(_to_copy, (problem.a, problem.b.mT)) if x is not None)
