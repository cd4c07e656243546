"""A cube takes a tile of the result. Inputs that lie down its columns turn in shared memory."""

import dataclasses
import math
from typing import Any, NamedTuple

import cubejit as cj
from cubejit.ops.axes import merged
from cubejit.ops.elementwise.operands import Operand, apply, divisors, in_runs, position
from cubejit.ops.elementwise.problem import VECTOR_BYTES, Problem, innermost, is_turned

UNITS = 512
VECTORS = 4  # for each unit, at most
SCALAR_UNITS = 256
_LEAST_UNITS = 64
_BANK = 4  # bytes
_NARROW = 64  # a tile spans an axis up to this long, even if that is no power of two
_SHORT_ROW = 64  # bytes; shorter rows that stay rows move as the cells of a tile
_LEAST_BYTES = 1024  # of a matrix; neighbouring units read all of a smaller one from the nearest cache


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
class Turning:
    function: cj.Const[Any]
    inputs: tuple[Any, ...]
    outputs: tuple[Tiled, ...]
    tile: cj.Const[Tile]
    lanes: cj.Const[int]  # that a unit writes at once
    turned_lanes: cj.Const[int]  # that it reads at once, perhaps as scalars
    tiles: tuple[Any, ...]  # their counts, as `divisors`
    count: int
    units: int

    @staticmethod
    def of(problem: Problem) -> "Turning | None":
        """None if nothing is worth turning."""
        found = _as_matrices(problem, cells=False) or _as_matrices(problem, cells=True)
        if not found:
            return None
        matrices, turns, depth = found
        out, item_bytes = matrices[-1], VECTOR_BYTES // problem.lanes
        *batch, height, width = *out.shape[:-1], out.shape[-1] // depth
        if height * width * depth * item_bytes < _LEAST_BYTES:
            return None
        target, first_out = out.device.target, matrices[-len(problem.outputs)]
        is_ragged = (
            Tiled.of(first_out, min(width, _NARROW) * depth, problem.lanes, False).width < problem.lanes
        )
        units = min(SCALAR_UNITS if is_ragged else UNITS, target.max_cube_units)
        staged = sum(x.dtype.size for x, is_staged in zip(matrices, turns, strict=True) if is_staged)
        room = min(units * VECTORS * problem.lanes, target.shared_bytes // (2 * staged))
        tile = Tile(*_sides(height, width, 1 << (room // depth).bit_length() - 1), depth)
        lanes = Tiled.of(first_out, tile.columns * depth, problem.lanes, False).width
        tiled = problem.with_arrays(
            [
                Tiled.of(x, tile.rows * depth, problem.lanes, True)
                if is_staged
                else Tiled.of(x, tile.columns * depth, lanes, False)
                for x, is_staged in zip(matrices, turns, strict=True)
            ]
        )
        tiles = *batch, cj.div_ceil(height, tile.rows), cj.div_ceil(width, tile.columns)
        wanted = 1 << (tile.size // (problem.lanes * VECTORS) - 1).bit_length()
        return Turning(
            problem.function,
            tiled.inputs,
            tiled.outputs,
            tile,
            lanes,
            math.gcd(problem.lanes, tile.size),
            divisors(tiles),
            math.prod(tiles),
            min(units, max(_LEAST_UNITS, wanted)),
        )

    def cubes(self, units: int) -> int:
        return self.count

    def run(self, cube: Any) -> None:
        tile, lanes = self.tile, self.lanes
        *batch, down, across = position(cube, self.tiles)
        corner = batch, down * tile.rows, across * tile.columns, tile.depth
        inputs = [x.at(*corner) if isinstance(x, Tiled) else x for x in self.inputs]
        outputs = [x.at(*corner) for x in self.outputs]
        loaded = [self._load(x) if isinstance(x, Tiled) else None for x in inputs]
        stages = [
            _Stage(runs, self._firsts(self.turned_lanes), tile, lanes) if runs and x.turns else None
            for x, runs in zip(inputs, loaded, strict=True)
        ]
        cj.sync_cube()
        for turn, first in enumerate(self._firsts(lanes)):
            if first < tile.size and outputs[0].has(first):
                columns = [
                    stage.read(first) if stage else runs[turn] if runs else [x] * lanes
                    for x, runs, stage in zip(inputs, loaded, stages, strict=True)
                ]
                apply(self.function, columns, outputs, first, lanes)
        for stage in stages:
            if stage:
                stage.items.free()

    def _firsts(self, lanes: int) -> list[Any]:
        """The first number of each of the unit's runs. The last may lie past the tile."""
        return [first + cj.UNIT_POS * lanes for first in range(0, self.tile.size, cj.CUBE_DIM * lanes)]

    def _load(self, x: Tiled) -> list[list[Any]]:
        lanes = self.turned_lanes if x.turns else self.lanes
        firsts = [cj.min(first, self.tile.size - lanes) for first in self._firsts(lanes)]
        if x.has(self.tile.size - 1):  # then it has the whole tile
            return [x.read(first, lanes) for first in firsts]
        return [x.read(first, lanes, checked=True) for first in firsts]


@cj.struct(init=False)
class _Stage:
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

    def read(self, first: Any) -> list[Any]:
        """Consecutive items of the tile, counted row by row."""
        if self.tile.columns % self.lanes or self.tile.depth > 1:
            return [self.items[self._place(first + k)] for k in range(self.lanes)]
        return [self.items[self._place(first) + k * self.tile.rows] for k in range(self.lanes)]

    def _place(self, number: Any) -> Any:
        rows, columns, depth = self.tile
        cell, layer = divmod(number, depth)
        row, column = divmod(cell, columns)
        return (column * rows + row) * depth + layer + column // self.lanes * self.gap


def _as_matrices(problem: Problem, cells: bool) -> tuple[list[cj.Array], list[bool], int] | None:
    """Each array as `(*batch, lines, length)`, whether its lines are columns, and the items in a cell."""
    arrays = problem.arrays if cells else [x[..., None] for x in problem.arrays]
    depth = arrays[-1].shape[-1]
    if depth * VECTOR_BYTES >= _SHORT_ROW * problem.lanes or any(x.shape[-1] != depth for x in arrays):
        return None
    inputs = [x[..., 0] for x in arrays[: -len(problem.outputs)]]
    axes = [innermost(x) if is_turned(x) else None for x in inputs]
    axis = max((axis for axis in axes if axis is not None), key=axes.count, default=None)
    if axis is None:
        return None
    turns = [each == axis for each in axes] + [False] * len(problem.outputs)
    *batch, last, layer = (other for other in range(arrays[-1].ndim) if other != axis)
    orders = {False: (*batch, axis, last, layer), True: (*batch, last, axis, layer)}
    turned = [x.transpose(orders[is_staged]) for x, is_staged in zip(arrays, turns, strict=True)]
    if any(merged([x], -2)[0].ndim == x.ndim for x in turned):
        return None
    return [x.reshape(*x.shape[:-2], -1) for x in turned], turns, depth


def _sides(height: int, width: int, most: int) -> tuple[int, int]:
    """As square as the matrix allows, with at most `most` cells."""
    if height < width:
        return _sides(width, height, most)[::-1]
    side = 1 << (most.bit_length() - 1) // 2
    while side > _NARROW and -width % side > width // 4:  # much of the last tile would be outside
        side //= 2
    columns = width if width <= min(_NARROW, most // 16) else side
    rows = 1 << (most // columns).bit_length() - 1
    while rows > 16 and -height % rows > height // 4:
        rows //= 2
    return height if height <= _NARROW and height * columns <= most else rows, columns
