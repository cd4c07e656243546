"""The total integer operations, on those that hardware has. Ranges leave out the cases that cannot occur."""

from collections.abc import Callable

from cubejit.ir import Op, Opcode, ops
from cubejit.passes.intervals import Range
from cubejit.passes.rewriting import Term


def _has(known: Range, number: int) -> bool:
    return known.least <= number <= known.greatest


def _divide(op: Op, first: Range, second: Range) -> Term:
    a, b = op.args
    wants_quotient = op.code is ops.FLOOR_DIV
    if second.least == second.greatest and second.least.bit_count() == 1 and second.least > 0:
        shift = second.least.bit_length() - 1
        return (ops.SHIFT_RIGHT, a, shift) if wants_quotient else (ops.AND, a, second.least - 1)

    # The divisors that would trap become 1, which already gives the right remainder and the right MIN // -1.
    divisor: Term = b
    if _has(second, 0):
        divisor = (ops.MAX, b, 1) if second.least == 0 else (ops.SELECT, (ops.EQ, b, 0), 1, b)
    if _has(second, -1) and _has(first, least := a.dtype.limits[0]):
        divisor = ops.SELECT, (ops.AND, (ops.EQ, a, least), (ops.EQ, b, -1)), 1, divisor

    remainder = ops.REMAINDER, a, divisor
    result: Term = (ops.QUOTIENT, a, divisor) if wants_quotient else remainder
    if first.least < 0 or second.least < 0:
        above, below = (ops.LT, 0, remainder), (ops.LT, remainder, 0)
        rounded_up = below if second.least >= 0 else (ops.SELECT, (ops.LT, b, 0), above, below)
        result = ops.SELECT, rounded_up, (ops.ADD, result, -1 if wants_quotient else b), result
    return (ops.SELECT, (ops.EQ, b, 0), 0, result) if wants_quotient and _has(second, 0) else result


def _shift(op: Op, first: Range, second: Range) -> Term:
    a, b = op.args
    code, widest = ops.SHIFT_LEFT if op.code is ops.SHL else ops.SHIFT_RIGHT, a.dtype.bits - 1
    if second.within(0, widest):
        return code, a, b
    is_valid = ops.EQ, (ops.AND, b, ~widest), 0
    if code is ops.SHIFT_RIGHT and first.least < 0:
        return code, a, (ops.SELECT, is_valid, b, widest)
    return ops.SELECT, is_valid, (code, a, (ops.AND, b, widest)), 0


EXPANSIONS: dict[Opcode, Callable[[Op, Range, Range], Term]] = {
    ops.FLOOR_DIV: _divide,
    ops.MOD: _divide,
    ops.SHL: _shift,
    ops.SHR: _shift,
}
