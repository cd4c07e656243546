"""Python's operators on run-time values."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from cubejit.errors import CompileError, KernelError
from cubejit.frontend import Number, Vector, func, is_const, messages, promotion
from cubejit.frontend.overloads import overloads
from cubejit.frontend.primitives import apply, cast, coerce, common_type, holds, operand, types_and_literals
from cubejit.ir import DType, Opcode, ops
from cubejit.ir.dtypes import bool_, e2m1x2, f32, f64, i8, i64, index, real, u64, unsigned


def compute(function: Callable[..., Any], dtype: DType, *operands: Any) -> Any:
    """Calls a function on operands brought to one type. A storage float is computed in f32 and rounded."""
    if dtype is e2m1x2:
        raise CompileError("An e2m1x2 holds two numbers. Cast it to another float first.")
    args = [coerce(x, dtype) for x in operands]
    if not dtype.is_storage:
        return function(*args)
    result = function(*(cast(x, f32) for x in args))
    return result if result.dtype is bool_ else cast(result, dtype)


def lanewise(code: Opcode, dtype: DType, *operands: Any) -> Any:
    return compute(functools.partial(apply, code), dtype, *operands)


def float_type(*operands: Any) -> DType:
    """The type of an operation that gives a float whatever it is given."""
    dtype = common_type(*operands) if any(common_type(x).is_float for x in operands) else real
    return dtype if dtype.is_float else real


def integer_type(what: str, *operands: Any) -> DType:
    dtype = common_type(*operands)
    if dtype.is_float:
        raise CompileError(
            f"{what} needs integers, not {dtype}. Cast first, or use cj.reinterpret for the bits."
        )
    return dtype


def _counting(dtype: DType) -> DType:
    return i8 if dtype is bool_ else dtype


def _not_bool(sign: str, instead: str, *operands: Any) -> DType:
    if (dtype := common_type(*operands)) is bool_:
        raise CompileError(f"`{sign}` on bools is not defined. Use `{instead}`, or cast one with int(x).")
    return dtype


@overloads(operator.add, np.add)
def add(a: Any, b: Any) -> Any:
    return lanewise(ops.ADD, _not_bool("+", "|", a, b), a, b)


@overloads(operator.sub, np.subtract)
def subtract(a: Any, b: Any) -> Any:
    return lanewise(ops.SUB, _not_bool("-", "^", a, b), a, b)


@overloads(operator.neg, np.negative)
def negative(x: Any) -> Any:
    return lanewise(ops.NEG, _not_bool("-", "~", x), x)


@overloads(operator.pos, np.positive)
def positive(x: Any) -> Any:
    return cast(x, x.dtype)


@overloads(operator.mul, np.multiply)
def multiply(a: Any, b: Any) -> Any:
    dtype = common_type(a, b)
    return lanewise(ops.AND if dtype is bool_ else ops.MUL, dtype, a, b)


@overloads(operator.truediv, np.divide)
def divide(a: Any, b: Any) -> Any:
    dtype = float_type(a, b)
    wide = _type_that_holds(dtype, a, b)
    return cast(lanewise(ops.DIV, wide, a, b), dtype)


def _type_that_holds(dtype: DType, *operands: Any) -> DType:
    literals = [x for x in operands if type(x) in (int, float)]
    return next((t for t in (dtype, f32) if all(holds(t, x) for x in literals)), f64)


@overloads(operator.floordiv, np.floor_divide)
def floor_divide(a: Any, b: Any) -> Any:
    dtype = _counting(common_type(a, b))
    return (
        compute(_float_floor_divide, dtype, a, b) if dtype.is_float else lanewise(ops.FLOOR_DIV, dtype, a, b)
    )


@overloads(operator.mod, np.remainder)
def remainder(a: Any, b: Any) -> Any:
    dtype = _counting(common_type(a, b))
    return compute(_float_remainder, dtype, a, b) if dtype.is_float else lanewise(ops.MOD, dtype, a, b)


@overloads(divmod, np.divmod)
def _divmod(a: Any, b: Any) -> tuple[Any, Any]:
    return a // b, a % b


def _where(condition: Any, a: Any, b: Any) -> Any:
    return apply(ops.SELECT, condition, a, b)


def _truncating(a: Any, b: Any) -> tuple[Any, Any]:
    """The remainder with the sign of `a`, and whether it lies on the other side of zero from `b`."""
    rest = apply(ops.FMOD, a, b)
    return rest, (rest != 0) & ((rest < 0) != (b < 0))


def _float_remainder(a: Any, b: Any) -> Any:
    rest, crosses = _truncating(a, b)
    return apply(ops.COPYSIGN, _where(crosses, rest + b, rest), b)


def _float_floor_divide(a: Any, b: Any) -> Any:
    rest, crosses = _truncating(a, b)
    nearly = (a - rest) / b - cast(crosses, a.dtype)
    whole = apply(ops.FLOOR, nearly)
    whole += cast(nearly - whole > 0.5, a.dtype)
    return _where(b == 0, a / b, apply(ops.COPYSIGN, whole, a / b))


@overloads(abs, operator.abs, np.absolute)
def absolute(x: Any) -> Any:
    dtype = common_type(x)
    return cast(x, dtype) if dtype.kind in ("bool", "uint") else lanewise(ops.ABS, dtype, x)


def _on_integers(code: Opcode, sign: str, *originals: Any, counts: bool = False) -> None:
    @overloads(*originals)
    def operation(*operands: Any) -> Any:
        dtype = integer_type(f"`{sign}`", *operands)
        return lanewise(code, _counting(dtype) if counts else dtype, *operands)


_on_integers(ops.AND, "&", operator.and_, np.bitwise_and)
_on_integers(ops.OR, "|", operator.or_, np.bitwise_or)
_on_integers(ops.XOR, "^", operator.xor, np.bitwise_xor)
_on_integers(ops.NOT, "~", operator.invert, np.invert)
_on_integers(ops.SHL, "<<", operator.lshift, np.left_shift, counts=True)
_on_integers(ops.SHR, ">>", operator.rshift, np.right_shift, counts=True)


def compare(code: Opcode, a: Any, b: Any) -> Any:
    a, b = operand(a), operand(b)
    types, literals = types_and_literals([a, b])
    if any(dtype.is_float for dtype in types) or not types:
        return lanewise(code, _type_that_holds(common_type(a, b), a, b), a, b)
    if literals:
        return _compare_with_literal(code, a, b)
    typed = [i64 if dtype is index else dtype for dtype in types]
    if u64 in typed and any(dtype.kind == "int" for dtype in typed):
        signed_first = typed[0].kind == "int"
        is_negative = (a if signed_first else b) < 0
        outcome = _outcome(code, *((-1, 0) if signed_first else (0, -1)))
        as_unsigned = lanewise(code, u64, a, b)
        return as_unsigned | is_negative if outcome else as_unsigned & ~is_negative
    return lanewise(code, promotion.promote(*typed), a, b)


def _outcome(code: Opcode, a: Any, b: Any) -> bool:
    return bool({ops.EQ: a == b, ops.NE: a != b, ops.LT: a < b, ops.LE: a <= b}[code])


def _compare_with_literal(code: Opcode, a: Any, b: Any) -> Any:
    """An integer with any Python number, exactly."""
    on_left = isinstance(b, Number)
    x, literal = (b, a) if on_left else (a, b)
    least, greatest = x.dtype.limits
    inside = least <= literal <= greatest
    if inside and (literal == int(literal) or code in (ops.LT, ops.LE)):
        literal = (math.floor if on_left == (code is ops.LT) else math.ceil)(literal)
        return lanewise(code, x.dtype, *((literal, x) if on_left else (x, literal)))
    outcome = _outcome(code, *((literal, least) if on_left else (least, literal)))
    return Vector.fill(outcome, len(x)) if isinstance(x, Vector) else cast(outcome, bool_)


overloads(operator.eq, np.equal)(lambda a, b: compare(ops.EQ, a, b))
overloads(operator.ne, np.not_equal)(lambda a, b: compare(ops.NE, a, b))
overloads(operator.lt, np.less)(lambda a, b: compare(ops.LT, a, b))
overloads(operator.le, np.less_equal)(lambda a, b: compare(ops.LE, a, b))
overloads(operator.gt, np.greater)(lambda a, b: compare(ops.LT, b, a))
overloads(operator.ge, np.greater_equal)(lambda a, b: compare(ops.LE, b, a))


@overloads(pow, operator.pow, np.power)
def power(base: Any, exponent: Any, modulus: Any = None) -> Any:
    if modulus is not None:
        raise CompileError("pow takes a modulus only at compile time. Square and reduce in a loop instead.")
    dtype = _counting(common_type(base, exponent))
    known = is_const(exponent) and not isinstance(exponent, Vector)
    if known:
        exponent = float(exponent) if common_type(exponent).is_float else int(exponent)
    if dtype is index and known and exponent < 0:
        dtype = real
    if dtype.is_float:
        if known and exponent in _EASY_POWERS:
            return compute(_EASY_POWERS[exponent], dtype, base)
        return lanewise(ops.POW, dtype, base, exponent)
    if known and exponent < 0:
        raise CompileError("An integer has no negative powers. Cast it to a float first.")
    if known:
        return _known_power(coerce(base, dtype), exponent)
    exponent = cast(exponent, common_type(exponent))
    for lane in exponent if isinstance(exponent, Vector) else [exponent]:
        messages.check(lane >= 0, KernelError, f"An integer has no negative powers, such as {lane}.")
    return _integer_power(coerce(base, dtype), cast(exponent, unsigned(exponent.dtype)))


def _known_power(base: Any, exponent: int) -> Any:
    if exponent < 2:
        return base * 1 if exponent else base * 0 + 1
    half = _known_power(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


@func
def _integer_power(base: Any, exponent: Any) -> Any:
    result = base * 0 + cast(exponent & 0, base.dtype) + 1
    base = base * result
    while any(exponent != 0) if isinstance(exponent, Vector) else exponent != 0:
        result = _where(exponent & 1 == 1, result * base, result)
        base, exponent = base * base, exponent >> 1
    return result


def _root(x: Any) -> Any:
    """x ** 0.5, which unlike sqrt is positive for -0 and -infinity."""
    return abs(_where(x == -math.inf, x, apply(ops.SQRT, x)))


_EASY_POWERS: dict[float, Callable[[Any], Any]] = {
    1: lambda x: x * 1,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / x / x,
    0.5: _root,
    -0.5: lambda x: 1 / _root(x),
    1.5: lambda x: _root(x) * abs(x),
    -1.5: lambda x: 1 / _root(x) / abs(x),
}
