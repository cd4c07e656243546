"""Branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, TypeVar, cast

from cubejit.backends.cpu.llvm.builder import Builder
from cubejit.backends.cpu.llvm.function import Block, Scope
from cubejit.backends.cpu.llvm.nodes import Node

Odds = Literal["rare", "even", "usual"]  # how often a condition holds
Result = TypeVar("Result", bound=Node | None)

_WEIGHTS = {"rare": ", !prof !0", "even": "", "usual": ", !prof !1"}


def _branch(f: Builder, condition: Node, then: Block, otherwise: Block, odds: Odds = "even") -> None:
    f.block.end = f"br i1 {f.name(condition)}, label %{then.label}, label %{otherwise.label}{_WEIGHTS[odds]}"


def jump(source: Block, target: Block) -> None:
    source.end = f"br label %{target.label}"


class Arm:
    """One side of a fork. Inside `with arm:`, instructions go to its end."""

    def __init__(self, f: Builder, join: Block, is_cold: bool) -> None:
        self._f, self._join, self._epoch = f, join, f.epoch
        self.block = f.new_block()
        self.scope = Scope(len(f.scopes), is_cold or f.scopes[-1].is_cold, is_open=False)
        jump(self.block, join)

    def __enter__(self) -> None:
        f = self._f
        self._outer_epoch = f.epoch
        f.block, f.epoch = self.block, self._epoch
        f.scopes.append(self.scope)
        self.scope.is_open = self._join.is_ahead = True

    def __exit__(self, *error: object) -> None:
        f = self._f
        was_suspended = f.epoch != self._epoch
        self.block, self._epoch = f.block, f.epoch
        jump(self.block, self._join)
        f.close_scope()
        f.block, f.epoch, self._join.is_ahead = self._join, self._outer_epoch, False
        if was_suspended:
            f.new_epoch()


class Fork:
    """A branch, after which both arms meet again."""

    def __init__(self, f: Builder, condition: Node, odds: Odds = "even") -> None:
        self._open(f, odds)
        self.decide(lambda: condition)

    def decide(self, condition: Callable[[], Node]) -> None:
        """Sets the condition, which may be done as long as only the arms have been written to."""
        f = self._f
        f.block = self._source
        _branch(f, condition(), *self._targets, self._odds)
        f.block = self._join

    def _open(self, f: Builder, odds: Odds) -> None:
        self._f, self._join = f, f.new_block()
        self.then, self.otherwise = Arm(f, self._join, odds == "rare"), Arm(f, self._join, odds == "usual")
        self._source, self._targets, self._odds = f.block, (self.then.block, self.otherwise.block), odds

    def merge(self, a: Node, b: Node) -> Node:
        """`a` after the first arm, `b` after the other."""
        if a is b:
            return a
        sources = []
        for arm, node in ((self.then, a), (self.otherwise, b)):
            with arm:
                sources.append(f"[{self._f.name(node)}, %{arm.block.label}]")
        name = self._f.new_name()
        self._join.phis.append(f"{name} = phi {a.type} {', '.join(sources)}")
        return self._f.pin(a.type, name)


class MaskFork(Fork):
    """Its first arm is taken if any of `bits` is set, and has them as `self.bits`.

    They are not computed if one of the cheaper conditions shows that all are set, or none.
    """

    def __init__(self, f: Builder, bits: Node, all_set: Node, none_set: Node) -> None:
        self._open(f, "even")
        depth, sources = len(f.scopes), []
        for shortcut, arm in ((all_set, self.then), (none_set, self.otherwise)):
            if shortcut.number != 0:
                undecided = f.new_block()
                _branch(f, shortcut, arm.block, undecided)
                sources += [f"[-1, %{f.block.label}]"] if arm is self.then else []
                f.block = undecided
                f.open_scope(is_cold=True)
        sources.append(f"[{f.name(bits)}, %{f.block.label}]")
        _branch(f, f.compare("ne", bits, 0), self.then.block, self.otherwise.block)
        f.close_scopes(depth)
        with self.then:
            self.bits = f.pin(bits.type, f.new_name())
            f.block.phis.append(f"{self.bits.text} = phi {bits.type} {', '.join(sources)}")


def either(
    f: Builder,
    condition: Node,
    then: Callable[[], Result],
    otherwise: Callable[[], Result],
    odds: Odds = "usual",
) -> Result:
    """Runs one of two functions, which give a value each or nothing."""
    if condition.number is not None:
        return then() if condition.number else otherwise()
    fork = Fork(f, condition, odds)
    with fork.then:
        a = then()
    with fork.otherwise:
        b = otherwise()
    return cast(Result, fork.merge(a, b) if isinstance(a, Node) and isinstance(b, Node) else None)


def when(f: Builder, condition: Node, odds: Odds = "even") -> Arm:
    return Fork(f, condition, odds).then


class Loop:
    """Inside `with loop:`, code that is left at its end unless it says `again`.

    `args` hold `initial` at first. A loop that is suspended keeps no invariants outside itself.
    """

    def __init__(self, f: Builder, *initial: Node, is_suspended: bool = False) -> None:
        self._f = f
        self._sources = [[f"[{f.name(node)}, %{f.block.label}]"] for node in initial]
        preheader, self._header = f.block, f.new_block()
        jump(preheader, self._header)
        f.block = self._header
        self._scope = f.open_scope(preheader=None if is_suspended else preheader)
        if is_suspended:
            f.new_epoch()
        self.args = [f.pin(node.type, f.new_name()) for node in initial]

    def __enter__(self) -> Loop:
        return self

    def __exit__(self, *error: object) -> None:
        for arg, sources in zip(self.args, self._sources, strict=True):
            self._header.phis.append(f"{arg.text} = phi {arg.type} {', '.join(sources)}")
        self._f.close_scope()

    def again(self, condition: Node, *values: Node) -> None:
        """If `condition` holds, starts over with these arguments."""
        f = self._f
        for sources, node in zip(self._sources, values, strict=True):
            sources.append(f"[{f.name(node)}, %{f.block.label}]")
        after = f.new_block()
        _branch(f, condition, self._header, after)
        f.block = after

    def result(self, node: Node) -> Node:
        """A value from the end of the loop, for the code after it."""
        f = self._f
        if not f.depends_on(node, self._scope):
            return node
        return f.pin(node.type, f.name(node), f.scopes[self._scope.depth - 1])


@contextmanager
def counting(f: Builder, start: Node, stop: Node) -> Iterator[Node]:
    """A loop over a range that is not empty."""
    if start.number is not None and stop.number == start.number + 1:
        yield start
        return
    with Loop(f, start) as loop:
        yield loop.args[0]
        following = f.add(loop.args[0], 1)
        loop.again(f.compare("ne", following, stop), following)


def switch(source: Block, number: str, cases: Sequence[tuple[int, Block]]) -> None:
    """Ends `source` with a jump to the block for an i64 that has been named there; one of them fits."""
    (_, default), *others = cases
    labels = " ".join(f"i64 {case}, label %{block.label}" for case, block in others)
    source.end = f"switch i64 {number}, label %{default.label} [{labels}]"
