"""Attention on wgmma. Single units feed the copy engine, and each other warpgroup has 64 queries.

A warpgroup's blocks of keys form one stream, across all its tasks. A step starts the products with this
block's keys and with the previous block's values, and works out the softmax while the second runs. The
warpgroups start their products in turn, so that the softmax of one hides behind the products of the others.
"""

import math
from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.attending.jobs import Job
from cubejit.ops.attending.schedule import Schedule, Task
from cubejit.ops.attending.softmax import Rows, keys_seen
from cubejit.ops.parts import Pipeline, TileWriter, TmaLoader
from cubejit.ops.parts.loaders import ROW_BYTES
from cubejit.ops.parts.warpgroups import GROUP
from cubejit.ops.parts.writers import ROWS, Route

HEIGHT = 64  # queries of a warpgroup
_PLANES = HEIGHT // ROWS
_REGISTERS = {2: (24, 240), 3: (32, 160)}  # of the producers and the others, by the number of the others


@dataclass(frozen=True)
class Tiling:
    groups: int
    keys: int  # in a block
    stages: int = 2  # of keys, and of values
    q_stages: int = 1
    q_in_registers: bool = False
    cluster: int = 1
    turns: int = 2
    peel: bool = False
    late: bool = False


@cj.struct(init=False)
class _Stream:
    """Tiles of `rows` whole rows of a matrix, on their way through a ring of stages."""

    loader: TmaLoader
    pipeline: Pipeline

    def __init__(
        self, x: Any, tile: tuple[int, int], stages: int, readers: int, shared: bool = False
    ) -> None:
        (rows, columns), size = tile, x.dtype.size
        row_bytes = math.gcd(columns * size, ROW_BYTES)
        self.loader = TmaLoader(
            x, columns, stages, k_major=False, shared=shared, depth_bytes=rows * size, row_bytes=row_bytes
        )
        if cj.UNIT_POS == 0:
            cj.tma.prefetch(self.loader.map)
        self.pipeline = Pipeline(stages, readers)

    def load(self, batch: tuple[Any, ...], top: Any, left: Any = 0) -> None:
        stage, barrier = self.pipeline.acquire(self.loader.nbytes)
        self.loader.load(barrier, stage, batch, cj.i32(left), cj.i32(top))

    def read(self, stage: Any, top: Any) -> list[Any]:
        """What this lane has, as in an accumulator, of the rows that its plane has from `top` on."""
        boxes = self.loader.boxes[stage]
        piece = cj.mma.fragment("acc", (ROWS, boxes.shape[-1], 8), boxes.dtype)
        elements: list[Any] = []
        for number in cj.unroll(range(len(boxes))):
            piece.load(boxes[number].unchecked, (top + cj.PLANE_POS % _PLANES * ROWS, 0))
            elements += piece.elements()
        return elements


def attend(
    job: Job,
    sizes: cj.Const[tuple[int, int]],
    route: cj.Const[Route],
    tiling: cj.Const[Tiling],
) -> None:
    """`sizes` are those of a key and of a value, padded. A batch axis of size 1 is broadcast."""
    groups, planes = tiling.groups, tiling.groups * _PLANES
    queries = _Stream(job.q, (groups * HEIGHT, sizes[0]), tiling.q_stages, planes)
    keys = _Stream(job.k, (tiling.keys, sizes[0]), tiling.stages, planes, shared=True)
    values = _Stream(job.v, (tiling.keys, sizes[1]), tiling.stages, planes, shared=True)
    masks = None if job.mask is None else _Stream(job.mask, (HEIGHT, tiling.keys), max(2, groups), _PLANES)
    writer = TileWriter(job.out, sizes[1], planes, route)
    idle = cj.Barrier(1) if tiling.late else None
    cj.allow_next()
    cj.wait_for_previous()
    if cj.UNIT_POS // GROUP == groups:
        if groups > 1:
            cj.set_max_registers(_REGISTERS[groups][0])
        if cj.UNIT_POS_PLANE == 0:
            _produce(cj.PLANE_POS - planes, (queries, keys, values, masks), job.schedule, tiling)
    else:
        if groups > 1:
            cj.set_max_registers(_REGISTERS[groups][1])
        _consume((queries, keys, values, masks), writer, job, tiling, idle)


@cj.func
def _produce(role: Any, streams: tuple[Any, ...], schedule: Schedule, tiling: Tiling) -> None:
    """Each stream has a unit of its own, so that none waits for another."""
    queries, keys, values, masks = streams
    for number, stream in enumerate(streams):
        if stream is not None and role == number:
            for round in schedule.rounds():
                task = schedule[round]
                if stream is queries:
                    stream.load(task.batch, task.top)
                    continue
                for left in range(task.first, task.last, tiling.keys):
                    if stream is masks:
                        for group in cj.unroll(range(tiling.groups)):
                            stream.load(task.batch, task.top + group * HEIGHT, left)
                    else:
                        stream.load(task.batch, left)
            stream.pipeline.close()


