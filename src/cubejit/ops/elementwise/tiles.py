"""A tile of a matrix: in an operand, and in shared memory."""

import dataclasses
import math
from typing import Any, NamedTuple

import cubejit as cj
from cubejit.ops.elementwise.operands import Operand, in_runs
from cubejit.ops.parts.sizes import VECTOR_BYTES

_BANK = 4  # bytes


class Tile(NamedTuple):
    rows: int
    columns: int
    depth: int  # the items in a cell

    @property
    def size(self) -> int:
        return math.prod(self)


@cj.struct(frozen=True)
class Tiled(Operand):
    """Numbers the items of a tile of `(*batch, lines, length)`, line by line."""

    length: cj.Const[int]  # of the tile's lines
    is_flat: cj.Const[bool]  # whether those are whole and follow each other; `runs` has them as one axis
    turns: cj.Const[bool]
    corner: tuple[Any, ...] = ()

    @staticmethod
    def of(x: cj.Array, length: int, lanes: int, turns: bool) -> "Tiled":
        if is_flat := x.shape[-1] == length and x.steps[-2] == length * x.steps[-1]:
            x = x.reshape(*x.shape[:-2], -1)
        is_aligned = x.steps[-1] == 1 and math.gcd(x.alignment, *x.strides[:-1]) == VECTOR_BYTES
        width = lanes if is_aligned and x.shape[-1] % lanes == 0 and (is_flat or length % lanes == 0) else 1
        return Tiled(in_runs(x, width), width, length, is_flat, turns)

    def at(self, batch: Any, top: Any, left: Any, depth: int) -> "Tiled":
        line, cell = (left, top) if self.turns else (top, left)
        return dataclasses.replace(self, corner=(*batch, line, cell * depth))

    def place(self, number: Any) -> tuple[Any, ...]:
        *batch, first_line, start = self.corner
        if self.is_flat:
            return *batch, (first_line * self.length + number) // self.width
        line, along = divmod(number, self.length)
        return *batch, first_line + line, (start + along) // self.width

    def places(self, first: Any, count: int) -> list[tuple[Any, ...]]:
        if self.length % count and not self.is_flat:
            return Operand.places(self, first, count)
        *line, along = self.place(first)
        return [(*line, along + k) for k in range(count // self.width)]

    def has(self, number: Any) -> Any:
        return self.runs.is_in_bounds(self.place(number))


@cj.struct(frozen=True)
class Shifted:
    """Aligned vectors in a result whose rows are not.

    In each row, a tile's runs start at the first aligned item. Tiles therefore overlap by `grain` columns.
    The units left over take the items before that, in the first tile of a row.
    """

    vectors: Any  # all of the result's memory
    grain: cj.Const[int]

    @staticmethod
    def of(out: cj.Array, lanes: int, grain: int) -> "Shifted":
        span = 1 + sum((size - 1) * step for size, step in zip(out.shape, out.steps, strict=True))
        return Shifted(in_runs(out.as_strided((span,), (1,)), lanes), grain)

    def run(self, out: Tiled, first: Any) -> tuple[Any, Any, Any]:
        """In place of the run at `first`: its number, how many items it has, and its vector or else -1."""
        *batch, top, left = out.corner
        lanes, step, (row, slot) = (
            self.vectors.vector_size,
            out.length - self.grain,
            divmod(first, out.length),
        )
        start = sum(place * out.runs.stride(axis) for axis, place in enumerate((*batch, top + row, left)))
        shift, is_head = -start % self.grain, slot >= step
        # An idle unit reads what its own tile writes, since the result may be an input too.
        column = cj.select(is_head, cj.select(left == 0, slot - step, shift), slot + shift)
        end = cj.select(is_head, cj.select(left == 0, shift, 0), out.runs.shape[-1] - left)
        count = cj.select(top + row < out.runs.shape[-2], cj.min(end - column, lanes), 0)
        return (
            row * out.length + column,
            count,
            cj.select(is_head | (count < lanes), -1, (start + column) // lanes),
        )


@cj.struct(init=False)
class Stage:
    """A tile in shared memory, column by column. Gaps put the items that a plane reads in different banks."""

    items: Any
    tile: cj.Const[Tile]
    lanes: cj.Const[int]
    gap: cj.Const[int]  # after each `lanes` columns

    def __init__(self, runs: list[list[Any]], firsts: list[Any], tile: Tile, lanes: int) -> None:
        dtype, width, group = runs[0][0].dtype, len(runs[0]), tile.rows * tile.depth * lanes
        step = max(width, _BANK // dtype.size)
        self.tile, self.lanes, self.gap = tile, lanes, step if group % (2 * step) == 0 else 0
        self.items = cj.shared(cj.div_ceil(tile.size + tile.size // group * self.gap, step) * step, dtype)
        stored = cj.vectorized(self.items, width) if width > 1 else self.items
        for first, run in zip(firsts, runs, strict=True):
            if first < tile.size:
                stored[(first + first // group * self.gap) // width] = (
                    cj.vector(*run) if width > 1 else run[0]
                )

    def read(self, first: Any, is_aligned: bool) -> list[Any]:
        """Consecutive items of the tile, counted row by row."""
        if self.tile.columns % self.lanes or self.tile.depth > 1:
            cells = [divmod(first + k, self.tile.depth) for k in range(self.lanes)]
            return [
                self.items[self._place(*divmod(cell, self.tile.columns)) + layer] for cell, layer in cells
            ]
        row, column = divmod(first, self.tile.columns)
        if is_aligned:  # then no gap lies between them
            return [self.items[self._place(row, column) + k * self.tile.rows] for k in range(self.lanes)]
        return [self.items[self._place(row, column + k)] for k in range(self.lanes)]

    def _place(self, row: Any, column: Any) -> Any:
        return (column * self.tile.rows + row) * self.tile.depth + column // self.lanes * self.gap
