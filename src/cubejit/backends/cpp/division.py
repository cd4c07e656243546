"""An f32 division by a constant, correctly rounded, with no branch and no call."""

import math
from fractions import Fraction

import numpy as np

from cubejit.ir import Builder, Op, Program, Value, instructions, ops
from cubejit.ir.dtypes import f32, f64
from cubejit.passes.rewriting import number_of, rewrite
from cubejit.targets import Target

_LIFT = 2.0**64  # brings the residual of a tiny quotient into the normal range


def multiply_by_reciprocals(program: Program, target: Target) -> None:
    # f64 arithmetic waits for the pipe that the tensor cores use.
    multiplies = any(issue.instruction is instructions.WGMMA for issue in instructions.issues(program))
    has_f64 = target.has("fast_f64")

    def divide(out: Builder, op: Op) -> Value | None:
        divisor = number_of(op.args[1]) if op.code is ops.DIV and op.result.dtype is f32 else None
        if not divisor or not math.isfinite(divisor):
            return None
        if (multiplies or not has_f64) and 1 < divisor < 2**24 and not _can_tie(divisor):
            return _corrected(out, op.args[0], divisor)
        exact = abs(Fraction(1 / divisor) * Fraction(divisor) - 1) <= Fraction(1, 2**54)
        return (
            _through_f64(out, op.args[0], divisor) if has_f64 and (exact or not _can_tie(divisor)) else None
        )

    rewrite(program, divide)


def _can_tie(divisor: float) -> bool:
    """Only an even divisor can put a quotient halfway between two floats, among the subnormals."""
    return divisor % 2 == 0


def _through_f64(out: Builder, x: Value, divisor: float) -> Value:
    """The product is within 2**-52 of the quotient, which is a tie or else 2**-49 or more from one."""
    product = out.apply(ops.MUL, out.apply(ops.CAST, x, dtype=f64), out.const(1 / divisor, f64, x.lanes))
    return out.apply(ops.CAST, product, dtype=f32)


def _corrected(out: Builder, x: Value, divisor: float) -> Value:
    """Markstein's step: the product with the reciprocal, less the reciprocal times its exact residual."""
    reciprocal = float(np.float32(1) / np.float32(divisor))

    def number(value: float) -> Value:
        return out.const(value, f32, x.lanes)

    is_tiny = out.apply(ops.LT, out.apply(ops.ABS, x), number(1 / _LIFT))
    lift = out.apply(ops.SELECT, is_tiny, number(_LIFT), number(1))
    weight = out.apply(ops.SELECT, is_tiny, number(-reciprocal / _LIFT), number(-reciprocal))
    guess = out.apply(ops.MUL, x, number(reciprocal))
    lifted_guess, lifted = (out.apply(ops.MUL, value, lift) for value in (guess, x))
    residual = out.apply(ops.FMA, lifted_guess, number(divisor), out.apply(ops.NEG, lifted))
    is_finite = out.apply(ops.EQ, residual, residual)
    return out.apply(ops.SELECT, is_finite, out.apply(ops.FMA, residual, weight, guess), guess)
