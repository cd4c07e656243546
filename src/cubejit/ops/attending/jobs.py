"""What a path's kernel is given, and how results are joined if it split the keys."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cubejit as cj
from cubejit.ops.attending.problem import Problem
from cubejit.ops.attending.schedule import Schedule, Task
from cubejit.ops.attending.softmax import Row, Scoring
from cubejit.ops.parts.scheduler import unravel

_JOINERS = 128  # units in a cube


@cj.struct(frozen=True)
class Job:
    """A problem, as its cubes see it. If the keys are split, `out` has a matrix for each part."""

    q: Any
    k: Any
    v: Any
    mask: Any
    out: Any
    stats: Any  # then, the peak and the total of each of its rows
    scoring: Scoring
    schedule: Schedule

    def note(self, task: Task, query: Any, row: Row) -> None:
        if self.stats is not None:
            self.stats.write_checked((*task.place, query, 0), row.peak)
            self.stats.write_checked((*task.place, query, 1), row.total)


@contextmanager
def job_for(problem: Problem, schedule: Schedule) -> Iterator[Job]:
    """Launch a kernel on it in a `with` statement, whose end completes the problem's result."""
    operands, rest = (problem.q, problem.k, problem.v, problem.mask), (problem.scoring, schedule)
    if schedule.splits is None:
        yield Job(*operands, problem.out, None, *rest)
        return
    rows = problem.batches * int(schedule.splits.divisor), problem.queries
    scratch = [problem.out.device.empty((*rows, n), problem.sum_type) for n in (problem.value_size, 2)]
    yield Job(*operands, scratch[0], scratch[1], *rest)
    parts, stats = (x.reshape(*problem.batch, -1, *x.shape[1:]) for x in scratch)
    _join[cj.div_ceil(problem.out.size, _JOINERS), _JOINERS](parts, stats, problem.scoring, problem.out)


@cj.kernel(checked=False)
def _join(parts: cj.Tensor, stats: cj.Tensor, scoring: Scoring, out: cj.Tensor) -> None:
    """A part counts as one key, with its peak for a score and its result for a value, `total` times."""
    cj.allow_next()
    cj.wait_for_previous()
    if out.size <= cj.ABSOLUTE_POS:
        return
    *batch, query, column = unravel(cj.ABSOLUTE_POS, out.shape)
    row, total = Row(scoring), parts.dtype(0)
    for part in range(parts.shape[-3]):
        peak, count = (stats[*batch, part, query, k] for k in range(2))
        total *= row.admit(peak)
        weight = row.weight(peak) * count
        row.total += weight
        total += weight * parts[*batch, part, query, column]
    out[*batch, query, column] = total * row.normaliser()
