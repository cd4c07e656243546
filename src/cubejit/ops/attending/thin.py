"""Attention for a few queries on a CPU: a plane's lanes lie along a key, which is read as it is in memory."""

import functools
import operator
from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.attending.jobs import Job, job_for
from cubejit.ops.attending.planes import Block, sweep
from cubejit.ops.attending.problem import Problem
from cubejit.ops.attending.schedule import Schedule, splits_to_fill

_MOST_QUERIES = 4
_LEAST_PART = 512  # of the keys


@dataclass(frozen=True)
class Thin:
    height: int
    splits: int = 1

    def run(self, problem: Problem) -> None:
        target = problem.target
        schedule = Schedule.of(
            problem, (self.height, target.plane_dim), self.splits, target.processors, False
        )
        with job_for(problem, schedule) as job:
            _attend[int(schedule.takers), target.plane_dim](job, problem.padded_sizes)


def plan(problem: Problem) -> Thin | None:
    if not problem.target.vector_bytes or problem.queries > _MOST_QUERIES:
        return None
    return Thin(
        problem.queries, splits_to_fill(problem, problem.queries, problem.target.processors, _LEAST_PART)
    )


@cj.kernel(checked=False)
def _attend(job: Job, sizes: cj.Const[tuple[int, int]]) -> None:
    task, height, dtype, lanes = job.schedule[0], job.schedule.height, job.scoring.rate.dtype, cj.PLANE_DIM
    scores, sums = (Block((height, cj.div_ceil(n, lanes) * lanes), dtype, lanes) for n in (lanes, sizes[1]))

    def read(x: cj.Tensor, row: Any, size: int) -> list[Any]:
        whole, last = x[*task.batch, row], (size - 1) // lanes * lanes
        inside = [whole[first + cj.UNIT_POS] for first in range(0, last, lanes)]
        return list(map(dtype, [*inside, whole.read_checked(last + cj.UNIT_POS)]))

    queries = [read(job.q, min(task.top + i, job.q.shape[-2] - 1), sizes[0]) for i in range(height)]

    def multiply_keys(left: Any) -> None:
        for n in range(min(lanes, task.last - left)):
            key = read(job.k, left + n, sizes[0])
            dots = [functools.reduce(operator.add, map(operator.mul, query, key)) for query in queries]
            scores[:] = [
                cj.select(n == cj.UNIT_POS, cj.plane.sum(x), old) for x, old in zip(dots, scores, strict=True)
            ]

    def add_values(left: Any) -> None:
        cj.sync_plane()
        scores.store(weights, (0, 0))
        cj.sync_plane()
        for n in range(min(lanes, task.last - left)):
            sums.add([weights[i, n] for i in range(height)], read(job.v, left + n, sizes[1]))

    weights = cj.shared((height, lanes), dtype)
    sweep(job, task, scores, sums, multiply_keys, add_values)
