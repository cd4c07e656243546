"""The path for GPUs. A team of units holds a row in registers: part of a plane, a cube or a cluster."""

import functools
from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.norms.problem import Problem, is_broadcast
from cubejit.ops.norms.shares import Cut, Job, Operator, Share, cut, job_of, pairwise, process
from cubejit.ops.parts.scheduler import unravel
from cubejit.ops.parts.staging import Dense, Stage, dense
from cubejit.ops.parts.teams import State, combined, combined_in_cluster


@dataclass(frozen=True)
class Held:
    lanes: int  # of an item
    items: int  # that a unit holds
    team: int  # the units of a cube that share a row
    units: int
    cluster: int = 1
    is_across: bool = False
    spacing: int = 1  # between the units of a team
    turns: int = 0  # if the cube's rows pass through shared memory: how many each team takes
    registers: int | None = None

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
        inner = batch[-1] if self.is_across else 1
        height = self.seats * self.turns // inner * inner or self.seats
        batch[-1] //= self.lanes // self.along
        rows = problem.rows * self.along // self.lanes
        job = job_of(problem, self._elements, self._turned if self.is_across else lambda x: x)
        parts, length = cj.div_ceil(length, self.span), length // self.along
        pieces = cut(length, parts * self.cluster, self.items, self.team)
        grid = _Grid(tuple(batch), rows, length, height, pieces)
        cubes = cj.div_ceil(rows, height) * self.cluster, parts
        _kernel(self.cluster, self.registers)[cubes, self.units](
            problem.function, job, grid, self, problem.dtype
        )

    def _elements(self, x: cj.Array) -> Any:
        return dense(x.mT if self.is_across else x) if self.turns and not is_broadcast(x) else self._turned(x)

    def _turned(self, x: cj.Array) -> Any:
        """With the axis of the lanes last. An array that is the same in all lanes gives scalars."""
        x = x.mT if self.is_across else x
        return cj.vectorized(x, self.lanes) if self.lanes > 1 and x.steps[-1] else x[..., :: self.lanes]


@cj.struct(frozen=True)
class _Grid:
    """Sizes in items."""

    batch: tuple[int, ...]
    rows: int
    length: int
    height: int  # the rows of a cube
    cut: Cut


@functools.cache
def _kernel(cluster: int, registers: int | None) -> cj.Kernel:
    return cj.kernel(_rows, checked=False, cluster=cluster, max_registers=registers)


def _rows(function: Any, job: Job, grid: _Grid, plan: cj.Const[Held], dtype: cj.DType) -> None:
    block, part = cj.CUBE_POS_X // plan.cluster, cj.CUBE_POS_Y
    if job.known:  # backwards, since the cache still has what was read last
        block, part = cj.CUBE_COUNT_X // plan.cluster - 1 - block, cj.CUBE_COUNT_Y - 1 - part
    is_alone = plan.seats == 1 and plan.turns <= 1
    top = block if is_alone else block * grid.height
    height = 1 if is_alone else cj.i32(min(grid.height, grid.rows - top))
    start, length = grid.cut.piece(part * plan.cluster + cj.cluster_rank())
    group, member = divmod(cj.UNIT_POS // plan.spacing, plan.team)
    seat = 0 if plan.seats == 1 else group * plan.spacing + cj.UNIT_POS % plan.spacing
    inner = grid.batch[-1] if plan.is_across else 1
    cj.wait_for_previous()

    def staged(x: Any) -> Any:
        if not isinstance(x, Dense):
            return x
        first = top * grid.length + start * inner
        last = first + (height - inner) * grid.length + length * inner
        return Stage(x, first, last, plan.units * plan.items * plan.turns)

    def take(row: Any) -> None:
        position = unravel(top + min(row, height - 1), grid.batch)

        def line(x: Any) -> Any:
            return x[*position[:-1], :, position[-1]] if plan.is_across else x[*position]

        def own(x: Any) -> Any:
            if not isinstance(x, Stage):
                return line(x)[start + member :: plan.team]
            slab, column = divmod(min(row, height - 1), inner)
            return x.run[(slab * grid.length + member) * inner + column :: plan.team * inner]

        mine = job_of(job, own, line)
        items = grid.cut.has(length, member)
        team = functools.partial(_among_team, plan)
        share = Share(function, mine, items, dtype, row < height, plan.lanes, plan.is_across, team)
        if plan.cluster > 1:
            cj.sync_cluster(publish=False)  # the others must have started
        process(function, mine, share, part, row < height and member + cj.cluster_rank() == 0)

    job = job_of(job, staged)
    if not plan.turns:
        take(seat)
        return
    for x in job.inputs:
        if isinstance(x, Stage):
            x.load()
    cj.wait_copies()
    cj.sync_cube()
    for turn in range(plan.turns):
        take(turn * plan.seats + seat)
    if job.out is not None:
        cj.sync_cube()
        job.out.store()


def _among_team(plan: Held, combine: Operator, totals: State) -> State:
    lanes = plan.lanes // plan.along
    states = [tuple(total[k] for total in totals) for k in range(lanes)] if lanes > 1 else [totals]
    states = combined(pairwise(combine), states, plan.team, plan.spacing)
    if plan.cluster > 1:
        states = combined_in_cluster(pairwise(combine), states, plan.team, plan.spacing)
    return tuple(cj.vector(*each) for each in zip(*states, strict=True)) if lanes > 1 else states[0]


_BYTES = 16


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def plan(problem: Problem) -> Held:
    target, is_across = problem.target, problem.is_across
    streams = [x.mT if is_across else x for x in problem.streams]
    lanes = min(8, _BYTES // min(x.dtype.size for x in streams or [problem.x]))
    if not all(_has_vectors(x, lanes) for x in streams or [problem.x.mT if is_across else problem.x]):
        lanes = 1
    along = 1 if is_across else lanes
    length = problem.length // along
    spacing = min(_power_of_two(problem.x.shape[-2] // lanes), 32 // lanes) if is_across else 1
    units = min(256, target.max_cube_units)
    team = min(_power_of_two(cj.div_ceil(length, 32 // lanes)), units // spacing)
    cluster = _power_of_two(cj.div_ceil(length, team * 64 // lanes))
    if cluster > (8 if target.has("cluster") else 1):
        return Held(lanes, 32 // lanes, team, units, 1, is_across, spacing)
    return Held(lanes, cj.div_ceil(length, team * cluster), team, units, cluster, is_across, spacing)


def _has_vectors(x: cj.Array, lanes: int) -> bool:
    *outer, step = x.steps
    is_aligned = x.alignment == _BYTES and not any(step * x.dtype.size % _BYTES for step in outer)
    return step == 1 and is_aligned and x.shape[-1] % lanes == 0
