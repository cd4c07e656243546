"""A tile in registers. A plane takes one stripe of rows after another, and a unit has a row in each."""

from typing import Any

import cubejit as cj
from cubejit.ops.parts.teams import State
from cubejit.ops.scans.problem import Arrays, Operator
from cubejit.ops.scans.records import Records, across_lanes, shuffled
from cubejit.ops.scans.tiles import Tile, before_plane


@cj.func
def scan(operator: Operator, arrays: Arrays, tile: Tile, records: Records | None, is_final: Any) -> None:
    tiling = tile.tiling
    width, depth, lanes = tiling.width, tiling.depth, tiling.inner or tiling.lanes
    vectors, groups = 1 if tiling.inner else tile.extents.vectors, tiling.across // lanes
    rank, top = cj.i32(cj.UNIT_POS_PLANE // width), cj.i32(cj.PLANE_POS * tiling.plane_rows)
    rows = [top + rank + k * depth for k in range(tiling.along)]
    columns = [(tile.across * groups + k) * width + cj.UNIT_POS % width for k in range(groups)]

    def places(row: Any) -> list[tuple[Any, Any]]:
        """For each of the unit's vectors in a row, its first item's number and whether it exists."""
        start = (tile.top + int(row)) * vectors
        return [((start + column) * lanes, (row < tile.count) & (column < vectors)) for column in columns]

    def read(row: Any, is_full: bool) -> State:
        return sum([arrays.read(number, lanes, is_full or exists) for number, exists in places(row)], ())

    if tile.count == tiling.rows and (tile.across + 1) * groups * width <= vectors:
        loaded = [read(row, is_full=True) for row in rows]
    else:
        loaded = [read(row, is_full=False) for row in rows]

    states, carry = [], None
    for row, items in zip(rows, loaded, strict=True):
        behind = tile.behind(row)
        state = across_lanes(operator, operator.converted(items), cj.min(behind, rank), depth, width)
        state = state if carry is None else operator(carry, state, behind > rank)
        carry = shuffled(state, cj.PLANE_DIM - width + cj.UNIT_POS % width) if depth > 1 else state
        states.append(state)
    before = before_plane(operator, tile, states[-1], records)
    for row, state in zip(rows, states, strict=True):
        results, size = operator(before, state, tile.continues(top, row)), len(state) // groups
        for k, (number, exists) in enumerate(places(row)):
            if is_final and exists:
                arrays.write(number, results[k * size :][:size])
