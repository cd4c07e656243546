"""Checks that a program, traced or lowered, keeps the IR's rules. A failure is a fault in the compiler."""

from collections.abc import Sequence

from cubejit.ir import dtypes, ops
from cubejit.ir.builder import result_type
from cubejit.ir.nodes import Op, Parameter, Program, Region, Value
from cubejit.ir.printer import format_program

_ON_BOOL = ops.COMPARISONS | ops.CONVERSIONS | {ops.AND, ops.OR, ops.XOR, ops.NOT, ops.SELECT}


def verify(program: Program) -> None:
    """Raises AssertionError, showing the program, at the first operation that breaks a rule."""
    _Verifier(program).region(program.body, None)


def _types(values: Sequence[Value]) -> list[tuple[str, int]]:
    return [(value.dtype.name, value.lanes) for value in values]


def _is_condition(value: Value) -> bool:
    return value.dtype is dtypes.bool_ and value.lanes == 1


class _Verifier:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.visible = {param.value for param in program.params if isinstance(param, Parameter)}
        self.defined = set(self.visible)
        self.enclosing: set[Op] = set()

    def require(self, holds: object, op: Op, rule: str) -> None:
        if not holds:
            signature = f"{op.code} {_types(op.args)} -> {_types(op.results)}"
            raise AssertionError(f"{signature}: {rule}\n{op.line}\n{format_program(self.program)}")

    def region(self, region: Region, owner: Op | None) -> None:
        own = list(region.args)
        self.visible.update(own)
        for op in region.ops:
            self.require(self.visible.issuperset(op.args), op, "an operand is not in scope")
            if op.code in ops.TERMINATORS:
                self.require(op is region.ops[-1], op, "a terminator must end its region")
                self.terminator(op, owner)
            elif op.regions:
                self.control(op)
            elif op.code.meaning:
                self.lanewise(op)
            else:
                self.other(op)
            for result in op.results:
                self.require(result.op is op and result not in self.defined, op, "a result is not its own")
                self.require(not result.dtype.weak, op, "the IR has no weak types")
            own += op.results
            self.visible.update(op.results)
            self.defined.update(op.results)
        self.visible.difference_update(own)

    def control(self, op: Op) -> None:
        self.require(len(op.regions) == 1 + (op.code is ops.IF), op, "wrong number of regions")
        if op.code is ops.IF:
            self.require(len(op.args) == 1 and _is_condition(op.args[0]), op, "needs one condition")
        else:
            self.require(_types(op.args) == _types(op.regions[0].args), op, "arguments do not match")
            self.enclosing.add(op)
        for region in op.regions:
            self.region(region, op)
        self.enclosing.discard(op)

    def terminator(self, op: Op, owner: Op | None) -> None:
        if op.code is ops.EXIT:
            self.require(op.attr in self.enclosing, op, "must leave an enclosing block or loop")
            expected = _types(op.attr.results)
        elif owner is None or owner.code is not ops.LOOP:
            self.require(op.code is ops.YIELD, op, "must end a loop")
            expected = _types(owner.results) if owner else []
        elif op.code is ops.REPEAT:
            expected = [("bool_", 1), *_types(owner.args), *_types(owner.results)]
        else:
            expected = _types(owner.args)
        self.require(_types(op.args) == expected, op, f"should carry {expected}")

    def lanewise(self, op: Op) -> None:
        code, result = op.code, op.result
        self.require(all(arg.lanes == result.lanes for arg in op.args), op, "lanes differ")
        types = {arg.dtype for arg in op.args[code is ops.SELECT :]}
        self.require(len(types) == 1, op, "operand types differ")
        source = types.pop()
        self.require(source is not dtypes.bool_ or code in _ON_BOOL, op, "takes no bool")
        if code is ops.BITCAST:
            self.require(source.size == result.dtype.size, op, "sizes differ")
        elif code in ops.CONVERSIONS:
            pair = (source, result.dtype)
            self.require(dtypes.f32 in pair or not any(t.is_storage for t in pair), op, "must go through f32")
        else:
            self.require(result.dtype is result_type(code, op.args), op, "wrong result type")
            if code is ops.SELECT:
                self.require(op.args[0].dtype is dtypes.bool_, op, "needs a condition")
            else:
                self.require(not source.is_storage, op, "takes no storage float")

    def other(self, op: Op) -> None:
        code, args = op.code, op.args
        if code is ops.CONST:
            self.require(op.attr.dtype == op.result.dtype.carrier, op, "the number has another type")
        elif code is ops.PACK:
            self.require(_types(args) == [(op.result.dtype.name, 1)] * op.result.lanes, op, "wrong items")
        elif code is ops.EXTRACT:
            self.require(0 <= op.attr < args[0].lanes, op, "no such lane")
            self.require(_types(op.results) == [(args[0].dtype.name, 1)], op, "wrong result type")
        elif code in (ops.LOAD, ops.STORE, ops.ATOMIC):
            self.require(_types(args[:1]) in ([("i64", 1)], [("i32", 1)]), op, "needs an offset")
            self.require(_is_condition(args[1]), op, "needs a predicate")
            data = args[2:] + op.results
            self.require(all(v.dtype is op.attr.buffer.dtype for v in data), op, "not the buffer's type")
        elif code is ops.CHECK:
            self.require(_is_condition(args[0]), op, "needs a condition")
