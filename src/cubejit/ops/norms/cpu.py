"""The paths for CPUs, where units are the lanes of vectors and the cache holds the row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.norms.problem import Plan, Problem
from cubejit.ops.norms.shares import Cut, Job, Operator, Rounds, Share, cut, job_of, pairwise, process
from cubejit.ops.parts.scheduler import unravel
from cubejit.ops.parts.teams import State, combined

_BLOCK = 2048  # elements that are summed before they join the total, which keeps rounding errors small


def plan(problem: Problem) -> Plan:
    if problem.length <= 8 or (problem.is_across and problem.x.shape[-2] >= 4):
        return Solo(16)
    return Walked(1 << 18 if problem.rows >= 16 else 1 << 16, in_planes=problem.length >= 56)


@dataclass(frozen=True)
class Solo:
    """Each unit holds a very short row, or a part of a row that runs across memory."""

    span: int

    def run(self, problem: Problem) -> None:
        *outer, inner, length = problem.x.shape
        parts = cj.div_ceil(length, self.span)
        pieces = cut(length, parts, cj.div_ceil(length, parts))
        _solo.over((*outer, parts, inner))(problem.function, job_of(problem), pieces, problem.dtype)


@dataclass(frozen=True)
class Walked:
    """A plane, or each unit by itself, walks along a row once for each round."""

    span: int
    in_planes: bool

    def run(self, problem: Problem) -> None:
        grid = cj.div_ceil(problem.length, self.span), problem.rows
        launch = _walk[grid, problem.target.plane_dim] if self.in_planes else _walk.over(problem.x.shape[:-1])
        launch(problem.function, job_of(problem), self, problem.dtype)


@cj.kernel(checked=False)
def _solo(function: Any, job: Job, pieces: Cut, dtype: cj.DType) -> None:
    *outer, part, inner = cj.position()
    start, length = pieces.piece(part)
    job = job_of(job, lambda x: x[*outer, inner, start:], lambda x: x[*outer, inner])
    process(function, job, Share(function, job, pieces.has(length, 0), dtype).hold(), part, True)


@cj.kernel(checked=False)
def _walk(function: Any, job: Job, plan: cj.Const[Walked], dtype: cj.DType) -> None:
    if plan.in_planes:
        part, row = cj.CUBE_POS_X, unravel(cj.CUBE_POS_Y, job.inputs[0].shape[:-1])
        member, team = cj.UNIT_POS, cj.CUBE_DIM
    else:
        part, row, member, team = 0, cj.position(), 0, 1
    job = job_of(job, lambda x: x[*row, part * plan.span : (part + 1) * plan.span], lambda x: x[*row])
    process(function, job, _Walk(function, job, dtype, member, team), part, member == 0)


@dataclass
class _Walk(Rounds):
    function: Any
    job: Job
    dtype: cj.DType
    member: Any
    team: int

    @cj.func
    def fold(self, combine: Operator, neutral: float, terms: Callable[..., State]) -> State:
        def at(k: Any) -> State:
            found = terms(*self.function.lift(*self._read(self.job.inputs, k)))
            return tuple(cj.cast(term, self.dtype) for term in found)

        length, joined = len(self.job.inputs[0]), pairwise(combine)
        totals = nothing = (self.dtype(neutral),) * len(at(0))
        for start in range(0, length, _BLOCK):
            sums = nothing
            for k in range(start + self.member, min(start + _BLOCK, length), self.team):
                sums = joined(sums, at(k))
            totals = joined(totals, sums)
        return combined(joined, [totals], self.team)[0] if self.team > 1 else totals

    @cj.func
    def write(self, factors: State) -> None:
        out = self.job.out
        for k in range(self.member, len(out), self.team):
            value = self.function.apply(factors, *self._read((*self.job.inputs, *self.job.weights), k))
            out[k] = cj.cast(value, out.dtype)

    def _read(self, lines: tuple[Any, ...], k: Any) -> list[Any]:
        return [None if x is None else cj.cast(x[k], self.dtype) for x in lines]
