"""The fence that the copy engine and wgmma need before they read what units wrote to shared memory."""

import bisect
from typing import NamedTuple

import numpy as np

from cubejit.backends.sim import findings
from cubejit.backends.sim.batch import Data, Mask, Units
from cubejit.backends.sim.knowledge import join
from cubejit.backends.sim.memory import Memory
from cubejit.backends.sim.ordering import Moment, Stamps
from cubejit.backends.sim.races import READ
from cubejit.backends.sim.storage import Touch
from cubejit.errors import RaceError
from cubejit.ir import Op


class _Fence(NamedTuple):
    time: int
    units: Units
    moments: list[Moment]


class Proxy:
    def __init__(self, memory: Memory) -> None:
        self._memory, self._order = memory, memory.order
        self._fences: list[_Fence] = []

    def fence(self, op: Op, units: Units) -> None:
        self._fences.append(_Fence(self._order.tick(), units, self._order.moments(units)))

    def read(self, touch: Touch) -> Data:
        """Checks an asynchronous read of shared memory, and gives what it finds."""
        order, last_write = self._order, touch.window.stretch.last_write
        self._memory.check(touch, READ)
        self._memory.require_initialised(touch)
        assert last_write is not None
        writes = last_write[touch.cells()]
        ranges = writes - order.maker(writes)
        ordinary = [start for start in np.unique(ranges).tolist() if not order.event_of(start).asynchronous]
        if ordinary:
            cells = np.flatnonzero(np.isin(ranges, ordinary))
            fenced = self._are_fenced(writes[cells], touch.by_cell(touch.units)[cells])
            if not fenced.all():
                cell = int(cells[fenced.argmin()])
                raise self._missing(touch, cell // touch.window.cells_per_element, int(writes[cell]))
        return touch.values()

    def _are_fenced(self, writes: Stamps, readers: Units) -> Mask:
        """Where a fence lies between a write and a read: mostly the writer's next, but any will do."""
        order, writers = self._order, self._order.maker(writes)
        fences = self._fences[bisect.bisect(self._fences, writes.min(), key=lambda fence: fence.time) :]
        next_fence = np.zeros_like(writes)
        for fence in fences:
            found = (next_fence == 0) & (writes < fence.time) & np.isin(writers, fence.units)
            next_fence[found] = fence.time + writers[found]
            if next_fence.all():
                break
        fenced: Mask = (next_fence != 0) & order.before(next_fence, readers)
        for reader in np.unique(readers[~fenced]).tolist():
            known = join(
                order.past(int(fence.units[k]), fence.moments[k])
                for fence in fences
                for k in np.flatnonzero(
                    order.before(fence.time + fence.units, np.full_like(fence.units, reader))
                )
            )
            unsure = ~fenced & (readers == reader)
            stamps, which = np.unique(writes[unsure], return_inverse=True)
            fenced[unsure] = np.array([order.knows(known, stamp) for stamp in stamps.tolist()])[which]
        return fenced

    def _missing(self, touch: Touch, item: int, write: int) -> RaceError:
        order = self._order
        return RaceError(
            f"Missing proxy fence: {findings.doing(order, touch, item)}, which"
            f" {order.batch.grid.describe(order.unit_of(write))} wrote with a plain store. The writer must"
            " call cj.tma.fence() after its write, and before the barrier that orders the two.",
            order.event_of(write).line,
            touch.event.line,
        )
