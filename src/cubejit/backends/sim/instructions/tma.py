"""The copy engine: bulk copies, and the loads and stores of tensor maps."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cubejit.backends.sim import findings
from cubejit.backends.sim.batch import Data, Units
from cubejit.backends.sim.instructions import boxes
from cubejit.backends.sim.instructions.barriers import Barriers
from cubejit.backends.sim.instructions.clusters import Clusters
from cubejit.backends.sim.instructions.groups import Groups
from cubejit.backends.sim.instructions.proxy import Proxy
from cubejit.backends.sim.knowledge import of_stamps
from cubejit.backends.sim.layout import Offsets
from cubejit.backends.sim.memory import Memory
from cubejit.backends.sim.races import READ, WRITE, Kind
from cubejit.backends.sim.storage import Touch
from cubejit.errors import KernelError
from cubejit.ir import Buffer, Op

_NAN_FILL = 0x7FF7  # in every 16 bits of an element
_ADD = Kind(writes=True, atomic=True)


class CopyEngine:
    def __init__(self, memory: Memory, barriers: Barriers, clusters: Clusters, proxy: Proxy) -> None:
        self._memory, self._barriers, self._clusters, self._proxy = memory, barriers, clusters, proxy
        self._order, self._batch = memory.order, memory.order.batch
        self._reads, self._writes = Groups(self._batch.size), Groups(self._batch.size)  # of stores

    def copy(self, op: Op, units: Units, *operands: Data) -> None:
        _, array, _ = op.attr.buffers
        for unit, target, source, barrier, nbytes in _one_by_one(units, operands):
            if len(steps := np.arange(nbytes // array.dtype.size)):
                values, read = self._fetch(op, array, unit, source + steps)
                self._bring(op, unit, self._batch.cube[unit], target + steps, values, barrier, read)

    def load(self, op: Op, units: Units, *operands: Data) -> None:
        tensor_map, tile = op.attr.options["map"], self._memory.windows[op.attr.buffers[0]].layout
        array = self._memory.windows[tensor_map.buffer].layout
        for unit, target, barrier, *numbers in _one_by_one(units, operands):
            offsets, inside = boxes.in_global(tensor_map, array, numbers)
            values, read = np.zeros(len(offsets), array.buffer.dtype.carrier), list[int]()
            if tensor_map.boxes.nan_fill:
                values.view(np.uint16)[:] = _NAN_FILL
            if inside.any():
                values[inside], read = self._fetch(op, array.buffer, unit, offsets[inside])
            cubes = [self._batch.cube[unit]]
            if op.attr.options["multicast"]:
                ranks = [rank for rank in range(self._batch.grid.cluster_cubes) if numbers[-1] >> rank & 1]
                cubes = [self._batch.in_cluster(unit, rank) for rank in ranks]
            targets = boxes.in_shared(tile, target, len(values), tensor_map.boxes.swizzle)
            for cube in cubes:
                self._bring(op, unit, cube, targets, values, barrier, read)

    def _fetch(self, op: Op, array: Buffer, unit: int, offsets: Offsets) -> tuple[Data, list[int]]:
        source = self._locate(op, array, "asynchronously reads", unit, offsets)
        self._memory.check(source, READ)
        self._memory.require_initialised(source)
        return source.values(), [self._record(source, READ)]

    def _bring(
        self, op: Op, unit: int, cube: int, offsets: Offsets, values: Data, barrier_at: int, read: list[int]
    ) -> None:
        """Writes to a cube's shared memory, which its barrier will tell of."""
        ((barrier, _),) = self._barriers.find(
            op, -1, np.array([unit]), np.array([barrier_at]), np.array([cube])
        )
        target = self._locate(op, op.attr.buffers[0], "asynchronously writes", unit, offsets, cube)
        self._memory.put(target, values)
        written = self._record(target, WRITE)
        self._barriers.send(op, barrier, values.nbytes, of_stamps([*read, written]))
        self._clusters.note_visit(int(cube), barrier, written)

    def _record(self, touch: Touch, kind: Kind) -> int:
        stamp = self._order.engine_stamp(touch.event)
        self._memory.record(touch, kind, np.full(len(touch.items), stamp))
        return stamp

    def store(self, op: Op, units: Units, *operands: Data) -> None:
        memory, tensor_map = self._memory, op.attr.options["map"]
        tile, array = memory.windows[op.attr.buffers[0]].layout, memory.windows[tensor_map.buffer].layout
        for unit, start, *coordinates in _one_by_one(units, operands):
            offsets, inside = boxes.in_global(tensor_map, array, coordinates)
            if not inside.any():
                continue
            sources = boxes.in_shared(tile, start, len(offsets), tensor_map.boxes.swizzle)
            source = self._locate(op, tile.buffer, "asynchronously reads", unit, sources[inside])
            target = self._locate(op, array.buffer, "asynchronously writes", unit, offsets[inside])
            values = self._proxy.read(source)
            if op.attr.options["add"]:
                memory.check(target, _ADD)
                memory.require_initialised(target)
                numbers = array.buffer.dtype.dtype
                target.window.elements.view(numbers)[target.items] += values.view(numbers)
            else:
                memory.put(target, values)
            self._reads.add(source, READ)
            self._writes.add(target, _ADD if op.attr.options["add"] else WRITE)

    def commit(self, op: Op, units: Units) -> None:
        self._reads.commit(units)
        self._writes.commit(units)

    def wait(self, op: Op, units: Units) -> None:
        for groups in (self._reads,) if op.attr.options["read"] else (self._reads, self._writes):
            for touch, kind in groups.land(units, op.attr.options["pending"]):
                self._memory.record(touch, kind)

    def finish(self) -> None:
        for touch, _ in self._reads.land(self._batch.units, pending=-1):
            raise KernelError(
                f"A cube ends too early: {findings.doing(self._order, touch, 0)}, which may be gone by then."
                " It must call cj.tma.commit() and cj.tma.wait(read=True) before it ends.",
                touch.event.line,
            )
        for touch, kind in self._writes.land(self._batch.units, pending=-1):
            self._memory.record(touch, kind)

    def _locate(
        self, op: Op, buffer: Buffer, verb: str, unit: int, offsets: Offsets, cube: Any = None
    ) -> Touch:
        event = self._memory.event(op.line, buffer, verb, asynchronous=True)
        return self._memory.locate(event, np.full(len(offsets), unit), offsets, cube)


def _one_by_one(units: Units, operands: tuple[Data, ...]) -> Iterator[tuple[int, ...]]:
    return zip(units.tolist(), *(operand.tolist() for operand in operands), strict=True)
