"""Writes the records that `cubejit.device.reports` describes."""

from collections.abc import Mapping, Sequence

from cubejit.backends.cpu import watching
from cubejit.backends.cpu.codegen.gang import Gang
from cubejit.backends.cpu.codegen.loops import Kind
from cubejit.backends.cpu.codegen.serial import each_lane
from cubejit.backends.cpu.codegen.values import Lanes, Uniform
from cubejit.backends.cpu.llvm import FALSE, I64, TRUE, Builder, Node, integer, when, word
from cubejit.device import reports
from cubejit.errors import DeadlockError
from cubejit.ir import Message, Op, Program, ops

OUTER_TRIP = 256  # what a trip with a loop inside, or a strip of trips, takes from the watcher's fuel
_FAILED = 1  # a bit of the report's CLAIMED word

# The reports that the backend makes by itself.
_DEADLOCKS = {
    ops.SYNC_CUBE: "only some units of a cube reach this sync_cube(); move it to where all of them pass",
    ops.LOOP: (
        "every running unit has waited for seconds, some in this loop. A unit may wait only for another "
        "plane of its cube, or for an earlier cube"
    ),
}


def _places(program: Program) -> list[Op]:
    return [*reports.sites(program), *(op for op in program.body.walk() if op.code in _DEADLOCKS)]


def sites(program: Program) -> list[Op]:
    """The program's checks and prints, then a check for each place where it may deadlock."""
    return [
        Op(ops.CHECK, [], [], op.line, Message((text,), DeadlockError))
        if (text := _DEADLOCKS.get(op.code))
        else op
        for op in _places(program)
    ]


class Reporter:
    def __init__(self, gang: Gang, report: Node, watcher: Node, program: Program) -> None:
        self.gang, self.f = gang, gang.f
        self.report, self._watcher = report, watcher
        self.numbers = {op: number for number, op in enumerate(_places(program))}

    def check(self, checks: Mapping[Op, Sequence[Lanes]]) -> None:
        """Reports the first that fails, given their operands. A branch for each would swamp LLVM."""
        gang, f = self.gang, self.f
        record: list[Node] = []
        flags = word(0)
        for op, (ok, *shown) in reversed([*checks.items()]):
            failing = gang.among_active(gang.negate(ok))
            fails, lane = gang.any(failing), f.intrinsic("cttz", gang.bits(failing), TRUE)
            own = [word(self.numbers[op]), *(_widened(f, gang.in_lane(value, lane)) for value in shown)]
            either = [f.select(fails, new, old) for new, old in zip(own, record, strict=False)]
            record = [*either, *own[len(either) :], *record[len(either) :]]
            own_flags = _FAILED | watching.ABANDONED * (op.attr.error is DeadlockError)
            flags = f.select(fails, f.binary("or", flags, own_flags), flags)
        with when(f, f.compare("ne", flags, 0), "rare"):
            self._fail(record, flags)

    def abandon(self, site: Node) -> None:
        """Reports a failure after which the cube cannot go on."""
        self._fail([site], word(_FAILED | watching.ABANDONED))
        self.f.leave()

    def trip(self, loop: Op, kind: Kind) -> None:
        """Counts a trip of a loop, and now and then asks the watcher whether to stop."""
        f = self.f
        is_counted = kind in (Kind.COUNTED, Kind.OUTER)
        if not is_counted and kind is not Kind.WAITING:
            self.got_on()
        tank = f.offset(self._watcher, watching.FUEL, I64)
        fuel = f.sub(f.load(I64, tank), OUTER_TRIP if kind is Kind.OUTER else 1)
        f.store(fuel, tank)
        with when(f, f.compare("slt", fuel, 0), "rare"):
            if is_counted:
                self.got_on()
            with when(f, watching.look_aside(f, self._watcher, FALSE if is_counted else TRUE)):
                self.abandon(word(self.numbers[loop]))

    def got_on(self) -> None:
        self.f.store(word(1), self.f.offset(self._watcher, watching.GOT_ON, I64))

    def print(self, op: Op, shown: Sequence[Lanes]) -> None:
        """The log has room for all of a record that starts inside it."""
        gang = self.gang

        def action(h: Builder, report: Node, *record: Node) -> None:
            used = h.update("add", h.offset(report, reports.LOG_USED, I64), word(len(record)), "monotonic")
            with when(h, h.compare("ult", used, reports.LOG_WORDS)):
                _write(h, h.offset(report, h.add(used, reports.LOG), I64), record)

        words = (gang.varying(_widened(self.f, gang.vector(value))) for value in shown)
        each_lane(
            gang,
            "print",
            gang.active,
            [Uniform(self.report), Uniform(word(self.numbers[op])), *words],
            action,
        )

    def _fail(self, record: Sequence[Node], flags: Node) -> None:
        f = self.f
        before = f.update("or", f.offset(self.report, reports.CLAIMED, I64), flags, "monotonic")
        with when(f, f.compare("eq", before, 0)):
            _write(f, f.offset(self.report, reports.FAILURE, I64), record)


def _widened(f: Builder, node: Node) -> Node:
    return f.resize(f.convert("bitcast", node, integer(node.type.bits, node.type.length)), 64)


def _write(f: Builder, record: Node, words: Sequence[Node]) -> None:
    for n, node in enumerate(words):
        f.store(node, f.offset(record, n, I64))
