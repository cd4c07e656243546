"""A tile of whole rows in shared memory, which moves as vectors whatever their length.

A unit walks down a piece of a column, or of a few, twice: for its total, and then for its results.
"""

from typing import Any

import cubejit as cj
from cubejit.ops.elementwise.operands import Flat
from cubejit.ops.parts.teams import State, chosen
from cubejit.ops.scans.problem import Arrays, Operator
from cubejit.ops.scans.records import Records, across_lanes, shuffled_up
from cubejit.ops.scans.tiles import Tile, before_plane

_AHEAD = 3 << 20  # bytes between the tile that a cube reads and the one that it asks the cache for


@cj.func
def scan(operator: Operator, arrays: Arrays, tile: Tile, records: Records | None, is_final: Any) -> None:
    tiling = tile.tiling
    inner, along = tiling.inner or 1, tiling.along
    stages = [_Stage(tile, x.runs.dtype) for x in arrays.inputs]
    if records is not None:
        _prefetch(arrays, tile)
    for stage, x in zip(stages, arrays.inputs, strict=True):
        stage.load(x)
    results = [
        stage if stage.items.dtype is out.runs.dtype else _Stage(tile, out.runs.dtype)
        for stage, out in zip(stages, arrays.outputs, strict=True)
    ]
    cj.sync_cube()

    rank = cj.i32(cj.UNIT_POS_PLANE // tiling.width)
    columns = [cj.i32(cj.UNIT_POS % tiling.width) + k * tiling.width for k in range(tiling.across)]
    top = cj.i32(cj.PLANE_POS * tiling.plane_rows)
    first = top + rank * along
    starts = [
        first * inner + cj.select(column < inner, column, cj.min(columns[0], inner - 1)) for column in columns
    ]

    def item(k: Any) -> State:
        return operator.converted([stage.items[start + k * inner] for start in starts for stage in stages])

    total, behind = item(0), tile.behind(first)
    for k in range(1, along):
        behind = tile.after(behind)
        total = operator(total, item(k), behind > 0)
    reach = tile.reach(rank, first + along - 1, along)
    total = across_lanes(operator, total, reach, tiling.depth, tiling.width)
    previous = shuffled_up(total, tiling.width) if tiling.depth > 1 else total
    before = before_plane(operator, tile, total, records)

    state = chosen(rank > 0, operator(before, previous, tile.continues(top, first - 1)), before)
    behind, is_open = tile.behind(first), tile.continues(first, first)
    if columns[0] < inner:
        for k in range(along):
            state = operator(state, item(k), is_open)
            behind = tile.after(behind)
            is_open = behind > 0
            for place, part in enumerate(state):
                column, array = divmod(place, len(results))
                if columns[column] < inner:
                    results[array].items[starts[column] + k * inner] = part
    cj.sync_cube()
    if is_final:
        for stage, out in zip(results, arrays.outputs, strict=True):
            stage.store(out)


@cj.func
def _prefetch(arrays: Arrays, tile: Tile) -> None:
    """So that the memory stays busy while cubes wait for each other."""
    tiling = tile.tiling
    row_bytes = (inner := tiling.inner or 1) * sum(x.runs.dtype.size for x in arrays.inputs)
    row = tile.top + _AHEAD // (row_bytes * tiling.rows) * tiling.rows + cj.UNIT_POS * tiling.plane_rows
    if tiling.planes > cj.UNIT_POS and row < tile.extents.rows:
        for x in arrays.inputs:
            x.prefetch(row * inner, tiling.plane_rows * inner)


@cj.struct(init=False)
class _Stage:
    """A tile of one array."""

    items: Any
    lanes: cj.Const[int]
    is_ragged: cj.Const[bool]
    first: Any  # vector, in the array
    count: Any  # of the items that are there

    def __init__(self, tile: Tile, dtype: cj.DType) -> None:
        inner, self.lanes, self.is_ragged = tile.tiling.inner or 1, tile.tiling.lanes, tile.extents.is_ragged
        self.items = cj.shared(tile.tiling.rows * inner, dtype)
        self.first, self.count = tile.top * inner // self.lanes, int(tile.count) * inner

    def load(self, x: Flat) -> None:
        """Past the array's end, it repeats the last vector."""
        lanes, vectors, whole = self.lanes, cj.vectorized(self.items, self.lanes), self.count // self.lanes
        places = self._places()
        if whole > 0:
            runs = [x.read((self.first + cj.min(place, whole - 1)) * lanes, lanes) for place in places]
            for place, run in zip(places, runs, strict=True):
                if place < len(vectors):
                    vectors[place] = cj.vector(*run)
        else:
            for place in range(cj.UNIT_POS, len(vectors), cj.CUBE_DIM):
                vectors[place] = cj.cast(0, self.items.dtype)
        if self.is_ragged and self.count % lanes:
            cj.sync_cube()
            if (last := whole * lanes + cj.UNIT_POS) < self.count:
                (self.items[last],) = x.one_by_one().read(self.first * lanes + last, 1)

    def store(self, out: Flat) -> None:
        lanes, vectors, whole = self.lanes, cj.vectorized(self.items, self.lanes), self.count // self.lanes
        for place in self._places():
            if place < whole:
                out.write((self.first + place) * lanes, list(vectors[place]))
        if self.is_ragged and (last := whole * lanes + cj.UNIT_POS) < self.count:
            out.one_by_one().write(self.first * lanes + last, [self.items[last]])

    def _places(self) -> list[Any]:
        return [first + cj.UNIT_POS for first in range(0, len(self.items) // self.lanes, cj.CUBE_DIM)]
