"""Atomic operations: one lane after another."""

from collections.abc import Sequence
from functools import partial

from cubejit.backends.cpu.codegen import planes
from cubejit.backends.cpu.codegen.arithmetic import Arithmetic
from cubejit.backends.cpu.codegen.memory import Memory, element
from cubejit.backends.cpu.codegen.values import Lanes, Uniform, type_of
from cubejit.backends.cpu.llvm import VOID, Builder, Loop, Node
from cubejit.ir import Atomic, DType, ops

OPERATIONS = {
    "add": ops.ADD,
    "sub": ops.SUB,
    "min": ops.MIN,
    "max": ops.MAX,
    "and": ops.AND,
    "or": ops.OR,
    "xor": ops.XOR,
}


def atomic(memory: Memory, attr: Atomic, args: Sequence[Lanes], is_read: bool) -> Lanes:
    """`is_read` tells whether the program uses the old value."""
    gang, buffer = memory.gang, attr.buffer
    offset, predicate, *operands = args
    mask, type_, base = gang.among_active(predicate), type_of(buffer.dtype), memory.addresses[buffer]
    perform = partial(_across_threads if buffer.space == "global" else _in_thread, attr)
    if buffer.space == "local":
        offset = memory.own(offset)
    if isinstance(offset, Uniform) and attr.kind in OPERATIONS and not is_read:
        code = ops.ADD if attr.kind == "sub" else OPERATIONS[attr.kind]
        with gang.if_any(mask).then:
            total = planes.reduce(gang, code, buffer.dtype, operands[0], mask)
            perform(gang.f, element(gang.f, base, offset.node, type_), total)
        return offset

    def action(h: Builder, start: Node, index: Node, *values: Node) -> Node | None:
        old = perform(h, element(h, start, index, type_), *values)
        return old if is_read else None

    key = (attr.kind, attr.order, buffer.dtype, buffer.space)
    vectors = [gang.vector(value) for value in (offset, *operands)]
    olds = gang.each_lane(key, mask, base, vectors, action, type_ if is_read else VOID)
    return gang.varying(olds)


def _in_thread(attr: Atomic, f: Builder, address: Node, *values: Node) -> Node:
    """One thread runs a whole cube, so shared memory needs no locked instruction."""
    old = f.load(type_of(attr.buffer.dtype), address)
    if attr.kind == "compare_exchange":
        f.store(f.select(f.compare("eq", f.bits_of(old), f.bits_of(values[0])), values[1], old), address)
    elif attr.kind in OPERATIONS:
        f.store(Arithmetic(f).apply(OPERATIONS[attr.kind], attr.buffer.dtype, old, *values), address)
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
    return read_modify_write(f, attr.kind, dtype, address, values[0], order)


def read_modify_write(f: Builder, kind: str, dtype: DType, address: Node, value: Node, order: str) -> Node:
    if dtype.is_integer and kind not in ("min", "max"):
        return f.update(kind, address, value, order)
    with Loop(f, f.load(f.bits_of(value).type, address, "monotonic")) as loop:
        (expected,) = loop.args
        old = f.convert("bitcast", expected, value.type)
        new = f.bits_of(Arithmetic(f).apply(OPERATIONS[kind], dtype, old, value))
        found = f.compare_exchange(address, expected, new, order)
        loop.again(f.compare("ne", found, expected), found)
        return loop.result(old)
