"""The paths for CPUs, where units are the lanes of vectors and the cache holds the row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.norms.problem import Plan, Problem
from cubejit.ops.norms.shares import Cut, Job, Operator, Rounds, Share, cut, job_of, process
from cubejit.ops.parts.scheduler import unravel
from cubejit.ops.parts.teams import State, combined

_BLOCK = 2048  # elements that are summed before they join the total, which keeps rounding errors small


@dataclass(frozen=True)
class Solo:
    """Each unit holds a short row, or a part of a row that runs across memory."""

    span: int

    def run(self, problem: Problem) -> None:
        *outer, inner, length = problem.x.shape
        parts = cj.div_ceil(length, self.span)
        job, pieces = job_of(problem, _same, _same), cut(length, parts, cj.div_ceil(length, parts))
        _solo.over((*outer, parts, inner))(problem.function, job, pieces, problem.dtype)


@dataclass(frozen=True)
class Swept:
    """A plane walks along a row, once for each round."""

    span: int

    def run(self, problem: Problem) -> None:
        parts = cj.div_ceil(problem.length, self.span)
        job, step = job_of(problem, _same, _same), min(self.span, problem.length)
        _swept[(parts, problem.rows), problem.target.plane_dim](problem.function, job, step, problem.dtype)


def plan(problem: Problem) -> Plan:
    if problem.length <= 16 or (problem.is_across and problem.x.shape[-2] >= 4):
        return Solo(16)
    return Swept(1 << 18 if problem.rows >= 16 else 1 << 16)


def _same(x: Any) -> Any:
    return x


@cj.kernel(checked=False)
def _solo(function: Any, job: Job, pieces: Cut, dtype: cj.DType) -> None:
    *outer, part, inner = cj.position()
    start, length = pieces.piece(part)
    job = job_of(job, lambda x: x[*outer, inner, start:], lambda x: x[*outer, inner])
    process(function, job, Share(function, job, pieces.has(length, 0), dtype), part, True)


@cj.kernel(checked=False)
def _swept(function: Any, job: Job, span: int, dtype: cj.DType) -> None:
    part, row = cj.CUBE_POS_X, unravel(cj.CUBE_POS_Y, job.inputs[0].shape[:-1])
    job = job_of(job, lambda x: x[*row, part * span : (part + 1) * span], lambda x: x[*row])
    process(function, job, _Walk(function, job, dtype), part, cj.UNIT_POS == 0)


@dataclass
class _Walk(Rounds):
    function: Any
    job: Job
    dtype: cj.DType

    @cj.func
    def fold(self, combine: Operator, neutral: float, terms: Callable[..., State]) -> State:
        def pairwise(a: State, b: State) -> State:
            return tuple(map(combine, a, b))

        def at(k: Any) -> State:
            found = terms(*self.function.lift(*self._read(self.job.inputs, k)))
            return tuple(cj.cast(term, self.dtype) for term in found)

        length = len(self.job.inputs[0])
        totals = nothing = (self.dtype(neutral),) * len(at(0))
        for start in range(0, length, _BLOCK):
            sums = nothing
            for k in range(start + cj.UNIT_POS, min(start + _BLOCK, length), cj.CUBE_DIM):
                sums = pairwise(sums, at(k))
            totals = pairwise(totals, sums)
        return combined(pairwise, [totals], cj.CUBE_DIM)[0]

    @cj.func
    def write(self, factors: State) -> None:
        out = self.job.out
        for k in range(cj.UNIT_POS, len(out), cj.CUBE_DIM):
            value = self.function.apply(factors, *self._read((*self.job.inputs, *self.job.weights), k))
            out[k] = cj.cast(value, out.dtype)

    def _read(self, lines: Sequence[Any], k: Any) -> list[Any]:
        return [None if x is None else cj.cast(x[k], self.dtype) for x in lines]
