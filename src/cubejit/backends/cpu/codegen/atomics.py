"""Atomic operations: one lane after another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from cubejit.backends.cpu.codegen import halves, planes
from cubejit.backends.cpu.codegen.arithmetic import Arithmetic
from cubejit.backends.cpu.codegen.memory import Memory, element
from cubejit.backends.cpu.codegen.serial import each_lane
from cubejit.backends.cpu.codegen.values import Lanes, Uniform, type_of
from cubejit.backends.cpu.llvm import VOID, Builder, Loop, Node, counting, either, integer, when, word
from cubejit.ir import Atomic, Buffer, Program, dtypes, ops

MAX_TALLY = 1 << 16  # elements

_OPERATIONS = {code.name: code for code in (ops.ADD, ops.SUB, ops.MIN, ops.MAX, ops.AND, ops.OR, ops.XOR)}


@dataclass(frozen=True)
class Tally:
    """A thread's own copy of the first elements of an array that the kernel only accumulates into.

    Cores that update the same cache line take turns at a hundred cycles each; the copy is merged once.
    """

    attr: Atomic
    address: Node
    length: Node


class Atomics:
    def __init__(self, memory: Memory) -> None:
        self.memory, self.gang, self.f = memory, memory.gang, memory.f
        self._tallies: dict[Buffer, Tally] = {}

    def apply(self, attr: Atomic, args: Sequence[Lanes], is_read: bool) -> Lanes | None:
        """Gives the old value if the program reads it."""
        gang, buffer = self.gang, attr.buffer
        offset, predicate, *operands = args
        if buffer.space == "local":
            offset = self.memory.own(offset)
        if attr.kind == "sub":
            attr, operands = _as_sum(attr), [gang.apply(ops.NEG, buffer.dtype, *operands)]
        mask, type_ = gang.among_active(predicate), type_of(buffer.dtype)
        tally = self._tallies.get(buffer)
        base, is_private = self.memory.addresses[buffer], buffer.space != "global"

        def perform(
            f: Builder, array: Node, index: Node, *values: Node, alone: bool = is_private
        ) -> Node | None:
            old = (_in_thread if alone else _across_threads)(
                attr, f, element(f, array, index, type_), *values
            )
            return old if is_read else None

        def tallied(f: Builder, copy: Node, length: Node, array: Node, index: Node, value: Node) -> None:
            is_copied = f.compare("ult", f.resize(index, 64, signed=True), length)
            either(
                f,
                is_copied,
                partial(perform, f, copy, index, value, alone=True),
                partial(perform, f, array, index, value),
            )

        action: Callable[..., Node | None] = tallied if tally else perform
        places = [tally.address, tally.length, base] if tally else [base]
        if isinstance(offset, Uniform) and _is_combinable(attr) and not is_read:
            with gang.if_any(mask).then:
                total = planes.reduce(gang, _OPERATIONS[attr.kind], buffer.dtype, operands[0], mask)
                action(self.f, *places, offset.node, total)
            return None
        key = (attr.kind, attr.order, buffer.dtype, is_private, len(places))
        operands = [*map(Uniform, places), offset, *operands]
        olds = each_lane(
            gang, key, mask, operands, action, type_ if is_read else VOID, is_private or bool(tally)
        )
        return gang.varying(olds) if is_read else None

    def open_tally(self, attr: Atomic, length: Node) -> None:
        """`length` is at least 1, and may be more than the array has."""
        f, type_ = self.f, type_of(attr.buffer.dtype)
        address = self.memory.scratch.reserve(MAX_TALLY * type_.nbytes)
        tally = self._tallies[attr.buffer] = Tally(
            attr, address, f.intrinsic("umin", length, word(MAX_TALLY))
        )
        with counting(f, word(0), tally.length) as index:
            f.store(self._identity(attr), f.offset(address, index, type_))

    def merge_tallies(self) -> None:
        f = self.f
        for buffer, tally in self._tallies.items():
            type_ = type_of(buffer.dtype)
            with counting(f, word(0), tally.length) as index:
                total = f.load(type_, f.offset(tally.address, index, type_))
                with when(f, f.compare("ne", f.bits_of(total), f.bits_of(self._identity(tally.attr)))):
                    _across_threads(
                        tally.attr, f, f.offset(self.memory.addresses[buffer], index, type_), total
                    )

    def _identity(self, attr: Atomic) -> Node:
        return planes.identity(self.gang, _OPERATIONS[attr.kind], attr.buffer.dtype).node


def accumulations(program: Program) -> list[Atomic]:
    """One for each array whose updates no unit can observe, so that they may wait in a tally."""
    body = list(program.body.walk())
    used = {arg for op in body for arg in op.args}
    uses: dict[Buffer, set[Atomic | None]] = {}
    for op in body:
        if op.code is ops.FENCE or (op.code is ops.ATOMIC and op.attr.order != "relaxed"):
            return []
        if op.code in (ops.LOAD, ops.STORE, ops.ATOMIC):
            is_blind = op.code is ops.ATOMIC and _is_combinable(op.attr) and used.isdisjoint(op.results)
            uses.setdefault(op.attr.buffer, set()).add(_as_sum(op.attr) if is_blind else None)
    only = (attr for attr, *others in uses.values() if attr and not others)
    return [attr for attr in only if attr.buffer.space == "global" and not attr.buffer.overlaps]


def _is_combinable(attr: Atomic) -> bool:
    """Whether several updates can be made as one."""
    return attr.kind in _OPERATIONS and not attr.buffer.dtype.is_storage


def _updated(attr: Atomic, f: Builder, old: Node, value: Node) -> Node:
    code, dtype = _OPERATIONS[attr.kind], attr.buffer.dtype
    if not dtype.is_storage:
        return Arithmetic(f).apply(code, dtype, old, value)
    operands = (halves.widen(f, node, dtype) for node in (old, value))
    return halves.narrow(f, Arithmetic(f).apply(code, dtypes.f32, *operands), dtype)


def _as_sum(attr: Atomic) -> Atomic:
    return replace(attr, kind="add") if attr.kind == "sub" else attr


def _in_thread(attr: Atomic, f: Builder, address: Node, *values: Node) -> Node:
    """One thread runs a whole cube, so shared memory needs no locked instruction."""
    old = f.load(type_of(attr.buffer.dtype), address)
    if attr.kind == "compare_exchange":
        f.store(f.select(f.compare("eq", f.bits_of(old), f.bits_of(values[0])), values[1], old), address)
    elif attr.kind in _OPERATIONS:
        f.store(_updated(attr, f, old, *values), address)
    elif values:
        f.store(values[0], address)
    return old


def _across_threads(attr: Atomic, f: Builder, address: Node, *values: Node) -> Node | None:
    dtype, order = attr.buffer.dtype, "monotonic" if attr.order == "relaxed" else attr.order
    type_ = type_of(dtype)
    match attr.kind:
        case "load":
            return f.load(type_, address, order if order in ("monotonic", "acquire") else "seq_cst")
        case "store":
            f.store(values[0], address, order if order in ("monotonic", "release") else "seq_cst")
            return None
        case "swap":
            return f.update("xchg", address, values[0], order)
        case "compare_exchange":
            expected, new = map(f.bits_of, values)
            return f.convert("bitcast", f.compare_exchange(address, expected, new, order), type_)
        case "add" | "and" | "or" | "xor" if dtype.is_integer:
            return f.update(attr.kind, address, values[0], order)
    with Loop(f, f.load(integer(dtype.bits), address, "monotonic")) as loop:
        (expected,) = loop.args
        old = f.convert("bitcast", expected, type_)
        new = f.bits_of(_updated(attr, f, old, *values))
        found = f.compare_exchange(address, expected, new, order)
        loop.again(f.compare("ne", found, expected), found)
        return loop.result(old)
