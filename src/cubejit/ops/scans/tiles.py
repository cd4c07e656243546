"""Where a tile lies, where scans start in it, and what each of its planes continues."""

from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.elementwise.operands import divisors, position
from cubejit.ops.parts.teams import State, chosen
from cubejit.ops.scans.problem import Operator, Problem
from cubejit.ops.scans.records import Records, across_lanes, shuffled


@dataclass(frozen=True)
class Tiling:
    """A cube's planes lie below each other."""

    along: int  # the rows of a unit
    across: int  # and its columns
    width: int  # lanes side by side
    depth: int  # lanes below each other
    planes: int
    radix: int  # of the records; at least `planes`
    inner: int | None  # the problem's, if a tile has whole rows
    lanes: int  # the items that a unit moves at once

    @property
    def plane_rows(self) -> int:
        return self.depth * self.along

    @property
    def rows(self) -> int:
        return self.planes * self.plane_rows

    @property
    def columns(self) -> int:
        return self.width * self.across


@cj.struct(frozen=True)
class Extents:
    rows: int
    vectors: Any  # in a row, if tiles split it
    length: Any  # `divisors` that split a row's number into its scan and its place in that
    span: int  # the rows from one tile to the next
    tiles: tuple[Any, ...]  # as `divisors`
    period: Any  # the length, or if that is longer than a tile, a number that is too; None for one scan
    is_ragged: cj.Const[bool]  # whether the array ends within a vector

    @staticmethod
    def of(problem: Problem, tiling: Tiling, span: int, tiles: tuple[int, int]) -> "Extents":
        rows = problem.outer * problem.length
        return Extents(
            rows,
            None if tiling.inner else problem.inner // tiling.lanes,
            divisors((problem.outer, problem.length)),
            span,
            divisors(tiles[:1] if tiling.inner else tiles),
            cj.FastDivmod(min(problem.length, tiling.rows + 1)) if problem.outer > 1 else None,
            rows * problem.inner % tiling.lanes != 0,
        )


@cj.struct(init=False)
class Tile:
    """Its rows are counted from its first, in i32."""

    tiling: cj.Const[Tiling]
    extents: Extents
    down: Any  # its place among the tiles
    across: Any
    top: Any  # its first row, in the array
    count: Any  # of its rows
    first_down: Any  # the tile in which the first row's scan starts
    phase: Any

    def __init__(self, tiling: Tiling, extents: Extents, down: Any, across: Any) -> None:
        self.tiling, self.extents, self.down, self.across = tiling, extents, down, across
        self.top = down * extents.span
        self.count = cj.i32(cj.min(extents.rows - self.top, extents.span))
        self.first_down = self.phase = 0
        if extents.period is not None:
            behind = position(self.top, extents.length)[1]
            left = cj.min(getattr(extents.length[1], "divisor", extents.length[1]) - behind, tiling.rows)
            self.first_down = cj.i32((self.top - behind) // tiling.rows)
            self.phase = cj.select(behind == 0, 0, extents.period.divisor - cj.u32(left))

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


@cj.func
def before_plane(operator: Operator, tile: Tile, last: State, records: Records | None) -> State:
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
