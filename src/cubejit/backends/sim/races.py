"""Finding an earlier access that a new one races with."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cubejit.backends.sim.batch import Units
from cubejit.backends.sim.ordering import Ordering, Stamps

Cells = NDArray[np.intp]


class Kind(NamedTuple):
    writes: bool
    atomic: bool = False
    cube_only: bool = False  # an atomic on global memory whose scope is one cube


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
        self.latest = 0

    def add(self, cells: Cells, units: Units, stamps: Stamps, order: Ordering) -> None:
        self.latest = order.clock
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

    def record(
        self,
        kind: Kind,
        cells: Cells,
        units: Units,
        stamps: Stamps,
        unchanged: NDArray[np.bool_] | None = None,
    ) -> Race | None:
        """Adds accesses. `unchanged` tells which plain writes store the value that is there already."""
        for other, accesses in self._accesses.items():
            if self._within_cube and accesses.latest <= self._order.settled:
                continue
            harmless = unchanged if other == WRITE else None
            if race := self._check(kind, other, cells, units, harmless):
                return race
        if kind not in self._accesses:
            self._accesses[kind] = _Accesses(self._cells)
        self._accesses[kind].add(cells, units, stamps, self._order)
        return self._check(kind, kind, cells, units, None) if kind.cube_only else None

    def _check(
        self, kind: Kind, other: Kind, cells: Cells, units: Units, harmless: NDArray[np.bool_] | None
    ) -> Race | None:
        both_atomic = kind.atomic and other.atomic
        if not (kind.writes or other.writes) or (both_atomic and not (kind.cube_only or other.cube_only)):
            return None
        for side in self._accesses[other].stamps:
            earlier = side[cells].astype(np.int64)
            ordered = self._order.before(earlier, units)
            if kind == WRITE:  # whatever races with those from now on also races with this
                side[cells[ordered]] = 0
            if both_atomic:
                ordered |= self._order.same_cube(earlier, units)
            if harmless is not None:
                ordered |= harmless
            if not ordered.all():
                item = int(ordered.argmin())
                return Race(item, int(earlier[item]))
        return None
