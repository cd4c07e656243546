"""Algebra on single operations. A rule gives a simpler term, or None. Constants come last in `a + b`."""

import math
from collections.abc import Callable

from cubejit.ir import DType, Op, Opcode, Value, dtypes, ops
from cubejit.passes.rewriting import Term, is_undefined, number_of, producer, wrap

Rule = Callable[[Op], Term | None]

COMMUTATIVE = frozenset({ops.ADD, ops.MUL, ops.AND, ops.OR, ops.XOR, ops.EQ, ops.NE, ops.MIN, ops.MAX})


def _add(op: Op) -> Term | None:
    a, b = op.args
    number = number_of(b)
    if a.dtype.is_float:  # -0.0 + 0.0 is 0.0
        return a if number == 0 and math.copysign(1, number) < 0 else None
    if number == 0:
        return a
    if number is not None and (inner := producer(a, ops.ADD)) and (first := number_of(inner.args[1])):
        return ops.ADD, inner.args[0], first + number
    return None


def _sub(op: Op) -> Term | None:
    a, b = op.args
    number = number_of(b)
    if a.dtype.is_float:
        return a if number == 0 and math.copysign(1, number) > 0 else None
    if number is not None:
        return ops.ADD, a, -number
    if (inner := producer(a, ops.ADD)) and b in inner.args:
        return inner.args[inner.args[0] is b]
    return 0 if a is b else None


def _mul(op: Op) -> Term | None:
    a, b = op.args
    number = number_of(b)
    if number == 1:
        return a
    if number is None or a.dtype.is_float:
        return None
    if (inner := producer(a, ops.MUL)) and (first := number_of(inner.args[1])):
        return ops.MUL, inner.args[0], first * number
    return 0 if number == 0 else None


def _has_reciprocal(number: float | None) -> bool:
    return number is not None and 2.0**-126 <= abs(number) <= 2.0**126


def _div(op: Op) -> Term | None:
    number = number_of(op.args[1])
    exact = _has_reciprocal(number) and abs(math.frexp(number)[0]) == 0.5
    return (ops.MUL, op.args[0], 1 / number) if exact else None


def _all_ones(dtype: DType) -> int:
    return 1 if dtype is dtypes.bool_ else int(wrap(-1, dtype))


def _and_or(op: Op) -> Term | None:
    a, b = op.args
    neutral, absorbing = (_all_ones(a.dtype), 0) if op.code is ops.AND else (0, _all_ones(a.dtype))
    number = number_of(b)
    if a is b or number == neutral:
        return a
    if number == absorbing:
        return b
    for first, second in (a, b), (b, a):
        if (inner := producer(first, op.code, ops.NOT)) and second in inner.args:
            return absorbing if inner.code is ops.NOT else first
    return None


def _xor(op: Op) -> Term | None:
    a, b = op.args
    if number_of(b) == _all_ones(a.dtype):
        return ops.NOT, a
    return 0 if a is b else _unless_zero(op)


def _unless_zero(op: Op) -> Term | None:
    return op.args[0] if number_of(op.args[1]) == 0 else None


def _involution(op: Op) -> Term | None:
    inner = producer(op.args[0], op.code)
    return inner.args[0] if inner else None


def _min_max(op: Op) -> Term | None:
    return op.args[0] if op.args[0] is op.args[1] else None


def _compare(op: Op) -> Term | None:
    a, b = op.args
    if a is b and not a.dtype.is_float:
        return op.code in (ops.EQ, ops.LE)
    if a.dtype is dtypes.bool_ and op.code in (ops.EQ, ops.NE) and (number := number_of(b)) is not None:
        return a if number == (op.code is ops.EQ) else (ops.NOT, a)
    return None


def _select(op: Op) -> Term | None:
    condition, a, b = op.args
    if (known := number_of(condition)) is not None:
        return a if known else b
    if a is b or is_undefined(b):
        return a
    if is_undefined(a):
        return b
    if negation := producer(condition, ops.NOT):
        return ops.SELECT, negation.args[0], b, a
    if a.dtype is dtypes.bool_:
        if (known := False if b is condition else number_of(b)) is not None:
            return (ops.OR, (ops.NOT, condition), a) if known else (ops.AND, condition, a)
        if (known := True if a is condition else number_of(a)) is not None:
            return (ops.OR, condition, b) if known else (ops.AND, (ops.NOT, condition), b)
    if a.dtype.is_integer and (order := producer(condition, ops.LT, ops.LE)) and {a, b} == {*order.args}:
        return ops.MIN if a is order.args[0] else ops.MAX, a, b
    return None


def holds_all(wide: DType, narrow: DType) -> bool:
    """Whether one type has every value of another, both being bool or integers."""
    return wide.limits[0] <= narrow.limits[0] and narrow.limits[1] <= wide.limits[1]


def _cast(op: Op) -> Term | None:
    (middle,), target = op.args, op.result.dtype
    if middle.dtype is target:
        return middle
    if not (inner := producer(middle, ops.CAST)):
        return None
    (source,) = inner.args
    if source.dtype is target and target in (dtypes.f16, dtypes.bf16):
        return source
    if source.dtype.is_float or not middle.dtype.is_integer:
        return None
    truncates = target.is_integer and target.size <= middle.dtype.size
    return (ops.CAST, source) if truncates or holds_all(middle.dtype, source.dtype) else None


def _bitcast(op: Op) -> Term | None:
    (value,), target = op.args, op.result.dtype
    if value.dtype is target or (value.dtype.is_integer and target.is_integer):
        return ops.CAST, value
    inner = producer(value, ops.BITCAST)
    return inner.args[0] if inner and inner.args[0].dtype is target else None


def _extract(op: Op) -> Term | None:
    packed = producer(op.args[0], ops.PACK)
    return packed.args[op.attr] if packed else None


def _pack(op: Op) -> Term | None:
    first = producer(op.args[0], ops.EXTRACT)
    if not first or first.args[0].lanes != len(op.args):
        return None

    def is_lane(lane: int, item: Value) -> bool:
        return (part := producer(item, ops.EXTRACT)) is not None and (part.attr, part.args) == (lane, whole)

    whole = first.args
    return whole[0] if all(map(is_lane, range(len(op.args)), op.args)) else None


def _loose_add(op: Op) -> Term | None:
    return _unless_zero(op) or _add(op)


def _loose_div(op: Op) -> Term | None:
    number = number_of(op.args[1])
    return (ops.MUL, op.args[0], 1 / number) if _has_reciprocal(number) else None


EXACT_RULES: dict[Opcode, Rule] = {
    ops.ADD: _add,
    ops.SUB: _sub,
    ops.MUL: _mul,
    ops.DIV: _div,
    ops.XOR: _xor,
    ops.SELECT: _select,
    ops.CAST: _cast,
    ops.BITCAST: _bitcast,
    ops.EXTRACT: _extract,
    ops.PACK: _pack,
    **dict.fromkeys((ops.AND, ops.OR), _and_or),
    **dict.fromkeys((ops.NEG, ops.NOT), _involution),
    **dict.fromkeys((ops.MIN, ops.MAX), _min_max),
    **dict.fromkeys((ops.SHL, ops.SHR, ops.SHIFT_LEFT, ops.SHIFT_RIGHT), _unless_zero),
    **dict.fromkeys(ops.COMPARISONS, _compare),
}
FAST_MATH_RULES: dict[Opcode, Rule] = {**EXACT_RULES, ops.ADD: _loose_add, ops.DIV: _loose_div}
