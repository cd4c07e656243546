"""Products on `cj.mma`: for AMD, for NVIDIA from sm_80 on, and for f64 on Hopper. This chooses the tiles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import cubejit as cj
from cubejit.ops.parts import packing
from cubejit.ops.parts.sizes import VECTOR_BYTES
from cubejit.ops.products.multistage_kernel import DEPTH_BYTES, MatrixOperand, Operand, Tiling, product
from cubejit.ops.products.problem import Problem
from cubejit.ops.products.registers import (
    Matrix,
    Parts,
    as_matrix,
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
    tiles = problem.batches * cj.div_ceil(problem.m, 32) * cj.div_ceil(problem.n, 32)
    fits = max(problem.m, problem.n, problem.k, tiles) < 2**31 - 1024
    return fits and all(problem.target.has(f"mma.{dtype}") for dtype in (a, b))


def suits(problem: Problem) -> bool:
    """Unless padded copies of the operands would not pay, or be larger than the operands and the result."""
    room = sum(packing.unbroadcast(x).nbytes for x in (problem.a, problem.b, problem.out))
    return _copied_bytes(problem) <= (0 if problem.is_too_small_to_copy else room)


def candidates(problem: Problem) -> list["Multistage"]:
    target = problem.target
    # Where copies are not asynchronous, further stages hide nothing.
    tilings = TILINGS if target.has("barrier") else [replace(tiling, stages=2) for tiling in TILINGS]
    fitting = [
        Multistage(tiling)
        for tiling in tilings
        if tiling.shared_bytes(problem.sum_type) <= target.shared_bytes
        and tiling.rows * tiling.columns * problem.sum_type.size <= target.plane_dim * 4 * _MOST_REGISTERS
    ]
    every = dict.fromkeys(way for each in fitting for way in (each, each.split_to_fill(problem)))
    return sorted(every, key=lambda candidate: candidate.cycles(problem))[:_TIMED]


@dataclass(frozen=True)
class Multistage:
    tiling: Tiling
    splits: int = 1  # at most

    def run(self, problem: Problem) -> None:
        with packing.Copies() as copies:
            operands = [_operand(x, problem, copies) for x in (problem.a, problem.b.mT)]
        self.multiply(problem, operands, as_matrix, _copied_bytes(problem))

    def multiply(
        self,
        problem: Problem,
        operands: Sequence[Operand],
        as_result: Callable[..., Matrix],
        copied_bytes: int,
    ) -> None:
        """The operands are m x k and n x k. `as_result` is like `as_matrix`."""
        tiling, steps = self.tiling, self._steps(problem)
        parts = Parts(problem, steps, self.splits, copied_bytes)
        is_split, lanes = parts.count > 1, VECTOR_BYTES // problem.sum_type.size
        _KERNEL[self._tiles(problem) * parts.count, problem.target.plane_dim * tiling.planes](
            *operands,
            as_result(parts.out, (tiling.m, tiling.n), lanes, may_turn=False),
            parts.epilogue,
            (*[parts.count] * is_split, *problem.batch, problem.m, problem.n),
            cj.i32(steps),
            cj.i32(parts.steps_each) if is_split else None,
            tiling,
        )
        parts.finish()

    def _steps(self, problem: Problem) -> int:
        return cj.div_ceil(problem.k * problem.a.dtype.size, DEPTH_BYTES)

    def _tiles(self, problem: Problem) -> int:
        return problem.batches * cj.div_ceil(problem.m, self.tiling.m) * cj.div_ceil(problem.n, self.tiling.n)

    def split_to_fill(self, problem: Problem) -> "Multistage":
        wanted = 8 * problem.target.processors // (self._tiles(problem) * self.tiling.planes)
        return replace(self, splits=max(1, min(wanted, self._steps(problem) // _LEAST_STEPS)))

    def cycles(self, problem: Problem) -> float:
        """An estimate, which only has to put the fastest among the first few."""
        tiling = self.tiling
        cubes = cj.div_ceil(self._tiles(problem) * self.splits, problem.target.processors)
        multiplying = tiling.m * tiling.n / (7.5 if problem.a.dtype is cj.f64 else 15.5)
        step = (multiplying**6 + (2.8 * (tiling.m + tiling.n)) ** 6) ** (1 / 6)  # or else loading
        idling = max(1, 4 / (cubes * tiling.planes)) * (1.2 if cubes * tiling.planes < 8 else 1)
        adding_up = 5000 + problem.out.size * self.splits * problem.sum_type.size / 1000
        length = self._steps(problem) / self.splits + 2
        return float(cubes * length * step * idling + adding_up * (self.splits > 1))


def _multiplied_as(dtype: cj.DType, problem: Problem) -> cj.DType:
    """The matrix units ignore the lowest bits of an f32 that passes for a tf32."""
    return cj.tf32 if dtype is cj.f32 and problem.tf32 else dtype


def _stored(x: cj.Array) -> tuple[cj.Array, bool]:
    """Given (*batch, m or n, k): the array as shared memory is to hold it, and whether that is turned."""
    turned = is_turned(x) and x.dtype.size > 1  # ldmatrix cannot transpose bytes
    return packing.unbroadcast(x.mT if turned else x), turned


def _is_narrow(x: cj.Array) -> bool:
    """Whether cp.async would be too slow on it, so that it is copied and padded with zeros first."""
    return x.steps[-1] != 1 or vector_width(x) * x.dtype.size < 8


def _operand(x: cj.Array, problem: Problem, copies: packing.Copies) -> MatrixOperand:
    stored, turned = _stored(x)
    stored = copies.copied(stored) if _is_narrow(stored) else stored
    stored = stored.broadcast_to((*x.shape[:-2], *stored.shape[-2:])).view(_multiplied_as(x.dtype, problem))
    return MatrixOperand(cj.vectorized(stored, vector_width(stored)), turned)


def _copied_bytes(problem: Problem) -> int:
    return sum(packing.copied_bytes(x) for x, _ in map(_stored, (problem.a, problem.b.mT)) if _is_narrow(x))
