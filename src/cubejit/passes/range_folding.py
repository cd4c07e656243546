"""Puts ranges to use: decides conditions, finds alignments and expands the total integer operations."""

from dataclasses import replace

from cubejit.ir import Builder, Op, Program, dtypes, ops
from cubejit.passes.integers import EXPANSIONS
from cubejit.passes.rewriting import Term, rewrite
from cubejit.passes.value_ranges import ranges
from cubejit.targets import Target


def fold_ranges(program: Program, target: Target) -> None:
    known = ranges(program, target)

    def rule(builder: Builder, op: Op) -> Term | None:
        operands = known.operands.get(op)
        if not operands and op.code is not ops.UNIT_POS:
            return None
        assert operands is not None
        for index, (arg, (least, greatest, _)) in enumerate(zip(op.args, operands, strict=True)):
            if least == greatest and arg.dtype is dtypes.bool_:
                op.args[index] = builder.const(least, arg.dtype, arg.lanes)
        if op.code in (ops.LOAD, ops.STORE) and (op.results or op.args)[-1].lanes > 1:
            buffer = op.attr.buffer
            align = min(buffer.align, operands[0].multiple * buffer.dtype.size)
            op.attr = replace(op.attr, align=max(align, op.attr.align))
        if op.code.effect != "none":
            return None
        if (result := known[op.result]).least == result.greatest:
            return result.least
        if op.code is ops.ABS and operands[0].least >= 0:
            return op.args[0]
        if op.code in (ops.MOD, ops.REMAINDER) and operands[0].within(0, operands[1].least - 1):
            return op.args[0]
        if expand := EXPANSIONS.get(op.code):
            return expand(op, *operands)
        return known.chosen.get(op)

    rewrite(program, rule)
