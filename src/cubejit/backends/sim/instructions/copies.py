"""cp.async."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cubejit.backends.sim.batch import Data, Units
from cubejit.backends.sim.instructions.barriers import Barriers
from cubejit.backends.sim.instructions.groups import Groups
from cubejit.backends.sim.knowledge import join, of_stamps
from cubejit.backends.sim.memory import Memory
from cubejit.backends.sim.races import READ, WRITE
from cubejit.ir import Op


class Copies:
    def __init__(self, memory: Memory, barriers: Barriers) -> None:
        self._memory, self._order, self._barriers = memory, memory.order, barriers
        self.groups = Groups(memory.order.batch.size)
        # For each unit, the knowledge that the copies which it left to barriers are done.
        self._handed_over: NDArray[Any] = np.full(memory.order.batch.size, None)

    def start(self, op: Op, units: Units, targets: Data, sources: Data, reads: Data) -> None:
        memory, (shared, array), nbytes = self._memory, op.attr.buffers, op.attr.options["nbytes"]
        values = np.zeros((len(units), nbytes // array.dtype.size), array.dtype.carrier)
        if reads.any():
            event = memory.event(op.line, array, "asynchronously reads")
            source = memory.locate_runs(event, units[reads], sources[reads], values.shape[1], nbytes)
            memory.check(source, READ)
            memory.require_initialised(source)
            values[reads] = source.values().reshape(-1, values.shape[1])
            self.groups.add(source, READ)
        event = memory.event(op.line, shared, "asynchronously writes")
        target = memory.locate_runs(event, units, targets, values.shape[1], nbytes)
        memory.put(target, values.ravel())
        self.groups.add(target, WRITE)

    def wait(self, op: Op, units: Units) -> None:
        for touch, kind in self.groups.land(units, op.attr.options["pending"]):
            self._memory.record(touch, kind)
        for unit in units[self._handed_over[units].astype(bool)].tolist():
            self._order.learn(unit, self._handed_over[unit])

    def finish(self) -> None:
        """A unit may end without waiting for copies that nobody reads."""
        for touch, kind in self.groups.land(self._order.batch.units, pending=-1):
            self._memory.record(touch, kind)

    def hand_to_barrier(self, op: Op, units: Units, offsets: Data) -> None:
        """The units' copies become the copy engine's, and the phase tells when they are done."""
        found, landed = self._barriers.find(op, 0, units, offsets), list(self.groups.land(units, pending=-1))
        stamps = np.zeros((len(landed), self._order.batch.size), np.int64)
        for barrier, which in found:
            own = [self._order.engine_stamp(touch.event) for touch, _ in landed]
            stamps[:, units[which]] = np.array(own, np.int64)[:, None]
            done = join((of_stamps(own), *self._handed_over[units[which]]))
            assert done is not None
            self._handed_over[units[which]] = done
            barrier.gather(done)
        for (touch, kind), by_unit in zip(landed, stamps, strict=True):
            self._memory.record(touch, kind, by_unit[touch.units])
