"""LLVM's instructions, with the folding that keeps generated code small."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce

from cubejit.backends.cpu.llvm.function import Function
from cubejit.backends.cpu.llvm.nodes import (
    I1,
    I32,
    I64,
    PTR,
    VOID,
    Node,
    Type,
    constant,
    integer,
    literal,
    sequence,
    word,
)

MAX_TERMS = 12

_FOLDS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}
_NEUTRAL = {"mul": 1, "udiv": 1, "and": -1} | dict.fromkeys(
    ("add", "sub", "or", "xor", "shl", "ashr", "lshr"), 0
)
_ABSORBING = {"mul": 0, "and": 0, "or": -1}
_RELATIONS = {"eq": operator.eq, "ne": operator.ne, "lt": operator.lt, "le": operator.le}


class Module:
    def __init__(self) -> None:
        self._declarations: dict[str, str] = {}
        self._functions: list[tuple[Builder, str, str]] = []
        self._helpers: dict[object, Builder] = {}

    def function(
        self, symbol: str, returns: Type, *parameters: Type, linkage: str = "", attributes: str = ""
    ) -> Builder:
        builder = Builder(self, symbol, returns, parameters)
        self._functions.append((builder, linkage, attributes))
        return builder

    def helper(self, key: object, parameters: Sequence[Type], write: Callable[[Builder], None]) -> Builder:
        """A private function, which `write` fills in the first time that `key` is seen."""
        if key not in self._helpers:
            symbol = f"helper{len(self._helpers)}"
            helper = self._helpers[key] = self.function(symbol, VOID, *parameters, linkage="internal")
            write(helper)
            helper.leave()
        return self._helpers[key]

    def declare(self, symbol: str, declaration: str) -> Node:
        self._declarations[symbol] = declaration
        return literal(PTR, f"@{symbol}")

    def imported(self, symbol: str) -> Node:
        """An address that is given when the code is loaded."""
        return self.declare(symbol, f"@{symbol} = external global i8")

    def string(self, text: str) -> Node:
        """A C string of letters and underscores."""
        return self.declare(
            f"text.{text}", f'@text.{text} = private constant [{len(text) + 1} x i8] c"{text}\\00"'
        )

    def render(self) -> str:
        common = 'nounwind "probe-stack"="inline-asm"'
        functions = [f.render(linkage, f"{common} {more}") for f, linkage, more in self._functions]
        weights = '!0 = !{!"branch_weights", i32 1, i32 2000}\n!1 = !{!"branch_weights", i32 2000, i32 1}'
        return "\n".join([*functions, *self._declarations.values(), weights, ""])


class Builder(Function):
    def __init__(self, module: Module, symbol: str, returns: Type, parameters: Sequence[Type]) -> None:
        super().__init__(symbol, returns, parameters)
        self.module = module

    @property
    def address(self) -> Node:
        return literal(PTR, f"@{self.symbol}")

    def binary(self, name: str, a: Node, b: Node | int) -> Node:
        if isinstance(b, int):
            b = constant(a.type, b)
        if a.number is not None and name in _FOLDS:
            if b.number is not None:
                return constant(a.type, _FOLDS[name](a.number, b.number))
            if name != "sub":
                a, b = b, a
        if b.number is not None:
            if b.number == _NEUTRAL.get(name):
                return a
            if b.number == _ABSORBING.get(name):
                return b
            if name == "xor" and a.text.startswith("xor") and a.operands[1].number == b.number:
                return a.operands[0]
        if a is b and name in ("and", "or"):
            return a
        return self.expression(a.type, f"{name} {a.type} {{0}}, {{1}}", a, b, zeros=_low_zeros(name, a, b))

    def add(self, a: Node, b: Node | int) -> Node:
        if isinstance(b, int):
            b = constant(a.type, b)
        (a, one), (b, other) = split_constant(a), split_constant(b)
        if one or other:  # constants stay outermost, where an address takes them for nothing
            return self.binary("add", self.add(a, b), one + other)
        outer, inner = sorted((a, b), key=lambda node: node.depth)
        if not outer.is_literal and (parts := _split_sum(inner)) and outer.depth < inner.depth:
            return self.binary("add", self.add(outer, parts[0]), parts[1])
        return self.binary("add", a, b)

    def sub(self, a: Node, b: Node | int) -> Node:
        return self.binary("sub", a, b)

    def mul(self, a: Node, b: Node | int) -> Node:
        return self.binary("mul", a, b)

    def all_of(self, *conditions: Node) -> Node:
        return reduce(lambda a, b: self.binary("and", a, b), conditions)

    def jointly(self, *conditions: Node) -> Node:
        """`all_of` for scalars, arranged so that as much as can be is decided outside the loops."""
        terms = list(dict.fromkeys(term for condition in conditions for term in _terms(condition)))
        if len(terms) > MAX_TERMS:
            return self.all_of(*conditions)
        bounded: dict[object, Node] = {}
        for term in terms:
            if not term.text.startswith(("icmp slt", "icmp ult")) or not term.height:
                bounded[term] = term
                continue
            # Of two bounds on one number, only the tighter matters.
            relation, (a, b) = term.text[5:8], term.operands
            key = (
                (relation, a, None)
                if a.depth > b.depth
                else (relation, None, b)
                if a.depth < b.depth
                else term
            )
            if (earlier := bounded.get(key)) and a.depth > b.depth:
                term = self.compare(relation, a, self.intrinsic(f"{relation[0]}min", earlier.operands[1], b))
            elif earlier:
                term = self.compare(relation, self.intrinsic(f"{relation[0]}max", earlier.operands[0], a), b)
            bounded[key] = term
        return self.all_of(*sorted(bounded.values(), key=lambda term: term.depth))

    def any_of(self, *conditions: Node) -> Node:
        return reduce(lambda a, b: self.binary("or", a, b), conditions)

    def invert(self, a: Node) -> Node:
        return self.binary("xor", a, -1)

    def compare(self, relation: str, a: Node, b: Node | int) -> Node:
        """`relation` is one of LLVM's, such as "slt" or "oeq"."""
        if isinstance(b, int):
            b = constant(a.type, b)
        if a.number is not None and b.number is not None:
            modulus = 1 << a.type.bits
            numbers = (a.number % modulus, b.number % modulus) if relation[0] == "u" else (a.number, b.number)
            return constant(a.type.of(I1), _RELATIONS[relation[-2:]](*numbers))
        instruction = "fcmp" if a.type.is_float else "icmp"
        return self.expression(a.type.of(I1), f"{instruction} {relation} {a.type} {{0}}, {{1}}", a, b)

    def select(self, condition: Node, a: Node, b: Node) -> Node:
        if condition.number is not None or a is b:
            return a if condition.number else b
        text = f"select {condition.type} {{0}}, {a.type} {{1}}, {a.type} {{2}}"
        return self.expression(a.type, text, condition, a, b, zeros=min(a.zeros, b.zeros))

    def convert(self, name: str, a: Node, type_: Type) -> Node:
        if a.type == type_:
            return a
        zeros = a.zeros if name in ("sext", "zext", "trunc") else 0
        return self.expression(type_, f"{name} {a.type} {{0}} to {type_}", a, zeros=zeros)

    def resize(self, a: Node, bits: int, signed: bool = False) -> Node:
        """Extends or truncates integers."""
        type_ = integer(bits, a.type.length)
        if a.number is not None:
            return constant(type_, a.number if signed else a.number % (1 << a.type.bits))
        if bits >= a.type.bits:
            return self.convert("sext" if signed else "zext", a, type_)
        if a.text.startswith(("sext", "zext")):
            return self.resize(a.operands[0], bits, a.text.startswith("sext"))
        return self.convert("trunc", a, type_)

    def bits_of(self, a: Node) -> Node:
        """A float or a mask as an integer of the same size."""
        type_ = integer(a.type.bits * a.type.length)
        if a.text.startswith("bitcast") and a.operands[0].type == type_:
            return a.operands[0]
        if a.number is not None and a.type.bits == 1:
            return constant(type_, a.number)
        return self.convert("bitcast", a, type_)

    def extract(self, vector: Node, index: Node) -> Node:
        if vector.type.length == 1:
            return vector
        if (length := vector.type.length).bit_count() > 1:  # LLVM aborts on a splat of such a vector's lane
            vector = self.shuffle(vector, [min(k, length - 1) for k in range(1 << length.bit_length())])
        text = f"extractelement {vector.type} {{0}}, {index.type} {{1}}"
        return self.expression(vector.type.times(1), text, vector, index)

    def insert(self, vector: Node, item: Node, index: int) -> Node:
        text = f"insertelement {vector.type} {{0}}, {item.type} {{1}}, i32 {index}"
        return self.expression(vector.type, text, vector, item)

    def shuffle(self, a: Node, picks: Sequence[int], b: Node | None = None) -> Node:
        """The elements of `a` and then `b` that `picks` names. Any of them may be a single one."""
        type_ = a.type.times(len(picks))
        if b is None and a.number is not None:
            return constant(type_, a.number)
        if b is None and a.is_literal and a.type.is_float and a.type.length == 1 < len(picks):
            return literal(type_, f"splat ({a.type} {a.text})")
        if list(picks) == list(range(a.type.length)):
            return a
        if len(picks) == 1:
            return self.extract(a, word(picks[0]))
        if a.type.length == 1:
            a = self.insert(literal(a.type.times(2), "poison"), a, 0)
            a, b = self.insert(a, b, 1) if b else a, None
        indices = sequence(I32, picks)
        text = f"shufflevector {a.type} {{0}}, {a.type} {{1}}, {indices.type} {indices.text}"
        return self.expression(type_, text, a, b or a)

    def concatenate(self, parts: Sequence[Node]) -> Node:
        """`parts` have one type."""
        total = sum(part.type.length for part in parts)
        while len(parts) > 1:
            both = range(2 * parts[0].type.length)
            pairs = zip(parts[::2], (*parts[1::2], parts[-1]), strict=False)
            parts = [self.shuffle(a, both, b) for a, b in pairs]
        return self.shuffle(parts[0], range(total))

    def intrinsic(self, name: str, *args: Node, flags: str = "") -> Node:
        """A pure intrinsic, whose result has the type of its first argument."""
        type_ = args[0].type
        return self.expression(
            type_, self._call_text(f"llvm.{name}.{type_.suffix}", type_, args, flags), *args
        )

    def call(self, callee: str | Node | Builder, returns: Type, *args: Node) -> Node:
        """Calls a function of the process by name, one of this module, or an address."""
        if isinstance(callee, str):
            return self.effect(returns, self._call_text(callee, returns, args), *args)
        address = callee.address if isinstance(callee, Builder) else callee
        return self.effect(returns, f"call {returns} {{{len(args)}}}({_fields(args)})", *args, address)

    def offset(self, base: Node, index: Node | int, item: Type) -> Node:
        """The address `index` elements of `item`'s kind after `base`."""
        if isinstance(index, int):
            index = word(index)
        if index.number == 0 and index.type.length == 1:
            return base
        if index.type == I64 and base.depth < index.depth and (parts := _split_sum(index)):
            return self.offset(self.offset(base, parts[0], item), parts[1], item)
        text = f"getelementptr {item.element}, ptr {{0}}, {index.type} {{1}}"
        return self.expression(index.type.of(PTR), text, base, index)

    def load(self, type_: Type, address: Node, order: str = "") -> Node:
        if order:
            return self.effect(
                type_, f"load atomic {type_}, ptr {{0}} {order}, align {type_.nbytes}", address
            )
        return self.effect(type_, f"load {type_}, ptr {{0}}, align 1", address)

    def store(self, value: Node, address: Node, order: str = "") -> None:
        kind, align = (
            (f"store atomic {value.type}", value.type.nbytes) if order else (f"store {value.type}", 1)
        )
        self.effect(VOID, f"{kind} {{0}}, ptr {{1}} {order}, align {align}", value, address)

    def update(self, name: str, address: Node, value: Node, order: str = "seq_cst") -> Node:
        """Changes memory atomically, and gives the old value."""
        return self.effect(
            value.type, f"atomicrmw {name} ptr {{0}}, {value.type} {{1}} {order}", address, value
        )

    def compare_exchange(self, address: Node, expected: Node, new: Node, order: str = "seq_cst") -> Node:
        """Gives the old value."""
        failure = {"release": "monotonic", "acq_rel": "acquire"}.get(order, order)
        text = f"cmpxchg ptr {{0}}, {new.type} {{1}}, {new.type} {{2}} {order} {failure}"
        pair = self.effect(Type("pair"), text, address, expected, new)
        return self.effect(new.type, f"extractvalue {{{{{new.type}, i1}}}} {{0}}, 0", pair)

    def _call_text(self, symbol: str, returns: Type, args: Sequence[Node], flags: str = "") -> str:
        self.module.declare(symbol, f"declare {returns} @{symbol}({', '.join(str(a.type) for a in args)})")
        return f"call {flags} {returns} @{symbol}({_fields(args)})"


