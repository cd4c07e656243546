"""What one integer operation can give, from what its operands can be."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache, reduce
from typing import NamedTuple

from cubejit.ir import DType, Op, Opcode, dtypes, ops

_ANY_MULTIPLE = 1 << 64  # zero's


class Range(NamedTuple):
    """The multiples of a power of two from `least` to `greatest`."""

    least: int
    greatest: int
    multiple: int = 1

    def within(self, least: int, greatest: int) -> bool:
        return least <= self.least and self.greatest <= greatest

    def fits(self, dtype: DType) -> bool:
        return self.within(*dtype.limits)

    def join(self, other: Range) -> Range:
        return Range(min(self[0], other[0]), max(self[1], other[1]), min(self[2], other[2]))

    def clip(self, least: int, greatest: int) -> Range:
        """The part between two bounds. With no such part no unit is there to ask, so any answer is right."""
        step = self.multiple
        least, greatest = (
            -(-max(self.least, least) // step) * step,
            min(self.greatest, greatest) // step * step,
        )
        return Range(least, greatest, step) if least <= greatest else self


def lowest_bit(number: int) -> int:
    return number & -number or _ANY_MULTIPLE


def exactly(number: int) -> Range:
    return Range(number, number, lowest_bit(number))


@cache
def anything(dtype: DType) -> Range:
    """A float has no range; it gets one that says nothing."""
    return Range(-_ANY_MULTIPLE, _ANY_MULTIPLE) if dtype.is_float else Range(*dtype.limits)


def result_range(op: Op, operands: list[Range]) -> Range:
    """The range of an operation's bool or integer result."""
    dtype = op.results[0].dtype
    if op.code is ops.CONST:
        return exactly(int(op.attr))
    rule = _RULES.get(op.code)
    if rule is None or op.args[0].dtype.is_float or (exact := rule(dtype, *operands)) is None:
        return anything(dtype)
    least, greatest = dtype.limits
    if least <= exact.least and exact.greatest <= greatest:
        return exact
    turns = (exact.least - least) >> dtype.bits << dtype.bits
    if exact.greatest - turns <= greatest:  # all of it wraps alike
        return Range(exact.least - turns, exact.greatest - turns, min(exact.multiple, 1 << dtype.bits))
    return Range(least, greatest, min(exact.multiple, 1 << dtype.bits - 1))


# Each rule gives the result's range before it wraps.


def _corners(function: Callable[[int, int], int], a: Range, b: Range, multiple: int = 1) -> Range:
    results = [function(x, y) for x in a[:2] for y in b[:2]]
    return Range(min(results), max(results), multiple)


def _add(_: DType, a: Range, b: Range) -> Range:
    return Range(a.least + b.least, a.greatest + b.greatest, min(a.multiple, b.multiple))


def _sub(_: DType, a: Range, b: Range) -> Range:
    return Range(a.least - b.greatest, a.greatest - b.least, min(a.multiple, b.multiple))


def _mul(_: DType, a: Range, b: Range) -> Range:
    return _corners(operator.mul, a, b, min(a.multiple * b.multiple, _ANY_MULTIPLE))


def _abs(_: DType, a: Range) -> Range:
    return Range(max(a.least, -a.greatest, 0), max(-a.least, a.greatest), a.multiple)


def _extreme(pick: Callable[[int, int], int]) -> Callable[..., Range]:
    return lambda _, a, b: Range(pick(a[0], b[0]), pick(a[1], b[1]), min(a.multiple, b.multiple))


