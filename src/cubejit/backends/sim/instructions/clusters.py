"""Cubes that meet, and that reach into each other's shared memory."""

from collections.abc import Hashable

import numpy as np

from cubejit.backends.sim.batch import Data, Mask, Units
from cubejit.backends.sim.memory import Memory
from cubejit.backends.sim.ordering import Stamps
from cubejit.backends.sim.storage import Touch
from cubejit.errors import KernelError
from cubejit.ir import Op


class Clusters:
    def __init__(self, memory: Memory) -> None:
        self._memory, self._order, self._batch = memory, memory.order, memory.order.batch
        self._size = self._batch.grid.cluster_cubes * self._batch.grid.cube_units
        self.has_ended, self._has_arrived, self._may_go, self._has_met = np.zeros((4, self._batch.size), bool)
        self._visits: dict[tuple[int, Hashable], int] = {}  # by cube and visitor: the stamp of the last

    def have_met(self, op: Op, units: Units) -> Mask:
        """Unlike at a sync_cube, units may meet from different places, and those that have ended count."""
        self._has_arrived[units] = ~self._may_go[units]
        came = (self._has_arrived | self.has_ended).reshape(-1, self._size).all(axis=1)
        for members in self._batch.units.reshape(-1, self._size)[came]:
            if self._has_arrived[members].any():
                self._order.sync_cluster(members, op.attr.options["publishes"])
                self._has_arrived[members], self._may_go[members] = False, True
        may_go: Mask = self._may_go[units]
        return may_go

    def leave(self, op: Op, units: Units) -> None:
        self._may_go[units], self._has_met[units] = False, True

    def explain(self, op: Op, units: Units) -> str:
        members = self._batch.units.reshape(-1, self._size)[units[0] // self._size]
        missing = members[~(self._has_arrived | self.has_ended)[members]][0]
        return f"{self._batch.describe(missing)} never reaches the cj.sync_cluster() at which others wait."

    def state(self) -> object:
        return self._has_arrived.tobytes(), self._may_go.tobytes()

    def load(self, op: Op, units: Units, offsets: Data, ranks: Data) -> list[Data]:
        return [self._memory.read(self.reach(op, "reads", units, offsets, ranks))]

    def store(self, op: Op, units: Units, offsets: Data, ranks: Data, values: Data) -> None:
        self._memory.write(self.reach(op, "writes", units, offsets, ranks), values)
        is_remote = self._batch.in_cluster(units, ranks) != self._batch.cube[units]
        if (early := is_remote & ~self._has_met[units]).any():
            raise KernelError(
                f"A cube may not have started: {self._batch.describe(units[early][0])} writes the shared"
                f" memory of rank {ranks[early][0]} before any cj.sync_cluster().",
                op.line,
            )

    def reach(self, op: Op, verb: str, units: Units, offsets: Data, ranks: Data) -> Touch:
        """Locates accesses to the shared memory of the cubes with these ranks."""
        if (stray := (ranks < 0) | (ranks >= self._batch.grid.cluster_cubes)).any():
            unit, rank = self._batch.describe(units[stray.argmax()]), ranks[stray.argmax()]
            raise KernelError(f"Stray access: {unit} {verb} rank {rank}, which its cluster lacks.", op.line)
        cubes, event = (
            self._batch.in_cluster(units, ranks),
            self._memory.event(op.line, op.attr.buffers[0], verb),
        )
        stamps: Stamps = self._order.stamp(event, units)
        for cube, unit, stamp in zip(cubes.tolist(), units.tolist(), stamps.tolist(), strict=True):
            self.note_visit(cube, unit, stamp)
        return self._memory.locate(event, units, offsets, cubes)

    def note_visit(self, cube: int, visitor: Hashable, stamp: int) -> None:
        """The cube must not end before this access to its shared memory."""
        self._visits[cube, visitor] = stamp

    def finish(self) -> None:
        order, grid = self._order, self._batch.grid
        by_cube = self._batch.units.reshape(self._batch.cubes, -1)
        known = {cube: order.past_of(by_cube[cube]) for cube in {cube for cube, _ in self._visits}}
        for (cube, _), stamp in self._visits.items():
            if not order.knows(known[cube], stamp):
                event, by_engine = order.event_of(stamp), order.is_engine(stamp)
                visitor = "the copy engine" if by_engine else grid.describe(order.unit_of(stamp))
                raise KernelError(
                    f"A cube ends too early: that of {self._batch.describe(by_cube[cube, 0])} may be gone"
                    f" when {visitor} {event.verb} its {event.layout.name}. Before it ends it must wait on a"
                    f" barrier that tells of this{'' if by_engine else ', or call cj.sync_cluster()'}.",
                    event.line,
                )
