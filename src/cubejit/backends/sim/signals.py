"""How release and acquire carry knowledge from unit to unit, through atomics and fences.

A location carries knowledge to each cube and each cluster apart, and to the whole device. A scope reaches the
audiences up to its own.
"""

from collections.abc import Hashable, Iterable

from cubejit.backends.sim.batch import Units
from cubejit.backends.sim.ordering import Knowledge, Moment, Ordering, join, of_stamps
from cubejit.ir import Atomic
from cubejit.ir.attrs import Scope

CUBE, CLUSTER, DEVICE = range(3)
Channels = dict[tuple[int, int], Knowledge | None]  # by reach, and the cube's or the cluster's number


def reach(scope: Scope) -> int:
    return {"cube": CUBE, "cluster": CLUSTER}.get(scope, DEVICE)


def releases(atomic: Atomic) -> bool:
    return atomic.order in ("release", "acq_rel", "seq_cst")


def acquires(atomic: Atomic) -> bool:
    return atomic.order in ("acquire", "acq_rel", "seq_cst")


class Signals:
    """What each location carries in one launch, and what the present batch's fences need."""

    def __init__(self, order: Ordering) -> None:
        self._order = order
        self._carried: dict[Hashable, Channels] = {}
        self.begin()

    def begin(self) -> None:
        # By reach, then unit: its last fence, and what its relaxed reads have seen since.
        self._fenced: list[dict[int, Moment]] = [{}, {}, {}]
        self._glimpsed: list[dict[int, Knowledge | None]] = [{}, {}, {}]

    def fence(self, scope: Scope, units: Units) -> None:
        numbers, levels = units.tolist(), range(reach(scope) + 1)
        for level in levels:
            for unit in self._glimpsed[level].keys() & numbers:
                self._order.learn(unit, self._glimpsed[level].pop(unit))
        moments = dict(zip(numbers, self._order.moments(units), strict=True))
        for level in levels:
            self._fenced[level] |= moments

    def matter_to(self, atomic: Atomic) -> bool:
        return releases(atomic) or bool(self._carried or self._fenced[CUBE])

    def pass_through(self, atomic: Atomic, accesses: Iterable[tuple[int, Hashable, int, bool]]) -> None:
        """Follows one atomic. Each access is a unit, its location, its stamp and whether it wrote."""
        order, batch = self._order, self._order.batch
        for unit, location, stamp, wrote in accesses:
            cube = batch.first_cube + unit // batch.grid.cube_units
            audiences = [*enumerate((cube, cube // batch.grid.cluster_cubes, 0))][: reach(atomic.scope) + 1]
            if atomic.kind == "store":
                self._carried.pop(location, None)
            elif channels := self._carried.get(location):
                for audience in audiences:
                    self._receive(atomic, unit, audience[0], channels.get(audience))
            if not wrote:
                continue
            released = order.past(unit) if releases(atomic) else None
            for audience in audiences:
                if sent := released or self._since_fence(unit, audience[0], stamp):
                    channels = self._carried.setdefault(location, {})
                    channels[audience] = join((channels.get(audience), sent))

    def _receive(self, atomic: Atomic, unit: int, level: int, knowledge: Knowledge | None) -> None:
        if acquires(atomic):
            self._order.learn(unit, knowledge)
        elif knowledge:
            self._glimpsed[level][unit] = join((self._glimpsed[level].get(unit), knowledge))

    def _since_fence(self, unit: int, level: int, stamp: int) -> Knowledge | None:
        """What a relaxed write sends: all before its unit's last fence, and itself."""
        if not (moment := self._fenced[level].get(unit)):
            return None
        return join((of_stamps([stamp]), self._order.past(unit, moment)))
