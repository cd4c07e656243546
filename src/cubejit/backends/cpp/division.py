"""f32 division, correctly rounded, without the compiler's branch and call for each quotient."""

import functools
import math
from fractions import Fraction

import numpy as np

from cubejit.ir import Builder, Op, Program, Region, Value, instructions, ops
from cubejit.ir.dtypes import f32, f64
from cubejit.passes.rewriting import number_of, rewrite
from cubejit.targets import Target

_LIFT = 2.0**64  # brings the residual of a tiny quotient into the normal range
_LEAST_QUOTIENT = 2.0**-125  # from here on, the first guess is a normal number too
_LEAST_DIVIDEND = 2.0**-100  # from here on, the residual is exact
_GROUP = 8


def uses_wgmma(program: Program) -> bool:
    return any(issue.instruction is instructions.WGMMA for issue in instructions.issues(program))


def multiply_by_reciprocals(program: Program, target: Target) -> None:
    multiplies = uses_wgmma(program)  # f64 arithmetic waits for the pipe that the tensor cores use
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


def group_divisions(region: Region) -> None:
    """Makes several quotients share one branch, so that their steps overlap where few planes run."""
    placed: list[Op] = []
    divisions: list[Op] = []
    dependent: list[Op] = []  # on those, so they wait
    awaited: set[Value] = set()

    def flush() -> None:
        placed.extend([*(_as_one(divisions) if len(divisions) > 1 else divisions), *dependent])
        for collection in (divisions, dependent, awaited):
            collection.clear()

    for op in region.ops:
        for inner in op.regions:
            group_divisions(inner)
        waits = not awaited.isdisjoint(op.args)
        divides = op.code is ops.DIV and op.result.dtype is f32 and op.result.lanes == 1
        if op.code.effect != "none" and (waits or op.code is not ops.LOAD):
            flush()
            placed.append(op)
        elif waits or divides:
            (dependent if waits else divisions).append(op)
            awaited.add(op.result)
            if len(divisions) == _GROUP:
                flush()
        else:
            placed.append(op)
    region.ops = placed


def _as_one(divisions: list[Op]) -> list[Op]:
    out = Builder(Region(), divisions[0].line)
    one, *least = (out.const(x, f32) for x in (1, _LEAST_DIVIDEND, _LEAST_QUOTIENT))
    quick: list[Value] = []
    tame: list[Value] = []
    for a, b in (op.args for op in divisions):
        guess, negated = out.apply(ops.RECIPROCAL, b), out.apply(ops.NEG, b)
        inverse = out.apply(ops.FMA, guess, out.apply(ops.FMA, negated, guess, one), guess)
        quotient = out.apply(ops.MUL, a, inverse)
        quick.append(out.apply(ops.FMA, inverse, out.apply(ops.FMA, negated, quotient, a), quotient))
        # A reciprocal out of range is 0 or infinite. That, or an overflow, leaves 0 or NaN, which fail here.
        sizes = (out.apply(ops.ABS, value) for value in (a, quick[-1]))
        tame += (out.apply(ops.LT, *pair) for pair in zip(least, sizes, strict=True))
    choice = out.op(
        ops.IF, functools.reduce(functools.partial(out.apply, ops.AND), tame), regions=[Region(), Region()]
    )
    with out.inside(choice.regions[0]):
        out.op(ops.YIELD, *quick)
    with out.inside(choice.regions[1]):
        out.op(ops.YIELD, *(out.apply(ops.DIV, *op.args) for op in divisions))
    choice.results = [op.result for op in divisions]
    for result in choice.results:
        result.op = choice
    return out.region.ops
