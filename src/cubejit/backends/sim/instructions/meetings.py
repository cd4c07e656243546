"""Places where units wait until enough of them have come."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cubejit.backends.sim.batch import Batch, Data, Mask, Units, split
from cubejit.backends.sim.knowledge import Knowledge, join
from cubejit.backends.sim.ordering import Ordering
from cubejit.errors import KernelError
from cubejit.ir import Op

WARPGROUP = 128
_REGISTER_FILE = 65536


class Gate(NamedTuple):
    is_open: Callable[..., Mask]  # it is asked again and again, so a unit's arrival must count once
    explain: Callable[..., str]


def whole_cube(batch: Batch) -> Gate:
    return _whole(batch, batch.cube, lambda op: "a cj.sync_cube()")


def whole_warpgroup(batch: Batch) -> Gate:
    warpgroups = np.cumsum(batch.place % WARPGROUP == 0)
    return _whole(batch, warpgroups, lambda op: f"a warpgroup's {op.attr.instruction}")


def _whole(batch: Batch, groups: NDArray[np.intp], name: Callable[[Op], str]) -> Gate:
    """Opens to the units of a group when all of them are at the same operation."""

    def explain(op: Op, units: Units, *operands: Data) -> str:
        members = batch.units[groups == groups[units[0]]]
        missing = np.setdiff1d(members, units)
        return (
            f"{len(members) - len(missing)} of {len(members)} units wait at {name(op)} that"
            f" {batch.describe(missing[0])} never reaches. All must reach the same one."
        )

    return Gate(lambda op, units, *operands: batch.are_whole(groups, units), explain)


class Registers:
    """setmaxnreg. A warpgroup that asks for more waits until its cube has that many spare."""

    def __init__(self, batch: Batch, limit: int | None) -> None:
        self._batch, self._whole = batch, whole_warpgroup(batch)
        self._at_start = limit or min(_REGISTER_FILE // batch.grid.cube_units, 255) // 8 * 8
        self._held = np.full((batch.cubes, batch.grid.cube_units), self._at_start, np.int16)

    def gate(self) -> Gate:
        return Gate(self._grant, self._explain)

    def _grant(self, op: Op, units: Units) -> Mask:
        count, held = op.attr.options["count"], self._held.reshape(-1)
        for group in units[self._whole.is_open(op, units)].reshape(-1, WARPGROUP):
            if count < held[group[0]] if op.attr.options["more"] else count > held[group[0]]:
                raise KernelError(
                    f"{self._batch.describe(group[0])} has {held[group[0]]} registers, and this can only"
                    f" {'raise' if op.attr.options['more'] else 'lower'} their number to {count}.",
                    op.line,
                )
            if (count - int(held[group[0]])) * WARPGROUP <= self._spare(group[0]):
                held[group] = count
        granted: Mask = held[units] == count
        return granted & self._whole.is_open(op, units)

    def _spare(self, unit: int) -> int:
        return int((self._at_start - self._held[self._batch.cube[unit]]).sum())

    def _explain(self, op: Op, units: Units) -> str:
        if not self._whole.is_open(op, units)[0]:
            return self._whole.explain(op, units)
        size = self._batch.grid.cube_units
        return (
            f"the warpgroup of {self._batch.describe(units[0])} asks for {op.attr.options['count']} registers"
            f" each, but of its cube's {size} x {self._at_start} only {self._spare(units[0])} are spare."
        )


@dataclass
class _Meeting:
    first: Op
    arrived: int = 0
    waiting: list[Units] = field(default_factory=list)
    knowledge: Knowledge | None = None


class NamedBarriers:
    def __init__(self, order: Ordering) -> None:
        self._order, self._batch = order, order.batch
        self._meetings: dict[tuple[int, int], _Meeting] = {}
        self._has_arrived, self._may_go = np.zeros((2, order.batch.size), bool)

    def have_met(self, op: Op, units: Units, ids: Data) -> Mask:
        if (new := ~self._has_arrived[units]).any():
            for _, lanes in split(np.flatnonzero(new), self._batch.plane[units[new]]):
                self._arrive(op, units[lanes], ids[lanes])
        may_go: Mask = self._may_go[units]
        return may_go

    def _arrive(self, op: Op, plane: Units, ids: Data) -> None:
        key, waits = (int(self._batch.cube[plane[0]]), int(ids[0])), op.attr.options["wait"]
        if (odd := ids != ids[0]).any():
            unit = self._batch.describe(plane[odd][0])
            raise KernelError(f"A plane must agree on a named barrier, but {unit} names another.", op.line)
        meeting = self._meetings.setdefault(key, _Meeting(op))
        if (sizes := [each.attr.options["units"] for each in (meeting.first, op)])[0] != sizes[1]:
            raise KernelError(
                f"Named barrier {ids[0]} is waiting for {sizes[0]} units, and"
                f" {self._batch.describe(plane[0])} says {sizes[1]}.",
                meeting.first.line,
                op.line,
            )
        self._has_arrived[plane], self._may_go[plane] = True, not waits
        meeting.arrived += self._batch.grid.plane_dim
        meeting.waiting += [plane] * waits
        meeting.knowledge = join((meeting.knowledge, self._order.past_of(plane)))
        if meeting.arrived >= op.attr.options["units"]:
            for waiting in self._meetings.pop(key).waiting:
                self._order.teach(waiting, meeting.knowledge)
                self._may_go[waiting] = True

    def leave(self, op: Op, units: Units, ids: Data) -> None:
        self._has_arrived[units] = self._may_go[units] = False

    def explain(self, op: Op, units: Units, ids: Data) -> str:
        arrived = self._meetings[int(self._batch.cube[units[0]]), int(ids[0])].arrived
        return (
            f"{self._batch.describe(units[0])} waits at named barrier {ids[0]}, which only {arrived} of its"
            f" {op.attr.options['units']} units reach."
        )

    def state(self) -> object:
        return [(key, meeting.arrived) for key, meeting in self._meetings.items()], self._may_go.tobytes()
