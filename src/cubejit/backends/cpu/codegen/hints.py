"""How hints pass through lane-wise operations.

A hint may bet on the usual case, say that no lane of a clamped index is at the edge. The condition that it
carries is tested where the hint is used, so a lost bet costs only time.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cubejit.backends.cpu.codegen import digits
from cubejit.backends.cpu.codegen.arithmetic import Arithmetic, sign_letter
from cubejit.backends.cpu.codegen.values import Affine, Digits, Hint, Lanes, Limit, Uniform, Varying, Verdict
from cubejit.backends.cpu.llvm import FALSE, TRUE, Builder, Node, constant
from cubejit.ir import DType, Opcode, dtypes, ops

MAX_REACH = 1 << 24


@dataclass(frozen=True)
class Hints:
    f: Builder
    arithmetic: Arithmetic
    width: int

    def affine(self, value: Lanes) -> Affine | None:
        if isinstance(value, Uniform):
            return Affine(value.node, (0,) * self.width) if value.node.type.length == 1 else None
        if isinstance(value.hint, Digits):
            return digits.as_affine(self.f, value.hint, self.width)
        return value.hint if isinstance(value.hint, Affine) else None

    def verdict(self, value: Lanes) -> Verdict | None:
        if isinstance(value, Uniform):
            return Verdict(value.node, self.f.invert(value.node)) if value.node.type.length == 1 else None
        return value.hint if isinstance(value.hint, Verdict) else None

    def least(self, value: Lanes, dtype: DType) -> Node | None:
        """The least that any lane holds, if a scalar surely tells it."""
        hint = self.affine(value)
        return hint.base if hint and hint.is_exact and self._unwrapped(dtype, hint).number else None

    def derive(self, code: Opcode, dtype: DType, args: Sequence[Lanes], result: DType) -> Hint | None:
        """The hint for an operation's result. `dtype` is that of the last operand."""
        if dtype is dtypes.bool_:
            verdicts = [verdict for arg in args if (verdict := self.verdict(arg))]
            if len(verdicts) < len(args):
                return None
            if code is ops.CAST and result.is_integer:
                (verdict,) = verdicts
                base = self.f.resize(verdict.all, result.bits)
                return Affine(base, (0,) * self.width, self.f.any_of(verdict.all, verdict.none))
            return self._logic(code, *verdicts)
        if not dtype.is_integer or dtype.bits < 32 or result.is_float:
            return None
        if hint := digits.derive(self.f, code, dtype, args, result):
            return hint
        operands = args[1:] if code is ops.SELECT else args
        known = [affine for arg in operands if (affine := self.affine(arg))]
        if len(known) < len(operands):
            return None
        if code is ops.SELECT:
            condition = self.verdict(args[0])
            return condition and self._choice(condition, *known)
        if code in ops.COMPARISONS:
            verdict, (index, bound) = self._comparison(code, dtype, *known), args
            if code is ops.LT and isinstance(index, Varying) and isinstance(bound, Uniform):
                return replace(verdict, limit=Limit(index, dtype, bound.node))
            return verdict
        if code in (ops.MIN, ops.MAX):
            a, b = known
            return self._choice(
                self._comparison(ops.LE, dtype, a, b), *((a, b) if code is ops.MIN else (b, a))
            )
        linear = self._integer(code, dtype, known, result) if result.bits >= 32 else None
        return linear and replace(
            linear, holds=self.f.jointly(linear.holds, *(affine.holds for affine in known))
        )

    def _logic(self, code: Opcode, a: Verdict, *others: Verdict) -> Verdict | None:
        f = self.f
        if code is ops.NOT:
            return Verdict(a.none, a.all, a.limit and replace(a.limit, is_opposite=not a.limit.is_opposite))
        if code is ops.AND:
            (b,) = others
            none = f.any_of(a.none, b.none)
            if (
                a.limit
                and b.limit
                and a.limit == replace(b.limit, bound=a.limit.bound, is_opposite=not b.limit.is_opposite)
            ):
                upper, lower = (b.limit, a.limit) if a.limit.is_opposite else (a.limit, b.limit)
                none = f.any_of(self.arithmetic.apply(ops.LE, upper.dtype, upper.bound, lower.bound), none)
            return Verdict(f.jointly(a.all, b.all), none)
        if code is ops.OR:
            return Verdict(f.any_of(a.all, others[0].all), f.jointly(a.none, others[0].none))
        if code is ops.SELECT:
            b, c = others
        elif code in (ops.XOR, ops.NE, ops.EQ):
            same, opposite = others[0], Verdict(others[0].none, others[0].all)
            b, c = (same, opposite) if code is ops.EQ else (opposite, same)
        else:
            return None
        return Verdict(
            f.any_of(f.jointly(a.all, b.all), f.jointly(a.none, c.all)),
            f.any_of(f.jointly(a.all, b.none), f.jointly(a.none, c.none)),
        )

    def _choice(self, condition: Verdict, a: Affine, b: Affine) -> Affine:
        f = self.f
        takes_a, takes_b = f.jointly(condition.all, a.holds), f.jointly(condition.none, b.holds)
        if a.offsets != b.offsets:
            return replace(a, holds=takes_a) if a.reach else replace(b, holds=takes_b)
        is_exact = a.is_exact and b.is_exact and condition.none is f.invert(condition.all)
        holds = TRUE if is_exact else f.any_of(takes_a, takes_b)
        return Affine(f.select(condition.all, a.base, b.base), a.offsets, holds)

    def _comparison(self, code: Opcode, dtype: DType, a: Affine, b: Affine) -> Verdict:
        f = self.f
        if not a.reach and not b.reach:
            always = self.arithmetic.apply(code, dtype, a.base, b.base)
            never = f.invert(always)
        elif code is ops.LT:
            always, never = self._below(dtype, a, b, strictly=True), self._below(dtype, b, a, strictly=False)
        elif code is ops.LE:
            always, never = self._below(dtype, a, b, strictly=False), self._below(dtype, b, a, strictly=True)
        else:
            apart = f.any_of(self._below(dtype, a, b, strictly=True), self._below(dtype, b, a, strictly=True))
            always, never = (FALSE, apart) if code is ops.EQ else (apart, FALSE)
        return Verdict(f.jointly(always, a.holds, b.holds), f.jointly(never, a.holds, b.holds))

    def _below(self, dtype: DType, a: Affine, b: Affine, strictly: bool) -> Node:
        """Whether every lane of `a` is below every lane of `b`."""
        f, sign = self.f, sign_letter(dtype)
        if self._unwrapped(dtype, a).number:
            below = f.compare(sign + ("lt" if strictly else "le"), f.add(a.base, a.reach), b.base)
        else:
            # The bound saturates, so that one comparison also shows that `a` does not wrap.
            gap = constant(b.base.type, a.reach - (not strictly))
            below = f.compare(f"{sign}lt", a.base, f.intrinsic(f"{sign}sub.sat", b.base, gap))
        return f.jointly(below, self._unwrapped(dtype, b))

    def _unwrapped(self, dtype: DType, a: Affine) -> Node:
        """Whether adding the offsets overflows in no lane."""
        if a.reach < 1 << a.base.zeros:
            return TRUE
        return self.f.compare(f"{sign_letter(dtype)}le", a.base, dtype.limits[1] - a.reach)

    def _integer(self, code: Opcode, dtype: DType, args: Sequence[Affine], result: DType) -> Affine | None:
        """The hint, supposing that those of `args` hold."""
        a, b = args[0], args[-1]
        base = self.arithmetic.apply(code, dtype, *(arg.base for arg in args), result=result)
        if not a.reach and not b.reach:
            return Affine(base, a.offsets)
        if code in (ops.CAST, ops.BITCAST):
            return Affine(base, a.offsets, self._unwrapped(dtype, a) if result.bits > dtype.bits else TRUE)
        if code in (ops.ADD, ops.SUB):
            sign = 1 if code is ops.ADD else -1
            return self._normal(base, [x + sign * y for x, y in zip(a.offsets, b.offsets, strict=True)])
        if code in (ops.NEG, ops.NOT):
            return self._normal(base, [-x for x in a.offsets])
        if code is ops.ABS:
            return Affine(a.base, a.offsets, self._natural(dtype, a))
        if code in (ops.MUL, ops.AND, ops.OR, ops.XOR) and not a.reach:
            a, b = b, a
        if b.reach:
            return None
        number = b.base.number
        if code in (ops.QUOTIENT, ops.REMAINDER):
            left = self.arithmetic.apply(ops.REMAINDER, dtype, a.base, b.base)
            hint = self._division(a, b.base, left, base, code is ops.QUOTIENT)
            positive = self.f.compare("slt", constant(b.base.type, 0), b.base)
            return replace(hint, holds=self.f.jointly(hint.holds, self._natural(dtype, a), positive))
        if number is None:
            return None
        if code is ops.MUL or (code is ops.SHIFT_LEFT and 0 <= number < dtype.bits):
            factor = number if code is ops.MUL else 1 << number
            return self._normal(base, [x * factor for x in a.offsets])
        if code is ops.SHIFT_RIGHT and 0 <= number < dtype.bits - 1:
            left = self.f.binary("and", a.base, (1 << number) - 1)
            hint = self._division(a, constant(left.type, 1 << number), left, base, is_quotient=True)
            return replace(hint, holds=self.f.jointly(hint.holds, self._unwrapped(dtype, a)))
        if code in (ops.AND, ops.OR, ops.XOR):
            return self._bitwise(code, a, number, base)
        return None

    def _division(self, a: Affine, divisor: Node, left: Node, base: Node, is_quotient: bool) -> Affine:
        """`left` is what dividing the base leaves, and `base` the operation's result for it."""
        f, number = self.f, divisor.number
        if number is not None and 0 < number <= a.reach:
            holds = TRUE if (1 << a.base.zeros) % number == 0 else f.compare("eq", left, 0)
            return Affine(base, tuple(x // number if is_quotient else x % number for x in a.offsets), holds)
        if number is not None and math.gcd(number, 1 << a.base.zeros) > a.reach:
            holds = TRUE
        else:
            holds = f.compare("slt", left, f.sub(divisor, a.reach))
        return Affine(base, (0,) * self.width if is_quotient else a.offsets, holds)

    def _bitwise(self, code: Opcode, a: Affine, number: int, base: Node) -> Affine | None:
        low = (1 << a.reach.bit_length()) - 1
        if code is ops.AND and a.base.zeros < low.bit_length() and number > low and number & number + 1 == 0:
            return self._division(a, constant(base.type, number + 1), base, base, is_quotient=False)
        # With a base that leaves the offsets' bits alone, the operation acts on the two apart.
        assert code.meaning is not None
        offsets = [int(code.meaning(x, number & low)) for x in a.offsets]
        hint = self._normal(base, [x - int(code.meaning(0, number & low)) for x in offsets])
        if hint is None or a.base.zeros >= low.bit_length():
            return hint
        return replace(hint, holds=self.f.compare("eq", self.f.binary("and", a.base, low), 0))

    def _natural(self, dtype: DType, a: Affine) -> Node:
        """Whether no lane is negative or has wrapped."""
        if dtype.kind == "uint":
            return self._unwrapped(dtype, a)
        return self.f.compare("ule", a.base, dtype.limits[1] - a.reach)

    def _normal(self, base: Node, offsets: Sequence[int]) -> Affine | None:
        least = min(offsets)
        if max(offsets) - least > MAX_REACH:
            return None
        return Affine(self.f.add(base, least), tuple(x - least for x in offsets))
