"""The path for GPUs. A team of units holds a row: part of a plane, a cube or a cluster."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import cubejit as cj
from cubejit.ops.norms.problem import Problem
from cubejit.ops.norms.shares import Cut, Job, Operator, Share, cut, job_of, pairwise, process
from cubejit.ops.parts.scheduler import unravel
from cubejit.ops.parts.staging import Dense, Stage, dense
from cubejit.ops.parts.teams import State, combined, combined_in_cluster

_LINE = 8  # vectors in a cache line, at whose start each piece of a row begins


@dataclass(frozen=True)
class Held:
    lanes: int  # of an item
    items: int  # that a unit holds
    team: int  # the units of a cube that share a row
    units: int
    cluster: int = 1
    is_across: bool = False  # whether the lanes of an item belong to different rows
    spacing: int = 1  # between the units of a team
    turns: int = 0  # if a cube's rows pass through shared memory as one run: the most that a team takes
    is_parked: bool = False  # whether a unit keeps its items in shared memory, rather than in registers

    @property
    def along(self) -> int:
        """The elements of one row in an item."""
        return 1 if self.is_across else self.lanes

    @property
    def span(self) -> int:
        return self.cluster * self.team * self.items * self.along

    @property
    def seats(self) -> int:
        """The teams in a cube."""
        return self.units // self.team

    def run(self, problem: Problem) -> None:
        *batch, length = problem.x.shape
        batch[-1] //= self.lanes // self.along
        rows, parts = problem.rows * self.along // self.lanes, cj.div_ceil(length, self.span)
        height = self.seats
        if self.turns:  # a run has all the rows that interleave
            inner = batch[-1] if self.is_across else 1
            turns = cj.clamp(rows // (4 * problem.target.processors * self.seats), 1, self.turns)
            height = max(self.seats * turns // inner, 1) * inner
        grain = 1 if self.is_across else min(self.team, _LINE)
        grid = _Grid(
            (tuple(batch), rows, height),
            cut(length // self.along, parts * self.cluster, self.items, self.team, grain),
            cj.FastDivmod(inner) if self.turns and self.is_across else 1,
            is_full=rows % height == height % self.seats == 0,
            is_stream=tuple(map(problem.is_stream, problem.inputs)),
            has_one_stage=problem.is_written_in_step,
        )
        job = job_of(problem, functools.partial(self._elements, problem), self._kept)
        cubes = cj.div_ceil(rows, height) * self.cluster, parts
        _kernel(self.cluster)[cubes, self.units](problem.function, job, grid, self, problem.dtype)

    def _elements(self, problem: Problem, x: cj.Array) -> Any:
        """With the axis of the lanes last, or just one row if all are the same."""
        if problem.is_stream(x) and self.turns:
            return dense(x.mT if self.is_across else x)
        if not (problem.is_stream(x) or any(x.steps[:-1])):
            return _in_vectors(x[(0,) * (x.ndim - 1)], self.along)
        return _in_vectors(x.mT if self.is_across else x, self.lanes)

    def _kept(self, x: cj.Array) -> Any:
        return _in_vectors(x.mT, self.lanes) if self.is_across else x


def _in_vectors(x: cj.Array, lanes: int) -> Any:
    """An array that is the same in all lanes gives scalars."""
    return cj.vectorized(x, lanes) if lanes > 1 and x.steps[-1] else x[..., ::lanes]


@cj.struct(frozen=True)
class _Grid:
    sizes: tuple[Any, ...]  # in items: the batch axes, the rows, and the rows of a cube
    cut: Cut
    inner: Any  # how many rows interleave in a run
    is_full: cj.Const[bool]  # whether every team has a row in every turn
    is_stream: cj.Const[tuple[bool, ...]]  # for each input
    has_one_stage: cj.Const[bool]  # whether results can take the first input's place in shared memory


@functools.cache
def _kernel(cluster: int) -> cj.Kernel:
    return cj.kernel(_rows, checked=False, cluster=cluster)


def _rows(function: Any, job: Job, grid: _Grid, plan: cj.Const[Held], dtype: cj.DType) -> None:
    (batch, rows, height), whole = grid.sizes, grid.cut.length
    block, part = cj.CUBE_POS_X // plan.cluster, cj.CUBE_POS_Y
    height = height if plan.turns else plan.seats
    top = block * height
    height = cj.i32(height if grid.is_full else min(height, rows - top))
    start, length = grid.cut.piece(part * plan.cluster + cj.cluster_rank())
    group, member = divmod(cj.UNIT_POS // plan.spacing, plan.team)
    seat = 0 if plan.seats == 1 else group * plan.spacing + cj.UNIT_POS % plan.spacing
    inner = cj.i32(batch[-1]) if plan.is_across else 1
    is_in_row = grid.cut.has(length, member)

    def take(job: Job, row: Any) -> None:
        has_row = grid.is_full or row < height
        row = row if grid.is_full else min(row, height - 1)
        position = unravel(top + row, batch)

        def line(x: Any) -> Any:
            if x.ndim == 1:
                return x
            return x[*position[:-1], :, position[-1]] if plan.is_across else x[*position]

        def own(x: Any) -> Any:
            if not isinstance(x, Stage):
                return line(x)[start + member :: plan.team]
            slab, column = divmod(cj.i32(row), grid.inner) if plan.is_across else (row, 0)
            return x.every(plan.team * inner, (slab * cj.i32(whole) + member) * inner + column)

        mine = job_of(job, own, line)
        if plan.is_parked and not plan.turns:
            places = [cj.select(has_row & each, k, -1) for k, each in enumerate(is_in_row)]
            inputs = zip(mine.inputs, grid.is_stream, strict=True)
            mine = replace(mine, inputs=tuple([_parked(x, places) if moves else x for x, moves in inputs]))
        team = functools.partial(_among_team, plan)
        share = Share(function, mine, is_in_row, dtype, has_row, plan.lanes, plan.is_across, team)
        if not plan.is_parked:
            share.hold()
        if plan.cluster > 1:
            cj.sync_cluster(publish=False)  # the others must have started
        if plan.is_parked and not plan.turns:
            cj.wait_copies()
        process(function, mine, share, part, has_row and member + cj.cluster_rank() == 0)

    cj.wait_for_previous()
    cj.allow_next()
    if not plan.turns:
        take(job, seat)
        return
    first = top * whole + start * inner
    last = first + (height - inner) * whole + length * inner
    job = _staged(job, first, last, plan.units * plan.items * plan.turns, grid.has_one_stage)
    for turn in range(0, height, plan.seats) if plan.turns > 1 else [0]:
        take(job, turn + seat)
    if job.out is not None:
        cj.sync_cube()
        job.out.store()


def _staged(job: Job, first: Any, last: Any, capacity: int, has_one_stage: bool) -> Job:
    def staged(x: Any) -> Any:
        return Stage(x, first, last, capacity) if isinstance(x, Dense) else x

    inputs = tuple(map(staged, job.inputs))
    for x in inputs:
        if isinstance(x, Stage):
            x.load()
    cj.wait_copies()
    cj.sync_cube()
    return replace(job, inputs=inputs, out=inputs[0].bound_for(job.out) if has_one_stage else staged(job.out))


def _parked(line: Any, places: list[Any]) -> Any:
    """Starts to copy a unit's items to shared memory of its own. A place of -1 gives zeros."""
    memory = cj.shared((len(places), cj.CUBE_DIM * line.vector_size), line.dtype)
    slots = cj.vectorized(memory, line.vector_size)[:, cj.UNIT_POS]
    for k, place in enumerate(places):
        cj.copy_async(line, slots, place, k)
    cj.commit_copies()
    return slots


def _among_team(plan: Held, combine: Operator, totals: State) -> State:
    lanes = plan.lanes // plan.along
    states = [tuple(total[k] for total in totals) for k in range(lanes)] if lanes > 1 else [totals]
    states = combined(pairwise(combine), states, plan.team, plan.spacing)
    if plan.cluster > 1:
        states = combined_in_cluster(pairwise(combine), states, plan.team, plan.spacing)
    return tuple(cj.vector(*each) for each in zip(*states, strict=True)) if lanes > 1 else states[0]