def split_constant(node: Node) -> tuple[Node, int]:
    """An integer as a sum of something and a number."""
    if node.number is not None:
        return constant(node.type, 0), node.number
    if node.height and node.text.startswith("add i") and node.operands[1].number is not None:
        return node.operands[0], node.operands[1].number
    return node, 0


def _split_sum(node: Node) -> list[Node] | None:
    """The terms of a sum, if the first is known further out than the second. It then joins other such."""
    if not (node.height and node.text.startswith("add i")):
        return None
    terms = sorted(node.operands, key=lambda term: term.depth)
    return terms if terms[0].depth < terms[1].depth and not terms[0].is_literal else None


def _terms(condition: Node) -> list[Node]:
    """The few conditions whose conjunction this is."""
    terms = [condition]
    while len(terms) <= MAX_TERMS and (
        term := next((t for t in terms if t.height and t.text.startswith("and ")), None)
    ):
        terms.remove(term)
        terms += term.operands
    return terms


def _fields(args: Sequence[Node]) -> str:
    return ", ".join(f"{arg.type} {{{n}}}" for n, arg in enumerate(args))


def _low_zeros(name: str, a: Node, b: Node) -> int:
    if name in ("add", "sub", "or", "xor", "urem", "srem"):
        return min(a.zeros, b.zeros)
    if name == "and":
        return max(a.zeros, b.zeros)
    if name == "mul":
        return a.zeros + b.zeros
    if b.number is not None and name in ("shl", "lshr", "ashr"):
        return max(0, a.zeros + (b.number if name == "shl" else -b.number))
    return 0