def _divided(dtype: DType, a: Range, b: Range, divide: Callable[[int, int], int]) -> Range:
    if b.least > 0:
        divides = b.least == b.greatest == b.multiple <= a.multiple
        return _corners(divide, a, b, a.multiple // b.multiple if divides else 1)
    if b.least == 0:
        return a.join(exactly(0))._replace(multiple=1)
    size = _abs(dtype, a).greatest
    return Range(-size, size)


def _truncate(a: int, b: int) -> int:
    return a // b if a >= 0 else -(-a // b)


def _mod(_: DType, a: Range, b: Range) -> Range:
    greatest = max(b.greatest - 1, 0)
    if a.least >= 0:
        greatest = min(greatest, a.greatest)
    return Range(min(b.least + 1, 0), greatest, min(a.multiple, b.multiple))


def _remainder(dtype: DType, a: Range, b: Range) -> Range:
    size = max(_abs(dtype, b).greatest - 1, 0)
    return Range(max(min(a.least, 0), -size), min(max(a.greatest, 0), size), min(a.multiple, b.multiple))


def _shift_left(dtype: DType, a: Range, b: Range) -> Range | None:
    if not b.within(0, dtype.bits - 1):
        return None
    return _mul(dtype, a, Range(1 << b.least, 1 << b.greatest, 1 << b.least))


def _shift_right(dtype: DType, a: Range, b: Range) -> Range:
    if not b.within(0, dtype.bits - 1):
        return Range(min(a.least, 0), max(a.greatest, 0))
    return _corners(operator.rshift, a, b, max(a.multiple >> b.greatest, 1))


def _bitwise(a: Range, b: Range, multiple: int) -> Range:
    """All that has no more bits than the operands."""
    top = 1 << max((~end if end < 0 else end).bit_length() for end in (*a[:2], *b[:2]))
    return Range(-top if min(a.least, b.least) < 0 else 0, top - 1, multiple)


def _and(dtype: DType, a: Range, b: Range) -> Range:
    if dtype is dtypes.bool_:
        return Range(a.least & b.least, a.greatest & b.greatest)
    multiple = max(a.multiple, b.multiple)
    masks = [operand.greatest for operand in (a, b) if operand.least >= 0]
    return Range(0, min(masks) // multiple * multiple, multiple) if masks else _bitwise(a, b, multiple)


def _or(dtype: DType, a: Range, b: Range) -> Range:
    if dtype is dtypes.bool_:
        return Range(a.least | b.least, a.greatest | b.greatest)
    return _xor(dtype, a, b)


def _xor(_: DType, a: Range, b: Range) -> Range:
    return _bitwise(a, b, min(a.multiple, b.multiple))


def _not(dtype: DType, a: Range) -> Range:
    ones = sum(dtype.limits)
    return Range(ones - a.greatest, ones - a.least)


def _select(_: DType, condition: Range, a: Range, b: Range) -> Range:
    return a if condition.least else a.join(b) if condition.greatest else b


def _cast(dtype: DType, a: Range) -> Range:
    if dtype is dtypes.bool_:
        return Range(int(a.least > 0 or a.greatest < 0), int(a[:2] != (0, 0)))
    return a


def _mul_hi(dtype: DType, a: Range, b: Range) -> Range:
    return _corners(lambda x, y: x * y >> dtype.bits, a, b)


_RULES: dict[Opcode, Callable[..., Range | None]] = {
    ops.ADD: _add,
    ops.SUB: _sub,
    ops.MUL: _mul,
    ops.NEG: lambda dtype, a: _sub(dtype, exactly(0), a),
    ops.ABS: _abs,
    ops.MIN: _extreme(min),
    ops.MAX: _extreme(max),
    ops.LT: lambda _, a, b: Range(int(a.greatest < b.least), int(a.least < b.greatest)),
    ops.LE: lambda _, a, b: Range(int(a.greatest <= b.least), int(a.least <= b.greatest)),
    ops.AND: _and,
    ops.OR: _or,
    ops.XOR: _xor,
    ops.NOT: _not,
    ops.FLOOR_DIV: lambda dtype, a, b: _divided(dtype, a, b, operator.floordiv),
    ops.QUOTIENT: lambda dtype, a, b: _divided(dtype, a, b, _truncate),
    ops.MOD: _mod,
    ops.REMAINDER: _remainder,
    ops.MUL_HI: _mul_hi,
    ops.SELECT: _select,
    ops.CAST: _cast,
    ops.EXTRACT: lambda _, vector: vector,
    ops.PACK: lambda _, *items: reduce(Range.join, items),
    **dict.fromkeys((ops.SHL, ops.SHIFT_LEFT), _shift_left),
    **dict.fromkeys((ops.SHR, ops.SHIFT_RIGHT), _shift_right),
    **dict.fromkeys((ops.COUNT_ONES, ops.LEADING_ZEROS), lambda dtype, _: Range(0, dtype.bits)),
}
