"""An f32 division by a constant, with no branch and no call, on GPUs that are good at f64."""

import math
from fractions import Fraction

from cubejit.ir import Builder, Op, Program, Value, ops
from cubejit.ir.dtypes import f32, f64
from cubejit.passes.rewriting import number_of, rewrite


def multiply_by_reciprocals(program: Program) -> None:
    rewrite(program, _through_f64)


def _through_f64(out: Builder, op: Op) -> Value | None:
    if (
        op.code is not ops.DIV
        or op.result.dtype is not f32
        or not _rounds_alike(divisor := number_of(op.args[1]))
    ):
        return None
    reciprocal = out.const(1 / divisor, f64, op.result.lanes)
    product = out.apply(ops.MUL, out.apply(ops.CAST, op.args[0], dtype=f64), reciprocal)
    return out.apply(ops.CAST, product, dtype=f32)


def _rounds_alike(divisor: float | None) -> bool:
    """The product is within 2**-52 of the quotient, which is a tie or else 2**-49 or more from one.

    Only an even divisor can give a tie, among the subnormals. The product must then come out exact.
    """
    if not divisor or not math.isfinite(divisor):
        return False
    return divisor % 2 != 0 or abs(Fraction(1 / divisor) * Fraction(divisor) - 1) <= Fraction(1, 2**54)
