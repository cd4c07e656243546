"""Where the instructions of a function go.

A pure expression costs nothing until an effect needs it. It is then written there, or before the loops that
it does not depend on. So what only rare paths use is computed only in them.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from cubejit.backends.cpu.llvm.nodes import PTR, VOID, Node, Type, literal

# A longer chain is computed once and kept, which bounds what every rare path repeats.
MAX_HEIGHT = 24


@dataclass(eq=False, slots=True)
class Block:
    label: str
    end: str = "unreachable"
    phis: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=lambda: [""])
    is_ahead: bool = False  # whether it comes after the block being written, though it has instructions


@dataclass(eq=False, slots=True)
class Scope:
    """A branch's arm or a loop's body. What is computed in it can be used while it is open."""

    depth: int
    is_cold: bool = False
    preheader: Block | None = None  # of a loop: where its invariants go
    is_open: bool = True


@dataclass(eq=False, slots=True)
class Place:
    """An instruction that has been written."""

    name: str
    scope: Scope
    block: Block
    line: int
    epoch: int

    @property
    def is_visible(self) -> bool:
        return self.scope.is_open and not self.block.is_ahead


@dataclass
class Frame:
    """Memory for the values that a function needs after it has been suspended."""

    depth: int  # scopes down to this one surround every suspension
    reserve: Callable[[Type], Callable[[str], str]]  # gives code that sets a name to the new slot's address
    slots: dict[Place, Callable[[str], str]] = field(default_factory=dict)


class Function:
    def __init__(self, symbol: str, returns: Type, parameters: Sequence[Type]) -> None:
        self.symbol = symbol
        self.returns = returns
        self.parameters = [literal(type_, f"%p{n}") for n, type_ in enumerate(parameters)]
        self._numbers = itertools.count()
        self.blocks: list[Block] = []
        self.block = self.new_block()
        self.scopes = [Scope(0)]
        self.epoch = 0  # changes where the function is suspended
        self.frame: Frame | None = None
        self._expressions: dict[tuple[str, tuple[Node, ...]], Node] = {}
        self._places: dict[Node, Place] = {}
        self._homes: dict[Node, Place] = {}  # of the values that are never computed twice
        self._slots: dict[tuple[Type, object], Node] = {}

    def expression(self, type_: Type, text: str, *operands: Node, zeros: int = 0) -> Node:
        """An instruction that has no effect and cannot trap."""
        node = self._expressions.get((text, operands))
        if node is None:
            height = 1 + max(operand.height for operand in operands)
            depth = max(operand.depth for operand in operands)
            node = Node(type_, text, operands, height=height, depth=depth, zeros=zeros)
            self._expressions[text, operands] = node
        if node.height > MAX_HEIGHT:
            self.keep(node)
        return node

    def keep(self, node: Node) -> Node:
        """Computes an expression now, for all that follows."""
        if node.operands and not ((home := self._homes.get(node)) and home.is_visible):
            self._homes[node] = self._place(node)
            node.height = 0
        return node

    def effect(self, type_: Type, text: str, *operands: Node) -> Node:
        """Writes an instruction here."""
        line = text.format(*map(self.name, operands))
        name = self.new_name()
        self.block.lines.append(line if type_ == VOID else f"{name} = {line}")
        return self.pin(type_, name)

    def pin(self, type_: Type, name: str, scope: Scope | None = None) -> Node:
        """The value that has `name` from here on."""
        scope = scope or self.scopes[-1]
        node = Node(type_, name, depth=scope.depth)
        place = Place(name, scope, self.block, len(self.block.lines) - 1, self.epoch)
        self._places[node] = self._homes[node] = place
        return node

    def name(self, node: Node) -> str:
        """How to refer to a value here."""
        return node.text if node.is_literal else self._place(node).name

    def depends_on(self, node: Node, scope: Scope) -> bool:
        """Whether a value needs something that was computed for good in `scope`."""
        pending, seen = [node], {node}
        while pending:
            node = pending.pop()
            if home := self._homes.get(node):
                if home.scope is scope:
                    return True
                if home.is_visible:
                    continue
            pending += (operand for operand in node.operands if operand not in seen)
            seen.update(node.operands)
        return False

    def slot(self, type_: Type, purpose: object) -> Node:
        """Stack memory for a value: the same whenever `type_` and `purpose` are."""
        if (type_, purpose) not in self._slots:
            name = self.new_name()
            self.blocks[0].phis.append(f"{name} = alloca [{type_.nbytes} x i8], align 64")
            self._slots[type_, purpose] = literal(PTR, name)
        return self._slots[type_, purpose]

    def new_name(self) -> str:
        return f"%v{next(self._numbers)}"

    def new_block(self) -> Block:
        self.blocks.append(Block(f"b{len(self.blocks)}"))
        return self.blocks[-1]

    def new_epoch(self) -> None:
        """Whatever was computed before must come from the frame, or be computed again."""
        self.epoch = next(self._numbers) + 1

    def open_scope(self, is_cold: bool = False, preheader: Block | None = None) -> Scope:
        self.scopes.append(Scope(len(self.scopes), is_cold or self.scopes[-1].is_cold, preheader))
        return self.scopes[-1]

    def close_scope(self) -> None:
        self.scopes.pop().is_open = False

    def close_scopes(self, depth: int) -> None:
        """From `depth` inwards."""
        while len(self.scopes) > depth:
            self.close_scope()

    def leave(self, result: Node | None = None) -> None:
        self.block.end = f"ret {result.type} {self.name(result)}" if result else "ret void"
        self.block = self.new_block()

    def render(self, linkage: str, attributes: str) -> str:
        parameters = ", ".join(f"{node.type} {node.text}" for node in self.parameters)
        lines = [f"define {linkage} {self.returns} @{self.symbol}({parameters}) {attributes} {{"]
        for block in self.blocks:
            body = filter(None, (*block.phis, *block.lines, block.end))
            lines.append("\n  ".join((f"{block.label}:", *body)))
        return "\n".join((*lines, "}\n"))

    def _place(self, node: Node) -> Place:
        home, frame = self._homes.get(node), self.frame
        for place in (self._places.get(node), home):
            if place and place.is_visible and self._has_survived(place):
                return place
        if frame and home and home.is_visible:
            place = self._restore(node, home, frame)
        else:
            assert node.operands, f"{node.text} is used outside its scope"
            names, depth = [], 0
            for operand in node.operands:
                if operand.is_literal:
                    names.append(operand.text)
                else:
                    source = self._place(operand)
                    names.append(source.name)
                    depth = max(depth, source.scope.depth)
            name = self.new_name()
            place = self._write(name, f"{name} = {node.text.format(*names)}", depth)
        self._places[node] = place
        return place

    def _has_survived(self, place: Place) -> bool:
        return place.epoch == self.epoch or not self.frame or place.scope.depth <= self.frame.depth

    def _restore(self, node: Node, home: Place, frame: Frame) -> Place:
        if home not in frame.slots:
            frame.slots[home] = frame.reserve(node.type)
            address = self.new_name()
            save = (
                f"\n  {frame.slots[home](address)}\n  store {node.type} {home.name}, ptr {address}, align 1"
            )
            home.block.lines[home.line] += save
        address, name = self.new_name(), self.new_name()
        code = f"{frame.slots[home](address)}\n  {name} = load {node.type}, ptr {address}, align 1"
        return self._write(name, code, frame.depth)

    def _write(self, name: str, code: str, depth: int) -> Place:
        """Puts `code` here, or before the outermost loop that is deeper than `depth`."""
        scope, block = self.scopes[-1], self.block
        if not scope.is_cold:
            for inner in self.scopes[depth + 1 :]:
                if inner.preheader:
                    scope, block = self.scopes[inner.depth - 1], inner.preheader
                    break
        block.lines.append(code)
        return Place(name, scope, block, len(block.lines) - 1, self.epoch)
