"""The multi-stage product: units copy ahead to shared memory, and planes multiply fragments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import cubejit as cj
from cubejit.ops.parts.epilogues import Epilogue
from cubejit.ops.parts.scheduler import Tile, TileScheduler
from cubejit.ops.products.registers import Matrix

DEPTH_BYTES = 128  # of k, in a stage
_BANK_BYTES = 128  # what shared memory serves at once


@dataclass(frozen=True)
class Tiling:
    """A cube computes a tile of m x n, and each plane `rows` x `columns` of it."""

    m: int
    n: int
    rows: int
    columns: int
    stages: int = 3

    @property
    def planes(self) -> int:
        return self.m * self.n // (self.rows * self.columns)

    def shared_bytes(self, sum_type: cj.DType) -> int:
        return max(self.stages * (self.m + self.n) * DEPTH_BYTES, self.m * self.n * sum_type.size)


def _swizzle(row_bytes: int, piece_bytes: int) -> cj.Swizzle:
    """Spreads over all the banks the pieces that lanes take from neighbouring rows."""
    row, piece, banks = (n.bit_length() - 1 for n in (row_bytes, piece_bytes, _BANK_BYTES))
    return cj.Swizzle(min(row, banks) - piece, piece, max(row, banks) - piece)


class Operand(Protocol):
    """A struct for a batch of (m or n) x k matrices, stored as such or else `turned`."""

    @property
    def vectors(self) -> Any: ...

    @property
    def turned(self) -> bool: ...

    def rows_from(self, batch: tuple[Any, ...], top: Any) -> Callable[[int, Any], tuple[cj.Tensor, Any]]:
        """Given a row from there on and a vector in it, as stored: a source for `cj.copy_async`."""


@cj.struct(frozen=True)
class MatrixOperand:
    vectors: Any
    turned: cj.Const[bool]

    def rows_from(self, batch: tuple[Any, ...], top: Any) -> Callable[[int, Any], tuple[cj.Tensor, Any]]:
        rows = self.vectors[*batch, top:]
        return lambda down, column: (rows, (down, column))


class _Loader:
    """Stages of `width` rows of an operand, from `start` on. They are stored as it is."""

    def __init__(self, x: Operand, batch: tuple[Any, ...], start: Any, width: int, stages: int) -> None:
        dtype, lanes = x.vectors.dtype, x.vectors.vector_size
        self.x, self.batch, self.lanes, self.depth = x, batch, lanes, DEPTH_BYTES // dtype.size
        rows, length = (self.depth, width) if x.turned else (width, self.depth)
        by_ldmatrix = dtype.size <= 2 or (dtype.size == 4 and not x.turned)
        swizzle = _swizzle(length * dtype.size, 16 if by_ldmatrix else 32)
        self.stages = cj.shared((stages, rows, length), dtype, swizzle=swizzle)
        self.start = start
        self.row, self.column = divmod(cj.UNIT_POS, length // lanes)
        self.passes = range(0, rows, cj.CUBE_DIM * lanes // length)

    def copy(self, stage: Any, step: Any, share: slice) -> None:
        """Starts a share of this unit's copies of a step along k. Outside there are zeros."""
        if self.x.turned:
            top, left = step * self.depth, self.start // self.lanes
        else:
            top, left = self.start, step * (self.depth // self.lanes)
        vectors, find = (
            cj.vectorized(self.stages[stage], self.lanes),
            self.x.rows_from(self.batch, top + self.row),
        )
        for down in self.passes[share]:
            source, position = find(down, left + self.column)
            cj.copy_async(source, vectors, position, (self.row + down, self.column))

    def tile(self, stage: Any) -> Any:
        """width x depth."""
        return (self.stages[stage].T if self.x.turned else self.stages[stage]).unchecked


def product(
    a: Operand,
    b: Operand,
    out: Matrix,
    epilogue: Epilogue,
    shape: tuple[int, ...],
    steps: Any,
    steps_each: Any,
    tiling: cj.Const[Tiling],
) -> None:
    """With `steps_each`, the first axis of `shape` counts sums over parts of k, that many stages long."""
    tile, is_split = TileScheduler(shape, (tiling.m, tiling.n))[cj.CUBE_POS], steps_each is not None
    first = tile.batch[0] * steps_each if is_split else cj.i32(0)
    last = min(first + steps_each, steps) if is_split else steps
    left = _Loader(a, tile.batch[is_split:], tile.row, tiling.m, tiling.stages)
    right = _Loader(b, tile.batch[is_split:], tile.column, tiling.n, tiling.stages)
    down, across = divmod(cj.PLANE_POS, tiling.n // tiling.columns)
    corner = down * tiling.rows, across * tiling.columns
    acc = _multiply(left, right, corner, (first, last, steps), tiling)
    cj.wait_copies()
    cj.sync_cube()
    left.stages.free()
    right.stages.free()
    _write(acc, out, Tile(tile.batch, tile.row + corner[0], tile.column + corner[1]), epilogue)


@cj.func
def _multiply(
    left: _Loader, right: _Loader, corner: tuple[Any, Any], steps: tuple[Any, ...], tiling: Tiling
) -> cj.Fragment:
    """A stage's last slice is multiplied after the barrier, so that reading the next can overlap it."""
    first, last, end = steps
    a_type, b_type = left.stages.dtype, right.stages.dtype
    slice_depth = max(8, 32 // a_type.size)
    shape, slices = (tiling.rows, tiling.columns, slice_depth), left.depth // slice_depth
    a, b = cj.mma.fragment("a", shape, a_type), cj.mma.fragment("b", shape, b_type)
    acc = cj.mma.fragment(
        "acc", shape, cj.i32 if a_type.is_integer else cj.f64 if a_type is cj.f64 else cj.f32
    )

    def copy(stage: Any, step: Any, share: slice = slice(None)) -> None:
        for loader in left, right:
            loader.copy(stage, cj.select(step < last, step, end), share)

    def await_stage() -> None:
        cj.wait_copies(tiling.stages - 2)
        cj.sync_cube()

    def read(stage: Any, number: int) -> None:
        a.load(left.tile(stage), (corner[0], number * slice_depth))
        b.load(right.tile(stage).T, (number * slice_depth, corner[1]))

    for early in range(tiling.stages - 1):
        copy(early, first + early)
        cj.commit_copies()
    await_stage()
    stage, free = cj.i32(0), cj.i32(tiling.stages - 1)
    read(stage, 0)
    for step in range(first, last):
        for number in cj.unroll(range(slices - 1)):
            cj.mma.execute(a, b, acc)
            read(stage, number + 1)
            copy(free, step + tiling.stages - 1, slice(number, None, slices - 1))
        cj.commit_copies()
        await_stage()
        stage, free = cj.select(stage == tiling.stages - 1, 0, stage + 1), stage
        cj.mma.execute(a, b, acc)
        read(stage, 0)
    return acc


@cj.func
def _write(acc: cj.Fragment, out: Matrix, corner: Tile, epilogue: Epilogue) -> None:
    """Through shared memory, so that stores fill whole lines and the epilogue is compiled just once."""
    (rows, columns), size, lanes = acc.shape, acc.dtype.size, out.vectors.vector_size
    planes = cj.CUBE_DIM // cj.PLANE_DIM
    sums = cj.shared((planes, rows, columns), acc.dtype, swizzle=_swizzle(columns * size, 8 * size))
    acc.store(sums[cj.PLANE_POS])
    cj.sync_plane()
    runs = cj.vectorized(sums[cj.PLANE_POS], lanes)
    for flat in range(cj.UNIT_POS_PLANE, runs.size, cj.PLANE_DIM):
        i, j = divmod(flat, columns // lanes)
        row, run = corner.row + i, corner.column // lanes + j
        values = [epilogue(x, (*corner.batch, row, run * lanes + k)) for k, x in enumerate(runs[i, j])]
        out.write(corner.batch, row, run, values)
