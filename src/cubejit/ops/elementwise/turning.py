"""A cube takes a tile of the result. Inputs that lie down its columns turn in shared memory."""

import dataclasses
import math
from typing import Any

import cubejit as cj
from cubejit.ops.elementwise.operands import Operand, divisors, in_runs, position
from cubejit.ops.elementwise.problem import Problem, innermost, is_turned, results

UNITS = 256
VECTORS = 4  # for each unit, at most
_LEAST_UNITS = 64
_BANK = 4  # bytes
_NARROW = 64  # a tile spans an axis up to this long, even if that is no power of two
_LEAST_BYTES = 1024  # of a matrix; neighbouring units read all of a smaller one from the nearest cache


@cj.struct(frozen=True)
class Tiled(Operand):
    """Numbers the items of a tile of `(*batch, lines, length)`, line by line."""

    length: cj.Const[int]  # of the tile's lines
    is_flat: cj.Const[bool]  # whether those are whole and follow each other; `x` then has them as one axis
    turns: cj.Const[bool]
    corner: tuple[Any, ...] = ()

    @staticmethod
    def of(x: cj.Array, length: int, lanes: int, turns: bool = False) -> "Tiled":
        if is_flat := x.shape[-1] == length and x.steps[-2] == length * x.steps[-1]:
            x = x.reshape(*x.shape[:-2], -1)
        fits = x.shape[-1] % lanes == 0 and (is_flat or length % lanes == 0) and _is_aligned(x)
        width = lanes if fits else 1
        return Tiled(in_runs(x, width), width, length, is_flat, turns)

    def at(self, batch: Any, top: Any, left: Any) -> "Tiled":
        return dataclasses.replace(self, corner=(*batch, left, top) if self.turns else (*batch, top, left))

    def place(self, number: Any) -> tuple[Any, ...]:
        *batch, first_line, start = self.corner
        if self.is_flat:
            return *batch, (first_line * self.length + number) // self.width
        line, along = divmod(number, self.length)
        return *batch, first_line + line, (start + along) // self.width


def _is_aligned(x: cj.Array) -> bool:
    return x.strides[-1] == x.dtype.size and math.gcd(x.alignment, *x.strides[:-1]) == 16


