"""Finding an earlier access that a new one races with."""

import math
from typing import NamedTuple

import numpy as np

from cubejit.backends.sim.batch import Mask, Units
from cubejit.backends.sim.ordering import Ordering, Stamps
from cubejit.backends.sim.witnesses import Cells, Everyone, Extremes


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


class History:
    """The accesses to a stretch of memory that a later one could race with."""

    def __init__(self, cells: int, order: Ordering, *, within_cube: bool) -> None:
        self._cells, self._order, self._within_cube = cells, order, within_cube
        self._accesses: dict[Kind, Extremes | Everyone] = {}
        self._latest: dict[Kind, float] = {}  # the time after which a barrier orders them all

    def add(self, kind: Kind, cells: Cells, units: Units, stamps: Stamps) -> None:
        order = self._order
        if kind not in self._accesses:
            self._accesses[kind] = (Everyone if order.has_graph else Extremes)(self._cells, order)
        elif self._is_settled(kind):
            self._accesses[kind].settle()
        now = math.inf if order.is_engine(stamps[0]) else order.clock
        self._latest[kind] = max(now, self._latest.get(kind, 0))
        self._accesses[kind].add(cells, units, stamps)

    def _is_settled(self, kind: Kind) -> bool:
        return self._within_cube and self._latest[kind] <= self._order.settled

    def find_race(self, kind: Kind, cells: Cells, units: Units, unchanged: Mask | None) -> Race | None:
        """`unchanged` tells which plain writes store the value that is there already."""
        order = self._order
        for other, accesses in self._accesses.items():
            if not kind.conflicts_with(other) or self._is_settled(other):
                continue
            excused = unchanged if other == WRITE else None
            for items, kept, places in accesses.rivals(cells, units, excused):
                earlier = kept[places].astype(np.int64)
                harmless = order.plainly_before(earlier, units[items])
                if order.has_graph and len(rest := np.flatnonzero(~harmless)):
                    learnt = rest[order.have_learnt(earlier[rest], units[items][rest], not kind.writes)]
                    harmless[learnt] = True
                    if kind == WRITE:  # it stands for them from now on, which keeps searches short
                        kept[places[learnt]] = 0
                if kind.atomic and other.atomic:
                    spanned = min(filter(None, (kind.cubes, other.cubes)))
                    harmless |= order.same_cubes(earlier, units[items], spanned)
                if excused is not None:
                    harmless |= excused[items]
                if not harmless.all():
                    pair = harmless.argmin()
                    return Race(int(np.arange(len(cells))[items][pair]), int(earlier[pair]))
        return None
