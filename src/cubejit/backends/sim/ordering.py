"""Which accesses happen before which.

Every memory operation that runs takes a new range of the clock, and each unit's part in it is a *stamp*: the
start of that range plus the unit's place in its batch. Stamp 0 stands for no access. The last
place of a range is the copy engine's, whose accesses are ordered by nothing but the graph.

Program order, `sync_cube` and the `sync_plane` of a whole plane are times in arrays. All other ordering is a
graph of `Knowledge`, which is searched only for the pairs of accesses that those arrays leave unordered.
"""

from __future__ import annotations

import bisect
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cubejit.backends.sim.batch import Batch, Grid, Mask, Units, grouped, run_starts, split
from cubejit.backends.sim.knowledge import Knowledge, Origin, Search, add_to, differ, join, pool, unpublished
from cubejit.backends.sim.layout import Layout
from cubejit.errors import Line

Stamps = NDArray[np.int64]
_MANY = 64  # questions to the graph, from which on it pays to ask them in groups


class Event(NamedTuple):
    """What a range of the clock was taken for."""

    line: Line
    layout: Layout
    verb: str
    asynchronous: bool = False  # whether it goes through the hardware's asynchronous proxy


class Ordering:
    """The order of a launch's accesses, as the units of the present batch see it."""

    batch: Batch

    def __init__(self, grid: Grid, batch_size: int, has_graph: bool) -> None:
        self._grid, self.has_graph = grid, has_graph
        self.step = 1 << batch_size.bit_length()
        self.clock = self.step
        self._events: list[Event | None] = []
        self._batch_starts: list[int] = []
        self._first_units: list[int] = []
        self._search = lru_cache(maxsize=256)(Search)

    def begin(self, batch: Batch) -> None:
        self.batch = batch
        self._batch_starts.append(self.clock)
        self._first_units.append(batch.first_unit)
        # By the place in a stamp, of which any past the batch is no unit's.
        self._cube, self._plane = np.append(batch.cube, -1), np.append(batch.plane, -1)
        self.settled = 0  # when every cube last passed a barrier together
        # For each unit:
        self.cube_sync = np.zeros(batch.size, np.int64)
        self.plane_sync = np.zeros(batch.size, np.int64)
        self.learnt: NDArray[Any] = np.full(batch.size, None)
        self._planes_synced = self._anything_learnt = False

    def stamp(self, event: Event, units: Any) -> Any:
        """Notes that these units access memory now."""
        return units + self.tick(event)

    def tick(self, event: Event | None = None) -> int:
        """Takes a range of the clock, and gives its start."""
        self._events.append(event)
        self.clock += self.step
        return self.clock - self.step

    def engine_stamp(self, event: Event) -> int:
        return int(self.stamp(event, self.step - 1))

    def is_engine(self, stamps: Any) -> Any:
        return self.maker(stamps) == self.step - 1

    def event_of(self, stamp: int) -> Event:
        event = self._events[stamp // self.step - 1]
        assert event is not None
        return event

    def unit_of(self, stamp: int) -> int:
        """The number in the grid of the unit that made an access."""
        return self._first_units[bisect.bisect(self._batch_starts, stamp) - 1] + stamp % self.step

    def authors(self, stamps: Stamps) -> NDArray[np.int64]:
        """`unit_of` each, but every access of the copy engine gets a number of its own, past the units'."""
        firsts = np.array(self._first_units)[np.searchsorted(self._batch_starts, stamps, "right") - 1]
        own = self._first_units[-1] + self.step + stamps // self.step
        return np.where(self.is_engine(stamps), own, firsts + self.maker(stamps))

    def circles(self, units: Units) -> NDArray[np.intp]:
        """A small number for each unit, which neighbours in a cube share if they have learnt the same."""
        span = slice(units.min(), units.max() + 1)
        differs = differ(self.learnt[span]) | (np.diff(self.batch.cube[span]) != 0)
        numbers: NDArray[np.intp] = np.append(0, np.cumsum(differs))[units - span.start]
        return numbers

    def maker(self, stamps: Stamps) -> Units:
        """The places in their batch of the units that made these accesses."""
        return stamps & (self.step - 1)

    def same_cubes(self, stamps: Stamps, units: Units, cubes: int = 1) -> Mask:
        """Where an access was made in the same run of `cubes` cubes as a unit is in."""
        cube = self._cube // cubes if cubes > 1 else self._cube
        same: Mask = cube.take(self.maker(stamps), mode="clip") == cube[units]
        return same & (stamps >= self._batch_starts[-1])

    def is_above(self, stamps: Stamps, units: Units) -> Mask:
        """Where the unit that made an access has a higher number in the grid than another unit."""
        return (self.maker(stamps) > units) & (stamps >= self._batch_starts[-1])

    def plainly_before(self, stamps: Stamps, units: Units) -> Mask:
        """Where program order or a barrier puts an access before all that a unit does next."""
        makers = self.maker(stamps)
        before: Mask = (makers == units) | (stamps < self.cube_sync[units])
        if self._planes_synced:
            plane = self._plane
            before |= (plane.take(makers, mode="clip") == plane[units]) & (stamps < self.plane_sync[units])
        before &= self.same_cubes(stamps, units)
        before |= stamps == 0
        return before

    def before(self, stamps: Stamps, units: Units) -> Mask:
        """Where anything puts an access before all that a unit does next."""
        before = self.plainly_before(stamps, units)
        before[~before] = self.have_learnt(stamps[~before], units[~before], for_values=False)
        return before

    def have_learnt(self, stamps: Stamps, units: Units, for_values: bool) -> Mask:
        """Where the graph does. A reader asks `for_values`."""
        if not (self._anything_learnt and len(stamps)):
            return np.zeros(len(stamps), bool)
        starts = np.flatnonzero(np.diff(stamps, prepend=0) | np.diff(units, prepend=0))
        known = self._look_up(stamps[starts], units[starts], for_values)
        return known.repeat(np.diff(starts, append=len(stamps)))

    def _look_up(self, stamps: Stamps, units: Units, for_values: bool) -> Mask:
        if len(stamps) < _MANY:
            pairs = zip(self.learnt[units], stamps.tolist(), strict=True)
            return np.array([self.knows(learnt, stamp, for_values) for learnt, stamp in pairs])
        # To know of the last of these accesses by a cube, a plane or a unit is to know of its others.
        known, circles, by_engine = np.zeros(len(stamps), bool), self.circles(units), self.is_engine(stamps)
        origins = [*self._origins(self.authors(stamps))[::-1], ("stamp", stamps)]
        for kind, numbers in origins:
            if len(rest := np.flatnonzero(~known if kind == "stamp" else ~(known | by_engine))):
                order, starts = grouped(circles[rest] * (numbers.max() + 1) + numbers[rest])
                rest = rest[order]
                firsts, lasts = rest[starts], np.maximum.reduceat(stamps[rest], starts).tolist()
                each = zip(self.learnt[units[firsts]], lasts, numbers[firsts].tolist(), strict=True)
                answers = [
                    self.knows(learnt, last, for_values, None if kind == "stamp" else (kind, number))
                    for learnt, last, number in each
                ]
                known[rest] = np.repeat(answers, np.diff(starts, append=len(rest)))
        return known

    def knows(
        self, knowledge: Knowledge | None, stamp: int, for_values: bool = False, by: Origin | None = None
    ) -> bool:
        """Whether some knowledge covers an access: by any of its origins, or only `by` one."""
        if not knowledge:
            return False
        if self.is_engine(stamp):
            return self._search(knowledge, False).finds(stamp, (("stamp", stamp),))
        origins = (by,) if by else (("stamp", stamp), *self._origins(self.unit_of(stamp)))
        return self._search(knowledge, for_values).finds(stamp, origins)

    def _origins(self, unit: Any) -> tuple[tuple[str, Any], ...]:
        place = unit % self._grid.cube_units
        return ("unit", unit), ("plane", unit - place % self._grid.plane_dim), ("cube", unit - place)

    def sync_cube(self, units: Units) -> None:
        """Orders the accesses of whole cubes."""
        self.cube_sync[units] = self.clock
        if len(units) == self.batch.size:
            self.settled = self.clock
        self._pool(units, self.batch.cube)

    def sync_cluster(self, units: Units, publishes: bool) -> None:
        """Orders the accesses of one whole cluster."""
        self.sync_cube(units)
        past = self.past_of(units[:: self._grid.cube_units])
        self.teach(units, past if publishes else unpublished(past))

    def sync_plane(self, units: Units) -> None:
        """Orders the accesses of those units of each plane that are here."""
        is_whole = self.batch.are_whole(self.batch.plane, units)
        self.plane_sync[units[is_whole]] = self.clock
        self._planes_synced = True
        self._pool(units, self.batch.plane)
        if len(parts := units[~is_whole]):
            for _, part in split(parts, self.batch.plane[parts]):
                self.learnt[part] = self.past_of(part)
            self._anything_learnt = True

    def _pool(self, units: Units, groups: NDArray[np.intp]) -> None:
        if self._anything_learnt:
            pool(self.learnt, units, groups)

    def past_of(self, units: Units) -> Knowledge:
        """All that some units know to be over, for others to learn."""
        batch, covers = self.batch, dict[Origin, int]()
        starts = run_starts(batch.plane[units])
        for start, end in pairwise([*starts.tolist(), len(units)]):
            first = int(units[start])
            _, plane, cube = self._origins(batch.first_unit + first)
            covers[cube] = int(self.cube_sync[first])
            if end - start == batch.grid.plane_dim:
                covers[plane] = self.clock
            else:
                covers[plane] = int(self.plane_sync[first])
                covers |= {
                    ("unit", unit): self.clock for unit in (units[start:end] + batch.first_unit).tolist()
                }
        parents = tuple(filter(None, dict.fromkeys(self.learnt[units])))
        return Knowledge(self.clock, tuple(covers.items()), parents)

    def past(self, unit: int, moment: Moment | None = None) -> Knowledge:
        """Likewise for one unit: now, or as it was at a moment."""
        time, plane_sync, cube_sync, learnt = moment or self.moments(np.array([unit]))[0]
        origins = self._origins(self.batch.first_unit + unit)
        covers = zip(origins, (time, plane_sync, cube_sync), strict=True)
        return Knowledge(time, tuple(cover for cover in covers if cover[1]), (learnt,) if learnt else ())

    def moments(self, units: Units) -> list[Moment]:
        states = (self.plane_sync[units].tolist(), self.cube_sync[units].tolist(), self.learnt[units])
        return [(self.clock, *state) for state in zip(*states, strict=True)]

    def learn(self, unit: int, knowledge: Knowledge | None) -> None:
        if knowledge:
            self.learnt[unit] = join((self.learnt[unit], knowledge))
            self._anything_learnt = True

    def teach(self, units: Units, knowledge: Knowledge | None) -> None:
        if knowledge:
            add_to(self.learnt, units, knowledge)
            self._anything_learnt = True


Moment = tuple[int, int, int, Knowledge | None]  # a time, and a unit's plane_sync, cube_sync and learnt then
