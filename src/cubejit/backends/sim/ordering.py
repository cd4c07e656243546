"""Which accesses happen before which.

Every memory operation that runs takes a new range of the clock, and each unit's part in it is a *stamp*: the
start of that range plus the unit's place in its batch. Stamp 0 stands for no access.

Program order, `sync_cube` and the `sync_plane` of a whole plane are times in arrays. All other ordering is a
graph of `Knowledge`, which is searched only for the pairs of accesses that those arrays leave unordered.
"""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from cubejit.backends.sim.batch import Batch, Grid, Units, run_starts
from cubejit.ir import Op

Stamps = NDArray[np.int64]
# Accesses by their origin. A cube, a plane and a unit go by the number of their first unit in the grid.
Origin = tuple[Literal["cube", "plane", "unit", "stamp"], int]


@dataclass(eq=False, slots=True)
class Knowledge:
    """Accesses that are known to be over: each origin's before its time, and all that the parents know."""

    time: int  # no time here or in a parent is later
    covers: tuple[tuple[Origin, int], ...] = ()
    parents: tuple[Knowledge, ...] = field(default=(), repr=False)

    def __lt__(self, other: Knowledge) -> bool:
        return self.time > other.time  # a heap gives the latest first


def join(parts: Iterable[Knowledge | None]) -> Knowledge | None:
    distinct = tuple(part for part in dict.fromkeys(parts) if part)
    if len(distinct) == 2 and distinct[1] in distinct[0].parents:
        return distinct[0]
    if len(distinct) > 1:
        return Knowledge(max(part.time for part in distinct), parents=distinct)
    return distinct[0] if distinct else None


class _Search:
    """Reads a piece of knowledge from the latest back, only as far as the questions need."""

    def __init__(self, root: Knowledge) -> None:
        self._frontier, self._seen = [root], {root}
        self._times: dict[Origin, int] = {}

    def finds(self, stamp: int, origins: tuple[Origin, ...]) -> bool:
        times, frontier = self._times, self._frontier
        while not any(times.get(origin, 0) > stamp for origin in origins):
            if not frontier or frontier[0].time <= stamp:
                return False
            node = heapq.heappop(frontier)
            for origin, time in node.covers:
                times[origin] = max(time, times.get(origin, 0))
            for parent in node.parents:
                if parent not in self._seen:
                    self._seen.add(parent)
                    heapq.heappush(frontier, parent)
        return True


