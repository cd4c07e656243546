"""Products on a CPU. A cube's units are the lanes of a few vector registers, and one core runs the cube."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.parts.epilogues import Epilogue
from cubejit.ops.parts.scheduler import unravel

TILE_ROWS = 6  # with 2 or 4 registers across, a few stay free

# The most that `blocked` keeps in a core's second-level cache: so many rows and panels, and a depth in bytes.
BLOCK_ROWS, BLOCK_PANELS, BLOCK_DEPTH_BYTES = 192, 8, 1024
SWEEP_COLUMNS, _SWEEP_DEPTH = 4096, 8


@cj.struct(frozen=True)
class Job:
    """A product, as its cubes see it. `out` has a first axis more if k is split."""

    a: Any
    b: Any
    out: Any
    epilogue: Epilogue
    part: int  # how much of k a cube sums
    block: tuple[int, int]  # its rows and columns, where the kernel does not fix them


@dataclass(frozen=True)
class Layout:
    axes: tuple[int | None, ...]  # of the grid, for blocks across, blocks down and matrices; None for one
    rows: int  # that a unit has in registers
    columns: int
    depth: int | None  # k, if it is to be unrolled
    turned: bool  # whether the job is the transposed product
    sum_type: cj.DType


@cj.struct(init=False)
class _Share:
    """One cube's share of a job."""

    a: Any
    b: Any
    out: Any
    epilogue: Epilogue
    across: Any
    down: Any
    batch: tuple[Any, ...]
    first: Any
    last: Any
    turned: cj.Const[bool]

    def __init__(self, job: Job, layout: Layout) -> None:
        grid = cj.CUBE_POS_X, cj.CUBE_POS_Y, cj.CUBE_POS_Z
        self.across, self.down, matrix = (0 if axis is None else grid[axis] for axis in layout.axes)
        outer = unravel(matrix, job.out.shape[:-2])
        is_split = job.out.ndim > job.a.ndim
        self.batch = outer[is_split:]
        self.a, self.b, self.out = job.a[*self.batch, :, :], job.b[*self.batch, :, :], job.out[*outer, :, :]
        self.first = outer[0] * job.part if is_split else 0
        self.last = min(self.first + job.part, self.a.shape[1]) if is_split else self.a.shape[1]
        self.epilogue, self.turned = job.epilogue, layout.turned

    def store(self, total: Any, i: Any, j: Any) -> None:
        position = (*self.batch, j, i) if self.turned else (*self.batch, i, j)
        self.out.write_checked((i, j), cj.cast(self.epilogue(total, position), self.out.dtype))

    def rows_from(self, top: Any, count: int) -> list[Any]:
        """Past the end, the last row stands in."""
        return [min(top + r, len(self.a) - 1) for r in range(count)]


def _added(sums: list[Any], left: list[Any], right: list[Any]) -> list[Any]:
    dtype = sums[0].dtype
    left, right = ([cj.cast(x, dtype) for x in side] for side in (left, right))
    products = (x * y for x in left for y in right)
    return [total + product for total, product in zip(sums, products, strict=True)]


