"""A cube takes a tile of the result. Inputs that lie down its columns turn in shared memory."""

import math
from typing import Any

import cubejit as cj
from cubejit.ops.axes import merged
from cubejit.ops.elementwise.operands import apply, divisors, position
from cubejit.ops.elementwise.problem import Problem, innermost, is_turned, results_by_output
from cubejit.ops.elementwise.tiles import Shifted, Stage, Tile, Tiled
from cubejit.ops.parts.sizes import VECTOR_BYTES, power_above, power_below

_TILE_BYTES = 32 << 10  # of all inputs, at most
_TILE_ITEMS = 128 * 128
_VECTORS = 4  # for each unit
_LEAST_UNITS, _MOST_UNITS = 64, 512
_SECTOR = 32  # bytes
_NARROW = 64  # a tile spans an axis up to this long, even if that is no power of two
_SHORT_ROW = 64  # bytes; shorter rows that stay rows move as the cells of a tile
_LEAST_BYTES = 1024  # of a matrix; neighbouring units read all of a smaller one from the nearest cache


@cj.struct(frozen=True)
class Turning:
    function: cj.Const[Any]
    inputs: tuple[Any, ...]
    outputs: tuple[Tiled, ...]
    shifted: Shifted | None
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
        out, lanes = matrices[-len(problem.outputs)], problem.lanes
        *batch, height, width = *out.shape[:-1], out.shape[-1] // depth
        if height * width * depth * VECTOR_BYTES < _LEAST_BYTES * lanes:
            return None
        target, item_bytes = out.device.target, sum(x.dtype.size for x in matrices[: -len(problem.outputs)])
        room = min(_TILE_ITEMS, min(_TILE_BYTES, target.shared_bytes // 2) // item_bytes)
        if width > _NARROW and out.strides[-2] % VECTOR_BYTES:  # shifted runs take more registers
            room = min(room, _TILE_ITEMS // 2)
        tile = Tile(*_sides(height, width, power_below(max(16, room // depth))), depth)
        written, shifted = Tiled.of(out, tile.columns * depth, lanes, False).width, None
        if written < lanes and len(problem.outputs) == 1 and depth == 1 and _can_shift(out, tile, lanes):
            shifted = Shifted.of(out, lanes, max(lanes, min(_SECTOR // out.dtype.size, tile.columns // 8)))
        tiled = problem.with_arrays(
            [
                Tiled.of(x, tile.rows * depth, lanes, True)
                if is_staged
                else Tiled.of(x, tile.columns * depth, written, False)
                for x, is_staged in zip(matrices, turns, strict=True)
            ]
        )
        step = tile.columns - (shifted.grain if shifted else 0)
        tiles = *batch, cj.div_ceil(height, tile.rows), cj.div_ceil(width, step)
        wanted = power_above(cj.div_ceil(tile.size, lanes * _VECTORS))
        return Turning(
            problem.function,
            tiled.inputs,
            tiled.outputs,
            shifted,
            tile,
            lanes if shifted else written,
            math.gcd(lanes, tile.size),
            divisors(tiles),
            math.prod(tiles),
            min(target.max_cube_units, _MOST_UNITS, max(_LEAST_UNITS, wanted)),
        )

    def cubes(self, units: int) -> int:
        return self.count

    def run(self, cube: Any) -> None:
        tile, lanes, shifted = self.tile, self.lanes, self.shifted
        *batch, down, across = position(cube, self.tiles)
        corner = (
            batch,
            down * tile.rows,
            across * (tile.columns - (shifted.grain if shifted else 0)),
            tile.depth,
        )
        inputs = [x.at(*corner) if isinstance(x, Tiled) else x for x in self.inputs]
        outputs = [x.at(*corner) for x in self.outputs]
        firsts, turned_firsts = self._firsts(lanes), self._firsts(self.turned_lanes)
        runs = [
            shifted.run(outputs[0], cj.min(first, tile.size - lanes)) if shifted else (first,)
            for first in firsts
        ]
        loaded = [
            None
            if not isinstance(x, Tiled)
            else self._load(x, turned_firsts, self.turned_lanes)
            if x.turns
            else self._load(x, [run[0] for run in runs], lanes)
            for x in inputs
        ]
        stages = [
            Stage(items, turned_firsts, tile, lanes) if items and x.turns else None
            for x, items in zip(inputs, loaded, strict=True)
        ]
        cj.sync_cube()
        for turn, (first, *rest) in enumerate(runs):
            if firsts[turn] < tile.size and (rest[0] > 0 if shifted else outputs[0].has(first)):
                columns = [
                    stage.read(first, not shifted) if stage else items[turn] if items else [x] * lanes
                    for x, items, stage in zip(inputs, loaded, stages, strict=True)
                ]
                self._write(columns, outputs, first, *rest)
        for stage in stages:
            if stage:
                stage.items.free()

    def _write(
        self, columns: list[Any], outputs: list[Tiled], first: Any, count: Any = 0, vector: Any = 0
    ) -> None:
        if not self.shifted:
            apply(self.function, columns, outputs, first, self.lanes)
        elif vector >= 0:
            (items,) = results_by_output(self.function, columns, self.lanes)
            self.shifted.vectors[vector] = cj.vector(*items)
        else:
            for k in range(count):
                apply(self.function, [[column[k]] for column in columns], outputs, first + k, 1)

    def _firsts(self, lanes: int) -> list[Any]:
        """The first number of each of the unit's runs. The last may lie past the tile."""
        return [first + cj.UNIT_POS * lanes for first in range(0, self.tile.size, cj.CUBE_DIM * lanes)]

    def _load(self, x: Tiled, firsts: list[Any], lanes: int) -> list[list[Any]]:
        firsts = [cj.min(first, self.tile.size - lanes) for first in firsts]
        if x.has(self.tile.size - 1):  # then it has the whole tile
            return [x.read(first, lanes) for first in firsts]
        return [x.read(first, lanes, checked=True) for first in firsts]


def _can_shift(out: cj.Array, tile: Tile, lanes: int) -> bool:
    is_dense = out.steps[-1] == 1 and out.alignment == VECTOR_BYTES
    return is_dense and 4 * lanes <= tile.columns < out.shape[-1]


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
    rows = power_below(most // columns)
    while rows > 16 and -height % rows > height // 4:
        rows //= 2
    return height if height <= _NARROW and height * columns <= most else rows, columns
