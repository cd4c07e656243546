"""Finding an earlier access that a new one races with."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cubejit.backends.sim.batch import Units
from cubejit.backends.sim.ordering import Ordering, Stamps

Cells = NDArray[np.intp]
Mask = NDArray[np.bool_]


class Kind(NamedTuple):
    writes: bool
    atomic: bool = False
    cubes: int = 0  # that the scope of an atomic on global memory spans; 0 for all

    def conflicts_with(self, other: "Kind") -> bool:
        always_atomic = self.atomic and other.atomic and not (self.cubes or other.cubes)
        return (self.writes or other.writes) and not always_atomic


READ, WRITE = Kind(writes=False), Kind(writes=True)


class Race(NamedTuple):
    item: int  # of the new accesses
    stamp: int  # the earlier access


class _Accesses:
    """For each cell, the accesses of one kind by the lowest and the highest unit, of those not superseded.

    Cubes and planes are ranges of units, so a barrier that orders these two orders all those between them.
    Both are one array until some cell needs two.
    """

    def __init__(self, cells: int) -> None:
        self.stamps: list[NDArray[np.integer]] = [np.zeros(cells, np.uint32)]
        self.latest: float = 0  # after which a barrier orders them all

    def add(self, cells: Cells, units: Units, stamps: Stamps, order: Ordering) -> None:
        self.latest = math.inf if order.is_engine(int(stamps[0])) else max(self.latest, order.clock)
        if order.clock >> 32:
            self.stamps = [side.astype(np.int64, copy=False) for side in self.stamps]
        lowest = self.stamps[0]
        earlier = lowest[cells].astype(np.int64)
        superseded = order.plainly_before(earlier, units)
        if len(self.stamps) == 1:
            lowest[cells] = stamps
            if superseded.all() and (lowest[cells] == stamps).all():
                return
            lowest[cells] = earlier
            self.stamps.append(lowest.copy())
        # Of several stamps for one cell, NumPy keeps the last.
        taken = np.flatnonzero(superseded | order.is_above(earlier, units))[::-1]
        lowest[cells[taken]] = stamps[taken]
        highest = self.stamps[1]
        earlier = highest[cells].astype(np.int64)
        taken = np.flatnonzero(order.plainly_before(earlier, units) | ~order.is_above(earlier, units))
        highest[cells[taken]] = stamps[taken]


class History:
    """The accesses to a stretch of memory that a later one could race with."""

    def __init__(self, cells: int, order: Ordering, *, within_cube: bool) -> None:
        self._cells, self._order, self._within_cube = cells, order, within_cube
        self._accesses: dict[Kind, _Accesses] = {}

    def add(self, kind: Kind, cells: Cells, units: Units, stamps: Stamps) -> None:
        if kind not in self._accesses:
            self._accesses[kind] = _Accesses(self._cells)
        self._accesses[kind].add(cells, units, stamps, self._order)

    def find_race(self, kind: Kind, cells: Cells, units: Units, unchanged: Mask | None) -> Race | None:
        """`unchanged` tells which plain writes store the value that is there already."""
        for other, accesses in self._accesses.items():
            if not kind.conflicts_with(other) or (
                self._within_cube and accesses.latest <= self._order.settled
            ):
                continue
            for side in accesses.stamps:
                earlier = side[cells].astype(np.int64)
                harmless = self._order.before(earlier, units, for_values=not kind.writes)
                if kind == WRITE:  # whatever races with those from now on also races with this
                    side[cells[harmless]] = 0
                if kind.atomic and other.atomic:
                    harmless |= self._order.same_cubes(
                        earlier, units, min(filter(None, (kind.cubes, other.cubes)))
                    )
                if other == WRITE and unchanged is not None:
                    harmless |= unchanged
                if not harmless.all():
                    item = int(harmless.argmin())
                    return Race(item, int(earlier[item]))
        return None
