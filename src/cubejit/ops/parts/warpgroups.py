"""The warp-specialised product: one unit feeds the copy engine, and warpgroups multiply."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol

import cubejit as cj
from cubejit.ops.parts import writers
from cubejit.ops.parts.loaders import ROW_BYTES, Stages, TmaLoader
from cubejit.ops.parts.pipeline import Pipeline
from cubejit.ops.parts.scheduler import Tile, TileScheduler
from cubejit.ops.parts.writers import TileWriter

GROUP = 128  # units in a warpgroup
SUMMED_IN_PARTS = (cj.e4m3, cj.e5m2)
_MOST_STAGES = 12
_REGISTERS = {2: (40, 232), 4: (32, 112)}  # of the producer and the consumers, by the number of those
_OVERHEAD_BYTES = 2048  # the barriers, and the alignment of what follows them


@dataclass(frozen=True)
class Tiling:
    """How a cube works on tiles of m x n."""

    m: int
    n: int
    alternate: bool = False  # two teams take tiles in turn, so that one stores while the other multiplies
    shared: Literal["a", "b"] | None = None  # the operand that a cluster of two cubes loads together
    crowded: bool = False  # those teams have two warpgroups each, which hides a long epilogue's latency

    @property
    def team(self) -> int:
        """How many warpgroups share the rows of a tile."""
        return 1 + (self.crowded if self.alternate else self.m > 64)

    @property
    def groups(self) -> int:
        return self.team * (1 + self.alternate)

    @property
    def rows(self) -> int:
        """Of a warpgroup's accumulator."""
        return self.m // self.team

    @property
    def cluster(self) -> int:
        return 2 if self.shared else 1

    def stages(self, target: cj.Target, depth_bytes: int = ROW_BYTES) -> int:
        free = target.shared_bytes - writers.staging_bytes(4 * self.groups) - _OVERHEAD_BYTES
        return min(_MOST_STAGES * ROW_BYTES // depth_bytes, free // ((self.m + self.n) * depth_bytes))


class Operand(Protocol):
    """A struct that says where the tiles of one side come from."""

    def open(self, width: int, stages: int, **layout: Any) -> Any:
        """Its `Stages`, with a `map`."""

    def load(self, stages: Any, barrier: cj.Barrier, stage: Any, batch: Any, start: Any, step: Any) -> None:
        """Fills a stage with the tile that begins at `start` across, this many stages along k."""


@cj.struct(frozen=True)
class MatrixOperand:
    """What a `TmaLoader` loads."""

    array: Any
    k_major: cj.Const[bool]
    streamed: cj.Const[bool]

    def open(self, width: int, stages: int, **layout: Any) -> TmaLoader:
        return TmaLoader(self.array, width, stages, k_major=self.k_major, streamed=self.streamed, **layout)

    def load(self, stages: Any, barrier: cj.Barrier, stage: Any, batch: Any, start: Any, step: Any) -> None:
        stages.load(barrier, stage, batch, start, step * stages.depth)


def product(
    a: Operand,
    b: Operand,
    out: cj.Tensor,
    epilogue: Any,
    steps_each: Any,
    route: cj.Const[writers.Route],
    row_axes: cj.Const[int],
    steps: Any,
    depth_bytes: cj.Const[int],
    tiling: cj.Const[Tiling],
) -> None:
    """With `steps_each`, the first axis of `out` holds the sums over parts of k, that many stages long."""
    stages = tiling.stages(cj.target(), depth_bytes)
    left = a.open(tiling.m, stages, shared=tiling.shared == "a", depth_bytes=depth_bytes)
    right = b.open(tiling.n, stages, shared=tiling.shared == "b", depth_bytes=depth_bytes)
    writer = TileWriter(out, tiling.n, 4 * tiling.groups, route, row_axes)
    is_producer = GROUP * tiling.groups == cj.UNIT_POS
    if is_producer:
        cj.tma.prefetch(left.map)
        cj.tma.prefetch(right.map)
    pipeline = Pipeline(stages, readers=4 * tiling.team)
    tiles = TileScheduler(writer.shape, (tiling.m, tiling.n), across=tiling.shared == "a")
    group, dtype = cj.UNIT_POS // GROUP, left.boxes.dtype
    cj.allow_next()
    cj.wait_for_previous()

    def steps_of(tile: Tile) -> tuple[Any, Any]:
        if steps_each is None:
            return cj.i32(0), steps
        first = tile.batch[0] * steps_each
        return first, cj.min(first + steps_each, steps)

    if group == tiling.groups:
        if tiling.groups > 1:
            cj.set_max_registers(_REGISTERS[tiling.groups][0])
        if is_producer:
            for turn in tiles.turns():
                tile = tiles[turn]
                batch = tile.batch[steps_each is not None :]
                for step in range(*steps_of(tile)):
                    stage, barrier = pipeline.acquire(left.nbytes + right.nbytes)
                    a.load(left, barrier, stage, batch, tile.row, cj.i32(step))
                    b.load(right, barrier, stage, batch, tile.column, cj.i32(step))
            pipeline.close()
    else:
        if tiling.groups > 1:
            cj.set_max_registers(_REGISTERS[tiling.groups][1])
        team, band = divmod(group, tiling.team) if tiling.alternate else (0, group)
        top, consumers = band * tiling.rows, tiling.groups * GROUP
        acc = cj.wgmma.accumulator((tiling.rows, tiling.n), cj.i32 if dtype.is_integer else cj.f32)
        multiply = _multiply_in_parts if dtype in SUMMED_IN_PARTS else _multiply
        turns, others_turn = tiles.turns(), team == 0
        for turn in turns:
            tile = tiles[turn]
            first, last = steps_of(tile)
            if tiling.alternate:
                others_turn = not others_turn
                if others_turn:
                    pipeline.skip(last - first)
                    continue
                if turn != turns.start:
                    cj.sync_named(1 + team, consumers)

            def pass_on(turn: Any = turn) -> None:
                if tiling.alternate and turn + turns.step < turns.stop:
                    cj.sync_named(2 - team, consumers, wait=False)

            multiply(pipeline, left, right, top, acc, last - first, pass_on)
            writer.write(acc, (*tile.batch, tile.row + top, tile.column), epilogue)
        writer.close()


@cj.func
def _multiply(
    pipeline: Pipeline, left: Stages, right: Stages, top: Any, acc: cj.Fragment, steps: Any, issued: Any
) -> None:
    """One stage's products are in flight while the next is awaited. `issued` is called after the last."""
    previous = cj.i32(0)
    for step in range(steps):
        stage = pipeline.wait()
        cj.wgmma.execute(left.left(stage, top, acc.shape[0]), right.right(stage), acc, step > 0, tf32=True)
        cj.wgmma.commit()
        cj.wgmma.wait(1)
        if step > 0:
            pipeline.release(previous)
        previous = stage
    issued()
    cj.wgmma.wait()
    pipeline.release(previous)


@cj.func
def _multiply_in_parts(
    pipeline: Pipeline, left: Stages, right: Stages, top: Any, acc: cj.Fragment, steps: Any, issued: Any
) -> None:
    """wgmma keeps only about 14 bits of a sum of 8-bit floats, so each stage's is added up outside it."""
    part = cj.wgmma.accumulator((64, acc.shape[1]))
    acc.fill(0)
    for _ in range(steps):
        stage = pipeline.wait()
        for block in cj.unroll(range(acc.shape[0] // 64)):
            cj.wgmma.execute(left.left(stage, top + 64 * block, 64), right.right(stage), part, False)
            cj.wgmma.commit()
            cj.wgmma.wait()
            if 64 * (block + 1) == acc.shape[0]:
                pipeline.release(stage)
            for e, value in enumerate(part, block * len(part)):
                acc[e] += value
    issued()
