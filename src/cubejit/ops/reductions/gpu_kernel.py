"""The kernel for GPUs. A team of units walks along the elements of a result, and then combines its states."""

from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.parts.teams import State, chosen, combined, folded
from cubejit.ops.reductions.lattices import Lattice, divided
from cubejit.ops.reductions.problem import Stage


@dataclass(frozen=True)
class Tiling:
    """Along UNIT_POS come `columns` results, then the members of their teams, and then further results."""

    units: int
    columns: int
    team: int
    lanes: int  # of a load
    is_across: bool  # whether the lanes are of different results
    depth: int  # the loads of a turn, for each result
    repeats: int  # the results, or vectors of them, that a unit has
    loops: bool  # if not, there is one turn, and it lacks less than a load of each unit

    @property
    def rows(self) -> int:
        return self.units // (self.columns * self.team)

    @property
    def results(self) -> int:
        """In a load."""
        return self.lanes if self.is_across else 1


@cj.struct(frozen=True)
class Walk:
    """The slots of a result, which lie in rows. `loads.py` says how."""

    slots: int
    vectors: tuple[Any, ...]  # the sources, from their first aligned element
    rows: Lattice
    per_row: Any  # None if there is one row
    step: Any
    number_step: Any
    lead: Any  # how many elements come before `vectors`; None unless the loads are ragged
    is_streamed: cj.Const[bool]

    def row_of(self, start: Any, slot: Any, per_row: Any) -> tuple[Any, Any, Any]:
        """The offset and number of the row's first element, and the slot's place in the row."""
        row, along = (0, slot) if per_row is None else divided(slot, per_row)
        offset, number = self.rows.at(row)
        return start + offset, number, along

    def head(self, offset: Any, tiling: Tiling) -> Any:
        """How many elements, or rows if the lanes lie across results, come before a row's first slot."""
        if self.lead is None:
            return 0
        return 1 if tiling.is_across else (self.lead - offset) & (tiling.lanes - 1)

    def load(self, start: Any, slot: Any, exists: Any, stage: Stage, tiling: Tiling) -> list[State]:
        """A state for each result in the slot."""
        offset, number, along = self.row_of(start, slot, self.per_row)
        head, bits = self.head(offset, tiling), tiling.lanes.bit_length() - 1
        offset += self.step * head - (0 if self.lead is None else self.lead)
        place = (
            offset + self.step * along >> bits if tiling.is_across else (offset >> bits) + self.step * along
        )
        vectors = [x[place] if exists else cj.Vector.fill(x.dtype(0), tiling.lanes) for x in self.vectors]
        number += self.number_step * (head + along * (tiling.lanes // tiling.results))
        states = [
            stage.lift(lane, number if tiling.is_across else number + self.number_step * k)
            for k, lane in enumerate(zip(*vectors, strict=True))
        ]
        states = [chosen(exists, state, stage.operator.identity()) for state in states]
        return states if tiling.is_across else [folded(stage.extend, states)]

    def realigned(self, states: list[State], start: Any, slot: Any) -> list[State]:
        """The states of the results from `start` on. Misaligned rows brought the last to the next unit."""
        lanes = len(states)
        shift = start + self.step * (slot + 1) - self.lead
        both = states + [tuple(cj.plane.shuffle_down(part, 1) for part in state) for state in states[:-1]]
        for bit in reversed([1 << n for n in cj.unroll(range(lanes.bit_length() - 1))]):
            both = [chosen(shift & bit != 0, far, near) for near, far in zip(both, both[bit:], strict=False)]
        return both


@cj.struct(frozen=True)
class Ends:
    """What ragged loads leave of each row: first what lies before them, and then what lies after."""

    slots: int
    sources: tuple[Any, ...]
    per_row: Any
    skipped: int

    def load(self, start: Any, slot: Any, walk: Walk, stage: Stage, tiling: Tiling) -> list[State]:
        offset, number, along = walk.row_of(start, slot, self.per_row)
        along += cj.select(along < walk.head(offset, tiling), 0, self.skipped)
        offset, number = offset + walk.step * along, number + walk.number_step * along
        lanes = cj.unroll(range(tiling.results))
        return [stage.lift([x.read_checked(offset + k) for x in self.sources], number) for k in lanes]


@cj.struct(frozen=True)
class Results:
    count: int  # of results, or vectors of them
    width: int  # how many of a cube's columns have one
    places: Lattice
    sinks: tuple[Any, ...]  # as vectors, if those of results are whole ones there
    lane_step: int
    between: int  # from one part's states to the next one's
    line: Any  # the size of the innermost axis, if its last vectors reach past it; else None

    def store(self, result: Any, place: Any, values: list[State]) -> None:
        left = len(values)
        if self.line is not None:
            along = divided(result, self.places.divisors[0])[1] if self.places.divisors else result
            left = self.line - along * len(values)
        for sink, lanes in zip(self.sinks, zip(*values, strict=True), strict=True):
            cast = [cj.cast(lane, sink.dtype) for lane in lanes]
            if sink.vector_size == 1:
                for k, lane in enumerate(cast):
                    if k < left:
                        sink[place + k * self.lane_step] = lane
            elif left > 0:
                sink[place >> (len(cast).bit_length() - 1)] = cj.vector(*cast)


@cj.kernel(checked=False)
def reduce_tiles(
    walk: Walk,
    ends: Ends | None,
    results: Results,
    share: int,
    stage: Stage,
    tiling: cj.Const[Tiling],
    position: cj.DType,
) -> None:
    """The grid's y counts the parts, in each of which a unit has `share` slots."""
    operator, team, part = stage.operator, tiling.team, position(cj.CUBE_POS_Y)
    rest, column = divmod(position(cj.UNIT_POS), tiling.columns)
    row, rank = divmod(rest, team)
    row += position(cj.CUBE_POS_X) * (tiling.repeats * tiling.rows)
    width, is_shifted = results.width if tiling.columns > 1 else 1, results.line is not None
    own = [(row + k * tiling.rows) * width + column for k in cj.unroll(range(tiling.repeats))]
    starts, places = zip(*[results.places.at(cj.min(n, results.count - 1)) for n in own], strict=True)
    for x in walk.vectors if walk.is_streamed else ():
        cj.streamed(x)
    if not stage.is_last:
        cj.allow_next()
    if not stage.is_first:
        cj.wait_for_previous()

    if operator.is_commutative:
        slot, stride, end = part * team * share + rank, team, (part + 1) * team * share
    else:
        slot, stride, end = (part * team + rank) * share, 1, (part * team + rank + 1) * share
    end = cj.select(column < width + is_shifted, cj.min(end, walk.slots), 0)
    states = [operator.identity()] * (tiling.repeats * tiling.results)
    while tiling.loops and slot + (tiling.depth - 1) * stride < end:
        states = _turn(states, walk, starts, slot, stride, None, stage, tiling)
        slot += tiling.depth * stride
    if slot < end:
        states = _turn(states, walk, starts, slot, stride, end, stage, tiling)
    if is_shifted:
        (start,) = starts
        states = walk.realigned(states, start, rank)
    loose = part * team + rank
    while ends is not None and loose < ends.slots:
        met = [state for start in starts for state in ends.load(start, loose, walk, stage, tiling)]
        states, loose = list(map(operator.combine, states, met)), loose + cj.CUBE_COUNT_Y * team

    states = combined(operator.combine, states, team, tiling.columns, for_all=False)
    for k, (result, place) in enumerate(zip(own, places, strict=True)):
        if (rank == 0) & (column < width) & (result < results.count):
            values = [stage.stored(state) for state in states[k * tiling.results : (k + 1) * tiling.results]]
            results.store(result, place if stage.is_last else place + part * results.between, values)


def _turn(
    states: list[State],
    walk: Walk,
    starts: tuple[Any, ...],
    first: Any,
    stride: int,
    end: Any,
    stage: Stage,
    tiling: Tiling,
) -> list[State]:
    """Adds the next slots. With an `end`, it is the last turn, and only its first slot is sure to exist."""
    is_nearly_full = stage.operator.is_commutative and not tiling.loops
    sure = tiling.depth if end is None else max(1, (tiling.depth - 1) * is_nearly_full)

    def load(start: Any, k: int) -> list[State]:
        slot = first + k * stride
        return walk.load(start, slot, k < sure or slot < end, stage, tiling)

    met = [
        folded(stage.extend, along)
        for start in starts
        for along in zip(*(load(start, k) for k in range(tiling.depth)), strict=True)
    ]
    return list(map(stage.extend, states, met))
