"""Attention on wgmma. Single units feed the copy engine, and each other warpgroup has 64 queries.

A warpgroup's blocks of keys form one stream, across all its tasks. A step starts the products with this
block's keys and with the previous block's values, and works out the softmax while the second runs. The
warpgroups start their products in turn, so that the softmax of one hides behind the products of the others.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import cubejit as cj
from cubejit.ops.attending.jobs import Job
from cubejit.ops.attending.schedule import Schedule, Task
from cubejit.ops.attending.softmax import Rows
from cubejit.ops.parts import Pipeline, TileWriter, TmaLoader
from cubejit.ops.parts.loaders import ROW_BYTES
from cubejit.ops.parts.warpgroups import GROUP
from cubejit.ops.parts.writers import ROWS, Route

HEIGHT = 64  # queries of a warpgroup
STAGES = 2  # of keys, and of values
_PLANES = HEIGHT // ROWS
# Of a producing and a consuming unit, by the number of consuming warpgroups. With one, two cubes can share
# a processor.
REGISTERS = {1: (24, 232), 2: (24, 240), 3: (32, 160)}


@dataclass(frozen=True)
class Tiling:
    groups: int
    keys: int  # in a block
    q_stages: int = 1
    q_in_registers: bool = False

    @property
    def mask_stages(self) -> int:
        """Each belongs to one warpgroup."""
        return max(2, self.groups)


def mask_tile(mask: Any, tiling: Tiling) -> tuple[int, int]:
    """What a warpgroup gets for a block. A mask's only row, which is then static, serves all queries."""
    is_one_row = cj.is_const(mask.shape[-2]) and mask.shape[-2] == 1
    return (1, max(tiling.keys, ROW_BYTES // mask.dtype.size)) if is_one_row else (HEIGHT, tiling.keys)


@cj.struct(init=False)
class _Stream:
    """Tiles of `rows` whole rows of a matrix, on their way through a ring of stages."""

    loader: TmaLoader
    pipeline: Pipeline

    def __init__(self, x: Any, tile: tuple[int, int], stages: int, readers: int) -> None:
        (rows, columns), size = tile, x.dtype.size
        row_bytes = math.gcd(columns * size, ROW_BYTES)
        self.loader = TmaLoader(
            x, columns, stages, k_major=False, depth_bytes=rows * size, row_bytes=row_bytes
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

    def read_row(self, stage: Any, like: cj.Fragment) -> list[Any]:
        """The same, if the tile is one row that stands for all."""
        pairs = cj.vectorized(self.loader.boxes[stage, :, 0], 2)
        places = [divmod(like.offset(e)[1] // 2, pairs.shape[1]) for e in range(0, len(like), 2)]
        return [x for box, place in places for x in pairs[box, place + like.coords(0)[1] // 2]]


class _Streams(NamedTuple):
    queries: _Stream
    keys: _Stream
    values: _Stream
    masks: _Stream | None


def attend(
    job: Job, sizes: cj.Const[tuple[int, int]], route: cj.Const[Route], tiling: cj.Const[Tiling]
) -> None:
    """`sizes` are those of a key and of a value, padded. A batch axis of size 1 is broadcast."""
    groups, planes = tiling.groups, tiling.groups * _PLANES
    streams = _Streams(
        _Stream(job.q, (groups * HEIGHT, sizes[0]), tiling.q_stages, planes),
        _Stream(job.k, (tiling.keys, sizes[0]), STAGES, planes),
        _Stream(job.v, (tiling.keys, sizes[1]), STAGES, planes),
        None
        if job.mask is None
        else _Stream(job.mask, mask_tile(job.mask, tiling), tiling.mask_stages, _PLANES),
    )
    writer = TileWriter(job.out, sizes[1], planes, route)
    cj.allow_next()
    cj.wait_for_previous()
    if groups == cj.UNIT_POS // GROUP:
        cj.set_max_registers(REGISTERS[groups][0])
        if cj.UNIT_POS_PLANE == 0:
            _produce(cj.PLANE_POS - planes, streams, job.schedule, tiling)
    else:
        cj.set_max_registers(REGISTERS[groups][1])
        _Consumer(job, streams, writer, tiling).run()


@cj.func
def _produce(role: Any, streams: _Streams, schedule: Schedule, tiling: Tiling) -> None:
    """Each stream has a unit of its own, so that none waits for another."""
    for number, stream in enumerate(streams):
        if stream is not None and role == number:
            for round in schedule.rounds():
                task = schedule[round]
                if stream is streams.queries:
                    stream.load(task.batch, task.top)
                    continue
                for left in range(task.first, task.last, tiling.keys):
                    if stream is streams.masks:
                        for group in cj.unroll(range(tiling.groups)):
                            top = task.top + group * HEIGHT if stream.loader.depth > 1 else 0
                            stream.load(task.batch, top, left)
                    else:
                        stream.load(task.batch, left)


@cj.struct(init=False)
class _Consumer:
    """A warpgroup that has queries."""

    job: Job
    streams: _Streams
    writer: TileWriter
    tiling: cj.Const[Tiling]
    group: Any
    held: Any  # its queries, if they are in registers
    q_stage: Any
    scores: cj.Fragment
    weights: cj.Fragment  # of the previous block
    sums: cj.Fragment
    has_sums: Any  # whether they belong to the task of those weights
    rows: Rows

    def __init__(self, job: Job, streams: _Streams, writer: TileWriter, tiling: Tiling) -> None:
        self.job, self.streams, self.writer, self.tiling = job, streams, writer, tiling
        self.group, self.q_stage, self.has_sums = cj.i32(cj.UNIT_POS // GROUP), cj.i32(0), cj.bool_(False)
        size, dtype = streams.keys.loader.width, job.q.dtype
        self.held = cj.wgmma.fragment((HEIGHT, size), dtype) if tiling.q_in_registers else None
        self.scores = cj.wgmma.accumulator((HEIGHT, tiling.keys))
        self.weights = cj.wgmma.fragment(self.scores.shape, dtype)
        self.sums = cj.wgmma.accumulator((HEIGHT, streams.values.loader.width))
        self.rows = Rows(self.scores, job.scoring)

    def run(self) -> None:
        schedule, (queries, _, _, masks), block = self.job.schedule, self.streams, self.tiling.keys
        if masks is not None:
            masks.pipeline.skip(self.group)
        if self.group == self.tiling.groups - 1:
            self._pass_turn()
        previous = schedule[0]
        for round in schedule.rounds():
            task, self.q_stage = schedule[round], queries.pipeline.wait()
            if self.held is not None:
                self.held[:] = queries.read(self.q_stage, self.group * HEIGHT)
                queries.pipeline.release(self.q_stage)
            self._step(task, task.first, round > 0, previous)
            for left in range(task.first + block, task.last, block):
                self._step(task, cj.i32(left), True)
            previous = task
        if self.group == 0:
            self._await_turn()  # so that no barrier is left open
        self._start_values()
        normalisers = self._finish(previous)
        cj.wgmma.wait()
        self._write(previous, normalisers)
        self.writer.close()

    def _step(self, task: Task, left: Any, has_weights: Any, ended: Task | None = None) -> None:
        """A task's first step also completes the one that has `ended`."""
        queries, keys, values, _ = self.streams
        k_stage, v_stage = keys.pipeline.wait(), values.pipeline.stage
        self._await_turn()
        own = self.held or queries.loader.boxes[self.q_stage, :, self.group * HEIGHT :][:, :HEIGHT]
        cj.wgmma.execute(own, keys.loader.boxes[k_stage].transpose(0, 2, 1), self.scores, False)
        cj.wgmma.commit()
        if has_weights:
            self._start_values()
            self._pass_turn()
            cj.wgmma.wait(1)
        else:
            self._pass_turn()
            cj.wgmma.wait()
        keys.pipeline.release(k_stage)
        if self.held is None and task.last - left <= self.tiling.keys:
            queries.pipeline.release(self.q_stage)
        normalisers = list(self.rows.factors)
        if ended is not None and has_weights:
            normalisers = self._finish(ended)
        self._weigh(task, left)
        cj.wgmma.wait()
        self.weights[:] = self.scores.elements()
        self.has_sums = cj.bool_(ended is None)
        if has_weights:
            values.pipeline.release(v_stage)
            if ended is not None:
                self._write(ended, normalisers)
            elif self.rows.has_risen:
                self.rows.rescale(self.sums)

    def _start_values(self) -> None:
        values = self.streams.values
        cj.wgmma.execute(self.weights, values.loader.right(values.pipeline.wait()), self.sums, self.has_sums)
        cj.wgmma.commit()

    def _weigh(self, task: Task, left: Any) -> None:
        masks, mask = self.streams.masks, None
        if masks is not None:
            stage = masks.pipeline.wait()
            mask = masks.read(stage, 0) if masks.loader.depth > 1 else masks.read_row(stage, self.scores)
        self.rows.score(mask)
        if masks is not None:
            masks.pipeline.release(stage)
            masks.pipeline.skip(self.tiling.groups - 1)
        self.rows.cut(self._top(task), left, self.job.schedule.keys, self.job.schedule.causal)
        self.rows.weigh()

    def _finish(self, task: Task) -> list[Any]:
        return self.rows.finish(lambda number, row: self.job.note(task, self._top(task) + number, row))

    def _write(self, task: Task, normalisers: list[Any]) -> None:
        self.rows.rescale(self.sums, normalisers)
        self.writer.write(self.sums, (*task.place, self._top(task), 0))

    def _top(self, task: Task) -> Any:
        return task.top + self.group * HEIGHT

    def _await_turn(self) -> None:
        if self.tiling.groups > 1:
            cj.sync_named(1 + self.group, 2 * GROUP)

    def _pass_turn(self) -> None:
        if self.tiling.groups > 1:
            cj.sync_named(
                cj.select(self.group == self.tiling.groups - 1, 1, 2 + self.group), 2 * GROUP, wait=False
            )
