"""The operations that WGSL lacks, or for which it promises less than the language does."""

import math

import numpy as np

from cubejit.backends.wgpu.lowering.expressions import OPAQUE, Emitter, Expr, Replacement, expand
from cubejit.ir import DType, Op, Program, dtypes, ops
from cubejit.ir.dtypes import bool_, f32, f64, i64, u32, u64
from cubejit.passes.rewriting import number_of, producer
from cubejit.targets import Target

_SUMS = (ops.ADD, ops.SUB, ops.FMA)


def keep_meanings(program: Program, target: Target) -> None:
    """For a program of 32- and 64-bit scalars."""
    floats = _Floats(target, program.fast_math)

    def rule(out: Emitter, op: Op, args: list[Expr]) -> Replacement:
        if not op.code.meaning:
            return None
        if op.code is ops.CAST:
            if args[0].dtype.is_float and op.result.dtype.is_float and not target.has("subnormals.f32"):
                return _with_subnormals(args[0])
            return _cast(args[0], op.result.dtype)
        if args[-1].dtype.is_float:
            return floats.rule(op, args)
        return (_on_bools if args[-1].dtype is bool_ else _on_integers)(op, args, target)

    expand(program, rule)


def _magnitude(x: Expr) -> Expr:
    return x.bits & (1 << x.dtype.bits - 1) - 1


def _is_nan(x: Expr) -> Expr:
    """By its bits, since a driver may assume that there is none."""
    return _magnitude(x) > x.like(math.inf).bits


def _is_finite(x: Expr) -> Expr:
    return _magnitude(x) < x.like(math.inf).bits


def _cast(x: Expr, dtype: DType) -> Replacement:
    if dtype is bool_:
        return (_magnitude(x) if x.dtype.is_float else x).ne(0)
    if x.dtype is bool_:
        return x.select(x.out.number(1, dtype), 0)
    if not (x.dtype.is_float and dtype.is_integer):
        return None
    least, greatest = dtype.limits
    high, low = x >= float(greatest + 1), x <= float(least)
    inside = (high | low).select(0, x).cast(dtype)
    return _is_nan(x).select(0, high.select(greatest, low.select(least, inside)))


def _with_subnormals(x: Expr) -> Expr:
    """A cast between f32 and f64. The bits of a subnormal f32 count its steps from zero."""
    if x.dtype is f32:
        small = (_magnitude(x).cast(f64) * 2.0**-149).bits | (x.bits >> 31).cast(u64) << 63
        return (_magnitude(x) < 1 << 23).select(small.view(f64), x.cast(f64))
    small = (abs(x) * 2.0**149).apply(ops.ROUND).cast(u32) | (x.bits >> 63).cast(u32) << 31
    return (abs(x) < 2.0**-126).select(small, x.cast(f32).bits).view(f32)


def _on_bools(op: Op, args: list[Expr], target: Target) -> Replacement:
    match op.code:
        case ops.XOR:
            return args[0].ne(args[1])
        case ops.LT:
            return ~args[0] & args[1]
        case ops.LE:
            return ~args[0] | args[1]
    return None


def _on_integers(op: Op, args: list[Expr], target: Target) -> Replacement:
    a, b = args[0], args[-1]
    match op.code:
        case ops.NEG:
            return 0 - a
        case ops.ABS if a.dtype.kind == "int":
            return (a < 0).select(0 - a, a)
        case ops.REMAINDER if a.dtype.kind == "int":  # Vulkan's is undefined below zero
            return a - a // b * b
        case ops.MUL_HI if a.dtype.size == 4 and target.has("int64"):
            wide = i64 if a.dtype.kind == "int" else u64
            return (a.cast(wide) * b.cast(wide) >> 32).cast(a.dtype)
        case ops.MUL_HI:
            high = high_product(a.bits, b.bits).cast(a.dtype)
            return high - (a < 0).select(b, 0) - (b < 0).select(a, 0) if a.dtype.kind == "int" else high
        case ops.COUNT_ONES | ops.LEADING_ZEROS | ops.REVERSE_BITS if a.dtype is not u32:
            return _of_words(op, [word.apply(op.code) for word in a.words()]).cast(a.dtype)
    return None


def _of_words(op: Op, results: list[Expr]) -> Expr:
    """The result of an operation on bits, given that for each word."""
    if len(results) == 1:
        return results[0]
    low, high = results
    if op.code is ops.REVERSE_BITS:
        return low.cast(u64) << 32 | high.cast(u64)
    return low + high if op.code is ops.COUNT_ONES else (high < 32).select(high, low + 32)


def high_product(a: Expr, b: Expr) -> Expr:
    """The upper half of the product of unsigned integers."""
    half = a.dtype.bits // 2
    mask = (1 << half) - 1
    a_low, a_high, b_low, b_high = a & mask, a >> half, b & mask, b >> half
    first = a_high * b_low + (a_low * b_low >> half)
    second = a_low * b_high + (first & mask)
    return a_high * b_high + (first >> half) + (second >> half)


