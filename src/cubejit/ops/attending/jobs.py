"""What a path's kernel is given, and how results are joined if it split the keys."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cubejit as cj
from cubejit.ops.attending.problem import Problem
from cubejit.ops.attending.schedule import Schedule, Task
from cubejit.ops.attending.softmax import Row, Scoring
from cubejit.ops.parts.scheduler import unravel
from cubejit.ops.parts.sizes import power_above, power_below
from cubejit.ops.parts.teams import combined

_SIDE_BY_SIDE = 32  # elements of the result that a cube joins
_PARTS_EACH = 8  # that a unit then adds up, at best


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
    if schedule.batches is None:
        yield Job(*operands, problem.out, None, *rest)
        return
    splits = cj.div_ceil(problem.keys, int(schedule.keys_each))
    rows = splits * problem.batches, problem.queries
    scratch = [problem.out.device.empty((*rows, n), problem.sum_type) for n in (problem.value_size, 2)]
    yield Job(*operands, scratch[0], scratch[1], *rest)
    parts, stats = (x.reshape(splits, *problem.batch, *x.shape[1:]) for x in scratch)
    wanted = power_above(cj.div_ceil(splits, _PARTS_EACH))
    units = min(wanted * _SIDE_BY_SIDE, power_below(problem.target.max_cube_units))
    _join[cj.div_ceil(problem.out.size, _SIDE_BY_SIDE), units](parts, stats, problem.scoring, problem.out)


@cj.kernel(checked=False)
def _join(parts: cj.Tensor, stats: cj.Tensor, scoring: Scoring, out: cj.Tensor) -> None:
    """A part counts as `total` keys, with its peak for a score and its result for a value."""
    team, (rank, lane) = cj.CUBE_DIM // _SIDE_BY_SIDE, divmod(cj.UNIT_POS, _SIDE_BY_SIDE)
    flat = cj.CUBE_POS * _SIDE_BY_SIDE + lane
    *batch, query, column = unravel(min(flat, out.size - 1), out.shape)
    peaks, totals = (stats[rank::team, *batch, query, k] for k in range(2))
    values, row = parts[rank::team, *batch, query, column], Row(scoring)
    cj.allow_next()
    cj.wait_for_previous()
    peak, weighted = row.peak, row.total
    for each in peaks:
        peak = cj.max(peak, each)
    row.admit(*combined(lambda a, b: (cj.max(a[0], b[0]),), [(peak,)], team, _SIDE_BY_SIDE)[0])
    for part in range(len(peaks)):
        weight = row.weight(peaks[part]) * totals[part]
        row.total, weighted = row.total + weight, weighted + weight * values[part]
    sums = [(row.total, weighted)]
    row.total, weighted = combined(lambda a, b: (a[0] + b[0], a[1] + b[1]), sums, team, _SIDE_BY_SIDE)[0]
    if rank == 0 and flat < out.size:
        out[*batch, query, column] = weighted * row.normaliser()
