"""Products on plain arithmetic, for any GPU and any type: tiles in shared memory, blocks in registers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cubejit as cj
from cubejit.ops.parts.epilogues import Epilogue
from cubejit.ops.parts.scheduler import unravel
from cubejit.ops.products.problem import Problem
from cubejit.ops.products.registers import (
    Cut,
    Matrix,
    Parts,
    Span,
    added,
    as_matrix,
    store,
    with_registers,
)

_RUN = 4  # elements that a unit reads from a tile at once
_SLAB = 8  # with this much of k at a time, turning a tile meets no bank conflict
_LEAST_STEPS = 8  # in a part of k
_TIMED = 3


@dataclass(frozen=True)
class Portable:
    """A cube computes a tile of m x n, and each unit `rows` x `columns` of it."""

    m: int
    n: int
    rows: int
    columns: int
    depth: int = 16
    splits: int = 1  # at most
    registers: int = 128

    @property
    def units(self) -> int:
        return self.m * self.n // (self.rows * self.columns)

    def run(self, problem: Problem) -> None:
        self.multiply(problem, [partial(as_matrix, x) for x in (problem.a, problem.b.mT)], as_matrix)

    def multiply(self, problem: Problem, operands: Sequence[Cut], as_result: Cut) -> None:
        """The operands are m x k and n x k."""
        tile_bytes = 2 * (self.m + self.n + 2 * _RUN) * self.depth * problem.sum_type.size
        depth = self.depth if tile_bytes <= problem.target.shared_bytes else _SLAB
        steps = cj.div_ceil(problem.k, depth)
        parts = Parts(problem, steps, self.splits)
        a, b = (
            cut((length, depth), min(_RUN, length * depth // self.units))
            for cut, length in zip(operands, (self.m, self.n), strict=True)
        )
        counts = self._tiles(problem) * problem.batches, parts.count
        with_registers(_multiply, self.registers)[counts, self.units](
            a,
            b,
            as_result(parts.out, (self.m, self.n), _RUN, may_turn=False),
            parts.epilogue,
            (*problem.batch, cj.div_ceil(problem.m, self.m), cj.div_ceil(problem.n, self.n)),
            (steps, parts.steps_each),
            replace(self, depth=depth, splits=min(parts.count, 2)),
            problem.sum_type,
        )
        parts.finish()

    def _tiles(self, problem: Problem) -> int:
        return cj.div_ceil(problem.m, self.m) * cj.div_ceil(problem.n, self.n)

    def split_to_fill(self, problem: Problem) -> "Portable":
        wanted = (
            2**16
            // self.registers
            * problem.target.processors
            // (self._tiles(problem) * problem.batches * self.units)
        )
        return replace(self, splits=max(1, min(wanted, problem.k // (_LEAST_STEPS * self.depth))))

    def cycles(self, problem: Problem) -> float:
        """An estimate, which only has to put the fastest among the first few."""
        cubes = cj.div_ceil(self._tiles(problem) * problem.batches * self.splits, problem.target.processors)
        per_product = 1 + 1.5 / self.rows + 1.5 / self.columns + 8 / self.m + 8 / self.n
        idling = max(1, math.sqrt(384 * 128 / (cubes * self.units * self.registers)))
        length = problem.k / self.splits + 2 * self.depth
        adding_up = 5000 + problem.out.size * self.splits / 150 if self.splits > 1 else 0
        return cubes * self.m * self.n * length * per_product * idling / 128 + adding_up


_TILINGS = (
    Portable(128, 128, 8, 16, depth=8, registers=255),
    Portable(128, 128, 8, 8),
    Portable(128, 64, 8, 8),
    Portable(64, 128, 8, 8),
    Portable(64, 64, 8, 4),
    Portable(128, 32, 8, 4),
    Portable(32, 128, 4, 8),
    Portable(16, 128, 4, 4),
    Portable(32, 32, 4, 4),
)


def can_run(problem: Problem) -> bool:
    return problem.batches * cj.div_ceil(problem.m, 16) * cj.div_ceil(problem.n, 32) < 2**32


def suits(problem: Problem) -> bool:
    return True


def candidates(problem: Problem) -> list[Portable]:
    words = problem.sum_type.size // 4
    fitting = [each for each in _TILINGS if each.rows * each.columns * words + 64 <= each.registers]
    every = dict.fromkeys(way for each in fitting for way in (each, each.split_to_fill(problem)))
    return sorted(every, key=lambda candidate: candidate.cycles(problem))[:_TIMED]


class _Operand:
    """Two tiles of an operand in shared memory, k outermost, and this unit's share of filling them."""

    def __init__(
        self, x: Matrix, batch: tuple[Any, ...], tile: Any, length: int, depth: int, dtype: cj.DType
    ) -> None:
        self.x, self.batch = x, batch
        self.tiles = cj.shared((2, depth, length + _RUN), dtype, align=16)
        height, width = x.cell
        self.first, self.cells_deep = tile * (length // height), depth // width
        # Neighbouring units take neighbouring cells in memory.
        slab = 1 if x.turned else _SLAB // width
        shape = self.cells_deep // slab, length // height, slab
        own = unravel(cj.UNIT_POS, shape)
        starts = [unravel(start, shape) for start in range(0, math.prod(shape), cj.CUBE_DIM)]
        self.cells = [(own[1] + i, (own[0] + outer) * slab + own[2] + inner) for outer, i, inner in starts]

    def fetch(self, step: Any) -> list[Any]:
        return [self.x.read(self.batch, self.first + i, step * self.cells_deep + k) for i, k in self.cells]

    def keep(self, vectors: list[Any], side: Any) -> None:
        tile, (height, width) = self.tiles[side], self.x.cell
        for (i, k), fetched in zip(self.cells, vectors, strict=True):
            vector = cj.cast(fetched, tile.dtype)
            if height > 1:
                cj.vectorized(tile, height)[k, i] = vector
            else:
                for lane, value in enumerate(vector):
                    tile[k * width + lane, i] = value

    def line(self, side: Any, k: int, span: Span) -> list[Any]:
        runs = cj.vectorized(self.tiles[side], _RUN)
        return [value for place in range(0, span.size, _RUN) for value in runs[k, span.at(place, _RUN)]]


def _multiply(
    a: Matrix,
    b: Matrix,
    out: Matrix,
    epilogue: Epilogue,
    tiles: tuple[int, ...],
    steps: tuple[int, int],
    tiling: cj.Const[Portable],
    sum_type: cj.DType,
) -> None:
    *outer, down, across = [int(at) for at in unravel(cj.u32(cj.CUBE_POS_X), [cj.u32(n) for n in tiles])]
    batch, is_split = tuple(outer), tiling.splits > 1
    left = _Operand(a, batch, down, tiling.m, tiling.depth, sum_type)
    right = _Operand(b, batch, across, tiling.n, tiling.depth, sum_type)

    # 32 units cover 4 x 8 runs, so that pairs of neighbours read the same address in both tiles.
    units_down, units_across = tiling.m // tiling.rows, tiling.n // tiling.columns
    top, start, upper, along, odd = unravel(cj.UNIT_POS, (units_down // 4, units_across // 8, 2, 8, 2))
    rows = Span(4 * top + 2 * upper + odd, tiling.rows, _RUN, units_down)
    columns = Span(8 * start + along, tiling.columns, _RUN, units_across)

    first = cj.CUBE_POS_Y * steps[1] if is_split else 0
    last = min(first + steps[1], steps[0])
    sums, side = [sum_type(0)] * (tiling.rows * tiling.columns), 0
    for operand in left, right:
        operand.keep(operand.fetch(first), side)
    cj.sync_cube()
    # Each line is read while the one before it is multiplied, even across the barrier.
    lines = left.line(side, 0, rows), right.line(side, 0, columns)
    for step in range(first, last):
        following = min(step + 1, last - 1)
        fetched = left.fetch(following), right.fetch(following)
        for k in (*range(1, tiling.depth), 0):
            if k == 0:
                side ^= 1
                left.keep(fetched[0], side)
                right.keep(fetched[1], side)
                cj.sync_cube()
            coming = left.line(side, k, rows), right.line(side, k, columns)
            sums[:] = added(sums, *lines)
            lines = coming

    rows = rows._replace(first=rows.first + down * (tiling.m // _RUN))
    columns = columns._replace(first=columns.first + across * (tiling.n // _RUN))
    store(out, (cj.CUBE_POS_Y, *batch) if is_split else batch, rows, columns, sums, epilogue)
