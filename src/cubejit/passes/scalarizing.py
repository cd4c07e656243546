"""Splits vectors into scalars. Only LOAD and STORE keep theirs, by way of EXTRACT and PACK."""

from cubejit.ir import Builder, Op, Program, Region, Value, ops
from cubejit.passes.simplifier import simplify


def scalarize(program: Program) -> None:
    """Works on the lowered form."""
    if any(result.lanes > 1 for op in program.body.walk() for result in op.results):
        _Splitter().visit(program.body)
        simplify(program)


class _Splitter:
    def __init__(self) -> None:
        self.lanes: dict[Value, list[Value]] = {}

    def uses(self, values: list[Value]) -> list[Value]:
        return [lane for value in values for lane in self.lanes.get(value, [value])]

    def define(self, values: list[Value]) -> list[Value]:
        for value in values:
            if value.lanes > 1:
                self.lanes[value] = [Value(value.dtype, 1, value.op) for _ in range(value.lanes)]
        return self.uses(values)

    def visit(self, region: Region) -> None:
        pending, region.ops = region.ops, []
        region.args = self.define(region.args)
        for op in pending:
            self.split(op, Builder(region, op.line))

    def split(self, op: Op, out: Builder) -> None:
        if op.code is ops.PACK:
            self.lanes[op.result] = self.uses(op.args)
        elif op.code is ops.EXTRACT:
            self.lanes[op.result] = [self.uses(op.args)[op.attr]]
        elif op.code.effect == "none" and op.result.lanes > 1:
            operands = [self.lanes[arg] for arg in op.args]
            self.lanes[op.result] = [
                out.value(op.code, *(lanes[lane] for lanes in operands), dtype=op.result.dtype, attr=op.attr)
                for lane in range(op.result.lanes)
            ]
        elif op.code is ops.STORE and (vector := op.args[2]).lanes > 1:
            packed = out.value(ops.PACK, *self.lanes[vector], dtype=vector.dtype, lanes=vector.lanes)
            out.op(ops.STORE, *self.uses(op.args[:2]), packed, attr=op.attr)
        else:
            op.args = self.uses(op.args)
            out.region.ops.append(op)
            for inner in op.regions:
                self.visit(inner)
            if op.code is ops.LOAD and (vector := op.result).lanes > 1:
                self.lanes[vector] = [
                    out.value(ops.EXTRACT, vector, dtype=vector.dtype, attr=lane)
                    for lane in range(vector.lanes)
                ]
            else:
                op.results = self.define(op.results)
