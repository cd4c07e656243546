"""The kernel for GPUs. A team of units walks along the elements of a result, and then combines its states."""

from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.parts.teams import State, combined, folded
from cubejit.ops.reductions.lattices import Lattice
from cubejit.ops.reductions.operators import chosen
from cubejit.ops.reductions.problem import Stage


@dataclass(frozen=True)
class Tiling:
    """Powers of two. Along UNIT_POS come `columns` results, then the members of their teams, then more."""

    units: int
    columns: int
    team: int
    lanes: int  # of a load
    is_across: bool  # whether the lanes are of different results
    depth: int  # the loads of a turn, for each result
    repeats: int  # the results, or vectors of them, that a unit has
    loops: bool  # whether there may be several turns
    streams: bool = True

    @property
    def rows(self) -> int:
        return self.units // (self.columns * self.team)

    @property
    def results(self) -> int:
        """In a load."""
        return self.lanes if self.is_across else 1


@cj.struct(frozen=True)
class Walk:
    """The slots of a result, which lie in rows. A slot is one load.

    If rows are not whole aligned vectors, each has equally many of those, and then equally many loose ends.
    """

    slots: int
    vectors: tuple[Any, ...]  # the sources, from their first aligned element
    rows: Lattice
    per_row: Any  # None if there is one row
    step: Any  # in vectors
    number_step: Any
    lead: Any = None  # how many elements come before `vectors`; None if there are no loose ends

    def row_of(self, start: Any, slot: Any, per_row: Any) -> tuple[Any, Any, Any]:
        row, along = (0, slot) if per_row is None else divmod(slot, per_row)
        offset, number = self.rows.at(row)
        return start + offset, number, along

    def load(self, start: Any, slot: Any, stage: Stage, tiling: Tiling) -> list[State]:
        """A state for each result in the slot."""
        offset, number, along = self.row_of(start, slot, self.per_row)
        if self.lead is not None:
            head = (self.lead - offset) & (tiling.lanes - 1)
            offset, number = offset + head - self.lead, number + self.number_step * head
        place = (offset >> (tiling.lanes.bit_length() - 1)) + self.step * along
        loaded = list(zip(*[x[place] for x in self.vectors], strict=True))
        if tiling.is_across:
            return [stage.lift(lane, number + self.number_step * along) for lane in loaded]
        number += self.number_step * (along * tiling.lanes)
        states = [stage.lift(lane, number + self.number_step * k) for k, lane in enumerate(loaded)]
        return [folded(stage.extend, states)]


@cj.struct(frozen=True)
class Ends:
    """The elements of each row that are in none of its vectors: first those before, then those after."""

    slots: int
    sources: tuple[Any, ...]
    per_row: Any
    skipped: int

    def load(self, start: Any, slot: Any, stage: Stage, tiling: Tiling, walk: Walk) -> State:
        offset, number, along = walk.row_of(start, slot, self.per_row)
        along += cj.select(along < (walk.lead - offset) & (tiling.lanes - 1), 0, self.skipped)
        return stage.lift([x[offset + along] for x in self.sources], number + walk.number_step * along)


@cj.struct(frozen=True)
class Results:
    count: int  # of results, or vectors of them
    width: int  # how many of a cube's columns have one
    places: Lattice
    sinks: tuple[Any, ...]  # as vectors, if those of results are whole ones there
    lane_step: int
    between: int  # from one part's states to the next one's

    def store(self, place: Any, values: list[State]) -> None:
        for sink, lanes in zip(self.sinks, zip(*values, strict=True), strict=True):
            cast = [cj.cast(lane, sink.dtype) for lane in lanes]
            if sink.vector_size > 1:
                sink[place >> (len(cast).bit_length() - 1)] = cj.vector(*cast)
            else:
                for k, lane in enumerate(cast):
                    sink[place + k * self.lane_step] = lane


@cj.kernel(checked=False)
def reduce_tiles(
    walk: Walk,
    ends: Ends | None,
    results: Results,
    share: int,
    stage: Stage,
    tiling: cj.Const[Tiling],
    position: Any,
) -> None:
    """The grid's y counts the parts, in each of which a unit has `share` slots. `position` is a type."""
    operator, team, part = stage.operator, tiling.team, position(cj.CUBE_POS_Y)
    rest, column = divmod(position(cj.UNIT_POS), tiling.columns)
    row, rank = divmod(rest, team)
    row += position(cj.CUBE_POS_X) * (tiling.repeats * tiling.rows)
    width = results.width if tiling.columns > 1 else 1
    own = [(row + k * tiling.rows) * width + column for k in cj.unroll(range(tiling.repeats))]
    places = [results.places.at(cj.min(result, results.count - 1)) for result in own]
    starts = [start for start, _ in places]
    for x in walk.vectors if tiling.streams else ():
        cj.streamed(x)
    if not stage.is_last:
        cj.allow_next()
    if not stage.is_first:
        cj.wait_for_previous()

    if operator.is_commutative:
        slot, stride, end = part * team * share + rank, team, (part + 1) * team * share
    else:
        slot, stride, end = (part * team + rank) * share, 1, (part * team + rank + 1) * share
    end = cj.select(column < width, cj.min(end, walk.slots), 0)
    states = [operator.identity()] * (tiling.repeats * tiling.results)
    while tiling.loops and slot + (tiling.depth - 1) * stride < end:
        states = _turn(states, walk, starts, slot, stride, None, stage, tiling)
        slot += tiling.depth * stride
    if slot < end:
        states = _turn(states, walk, starts, slot, stride, end, stage, tiling)
    if ends is not None:
        for loose in range(part * team + rank, ends.slots, cj.CUBE_COUNT_Y * team):
            met = [ends.load(start, position(loose), stage, tiling, walk) for start in starts]
            states = list(map(operator.combine, states, met))

    states = combined(operator.combine, states, team, tiling.columns, for_all=False)
    for k, (result, (_, place)) in enumerate(zip(own, places, strict=True)):
        if (rank == 0) & (column < width) & (result < results.count):
            values = [stage.stored(state) for state in states[k * tiling.results : (k + 1) * tiling.results]]
            results.store(place if stage.is_last else place + part * results.between, values)


def _turn(
    states: list[State],
    walk: Walk,
    starts: list[Any],
    first: Any,
    stride: int,
    end: Any,
    stage: Stage,
    tiling: Tiling,
) -> list[State]:
    """Adds the next slots. With an `end`, only the first is known to exist, and stands in for the others."""

    def load(start: Any, ahead: int) -> list[State]:
        if end is None or not ahead:
            return walk.load(start, first + ahead, stage, tiling)
        exists = first + ahead < end
        loaded = walk.load(start, cj.select(exists, first + ahead, first), stage, tiling)
        return [chosen(exists, state, stage.operator.identity()) for state in loaded]

    met = [
        folded(stage.extend, along)
        for start in starts
        for along in zip(*(load(start, k * stride) for k in range(tiling.depth)), strict=True)
    ]
    return list(map(stage.extend, states, met))
