"""A program as basic blocks, numbered so that always running the lowest reunites units as its regions do."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cubejit.ir import Op, Program, Region, Value, instructions, ops

_WAITING = frozenset({instructions.BARRIER_WAIT, instructions.SYNC_NAMED, instructions.SYNC_CLUSTER})


def may_wait(op: Op) -> bool:
    """Whether units may have to wait for others here. Such an operation starts a block, to be tried again."""
    if op.code is ops.INSTRUCTION:
        return op.attr.instruction in _WAITING or op.attr.instruction.group == "warpgroup"
    return op.code is ops.SYNC_CUBE


@dataclass(frozen=True)
class Edge:
    target: Block
    receivers: Sequence[Value] = ()
    values: Sequence[Value] = ()
    loop: Op | None = None  # the loop that this edge starts again
    enters: Op | None = None  # or for the first time


@dataclass(eq=False)
class Block:
    number: int = -1
    ops: list[Op] = field(default_factory=list)
    condition: Value | None = None  # chooses between two edges: the first where it is true
    edges: list[Edge] = field(default_factory=list)  # none at the end of the program
    is_end: bool = False  # whether a unit that comes here has nothing left to do
    exports: list[Value] = field(default_factory=list)  # what other blocks use
    expiring: list[list[Value]] = field(default_factory=list)  # for each op: what nothing after it uses

    def uses_at_end(self) -> list[Value]:
        carried = [value for edge in self.edges for value in edge.values]
        return [self.condition, *carried] if self.condition else carried


class Flow:
    """The blocks of a traced or lowered program."""

    def __init__(self, program: Program) -> None:
        self.blocks: list[Block] = []
        self.constants: dict[Value, Any] = {}
        self.loops_around: dict[Op, list[Op]] = {}  # for each sync_cube and each atomic
        self._loops: list[Op] = []
        self._exits: dict[Op, Block] = {}
        self._start(Block())
        self._add(program.body, None)
        self._find_lifetimes()
        self.polling = self._polling_loops()

    def _start(self, block: Block) -> Block:
        block.number = len(self.blocks)
        self.blocks.append(block)
        return block

    def _go_on(self, edge: Edge) -> None:
        self.blocks[-1].edges = [edge]
        self._start(edge.target)

    def _add(self, region: Region, owner: Op | None) -> None:
        head = self.blocks[-1]
        for op in region.ops:
            if op.code is ops.CONST:
                self.constants[op.result] = uniform(op.attr, op.result)
            elif op.regions:
                self._add_control(op)
            elif op.code not in ops.TERMINATORS:
                if may_wait(op):
                    self._go_on(Edge(Block()))
                if op.code in (ops.SYNC_CUBE, ops.ATOMIC):
                    self.loops_around[op] = self._loops.copy()
                self.blocks[-1].ops.append(op)
            elif owner:
                self._end(op, owner, head)

    def _add_control(self, op: Op) -> None:
        self._exits[op] = Block()
        if op.code is ops.IF:
            fork = self.blocks[-1]
            fork.condition = op.args[0]
            for arm in op.regions:
                fork.edges.append(Edge(self._start(Block())))
                self._add(arm, op)
        elif op.code is ops.LOOP:
            self._loops.append(op)
            self._go_on(Edge(Block(), op.regions[0].args, op.args, enters=op))
            self._add(op.regions[0], op)
            self._loops.pop()
        else:
            self._add(op.regions[0], op)
        self._start(self._exits[op])

    def _end(self, terminator: Op, owner: Op, head: Block) -> None:
        block, values, carried = self.blocks[-1], terminator.args, owner.regions[0].args
        if terminator.code is ops.REPEAT:
            block.condition = values[0]
            block.edges = [
                Edge(head, carried, values[1 : 1 + len(carried)], owner),
                Edge(self._exits[owner], owner.results, values[1 + len(carried) :]),
            ]
        elif terminator.code is ops.YIELD and owner.code is ops.LOOP:
            block.edges = [Edge(head, carried, values, owner)]
        else:
            left = terminator.attr if terminator.code is ops.EXIT else owner
            block.edges = [Edge(self._exits[left], left.results, values)]

    def _find_lifetimes(self) -> None:
        used_later: set[Value] = set()
        for block in reversed(self.blocks):
            block.is_end = not block.ops and all(edge.target.is_end for edge in block.edges)
            block.exports = [value for op in block.ops for value in op.results if value in used_later]
            live = {*block.exports, *block.uses_at_end()}
            for op in reversed(block.ops):
                block.expiring.append([value for value in {*op.args, *op.results} if value not in live])
                live.update(op.args)
            block.expiring.reverse()
            used_later |= live

    def _polling_loops(self) -> set[Op]:
        """Those with an atomic whose answer may decide a branch, at once or by way of memory."""
        stored = [op.args[2] for block in self.blocks for op in block.ops if op.code is ops.STORE]
        deciding = _behind(self.blocks, stored)
        return {loop for op, loops in self.loops_around.items() if deciding & {*op.results} for loop in loops}

    def register_bytes(self) -> int:
        """What one unit holds from block to block."""
        held = {value for block in self.blocks for edge in block.edges for value in edge.receivers}
        held.update(value for block in self.blocks for value in block.exports)
        return sum(value.dtype.size * value.lanes for value in held)


def uniform(number: Any, value: Value) -> Any:
    """The simulated form of a value that is the same in every unit and lane."""
    return np.full((value.lanes, 1) if value.lanes > 1 else 1, number, value.dtype.carrier)


def steering_values(blocks: Collection[Block]) -> set[Value]:
    """The values that decide what these blocks do. A count of trips that nothing tests is not one."""
    effects = (op for block in blocks for op in block.ops if op.code.effect != "none")
    return _behind(blocks, [value for op in effects for value in op.args])


def _behind(blocks: Collection[Block], values: list[Value]) -> set[Value]:
    """These values and the blocks' conditions, with all that the blocks compute them from."""
    sources: dict[Value, list[Value]] = defaultdict(list)
    pending = values + [block.condition for block in blocks if block.condition]
    for block in blocks:
        for op in block.ops:
            for result in op.results:
                sources[result] += op.args
        for edge in block.edges:
            for receiver, value in zip(edge.receivers, edge.values, strict=True):
                sources[receiver].append(value)
    found = set()
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += sources[value]
    return found
