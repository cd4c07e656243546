"""How release and acquire carry knowledge from unit to unit, through atomics and fences.

A location carries knowledge to each cube and each cluster apart, and to the whole device. A scope reaches the
audiences up to its own.
"""

from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import NDArray

from cubejit.backends.sim.batch import Units, split
from cubejit.backends.sim.knowledge import Knowledge, join, of_stamps, pool
from cubejit.backends.sim.ordering import Moment, Ordering
from cubejit.ir import Atomic
from cubejit.ir.attrs import Scope

CUBE, CLUSTER, DEVICE = range(3)
Channels = dict[tuple[int, int], Knowledge | None]  # by level, and the cube's or the cluster's number


def reach(scope: Scope) -> int:
    return {"cube": CUBE, "cluster": CLUSTER}.get(scope, DEVICE)


def releases(atomic: Atomic) -> bool:
    return atomic.order in ("release", "acq_rel", "seq_cst")


def acquires(atomic: Atomic) -> bool:
    return atomic.order in ("acquire", "acq_rel", "seq_cst")


class Signals:
    """What each location carries in one launch, and what the present batch's fences need."""

    def __init__(self, order: Ordering, reaches: list[int]) -> None:
        self._order, self._reaches = order, reaches
        self._carried: dict[Hashable, Channels] = {}

    def begin(self) -> None:
        # By level, a place in `reaches`, and then by unit:
        shape = len(self._reaches), self._order.batch.size
        self._fenced: list[dict[int, Moment]] = [{} for _ in self._reaches]  # its last fence
        self._glimpsed = np.full(shape, None)  # what its relaxed reads have seen since
        self._to_pass_on = np.full(shape, None)  # what lay before the last fence of its plane
        self._passed_on = np.full(shape, None)  # the same, of the units that it has met at a barrier

    def _levels(self, scope: Scope) -> int:
        return self._reaches.index(reach(scope)) + 1

    def fence(self, scope: Scope, units: Units) -> None:
        order, levels = self._order, self._levels(scope)
        for glimpsed in self._glimpsed[:levels]:
            for unit in units[glimpsed[units].astype(bool)].tolist():
                order.learn(unit, glimpsed[unit])
            glimpsed[units] = None
        moments = dict(zip(units.tolist(), order.moments(units), strict=True))
        for fenced in self._fenced[:levels]:
            fenced |= moments
        for _, plane in split(units, order.batch.plane[units]):
            self._to_pass_on[:levels, plane] = order.past_of(plane)

    def meet(self, units: Units, groups: NDArray[np.intp]) -> None:
        """A barrier lets one unit write a flag for the others' fences, or read it for them."""
        if self._are_in_use():
            self._passed_on[:, units] = self._to_pass_on[:, units]
            for knowledge in (*self._glimpsed, *self._passed_on):
                pool(knowledge, units, groups)
            self._to_pass_on[:, units] = self._passed_on[:, units]

    def _are_in_use(self) -> bool:
        return bool(self._carried or any(self._fenced))

    def matter_to(self, atomic: Atomic) -> bool:
        return releases(atomic) or self._are_in_use()

    def pass_through(self, atomic: Atomic, accesses: Iterable[tuple[int, Hashable, int, bool]]) -> None:
        """Follows one atomic. Each access is a unit, its location, its stamp and whether it wrote."""
        order, batch = self._order, self._order.batch
        reaches = self._reaches[: self._levels(atomic.scope)]
        cube_units, cluster_cubes = batch.grid.cube_units, batch.grid.cluster_cubes
        for unit, location, stamp, wrote in accesses:
            cube = batch.first_cube + unit // cube_units
            audiences = [*enumerate((cube, cube // cluster_cubes, 0)[each] for each in reaches)]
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
            self._glimpsed[level, unit] = join((self._glimpsed[level, unit], knowledge))

    def _since_fence(self, unit: int, level: int, stamp: int) -> Knowledge | None:
        """What a relaxed write sends: all before the fences of its unit and of those it met, and itself."""
        moment = self._fenced[level].get(unit)
        fenced = join((moment and self._order.past(unit, moment), self._passed_on[level, unit]))
        return fenced and join((of_stamps([stamp]), fenced))