class Ordering:
    """The order of a launch's accesses, as the units of the present batch see it."""

    batch: Batch

    def __init__(self, grid: Grid, batch_size: int) -> None:
        self._grid = grid
        self.step = 1 << (batch_size - 1).bit_length()
        self.clock = self.step
        self._ops: list[Op] = []
        self._batch_starts: list[int] = []
        self._first_units: list[int] = []
        self._search = lru_cache(maxsize=256)(_Search)

    def begin(self, batch: Batch) -> None:
        self.batch = batch
        self._batch_starts.append(self.clock)
        self._first_units.append(batch.first_unit)
        self.settled = 0  # when every cube last passed a barrier together
        # For each unit:
        self.cube_sync = np.zeros(batch.size, np.int64)
        self.plane_sync = np.zeros(batch.size, np.int64)
        self.learnt: NDArray[Any] = np.full(batch.size, None)
        self._planes_synced = self._anything_learnt = False

    def stamp(self, op: Op, units: Units) -> Stamps:
        """Notes that these units access memory now."""
        self._ops.append(op)
        self.clock += self.step
        return units + (self.clock - self.step)

    def op_of(self, stamp: int) -> Op:
        return self._ops[stamp // self.step - 1]

    def unit_of(self, stamp: int) -> int:
        """The number in the grid of the unit that made an access."""
        return self._first_units[bisect.bisect(self._batch_starts, stamp) - 1] + stamp % self.step

    def maker(self, stamps: Stamps) -> Units:
        """The places in their batch of the units that made these accesses."""
        return stamps & (self.step - 1)

    def same_cube(self, stamps: Stamps, units: Units) -> NDArray[np.bool_]:
        cube = self.batch.cube
        same: NDArray[np.bool_] = cube.take(self.maker(stamps), mode="clip") == cube[units]
        return same & (stamps >= self._batch_starts[-1])

    def is_above(self, stamps: Stamps, units: Units) -> NDArray[np.bool_]:
        """Where the unit that made an access has a higher number in the grid than another unit."""
        return (self.maker(stamps) > units) & (stamps >= self._batch_starts[-1])

    def plainly_before(self, stamps: Stamps, units: Units) -> NDArray[np.bool_]:
        """Where program order or a barrier puts an access before all that a unit does next."""
        makers = self.maker(stamps)
        before: NDArray[np.bool_] = (makers == units) | (stamps < self.cube_sync[units])
        if self._planes_synced:
            plane = self.batch.plane
            before |= (plane.take(makers, mode="clip") == plane[units]) & (stamps < self.plane_sync[units])
        before &= self.same_cube(stamps, units)
        before |= stamps == 0
        return before

    def before(self, stamps: Stamps, units: Units) -> NDArray[np.bool_]:
        """Where anything puts an access before all that a unit does next."""
        before = self.plainly_before(stamps, units)
        if self._anything_learnt:
            open_pairs = np.flatnonzero(~before)
            pairs = list(zip(self.learnt[units[open_pairs]], stamps[open_pairs].tolist(), strict=True))
            answers = {pair: self._knows(*pair) for pair in dict.fromkeys(pairs)}
            before[open_pairs] = [answers[pair] for pair in pairs]
        return before

    def _knows(self, knowledge: Knowledge | None, stamp: int) -> bool:
        if not knowledge:
            return False
        return self._search(knowledge).finds(stamp, (("stamp", stamp), *self._origins(self.unit_of(stamp))))

    def _origins(self, unit: int) -> tuple[Origin, Origin, Origin]:
        place = unit % self._grid.cube_units
        return ("unit", unit), ("plane", unit - place % self._grid.plane_dim), ("cube", unit - place)

    def sync_cube(self, units: Units) -> None:
        """Orders the accesses of whole cubes."""
        self.cube_sync[units] = self.clock
        if len(units) == self.batch.size:
            self.settled = self.clock
        self._pool(units, self.batch.cube)

    def sync_plane(self, units: Units) -> None:
        """Orders the accesses of those units of each plane that are here."""
        planes = self.batch.plane[units]
        is_whole = np.bincount(planes)[planes] == np.bincount(self.batch.plane)[planes]
        self.plane_sync[units[is_whole]] = self.clock
        self._planes_synced = True
        self._pool(units, self.batch.plane)
        if not is_whole.all():
            for part in np.split(units[~is_whole], run_starts(planes[~is_whole])[1:]):
                numbers = (part + self.batch.first_unit).tolist()
                covers: Any = tuple((("unit", number), self.clock) for number in numbers)
                known = self.learnt[part[0]]
                self.learnt[part] = Knowledge(self.clock, covers, (known,) if known else ())
            self._anything_learnt = True

    def _pool(self, units: Units, groups: NDArray[np.intp]) -> None:
        if self._anything_learnt:
            for group in np.split(units, run_starts(groups[units])[1:]):
                self.learnt[group] = join(self.learnt[group])

    def past(self, unit: int, moment: Moment | None = None) -> Knowledge:
        """All that a unit knows to be over, for others to learn: now, or as it was at a moment."""
        time, plane_sync, cube_sync, learnt = moment or self.moments(np.array([unit]))[0]
        origins = self._origins(self.batch.first_unit + unit)
        covers = tuple(zip(origins, (time, plane_sync, cube_sync), strict=True))
        return Knowledge(time, covers, (learnt,) if learnt else ())

    def moments(self, units: Units) -> list[Moment]:
        states = (self.plane_sync[units].tolist(), self.cube_sync[units].tolist(), self.learnt[units])
        return [(self.clock, *state) for state in zip(*states, strict=True)]

    def learn(self, unit: int, knowledge: Knowledge | None) -> None:
        if knowledge:
            self.learnt[unit] = join((self.learnt[unit], knowledge))
            self._anything_learnt = True


Moment = tuple[int, int, int, Knowledge | None]  # a time, and a unit's plane_sync, cube_sync and learnt then