@cj.kernel(checked=False)
def direct(job: Job, layout: cj.Const[Layout]) -> None:
    """Straight from memory: each unit sums a few rows of a few columns."""
    own = _Share(job, layout)
    top, left = own.down * layout.rows, own.across * layout.columns * cj.CUBE_DIM + cj.UNIT_POS
    rows, columns = own.rows_from(top, layout.rows), [left + c * cj.CUBE_DIM for c in range(layout.columns)]
    sums = [layout.sum_type(0)] * (layout.rows * layout.columns)
    for k in cj.unroll(range(layout.depth)) if layout.depth else range(own.first, own.last):
        right = [own.b[k].read_checked(j) for j in columns]
        sums[:] = _added(sums, [own.a[i, k] for i in rows], right)
    for n, total in enumerate(sums):
        own.store(total, top + n // layout.columns, columns[n % layout.columns])


@cj.kernel(checked=False)
def sweeps(job: Job, layout: cj.Const[Layout]) -> None:
    """For a few rows against a large `b`, which is read as it lies in memory, several rows side by side."""
    own = _Share(job, layout)
    top, left = own.down * layout.rows, own.across * job.block[1]
    rows, b = own.rows_from(top, layout.rows), own.b[:, left : left + job.block[1]]
    totals = cj.shared((layout.rows, SWEEP_COLUMNS + 16), layout.sum_type, align=64)
    for start in range(own.first, own.last, _SWEEP_DEPTH):
        steps = [start + n for n in range(_SWEEP_DEPTH)]
        factors = [[own.a[i, : own.last].read_checked(k) for i in rows] for k in steps]
        for j in range(cj.UNIT_POS, b.shape[1], cj.CUBE_DIM):
            sums = [layout.sum_type(0) if start == own.first else totals[r, j] for r in range(layout.rows)]
            for k, column in zip(steps, factors, strict=True):
                sums = _added(sums, column, [b[: own.last].read_checked((k, j))])
            for r, total in enumerate(sums):
                totals[r, j] = total
    for r in range(min(layout.rows, len(own.a) - top)):
        for j in range(cj.UNIT_POS, b.shape[1], cj.CUBE_DIM):
            own.store(totals[r, j], top + r, left + j)


@cj.kernel(checked=False)
def dots(job: Job, layout: cj.Const[Layout]) -> None:
    """For operands whose k is contiguous: a plane's units lie along it."""
    own = _Share(job, layout)
    top, left = own.down * layout.rows, own.across * layout.columns
    rows = [own.a[i, : own.last] for i in own.rows_from(top, layout.rows)]
    columns = [own.b[: own.last, min(left + c, own.b.shape[1] - 1)] for c in range(layout.columns)]
    sums = [layout.sum_type(0)] * (layout.rows * layout.columns)
    for start in range(own.first, own.last, cj.CUBE_DIM):
        k = start + cj.UNIT_POS
        sums[:] = _added(sums, [x.read_checked(k) for x in rows], [x.read_checked(k) for x in columns])
    mine = layout.sum_type(0)
    for n, total in enumerate(sums):
        mine = cj.select(n == cj.UNIT_POS, cj.plane.sum(total), mine)
    if len(sums) > cj.UNIT_POS:
        own.store(mine, top + cj.UNIT_POS // layout.columns, left + cj.UNIT_POS % layout.columns)


@cj.kernel(checked=False)
def blocked(job: Job, layout: cj.Const[Layout]) -> None:
    """Copies a block of `a` and one panel of `b` at a time to where the caches hold them, converted."""
    own, unit, width = _Share(job, layout), cj.UNIT_POS, cj.CUBE_DIM
    # Over one block's depth, sums of i8 are exact in f32.
    dtype = cj.f64 if layout.sum_type is cj.f64 else cj.f32
    deepest = BLOCK_DEPTH_BYTES // dtype.size
    by_rows = cj.is_const(own.a.stride(1)) or not cj.is_const(own.a.stride(0))
    # The padding spreads the rows over the cache's sets.
    shape = (BLOCK_ROWS, deepest + 16) if by_rows else (deepest, BLOCK_ROWS + 16)
    kept = cj.shared(shape, dtype, align=64)
    block, panel = kept if by_rows else kept.T, cj.shared((deepest, width), dtype, align=64)
    totals = cj.shared((BLOCK_PANELS, BLOCK_ROWS, width), layout.sum_type, align=64)

    top, left = own.down * job.block[0], own.across * job.block[1]
    height, breadth = min(job.block[0], len(own.a) - top), min(job.block[1], own.b.shape[1] - left)
    step = cj.div_ceil(own.last - own.first, cj.div_ceil(own.last - own.first, deepest))
    for start in range(own.first, own.last, step):
        depth = min(step, own.last - start)
        source = own.a[top : top + height, start : start + depth]
        cj.sync_cube()
        _copy(source if by_rows else source.T, kept)
        cj.sync_cube()
        for p in range(cj.div_ceil(breadth, width)):
            j = left + p * width + unit
            for k in range(depth):
                panel[k, unit] = cj.cast(own.b[start + k].read_checked(j), dtype)
            add_products(totals[p], height, lambda i: block[i], panel[:depth], start == own.first)
    for i in range(height):
        for p in range(cj.div_ceil(breadth, width)):
            own.store(totals[p, i, unit], top + i, left + p * width + unit)


@cj.func
def add_products(totals: Any, height: Any, row: Callable[[Any], Any], panel: Any, is_first: Any) -> None:
    """`totals[i] += row(i) @ panel`, in the unit's own column. `totals` has whole tiles of rows."""
    for top in range(0, height, TILE_ROWS):
        rows = [row(min(top + r, height - 1)) for r in range(TILE_ROWS)]
        sums = [panel.dtype(0)] * TILE_ROWS
        for k in range(len(panel)):
            sums[:] = [
                cj.fma(at[k], panel[k, cj.UNIT_POS], total) for at, total in zip(rows, sums, strict=True)
            ]
        for r, total in enumerate(sums):
            earlier = totals.dtype(0) if is_first else totals[top + r, cj.UNIT_POS]
            totals[top + r, cj.UNIT_POS] = earlier + cj.cast(total, totals.dtype)


@cj.func
def _copy(source: Any, target: Any) -> None:
    for i in range(len(source)):
        for j in range(cj.UNIT_POS, source.shape[1], cj.CUBE_DIM):
            target[i, j] = cj.cast(source[i, j], target.dtype)
