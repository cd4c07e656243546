"""Writes the records that `cubejit.device.reports` describes."""

from collections.abc import Sequence

from cubejit.backends.cpu.codegen.gang import Gang
from cubejit.backends.cpu.codegen.serial import each_lane
from cubejit.backends.cpu.codegen.values import Lanes, Uniform
from cubejit.backends.cpu.llvm import I64, TRUE, Builder, Node, integer, when, word
from cubejit.device import reports
from cubejit.errors import DeadlockError
from cubejit.ir import Message, Op, Program, ops

# A bit of the CLAIMED word: a cube has given up, so no other may wait for it.
ABANDONED = 2

_MISSED_BARRIER = Message(
    ("only some units of a cube reach this sync_cube(); move it to where all of them pass",),
    DeadlockError,
)


def sites(program: Program) -> list[Op]:
    """The program's checks and prints, then a check for each of its barriers."""
    barriers = (op for op in program.body.walk() if op.code is ops.SYNC_CUBE)
    return [*reports.sites(program), *(Op(ops.CHECK, [], [], op.line, _MISSED_BARRIER) for op in barriers)]


class Reporter:
    def __init__(self, gang: Gang, report: Node, program: Program) -> None:
        self.gang, self.f = gang, gang.f
        self.report = report
        barriers = [op for op in program.body.walk() if op.code is ops.SYNC_CUBE]
        self.numbers = {op: number for number, op in enumerate([*reports.sites(program), *barriers])}
        self.may_abandon = bool(barriers)

    def check(self, op: Op, ok: Lanes, shown: Sequence[Lanes]) -> None:
        gang = self.gang
        failing = gang.among_active(gang.negate(ok))
        with gang.rarely(failing):
            lane = self.f.intrinsic("cttz", gang.bits(failing), TRUE)
            self._fail(word(self.numbers[op]), [gang.in_lane(value, lane) for value in shown])

    def abandon(self, site: Node) -> None:
        """Reports a failure after which the cube cannot go on."""
        self._fail(site, [], ABANDONED)
        self.f.leave()

    def stop_if_abandoned(self) -> None:
        if self.may_abandon:
            f = self.f
            claimed = f.load(I64, f.offset(self.report, reports.CLAIMED, I64), "monotonic")
            with when(f, f.compare("ne", f.binary("and", claimed, ABANDONED), 0), "rare"):
                self.f.leave()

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

    def _fail(self, site: Node, shown: Sequence[Node], flags: int = 0) -> None:
        f = self.f
        before = f.update("or", f.offset(self.report, reports.CLAIMED, I64), word(1 | flags), "monotonic")
        with when(f, f.compare("eq", before, 0)):
            _write(
                f, f.offset(self.report, reports.FAILURE, I64), [site, *(_widened(f, node) for node in shown)]
            )


def _widened(f: Builder, node: Node) -> Node:
    return f.resize(f.convert("bitcast", node, integer(node.type.bits, node.type.length)), 64)


def _write(f: Builder, record: Node, words: Sequence[Node]) -> None:
    for n, node in enumerate(words):
        f.store(node, f.offset(record, n, I64))
