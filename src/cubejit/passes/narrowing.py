"""Does 64-bit integer arithmetic in 32 bits wherever the outcome is the same.

The low half of a sum or a product depends only on the low halves of its operands. Such a value narrows if
it fits 32 bits, or if nothing looks at its high half. A comparison or a division narrows if its operands fit.
"""

from collections.abc import Callable
from itertools import takewhile

from cubejit.ir import Buffer, Builder, DType, Op, Program, Region, Value, dtypes, ops
from cubejit.ir.dtypes import i32, u32
from cubejit.passes.checks import sink_cold_operations
from cubejit.passes.intervals import Range
from cubejit.passes.rewriting import ACCESSES, is_undefined, merges, producer
from cubejit.passes.simplifier import simplify
from cubejit.passes.value_ranges import ranges

_MODULAR = frozenset(
    {ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.AND, ops.OR, ops.XOR, ops.NOT, ops.SELECT, ops.PACK, ops.EXTRACT}
)
_ON_WHOLE_NUMBERS = ops.COMPARISONS | {
    ops.MIN,
    ops.MAX,
    ops.ABS,
    ops.QUOTIENT,
    ops.REMAINDER,
    ops.SHIFT_RIGHT,
}
_SHIFTS = (ops.SHIFT_LEFT, ops.SHIFT_RIGHT)


def narrow(program: Program, where: Callable[[Value], bool] | None = None) -> None:
    """Works on the lowered form. `where` says which values, of the program as given, are worth narrowing."""
    _Rewriter(_Plan(program, where or (lambda _: True)), program).visit(program.body, [])
    simplify(program)
    sink_cold_operations(program)


def _is_wide(value: Value) -> bool:
    return value.dtype is dtypes.i64 or value.dtype is dtypes.u64


def _short_offsets(op: Op) -> int:
    """How many operands, from the first, are an instruction's offsets into small buffers."""
    places = zip(op.attr.buffers, op.args, strict=False) if op.code is ops.INSTRUCTION else ()
    return len(list(takewhile(lambda place: place[0].small and _is_wide(place[1]), places)))


def _holding(*operands: Range, first: DType = i32) -> DType | None:
    """The 32-bit type that holds all of these."""
    for dtype in first, (u32 if first is i32 else i32):
        if all(known.fits(dtype) for known in operands):
            return dtype
    return None


class _Plan:
    """Decides which operations work on low halves."""

    def __init__(self, program: Program, where: Callable[[Value], bool]) -> None:
        self.ranges = ranges(program)
        self.operand_types: dict[Op, DType] = {}  # for the operations that narrow whatever their users do
        self.sources: dict[Value, list[Value]] = {}  # for the values that narrow: what they are made of
        wanted_whole: list[Value] = []
        for op in program.body.walk():
            if op.regions:
                candidates = [pair for pair in merges(op) if _is_wide(pair[0])]
            elif op.code in ops.TERMINATORS or not any(map(_is_wide, op.args + op.results)):
                continue
            elif op.code is ops.INSTRUCTION:
                wanted_whole += op.args[_short_offsets(op) :]
                continue
            elif self.is_modular(op):
                candidates = [(op.result, op.args)]
            else:
                subject = op.args[0] if op.code in ACCESSES else op.results[0] if op.results else None
                if subject and op.args and where(subject) and (dtype := self.operand_type(op)):
                    self.operand_types[op] = dtype
                    wanted_whole += op.args[1:] if op.code in ACCESSES else []
                else:
                    wanted_whole += op.args
                continue
            for value, sources in candidates:
                if where(value):
                    self.sources[value] = sources
                else:
                    wanted_whole += sources
        while wanted_whole:
            value = wanted_whole.pop()
            if value in self.sources and not _holding(self.ranges[value]):
                wanted_whole += self.sources.pop(value)

    def is_modular(self, op: Op) -> bool:
        if op.code is ops.SHIFT_LEFT:
            return self.ranges.operands[op][1].within(0, 31)
        if op.code is ops.CAST:
            return _is_wide(op.result) and not op.args[0].dtype.is_float
        return op.code in _MODULAR

    def operand_type(self, op: Op) -> DType | None:
        """The 32-bit type in which an operation may take its wide operands."""
        code = op.code
        if code in ACCESSES:
            return i32 if op.attr.buffer.small and _is_wide(op.args[0]) else None
        if not _is_wide(op.args[0]) or not (code is ops.CAST or code in _ON_WHOLE_NUMBERS):
            return None
        operands = self.ranges.operands[op]
        if code is ops.CAST:
            return i32 if op.result.dtype.is_integer else _holding(*operands)
        if code in _SHIFTS and not operands[1].within(0, 31):
            return None
        if code in (ops.QUOTIENT, ops.REMAINDER):
            dtype = _holding(*operands, first=u32)
            overflows = operands[0].least == i32.limits[0] and operands[1].least < 0
            return None if overflows else dtype
        if code is ops.ABS:
            return i32 if operands[0].within(-i32.limits[1], i32.limits[1]) else None
        return _holding(*operands) or (u32 if self.is_short_bounds_check(op, operands[1]) else None)

    def is_short_bounds_check(self, op: Op, length: Range) -> bool:
        """Whether this is an unsigned `index < length` whose negative indices stay too large in 32 bits."""
        cast = producer(op.args[0], ops.CAST)
        if op.code is not ops.LT or not cast or cast.result.dtype is not dtypes.u64 or not length.fits(u32):
            return False
        index = self.ranges.operands[cast][0]
        return index.within(length.greatest - (1 << 32), u32.limits[1])


