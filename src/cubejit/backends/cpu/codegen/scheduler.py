"""Runs the gangs of a cube in turns, each until it has to wait.

A gang's state is the number of the place where it goes on. After each round, gangs that poll get another
turn; when none does, all must be at one barrier, or all done.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cubejit.backends.cpu.codegen.gang import Gang
from cubejit.backends.cpu.codegen.memory import BYTE, Scratch
from cubejit.backends.cpu.codegen.plan import Plan
from cubejit.backends.cpu.codegen.reporting import Reporter
from cubejit.backends.cpu.codegen.values import Lanes
from cubejit.backends.cpu.llvm import I64, Loop, Node, Type, counting, when, word
from cubejit.backends.cpu.llvm.flow import jump, switch
from cubejit.backends.cpu.llvm.function import Block, Frame
from cubejit.ir import Op, dtypes, ops

# Polls have the negative states, and barriers those from FIRST_BARRIER on, by the number of their site.
DONE, START, FIRST_BARRIER = 0, 1, 2


class Scheduler:
    def __init__(self, gang: Gang, plan: Plan, scratch: Scratch, reporter: Reporter) -> None:
        self.gang, self.f = gang, gang.f
        self.plan, self.scratch, self.reporter = plan, scratch, reporter
        self._resumptions: list[tuple[int, Block]] = []
        self._arrivals: list[tuple[str, int, Block]] = []  # a state, how many gangs go on from it, and where

    @contextmanager
    def gangs(self) -> Iterator[Node]:
        """Around the code for one gang, whose number this gives."""
        f, count = self.f, self.plan.gangs
        if not self.plan.suspended:
            with counting(f, word(0), word(count)) as number:
                yield number
            return
        fresh = (word(1 << 30), word(-1))
        with Loop(f, word(0), word(START), word(count), *fresh) as loop:
            number, released, busy, lowest, highest = loop.args
            target, dispatch = released, f.block
            if self.plan.polls:  # in a round for those that poll, the others keep their state
                saved = f.offset(self.scratch.reserve(8 * count), number, I64)
                state = f.load(I64, saved)
                target = f.select(
                    f.compare("slt", released, 0), f.intrinsic("smin", state, word(DONE)), released
                )
                self._resumptions.append((DONE, f.new_block()))
                self._arrivals.append((f.name(state), count, self._resumptions[-1][1]))
            target_name = f.name(target)
            f.frame = Frame(len(f.scopes) - 1, lambda type_: self._reserve(type_, number))
            f.open_scope()
            self._resume(START)
            yield number
            self._arrivals.append((str(DONE), count, f.block))
            f.close_scopes(f.frame.depth + 1)
            f.frame = None
            switch(dispatch, target_name, self._resumptions)

            state, next_busy = self._collect_arrivals()
            if self.plan.polls:
                f.store(state, saved)
            lowest, highest = f.intrinsic("smin", lowest, state), f.intrinsic("smax", highest, state)
            following = f.add(number, 1)
            loop.again(f.compare("ne", following, busy), following, released, busy, lowest, highest)
            agree = f.all_of(f.compare("eq", lowest, highest), f.compare("ne", highest, DONE))
            loop.again(
                f.any_of(agree, f.compare("slt", lowest, 0)) if self.plan.polls else agree,
                word(0),
                lowest,
                next_busy,
                *fresh,
            )
            with when(f, f.compare("ne", highest, DONE), "rare"):
                self.reporter.abandon(f.sub(highest, FIRST_BARRIER))

    def barrier(self, op: Op, started: Lanes) -> None:
        """`started` are the lanes that hold a unit."""
        gang, site = self.gang, self.reporter.numbers[op]
        if gang.active != started:
            missing = gang.apply(ops.AND, dtypes.bool_, started, gang.negate(gang.active))
            with gang.rarely(missing):
                self.reporter.abandon(word(site))
        before, after = self.plan.busy.get(op, (self.plan.gangs, self.plan.gangs))
        # What only some gangs compute is in a scope of its own, so that nothing later relies on it.
        if before < self.plan.gangs:
            self.f.close_scope()
        if max(before, after) > 1:
            self._suspend(FIRST_BARRIER + site, after)
        if after < self.plan.gangs:
            self.f.open_scope()

    def poll(self) -> None:
        """Lets the other gangs run."""
        self._suspend(-1 - len(self._resumptions), self.plan.gangs)

    def _suspend(self, state: int, busy: int) -> None:
        if self.plan.suspended:
            self._arrivals.append((str(state), busy, self.f.block))
            self._resume(state)

    def _resume(self, state: int) -> None:
        self.f.block = self.f.new_block()
        self.f.new_epoch()
        self._resumptions.append((state, self.f.block))

    def _collect_arrivals(self) -> list[Node]:
        f = self.f
        f.block = f.new_block()
        for *_, block in self._arrivals:
            jump(block, f.block)
        phis = [f.pin(I64, f.new_name()) for _ in range(2)]
        for n, phi in enumerate(phis):
            sources = ", ".join(f"[{arrival[n]}, %{arrival[2].label}]" for arrival in self._arrivals)
            f.block.phis.append(f"{phi.text} = phi i64 {sources}")
        return phis

    def _reserve(self, type_: Type, number: Node) -> Callable[[str], str]:
        """A slot for each gang. Its code needs only names that every part of the function can use."""
        start = self.scratch.nbytes
        self.scratch.reserve(type_.nbytes * self.plan.gangs)
        return lambda name: (
            f"{name}.0 = getelementptr {BYTE}, ptr {self.scratch.base.text}, i64 {start}\n"
            f"  {name} = getelementptr [{type_.nbytes} x {BYTE}], ptr {name}.0, i64 {number.text}"
        )
