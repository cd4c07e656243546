"""Attention in which each unit has one query to itself: for CPUs, and wherever shared memory is scarce.

On a CPU a cube's units are the lanes of a few vector registers, so the softmax never crosses lanes, and keys
and values are read as they lie, one number for all lanes.
"""

import math
from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.attending.jobs import Job, job_for
from cubejit.ops.attending.problem import LARGEST_HEAD, Problem
from cubejit.ops.attending.schedule import Schedule, splits_to_fill
from cubejit.ops.attending.softmax import Row, keys_seen, only_if
from cubejit.ops.parts.sizes import power_above

_KEYS = 96  # in a block
_LEAST_PART = 512  # of the keys


@dataclass(frozen=True)
class Solo:
    units: int
    sums: int  # that a unit has in registers
    splits: int = 1

    def run(self, problem: Problem) -> None:
        schedule = Schedule.of(problem, (self.units, _KEYS), self.splits, problem.target.processors, False)
        with job_for(problem, schedule) as job:
            _attend[int(schedule.takers), self.units](job, self.sums)


def plan(problem: Problem) -> Solo:
    target = problem.target
    lanes = target.vector_bytes // problem.sum_type.size or target.plane_dim
    registers = min(max(1, target.vector_registers // 8), power_above(cj.div_ceil(problem.queries, lanes)))
    units = lanes * registers
    return Solo(
        units, 8 if registers == 1 else 6, splits_to_fill(problem, units, target.processors, _LEAST_PART)
    )


@cj.kernel(checked=False)
def _attend(job: Job, count: cj.Const[int]) -> None:
    q, k, v, mask, scoring, schedule = job.q, job.k, job.v, job.mask, job.scoring, job.schedule
    task, row, dtype = schedule[0], Row(scoring), scoring.rate.dtype
    number = task.top + cj.UNIT_POS
    query = min(number, q.shape[-2] - 1)
    own, scores = cj.local(LARGEST_HEAD, dtype)[: q.shape[-1]], cj.local(_KEYS + count, dtype)
    sums = cj.local(LARGEST_HEAD + count, dtype)
    for d in range(len(own)):
        own[d] = q[*task.batch, query, d]
    for d in range(v.shape[-1] + count):
        sums[d] = 0
    seen = keys_seen(number, task.last, schedule.causal)
    for left in range(task.first, task.last, _KEYS):
        block = slice(left, min(left + _KEYS, task.last))
        keys, peak = _as_sums(k[*task.batch, block], dtype), dtype(-math.inf)
        for first in range(0, len(keys), count):
            for n, product in enumerate(_products(keys, first, count, own)):
                key = left + first + n
                given = None if mask is None else mask[*task.batch, query, min(key, task.last - 1)]
                scores[first + n] = score = only_if(key < seen, scoring.score(product, given))
                peak = max(peak, score)
        factor, total = row.admit(peak), dtype(0)
        for n in range(len(keys)):
            scores[n] = weight = row.weight(scores[n])
            total += weight
        row.total += total
        columns = _as_sums(v[*task.batch, block], dtype).T
        for first in range(0, len(columns), count):
            for n, product in enumerate(_products(columns, first, count, scores[: len(keys)])):
                sums[first + n] = cj.fma(sums[first + n], factor, product)
    job.note(task, number, row)
    if number == query:
        normaliser = row.normaliser()
        for d in range(v.shape[-1]):
            job.out[*task.place, query, d] = sums[d] * normaliser


@cj.func
def _products(matrix: Any, first: Any, count: int, vector: Any) -> list[Any]:
    """`matrix[first : first + count] @ vector`. Past the end, the last row stands in."""
    rows = [matrix[min(first + n, len(matrix) - 1)] for n in range(count)]
    totals = [vector.dtype(0)] * count
    for k in range(len(vector)):
        totals[:] = [cj.fma(vector.dtype(at[k]), vector[k], x) for at, x in zip(rows, totals, strict=True)]
    return totals


@cj.func
def _as_sums(block: Any, dtype: cj.DType) -> Any:
    """A CPU converts a block once, by vectors."""
    if block.dtype is dtype or not cj.target().vector_bytes:
        return block
    copy = cj.shared((_KEYS, LARGEST_HEAD + 16), dtype, align=64)[: len(block), : block.shape[1]]
    cj.sync_cube()
    for i in range(len(block)):
        for j in range(cj.UNIT_POS, block.shape[1], cj.CUBE_DIM):
            copy[i, j] = block[i, j]
    cj.sync_cube()
    return copy