class _Rewriter:
    """Follows every wide value with its other form, and leaves the unused ones to be removed."""

    def __init__(self, plan: _Plan, program: Program) -> None:
        self.plan = plan
        self.low: dict[Value, Value] = {}  # as i32
        self.whole: dict[Value, Value] = {}  # of the values that were narrowed in place
        self.program = program

    def visit(self, region: Region, targets: list[Value]) -> None:
        """`targets` are the values that take on the terminator's operands."""
        (*pending, terminator), region.ops = region.ops, []
        out = Builder(region, terminator.line)
        if region is self.program.body:
            for param in self.program.params:
                if not isinstance(param, Buffer):
                    self.define(out, param.value)
        for arg in region.args:
            self.define(out, arg)
        for op in pending:
            out.line = op.line
            self.operation(out, op)
            region.ops.append(op)
            for result in op.results:
                self.define(out, result)
        terminator.args = self.carried(terminator.args, targets)
        region.ops.append(terminator)

    def carried(self, values: list[Value], targets: list[Value]) -> list[Value]:
        return [
            self.low[value] if target in self.plan.sources else self.whole.get(value, value)
            for value, target in zip(values, targets, strict=True)
        ]

    def operation(self, out: Builder, op: Op) -> None:
        plan = self.plan
        if op.code is ops.LOOP:
            body = op.regions[0]
            op.args = self.carried(op.args, body.args)
            self.visit(body, [Value(dtypes.bool_), *body.args, *op.results])
        elif op.code is ops.IF:
            for arm in op.regions:
                self.visit(arm, op.results)
        elif op.results and op.results[0] in plan.sources:
            op.args = [self.low.get(arg, arg) for arg in op.args]
        else:
            dtype = plan.operand_types.get(op)
            count = _short_offsets(op) if dtype is None else 1 if op.code in ACCESSES else len(op.args)
            halves = [_cast(out, self.low[arg], dtype or i32) for arg in op.args[:count]]
            op.args = halves + [self.whole.get(arg, arg) for arg in op.args[count:]]

    def define(self, out: Builder, value: Value) -> None:
        if not _is_wide(value):
            return
        op, wide = value.op, value.dtype
        if value in self.plan.sources:
            value.dtype = i32
            # With no type that holds it, nothing asks for the whole value.
            holder = _holding(self.plan.ranges[value]) or i32
            self.low[value] = value
            self.whole[value] = _cast(out, _cast(out, value, holder), wide)
        elif op and op in self.plan.operand_types and op.code not in ACCESSES:
            value.dtype = self.plan.operand_types[op]
            self.low[value], self.whole[value] = _cast(out, value, i32), _cast(out, value, wide)
        else:
            self.low[value] = _cast(out, value, i32)


def _cast(out: Builder, value: Value, dtype: DType) -> Value:
    if is_undefined(value):
        return out.value(ops.UNDEFINED, dtype=dtype, lanes=value.lanes)
    return value if value.dtype is dtype else out.apply(ops.CAST, value, dtype=dtype)