@cj.struct(frozen=True)
class Turning:
    function: cj.Const[Any]
    inputs: tuple[Any, ...]
    outputs: tuple[Tiled, ...]
    tile: cj.Const[tuple[int, int]]
    lanes: cj.Const[int]
    tiles: tuple[Any, ...]  # their counts, as `divisors`
    count: int
    vectors: int  # in a tile

    @staticmethod
    def suits(problem: Problem, axis: int) -> bool:
        return problem.shape[axis] * problem.shape[-1] * 16 // problem.lanes >= _LEAST_BYTES

    @staticmethod
    def of(problem: Problem, axis: int) -> "Turning":
        last = len(problem.shape) - 1
        order = [*(other for other in range(last) if other != axis), axis, last]
        *batch, height, width = (problem.shape[each] for each in order)
        turned = [x for x in problem.arrays[: -len(problem.outputs)] if is_turned(x) and innermost(x) == axis]
        room = problem.outputs[0].device.target.shared_bytes // 2 // sum(x.dtype.size for x in turned)
        most = min(UNITS * VECTORS * problem.lanes, 1 << room.bit_length() - 1)
        rows, columns = _tile(height, width, most, problem.lanes)

        def tiled(x: Any, lanes: int) -> Any:
            if not isinstance(x, cj.Array):
                return x
            if x in turned:
                return Tiled.of(x.transpose(order).mT, rows, problem.lanes, turns=True)
            return Tiled.of(x.transpose(order), columns, lanes)

        lanes = tiled(problem.outputs[0], problem.lanes).width
        inputs, outputs = (tuple(tiled(x, lanes) for x in each) for each in (problem.inputs, problem.outputs))
        tiles = (*batch, -(-height // rows), -(-width // columns))
        return Turning(
            problem.function,
            inputs,
            outputs,
            (rows, columns),
            lanes,
            divisors(tiles),
            math.prod(tiles),
            rows * columns // problem.lanes,
        )

    def units(self) -> int:
        wanted = self.vectors // VECTORS
        return min(UNITS, max(_LEAST_UNITS, 1 << (wanted - 1).bit_length()))

    def cubes(self, units: int) -> int:
        return self.count

    def run(self, cube: Any) -> None:
        *batch, down, across = position(cube, self.tiles)
        corner = batch, down * self.tile[0], across * self.tile[1]
        inputs = [x.at(*corner) if isinstance(x, Tiled) else x for x in self.inputs]
        outputs, lanes = [x.at(*corner) for x in self.outputs], self.lanes
        loaded = [self._load(x) if isinstance(x, Tiled) else None for x in inputs]
        stages = [
            _Stage(x, runs, self.tile, lanes, self._firsts(x.width)) if runs and x.turns else None
            for x, runs in zip(inputs, loaded, strict=True)
        ]
        cj.sync_cube()
        for turn, first in enumerate(self._firsts(lanes)):
            if first < math.prod(self.tile) and outputs[0].runs.is_in_bounds(outputs[0].place(first)):
                columns = [
                    stage.read(first) if stage else runs[turn] if runs else [x] * lanes
                    for x, runs, stage in zip(inputs, loaded, stages, strict=True)
                ]
                rows = [results(self.function, [column[k] for column in columns]) for k in range(lanes)]
                for out, items in zip(outputs, zip(*rows, strict=True), strict=True):
                    out.write(first, items)
        for stage in stages:
            if stage:
                stage.items.free()

    def _firsts(self, lanes: int) -> list[Any]:
        """The first number of each of the unit's runs. The last may lie past the tile."""
        return [first + cj.UNIT_POS * lanes for first in range(0, math.prod(self.tile), cj.CUBE_DIM * lanes)]

    def _load(self, x: Tiled) -> list[list[Any]]:
        lanes = x.width if x.turns else self.lanes
        last = math.prod(self.tile) - lanes
        firsts = [cj.min(first, last) for first in self._firsts(lanes)]
        if x.runs.is_in_bounds(x.place(last + lanes - x.width)):  # then the whole tile is
            return [x.read(first, lanes) for first in firsts]
        return [x.read(first, lanes, checked=True) for first in firsts]


@cj.struct(init=False)
class _Stage:
    """A tile in shared memory, column by column. Gaps put the items that a plane reads in different banks."""

    items: Any
    tile: cj.Const[tuple[int, int]]
    lanes: cj.Const[int]
    gap: cj.Const[int]  # after each `lanes` columns

    def __init__(
        self, x: Tiled, runs: list[list[Any]], tile: tuple[int, int], lanes: int, firsts: list[Any]
    ) -> None:
        dtype, group, size = x.runs.dtype, tile[0] * lanes, math.prod(tile)
        step = max(x.width, _BANK // dtype.size)
        self.tile, self.lanes, self.gap = tile, lanes, step if group % (2 * step) == 0 else 0
        self.items = cj.shared(-(-(size + size // group * self.gap) // step) * step + step, dtype)
        stored = cj.vectorized(self.items, x.width) if x.width > 1 else self.items
        for first, run in zip(firsts, runs, strict=True):
            if first < size:
                place = first + first // group * self.gap
                stored[place // x.width] = cj.vector(*run) if x.width > 1 else run[0]

    def read(self, first: Any) -> list[Any]:
        """Consecutive items of the tile, counted row by row."""
        rows, columns = self.tile
        if columns % self.lanes:
            places = [divmod(first + k, columns) for k in range(self.lanes)]
            return [
                self.items[column * rows + row + column // self.lanes * self.gap] for row, column in places
            ]
        row, column = divmod(first, columns)
        start = column * rows + row + column // self.lanes * self.gap
        return [self.items[start + k * rows] for k in range(self.lanes)]


def _tile(height: int, width: int, most: int, lanes: int) -> tuple[int, int]:
    """As square as the matrix allows, with at most `most` items."""
    if height < width:
        return _tile(width, height, most, lanes)[::-1]
    side = 1 << (most.bit_length() - 1) // 2
    columns = width if width <= min(_NARROW, most // 16) else side
    rows = 1 << (most // columns).bit_length() - 1
    while rows > 16 and -height % rows > height // 4:  # much of the last tile would be outside
        rows //= 2
    return height if height <= _NARROW and height * columns <= most else rows, columns
