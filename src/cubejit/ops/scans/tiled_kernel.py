"""A tile is scanned in registers: by each unit, across each plane, across the cube, and across the tiles."""

from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.elementwise.operands import divisors, position
from cubejit.ops.scans.problem import Arrays, Operator, Problem, State, chosen
from cubejit.ops.scans.records import Records, across_lanes, shuffled, shuffled_up


@dataclass(frozen=True)
class Tiling:
    """A plane takes `stripes` stripes, one below the other. In each, a unit has one vector."""

    along: int  # the vector's items down a column
    across: int  # and across a row
    width: int  # lanes side by side
    depth: int  # lanes below each other
    stripes: int
    planes: int  # below each other
    radix: int  # of the records; at least `planes`
    has_whole_rows: bool  # whether each vector has

    @property
    def plane_rows(self) -> int:
        return self.stripes * self.depth * self.along

    @property
    def rows(self) -> int:
        return self.planes * self.plane_rows

    @property
    def columns(self) -> int:
        return self.width * self.across


@cj.struct(frozen=True)
class Extents:
    rows: int
    inner: Any  # in vectors; None if one is a whole row
    length: Any  # to divide by
    span: int  # the vectors down from one tile to the next
    tiles: tuple[Any, ...]  # as `divisors`
    period: Any  # the length, or if that is longer than a tile, a number that is too; None for one scan
    ahead: int  # how many tiles
    is_ragged: cj.Const[bool]  # whether the rows end within a vector

    @staticmethod
    def of(problem: Problem, tiling: Tiling, span: int, across: int, ahead: int) -> "Extents":
        rows, has_columns = problem.outer * problem.length, not tiling.has_whole_rows
        return Extents(
            rows,
            problem.inner // tiling.across if has_columns else None,
            divisors((problem.outer, problem.length)),
            span // tiling.along,
            divisors((-(-rows // span), across)) if has_columns else (None,),
            cj.FastDivmod(min(problem.length, tiling.rows + 1)) if problem.outer > 1 else None,
            ahead if ahead else None,
            rows % tiling.along != 0,
        )


@cj.struct(init=False)
class _Tile:
    """Its rows are counted from its first."""

    tiling: cj.Const[Tiling]
    extents: Extents
    down: Any
    across: Any
    first_down: Any  # the tile in which the first row's scan starts
    count: Any  # of rows
    phase: Any

    def __init__(self, tiling: Tiling, extents: Extents, down: Any, across: Any) -> None:
        self.tiling, self.extents, self.down, self.across = tiling, extents, down, across
        span = extents.span * tiling.along
        top = down * span
        self.count = cj.i32(cj.min(extents.rows - top, span))
        self.first_down = self.phase = 0
        if extents.period is None:
            return
        period = extents.period.divisor
        behind = position(top, extents.length)[1]
        length = getattr(extents.length[1], "divisor", extents.length[1])
        self.first_down = cj.i32((top - behind) // tiling.rows)
        self.phase = cj.select(behind == 0, 0, period - cj.u32(cj.min(length - behind, tiling.rows)))

    def behind(self, row: Any) -> Any:
        """How many rows of its scan come before a row. If those reach past the tile's top, so does this."""
        if self.extents.period is None:
            return self.tiling.rows
        return cj.i32((cj.u32(row) + self.phase) % self.extents.period)

    def after(self, behind: Any) -> Any:
        """`behind` for the next row."""
        if self.extents.period is None:
            return behind
        return cj.select(behind + 1 == cj.i32(self.extents.period.divisor), 0, behind + 1)

    def continues(self, first: Any, last: Any) -> Any:
        """Whether no scan starts in these rows."""
        if self.extents.period is None:
            return (first > 0) | (self.down > 0)
        behind = self.behind(first)
        return last < cj.select(behind == 0, first, first + cj.i32(self.extents.period.divisor) - behind)

    def reach(self, rank: Any, last: Any, size: int) -> Any:
        """How many of the `rank` earlier blocks of `size` rows the scan of a block's `last` row spans."""
        return cj.min(rank, cj.i32(cj.u32(self.behind(last)) // size))

    def is_full(self) -> Any:
        inner, tiling = self.extents.inner, self.tiling
        return self.count == tiling.rows and (inner is None or (self.across + 1) * tiling.width <= inner)

    def first_rows(self) -> list[Any]:
        """Of each of the unit's vectors."""
        tiling = self.tiling
        first = cj.i32(cj.PLANE_POS * tiling.plane_rows + cj.UNIT_POS_PLANE // tiling.width * tiling.along)
        return [first + k * tiling.depth * tiling.along for k in range(tiling.stripes)]

    def item(self, row: Any) -> tuple[Any, Any]:
        """The number of the unit's first item in a row, and whether it exists."""
        tiling, extents = self.tiling, self.extents
        row_number = self.down * extents.span * tiling.along + row
        if extents.inner is None:
            return row_number * tiling.across, row < self.count
        column = self.across * tiling.width + cj.UNIT_POS % tiling.width
        return (row_number * extents.inner + column) * tiling.across, (row < self.count) & (
            column < extents.inner
        )

    def read(self, arrays: Arrays, operator: Operator) -> list[list[State]]:
        """For each of the unit's vectors, a state for each of its rows."""
        along, lanes = self.tiling.along, self.tiling.along * self.tiling.across
        places = [self.item(first) for first in self.first_rows()]
        if self.is_full():
            vectors = [arrays.read(n, lanes, True) for n, _ in places]
        elif self.extents.is_ragged and self.count % along:
            single = arrays.one_by_one()
            items = [[self.item(first + k) for k in range(along)] for first in self.first_rows()]
            vectors = [
                sum((single.read(n, self.tiling.across, exists) for n, exists in each), ()) for each in items
            ]
        else:
            vectors = [arrays.read(n, lanes, exists) for n, exists in places]
        size = len(vectors[0]) // along
        return [[operator.converted(each[k * size :][:size]) for k in range(along)] for each in vectors]

    def prefetch(self, arrays: Arrays) -> None:
        tiling, extents = self.tiling, self.extents
        rows = tiling.plane_rows if extents.inner is None else 1  # that lie together
        for first in cj.unroll(range(0, tiling.rows, rows * cj.CUBE_DIM)):
            if (row := (first + cj.UNIT_POS) * rows) < self.count:
                row_number = self.down * extents.span * tiling.along + row
                vector = (
                    row_number
                    if extents.inner is None
                    else row_number * extents.inner + self.across * tiling.width
                )
                for x in arrays.inputs:
                    x.prefetch(vector * tiling.across, rows * tiling.columns)

    def write(self, arrays: Arrays, vectors: list[list[State]]) -> None:
        if self.extents.is_ragged and self.count % self.tiling.along:
            for first, states in zip(self.first_rows(), vectors, strict=True):
                for k, state in enumerate(states):
                    self._write(arrays.one_by_one(), first + k, state)
        else:
            for first, states in zip(self.first_rows(), vectors, strict=True):
                self._write(arrays, first, sum(states, ()))

    def _write(self, arrays: Arrays, row: Any, items: State) -> None:
        number, exists = self.item(row)
        if exists:
            arrays.write(number, items)


@cj.kernel(checked=False)
def scan_tiles(
    operator: Operator,
    arrays: Arrays,
    tiling: cj.Const[Tiling],
    extents: Extents,
    records: Records | None,
    tickets: cj.Tensor | None,
) -> None:
    cj.wait_for_previous()
    number = cj.CUBE_POS if tickets is None else _ticket(tickets)
    down, across, *_ = *position(number, extents.tiles), 0
    is_final = records is None or records.stage is None or records.stage == len(records.starts)
    if not is_final:  # only the tiles that publish at this level run
        down = (down + 1 << records.stage * records.bits) - 1
    tile = _Tile(tiling, extents, down, across)
    if extents.ahead is not None:  # the memory then stays busy while cubes wait for each other
        _Tile(tiling, extents, *(*position(number + extents.ahead, extents.tiles), 0)[:2]).prefetch(arrays)
    vectors = _in_plane(operator, tile, tile.read(arrays, operator))
    before = _before_plane(operator, tile, vectors[-1][-1], records)
    top = cj.i32(cj.PLANE_POS * tiling.plane_rows)
    for first, states in zip(tile.first_rows(), vectors, strict=True):
        states[:] = [
            operator(before, state, tile.continues(top, first + k)) for k, state in enumerate(states)
        ]
    if is_final:
        tile.write(arrays, vectors)


@cj.func
def _ticket(tickets: cj.Tensor) -> Any:
    """Tiles are handed out as cubes start, so a cube only ever waits for one that is running."""
    ticket = cj.shared((), cj.u32)
    if cj.UNIT_POS == 0:
        ticket[()] = cj.atomic.add(tickets, 0, 1)
    cj.sync_cube()
    return int(ticket[()])


@cj.func
def _in_plane(operator: Operator, tile: _Tile, vectors: list[list[State]]) -> list[list[State]]:
    """Scans from the plane's first row."""
    tiling, carry = tile.tiling, None
    along, width, rank = tiling.along, tiling.width, cj.i32(cj.UNIT_POS_PLANE // tiling.width)
    for first, states in zip(tile.first_rows(), vectors, strict=True):
        behind = [tile.behind(first)]
        for k in cj.unroll(range(1, along)):
            behind.append(tile.after(behind[-1]))
            states[k] = operator(states[k - 1], states[k], behind[k] > 0)
        reach = cj.i32(cj.u32(behind[-1]) // along)
        last = across_lanes(operator, states[-1], cj.min(reach, rank), tiling.depth, width)
        last = last if carry is None else operator(carry, last, reach > rank)
        if along > 1:
            previous = chosen(rank > 0, shuffled_up(last, width), carry or last)
            has_previous = carry is not None or rank > 0
            states[:-1] = [
                operator(previous, state, has_previous & (behind[k] > k))
                for k, state in enumerate(states[:-1])
            ]
        states[-1] = last
        carry = shuffled(last, cj.PLANE_DIM - width + cj.UNIT_POS % width) if tiling.depth > 1 else last
    return vectors


@cj.func
def _before_plane(operator: Operator, tile: _Tile, last: State, records: Records | None) -> State:
    """The total that the plane's first row continues, if it does. `last` is the unit's last state.

    A team of lanes takes each few columns, and its last lanes stand for the planes.
    """
    tiling = tile.tiling
    planes, radix = tiling.planes, tiling.radix
    totals, befores = (_Table(operator, planes, tiling.columns) for _ in range(2))
    column = cj.UNIT_POS % tiling.width * tiling.across
    if cj.UNIT_POS_PLANE // tiling.width == tiling.depth - 1:
        totals.write(cj.PLANE_POS, column, last)
    cj.sync_cube()

    share = max(1, tiling.columns * radix // cj.CUBE_DIM)
    team, plane = cj.UNIT_POS // radix, cj.i32(cj.UNIT_POS % radix) - (radix - planes)
    if team * share < tiling.columns:
        end = (cj.max(plane, 0) + 1) * tiling.plane_rows
        own = totals.read(cj.max(plane, 0), team * share, share)
        through = across_lanes(operator, own, tile.reach(plane, end - 1, tiling.plane_rows), planes)
        before = through
        if records is not None:
            is_open = tile.continues(cj.i32(0), end - 1)
            place = tile.across * (tiling.columns // share) + team
            before = records.before(operator, through, cj.i32(tile.down), tile.first_down, is_open, place)
            before = shuffled(before, cj.UNIT_POS_PLANE | radix - 1)
            through = operator(before, through, is_open)
        if plane >= 0:
            befores.write((plane + 1) % planes, team * share, chosen(plane == planes - 1, before, through))
    cj.sync_cube()
    return befores.read(cj.PLANE_POS, column, tiling.across)


@cj.struct(init=False)
class _Table:
    """A state for each plane and column, in shared memory."""

    parts: list[Any]

    def __init__(self, operator: Operator, planes: int, columns: int) -> None:
        self.parts = [cj.shared((planes, columns + 4 * (columns >= 32)), dtype) for dtype in operator.types]

    def read(self, plane: Any, column: Any, count: int) -> State:
        return tuple([part[plane, column + k] for k in range(count) for part in self.parts])

    def write(self, plane: Any, column: Any, state: State) -> None:
        for k, item in enumerate(state):
            self.parts[k % len(self.parts)][plane, column + k // len(self.parts)] = item