@cj.func
def _consume(
    streams: tuple[Any, ...],
    writer: TileWriter,
    job: Job,
    tiling: Tiling,
    idle,
) -> None:
    queries, keys, values, masks = streams
    group, groups, dtype = cj.i32(cj.UNIT_POS // GROUP), tiling.groups, keys.loader.boxes.dtype
    own = group * HEIGHT
    scores = cj.wgmma.accumulator((HEIGHT, tiling.keys))
    sums = cj.wgmma.accumulator((HEIGHT, values.loader.width))
    weights = cj.wgmma.fragment(scores.shape, dtype)
    held = cj.wgmma.fragment((HEIGHT, keys.loader.width), dtype) if tiling.q_in_registers else None
    rows, schedule = Rows(scores, job.scoring), job.schedule
    if masks is not None:
        masks.pipeline.skip(group)
    turns = tiling.turns if groups > 1 else 0

    def await_turn() -> None:
        if turns:
            cj.sync_named(1 + group, 2 * GROUP)

    def pass_turn() -> None:
        cj.sync_named(cj.select(group == groups - 1, 1, 2 + group), 2 * GROUP, wait=False)

    def add_values(accumulate: Any) -> Any:
        stage = values.pipeline.wait()
        cj.wgmma.execute(weights, values.loader.right(stage), sums, accumulate)
        return stage

    def finish(task: Task) -> list[Any]:
        return rows.finish(lambda number, row: job.note(task, task.top + own + number, row))

    def write(task: Task, normalisers: list[Any]) -> None:
        rows.rescale(sums, normalisers)
        writer.write(sums, (*task.place, task.top + own, 0))

    if turns and group == groups - 1:
        pass_turn()
    previous, has_sums, started = schedule[0], cj.bool_(False), cj.bool_(False)
    for round in schedule.rounds():
        task = schedule[round]
        q_stage = queries.pipeline.wait()
        if held is not None:
            held[:] = queries.read(q_stage, own)
            queries.pipeline.release(q_stage)
        plain = keys_seen(task.top + own, schedule.keys, schedule.causal) - tiling.keys

        def step(
            left, is_first, has_sums, started, task=task, previous=previous, q_stage=q_stage, plain=plain
        ):
            k_stage = keys.pipeline.wait()
            await_turn()
            left_operand = held or queries.loader.boxes[q_stage, :, own : own + HEIGHT]
            cj.wgmma.execute(left_operand, keys.loader.boxes[k_stage].transpose(0, 2, 1), scores, False)
            cj.wgmma.commit()
            if turns == 1:
                pass_turn()
            v_stage = values.pipeline.stage
            if started:
                add_values(has_sums)
                cj.wgmma.commit()
                if turns == 2:
                    pass_turn()
                cj.wgmma.wait(1)
            else:
                if turns == 2:
                    pass_turn()
                cj.wgmma.wait()
            keys.pipeline.release(k_stage)
            if held is None and task.last - left <= tiling.keys:
                queries.pipeline.release(q_stage)
            normalisers = list(rows.factors)
            if is_first and started:
                normalisers = finish(previous)
            if masks is None:
                rows.score()
            else:
                stage = masks.pipeline.wait()
                rows.score(masks.read(stage, 0))
                masks.pipeline.release(stage)
                masks.pipeline.skip(groups - 1)
            if left > plain:
                rows.cut(task.top + own, left, schedule.keys, schedule.causal)
            rows.weigh()
            if tiling.late:
                idle.wait_parity(1, remote_data=False)
            cj.wgmma.wait()
            weights[:] = scores.elements()
            if started:
                values.pipeline.release(v_stage)
                if is_first:
                    write(previous, normalisers)
                elif rows.has_risen:
                    rows.rescale(sums)

        if tiling.peel:
            step(task.first, True, has_sums, started)
            has_sums = cj.bool_(False)
            for left in range(task.first + tiling.keys, task.last, tiling.keys):
                step(cj.i32(left), False, has_sums, True)
                has_sums = cj.bool_(True)
            started = cj.bool_(True)
        else:
            for left in range(task.first, task.last, tiling.keys):
                step(cj.i32(left), left == task.first, has_sums, started)
                has_sums, started = left != task.first, cj.bool_(True)
        previous = task
    if turns and group == 0:
        await_turn()
    v_stage = add_values(has_sums)
    cj.wgmma.commit()
    normalisers = finish(previous)
    cj.wgmma.wait()
    values.pipeline.release(v_stage)
    write(previous, normalisers)
    writer.close()
