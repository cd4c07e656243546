"""mbarrier."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cubejit.backends.sim.batch import Data, Mask, Units, split
from cubejit.backends.sim.instructions.clusters import Clusters
from cubejit.backends.sim.knowledge import Knowledge, join, unpublished
from cubejit.backends.sim.memory import Memory
from cubejit.backends.sim.races import Kind
from cubejit.backends.sim.storage import Touch
from cubejit.errors import KernelError
from cubejit.ir import Buffer, Op

_USE = Kind(writes=True, atomic=True)  # races only with the write that initialises the barrier


@dataclass(eq=False)
class Barrier:
    name: str
    arrivals: int
    pending: int
    phase: int = 0
    awaited: int = 0  # the phases up to the last that a wait has seen end
    expected: int = 0  # bytes, in this phase
    received: int = 0
    incoming: list["_Delivery"] = field(default_factory=list)
    # What has been released, to a wait of cube scope and to one of cluster scope:
    gathered: tuple[Knowledge | None, ...] = (None, None)  # so far
    released: tuple[Knowledge | None, ...] = (None, None)  # when the last phase ended

    def gather(self, knowledge: Knowledge, remote: bool = False) -> None:
        parts = unpublished(knowledge) if remote else knowledge, knowledge
        self.gathered = tuple(map(join, zip(self.gathered, parts, strict=True)))

    def settle(self) -> None:
        if self.pending or self.expected != self.received:
            return
        if self.incoming:
            raise KernelError(
                f"Wrong byte count: phase {self.phase} of {self.name} expects {self.expected} bytes, but its"
                f" copies bring {self.received + sum(each.nbytes for each in self.incoming)}, so it can end"
                " before they are done.",
                self.incoming[0].op.line,
            )
        self.phase, self.pending, self.released = self.phase + 1, self.arrivals, self.gathered
        self.expected = self.received = 0


class _Delivery(NamedTuple):
    op: Op
    nbytes: int
    knowledge: Knowledge


class Barriers:
    def __init__(self, memory: Memory, clusters: Clusters) -> None:
        self._memory, self._order, self._clusters = memory, memory.order, clusters
        self._barriers: dict[tuple[Buffer, int], Barrier] = {}
        self._expecting: dict[Barrier, None] = {}  # those with copies on their way
        self._last_passed: dict[tuple[Op, Barrier, int], int] = {}  # by wait and first unit: in which phase
        self._doubt = ""  # about the first wait that let a unit pass twice in one phase

    def init(self, op: Op, units: Units, offsets: Data, arrivals: Data) -> None:
        touch = self._locate(op, 0, "initialises", units, offsets)
        self._memory.write(touch, arrivals.astype(np.uint64))
        layout = touch.window.layout
        for item, place, count in zip(
            touch.items.tolist(), touch.places.tolist(), arrivals.tolist(), strict=True
        ):
            self._barriers[layout.buffer, item] = Barrier(layout.describe(place), count, count)

    def find(
        self, op: Op, operand: int, units: Units, offsets: Data, cubes: Data | None = None
    ) -> list[tuple[Barrier, Units]]:
        """Each barrier at these offsets in one of the operation's buffers, and which of `units` name it."""
        return self._use(self._locate(op, operand, "uses", units, offsets, cubes))

    def _locate(
        self, op: Op, operand: int, verb: str, units: Units, offsets: Data, cubes: Data | None = None
    ) -> Touch:
        return self._memory.locate(
            self._memory.event(op.line, op.attr.buffers[operand], verb), units, offsets, cubes
        )

    def _use(self, touch: Touch) -> list[tuple[Barrier, Units]]:
        self._memory.check(touch, _USE)
        self._memory.require_initialised(touch)
        self._memory.record(touch, _USE)
        buffer, everyone = touch.window.layout.buffer, np.arange(len(touch.items))
        return [(self._barriers[buffer, item], which) for item, which in split(everyone, touch.items)]

    def expect(self, op: Op, units: Units, offsets: Data, nbytes: Data) -> None:
        for barrier, which in self.find(op, 0, units, offsets):
            barrier.expected += int(nbytes[which].sum())
            barrier.settle()

    def arrive(self, op: Op, units: Units, offsets: Data, counts: Data, *rest: Data) -> list[Data]:
        options, tokens = op.attr.options, np.zeros(len(units), np.uint64)
        if options["remote"]:
            touch = self._clusters.reach(op, "arrives on", units, offsets, rest[-1])
        else:
            touch = self._locate(op, 0, "arrives on", units, offsets)
        is_remote = touch.items // touch.window.pitch != self._order.batch.cube[units]
        for barrier, which in self._use(touch):
            while len(which):
                fitting = np.count_nonzero(counts[which].cumsum() <= barrier.pending)
                if not fitting:
                    raise self._too_many(op, barrier, units[which[0]])
                now, which = which[:fitting], which[fitting:]
                for remote, group in split(units[now], is_remote[now]):
                    past = self._order.past_of(group)
                    barrier.gather(unpublished(past) if remote and not options["publishes"] else past, remote)
                tokens[now] = barrier.phase
                barrier.pending -= int(counts[now].sum())
                barrier.expected += int(rest[0][now].sum()) if options["expects"] else 0
                barrier.settle()
        return [tokens] * len(op.results)

    def _too_many(self, op: Op, barrier: Barrier, unit: int) -> KernelError:
        advice = " Is its stage refilled too early?" if op.attr.options["expects"] else ""
        return KernelError(
            f"Too many arrivals: {self._order.batch.describe(unit)} arrives on {barrier.name}, whose phase"
            f" {barrier.phase} has had {barrier.arrivals - barrier.pending} of its {barrier.arrivals} and may"
            f" not have ended.{advice}",
            op.line,
        )

    def send(self, op: Op, barrier: Barrier, nbytes: int, knowledge: Knowledge) -> None:
        """A copy's bytes reach its barrier only when no unit can run any more."""
        barrier.incoming.append(_Delivery(op, nbytes, knowledge))
        self._expecting[barrier] = None

    def deliver(self) -> None:
        for barrier in self._expecting:
            while barrier.incoming:
                delivery = barrier.incoming.pop(0)
                barrier.received += delivery.nbytes
                barrier.gather(delivery.knowledge)
                barrier.settle()
        self._expecting = {}

    def have_passed(self, op: Op, units: Units, offsets: Data, phases: Data) -> Mask:
        """A token is the number of its phase. As in the hardware, only its parity counts."""
        passed = np.zeros(len(units), bool)
        for barrier, which in self.find(op, 0, units, offsets):
            passed[which] = phases[which] & 1 != barrier.phase & 1
        return passed

    def acquire(self, op: Op, units: Units, offsets: Data, phases: Data) -> list[Data]:
        for barrier, which in self.find(op, 0, units, offsets):
            barrier.awaited = barrier.phase
            self._note_passing(op, barrier, int(units[which[0]]))
            self._order.teach(units[which], barrier.released[op.attr.options["scope"] == "cluster"])
        return [np.ones(1, bool)]

    def _note_passing(self, op: Op, barrier: Barrier, unit: int) -> None:
        if not self._doubt and self._last_passed.get((op, barrier, unit)) == barrier.phase:
            self._doubt = (
                f" Earlier, {self._order.batch.describe(unit)} passed the wait on line {op.line.number}"
                f" twice in phase {barrier.phase} of {barrier.name}. Does that one have the right parity?"
            )
        self._last_passed[op, barrier, unit] = barrier.phase

    def explain(self, op: Op, units: Units, offsets: Data, phases: Data) -> str:
        ((barrier, _),) = self.find(op, 0, units[:1], offsets[:1])
        waits = f"{self._order.batch.describe(units[0])} waits for phase {barrier.phase} of {barrier.name}"
        if not barrier.pending:
            counts = f"it expects {barrier.expected} bytes, and its copies bring {barrier.received}"
            return f"{waits}, which has a wrong byte count: {counts}."
        if (unseen := barrier.phase - barrier.awaited) > 1:
            return (
                f"{waits}, but {unseen} phases have ended that nobody waited for. The units that arrive on"
                f" it run ahead: do their own waits have the right parity?{self._doubt}"
            )
        came = barrier.arrivals - barrier.pending
        advice = "" if came or op.attr.options["token"] else f" Is parity {barrier.phase & 1} the right one?"
        return f"{waits}, which gets only {came} of its {barrier.arrivals} arrivals.{self._doubt or advice}"

    def state(self) -> object:
        return [
            (each.phase & 1, each.pending, each.expected - each.received) for each in self._barriers.values()
        ]