class _Floats:
    def __init__(self, target: Target, fast_math: bool) -> None:
        self.target = target
        self.fast_math = fast_math

    def rule(self, op: Op, args: list[Expr]) -> Replacement:
        code, a, b = op.code, args[0], args[-1]
        match code:
            case ops.EQ | ops.NE:
                equal = _equal(a, b)
                return equal if code is ops.EQ else ~equal
            case ops.MIN | ops.MAX:
                return _is_nan(a).select(a.bits, _is_nan(b).select(b.bits, _extreme(op, a, b))).view(a.dtype)
            case ops.SELECT if (test := producer(a.value, ops.LT, ops.LE)) and _compares(test, args[1:]):
                # Or a driver takes it for its own min or max, which drop NaN.
                hidden = (x if number_of(x.value) is not None else x.apply(OPAQUE) for x in args[1:])
                return a.select(*hidden)
            case ops.COPYSIGN:
                # Mesa 22 gets a plain merge of bits wrong if a select follows it.
                return (_magnitude(a) | (b.bits & 1 << b.dtype.bits - 1).apply(OPAQUE)).view(a.dtype)
            case ops.ADD | ops.SUB if code is ops.SUB or number_of(b.value) is not None:
                return _rounded(a).apply(code, _rounded(b))
            case ops.DIV if 0 in (number_of(a.value), number_of(b.value)):
                return None  # it needs no correction, whose product with the 0 a driver would fold
            case ops.FMA | ops.DIV | ops.SQRT if not self.is_exact(code.name, a.dtype):
                if code is ops.FMA:
                    return self.fma(*args)
                return None if self.fast_math else self.divide(a, b) if code is ops.DIV else self.root(a)
        return None

    def is_exact(self, name: str, dtype: DType) -> bool:
        return self.target.has(f"exact_{name}.{dtype}")

    def fma(self, a: Expr, b: Expr, c: Expr) -> Expr:
        """The fallbacks count on the product not being rounded."""
        if self.is_exact("fma", a.dtype):
            return a.apply(ops.FMA, b, c)
        if a.dtype is f32 and self.target.has("f64"):
            return (a.cast(f64) * b.cast(f64) + c.cast(f64)).cast(f32)
        is_huge = abs(a * b) > float(np.finfo(a.dtype.dtype).max) / 4
        scale = is_huge.select(a.like(0.25), 1)
        return _unrounded(a, b * scale, c * scale) * is_huge.select(a.like(4), 1)

    def divide(self, a: Expr, b: Expr) -> Expr:
        """One step of Newton's, so that whole quotients are exact."""
        scale = (abs(b) > 2.0**100).select(b.like(0.25), 1)  # the greatest numbers have no reciprocal
        a, b = a * scale, b * scale
        guess, inverse = (a / b).apply(OPAQUE), b.like(1) / b
        return _corrected(guess, self.fma(-guess, b, a) * inverse)

    def root(self, x: Expr) -> Expr:
        guess = x.apply(ops.SQRT).apply(OPAQUE)
        return _corrected(guess, self.fma(-guess, guess, x) * 0.5 / guess)


def _unrounded(a: Expr, b: Expr, c: Expr) -> Expr:
    """a * b + c, with what the roundings lost, which Dekker's product and Knuth's sum recover."""
    b, c = b.apply(OPAQUE), c.apply(OPAQUE)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product = (a * b).apply(OPAQUE)
    lost = (a_high * b_high - product).apply(OPAQUE)
    for term in a_high * b_low, a_low * b_high, a_low * b_low:
        lost = (lost + term).apply(OPAQUE)
    total = (product + c).apply(OPAQUE)
    from_c = _rounded(total - product)
    lost += _rounded(_rounded(product - _rounded(total - from_c)) + _rounded(c - from_c))
    return (_is_finite(lost) & lost.ne(0)).select(total + _rounded(lost), total)


def _corrected(guess: Expr, change: Expr) -> Expr:
    is_normal = abs(guess) >= float(np.finfo(guess.dtype.dtype).smallest_normal)
    return (is_normal & (abs(change) < math.inf)).select(guess + change, guess)


def _halves(x: Expr) -> tuple[Expr, Expr]:
    dropped = 12 if x.dtype is f32 else 27
    high = (x.bits + (1 << dropped - 1) & -(1 << dropped)).view(x.dtype)
    return high, x - high


def _rounded(x: Expr) -> Expr:
    """Keeps a driver from cancelling the terms of a sum against later ones."""
    return x.apply(OPAQUE) if producer(x.value, *_SUMS) else x


def _equal(a: Expr, b: Expr) -> Expr:
    if a.value is b.value:
        return ~_is_nan(a)
    return a.bits.eq(b.bits) if abs(number_of(b.value) or 0) == math.inf else a.eq(b)


def _compares(test: Op, choices: list[Expr]) -> bool:
    return set(test.args) == {choice.value for choice in choices}


def _extreme(op: Op, a: Expr, b: Expr) -> Expr:
    """The bits of the lesser or the greater number. Those of negative numbers have the opposite order."""
    signed = dtypes.SIGNED[a.dtype.size]
    a, b = a.view(signed), b.view(signed)
    opposite = ops.MAX if op.code is ops.MIN else ops.MIN
    return ((a & b) < 0).select(a.apply(opposite, b), a.apply(op.code, b)).bits
