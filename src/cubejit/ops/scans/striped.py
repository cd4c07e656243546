"""A tile in registers. A plane takes one stripe of rows after another, and a unit has a row in each."""

from typing import Any

import cubejit as cj
from cubejit.ops.scans.problem import Arrays, Operator
from cubejit.ops.scans.records import Records, across_lanes, shuffled
from cubejit.ops.scans.tiles import Tile, before_plane


@cj.func
def scan(operator: Operator, arrays: Arrays, tile: Tile, records: Records | None, is_final: Any) -> None:
    tiling = tile.tiling
    width, depth, vectors = tiling.width, tiling.depth, 1 if tiling.inner else tile.extents.vectors
    rank, column = cj.i32(cj.UNIT_POS_PLANE // width), tile.across * width + cj.UNIT_POS % width
    top = cj.i32(cj.PLANE_POS * tiling.plane_rows)
    rows = [top + rank + k * depth for k in range(tiling.along)]
    numbers = [((tile.top + int(row)) * vectors + column) * tiling.across for row in rows]
    exist = [(row < tile.count) & (column < vectors) for row in rows]
    if tile.count == tiling.rows and (tile.across + 1) * width <= vectors:
        loaded = [arrays.read(number, tiling.across, True) for number in numbers]
    else:
        loaded = [
            arrays.read(number, tiling.across, exists) for number, exists in zip(numbers, exist, strict=True)
        ]

    states, carry = [], None
    for row, items in zip(rows, loaded, strict=True):
        behind = tile.behind(row)
        state = across_lanes(operator, operator.converted(items), cj.min(behind, rank), depth, width)
        state = state if carry is None else operator(carry, state, behind > rank)
        carry = shuffled(state, cj.PLANE_DIM - width + cj.UNIT_POS % width) if depth > 1 else state
        states.append(state)
    before = before_plane(operator, tile, states[-1], records)
    for row, state, number, exists in zip(rows, states, numbers, exist, strict=True):
        if is_final and exists:
            arrays.write(number, operator(before, state, tile.continues(top, row)))
