"""64-bit integers as pairs of u32, for adapters without them."""

from __future__ import annotations

from typing import NamedTuple

from cubejit.backends.wgpu.lowering.arithmetic import high_product
from cubejit.backends.wgpu.lowering.expressions import Emitter, Expr, Replacement, expand
from cubejit.ir import DType, Op, Program, ops
from cubejit.ir.dtypes import bool_, f32, i32, i64, u32, u64


def split_into_pairs(program: Program) -> None:
    """After `keep_meanings`, in a program without f64."""
    expand(program, _rule, lambda dtype: (u32, u32) if dtype in (i64, u64) else (dtype,))


class _Pair(NamedTuple):
    low: Expr
    high: Expr

    def plus(self, other: _Pair) -> _Pair:
        low = self.low + other.low
        return _Pair(low, self.high + other.high + _one_if(low < self.low))

    def minus(self, other: _Pair) -> _Pair:
        return _Pair(self.low - other.low, self.high - other.high - _one_if(self.low < other.low))

    def is_below(self, other: _Pair, signed: bool = False) -> Expr:
        order = i32 if signed else u32
        return self.high.eq(other.high).select(
            self.low < other.low, self.high.cast(order) < other.high.cast(order)
        )

    def is_negative(self, signed: bool) -> Expr:
        return self.high.cast(i32) < 0 if signed else self.low.out.number(False, bool_)

    def negated_if(self, condition: Expr) -> _Pair:
        zero = self.low.like(0)
        return _select(condition, _Pair(zero, zero).minus(self), self)

    def left(self, count: Expr) -> _Pair:
        by = count & 31
        low, high = self.low << by, self.high << by | self.low >> 1 >> (by ^ 31)
        return _select(count < 32, _Pair(low, high), _Pair(low.like(0), low))

    def right(self, count: Expr, signed: bool) -> _Pair:
        by, top = count & 31, self.high.cast(i32 if signed else u32)
        low, high = self.low >> by | self.high << 1 << (by ^ 31), (top >> by.cast(top.dtype)).cast(u32)
        return _select(count < 32, _Pair(low, high), _Pair(high, (top >> 31 >> 1).cast(u32)))


def _one_if(condition: Expr) -> Expr:
    return condition.select(condition.out.number(1), 0)


def _select(condition: Expr, a: _Pair, b: _Pair) -> _Pair:
    return _Pair(condition.select(a.low, b.low), condition.select(a.high, b.high))


def _rule(out: Emitter, op: Op, args: list[Expr]) -> Replacement:
    code = op.code
    if not any(value.dtype in (i64, u64) for value in op.args + op.results):
        return None
    if not args:
        return _Pair(out.number(int(op.attr or 0)), out.number(int(op.attr or 0) >> 32))
    if len(args) == 1:
        return _widened(args[0], op.result.dtype)
    a, b, signed = _Pair(*args[code is ops.SELECT :][:2]), _Pair(*args[-2:]), op.args[-1].dtype is i64
    match code:
        case ops.CAST | ops.BITCAST:
            dtype = op.result.dtype
            return a if dtype.size == 8 else _as_float(a, signed) if dtype is f32 else a.low.cast(dtype)
        case ops.SELECT:
            return _select(args[0], a, b)
        case ops.ADD | ops.SUB:
            return a.plus(b) if code is ops.ADD else a.minus(b)
        case ops.MUL:
            return _Pair(a.low * b.low, high_product(a.low, b.low) + a.low * b.high + a.high * b.low)
        case ops.EQ | ops.NE:
            return (a.low ^ b.low | a.high ^ b.high).apply(code, 0)
        case ops.LT | ops.LE:
            return a.is_below(b, signed) if code is ops.LT else ~b.is_below(a, signed)
        case ops.MIN | ops.MAX:
            return _select(a.is_below(b, signed), *((a, b) if code is ops.MIN else (b, a)))
        case ops.SHIFT_LEFT | ops.SHIFT_RIGHT:
            return a.left(b.low) if code is ops.SHIFT_LEFT else a.right(b.low, signed)
        case ops.QUOTIENT:
            a_sign, b_sign = a.is_negative(signed), b.is_negative(signed)
            return _divide(a.negated_if(a_sign), b.negated_if(b_sign))[0].negated_if(a_sign.ne(b_sign))
        case ops.REMAINDER:
            return _divide(a, b)[1]
        case ops.NOT:
            return _Pair(~a.low, ~a.high)
        case ops.ABS:
            return a
    assert code in (ops.AND, ops.OR, ops.XOR), code
    return _Pair(a.low.apply(code, b.low), a.high.apply(code, b.high))


def _widened(x: Expr, dtype: DType) -> _Pair:
    if x.dtype is not f32:
        return _Pair(x.cast(u32), (x >> 31 >> 1).cast(u32))
    high = (abs(x) * 2.0**-32).cast(u32)
    return _Pair((abs(x) - high.cast(f32) * 2.0**32).cast(u32), high).negated_if(x < 0)


def _as_float(x: _Pair, signed: bool) -> Expr:
    """The top 32 bits are converted, the last of them standing for all that follow."""
    sign = x.is_negative(signed)
    x = x.negated_if(sign)
    zeros = x.high.apply(ops.LEADING_ZEROS)
    low, high = x.left(zeros)
    magnitude = (high | _one_if(low.ne(0))).cast(f32) * ((127 + 32) - zeros << 23).view(f32)
    return sign.select(-magnitude, magnitude)


def _divide(a: _Pair, b: _Pair) -> tuple[_Pair, _Pair]:
    """The quotient and the remainder of unsigned numbers."""
    out = a.low.out
    zero, one = out.number(0), out.number(1)

    def short() -> list[Expr]:
        return [a.low // b.low, zero, a.low.apply(ops.REMAINDER, b.low), zero]

    def one_bit(turn: Expr, *words: Expr) -> list[Expr]:
        """The dividend leaves at the top as the quotient enters at the bottom."""
        bits, rest = _Pair(*words[:2]), _Pair(*words[2:])
        more = rest.left(one).plus(_Pair(bits.high >> 31, zero))
        fits = rest.is_negative(True) | ~more.is_below(b)
        following = *bits.left(one).plus(_Pair(_one_if(fits), zero)), *_select(fits, more.minus(b), more)
        return [turn < 64, turn + 1, *following, *following]

    words = out.branch((a.high | b.high).eq(0), short, lambda: out.loop([one, *a, zero, zero], one_bit))
    return _Pair(*words[:2]), _Pair(*words[2:])
