"""The language's functions of numbers. Each takes scalars and vectors, and plain numbers anywhere."""

import builtins
import functools
import math
from typing import Any, overload

from cubejit.errors import CompileError
from cubejit.frontend import primitives, promotion
from cubejit.frontend.folding import foldable, folded_by
from cubejit.frontend.primitives import apply, coerce, common_type, operand, types_and_literals
from cubejit.ir import Opcode, ops
from cubejit.ir.dtypes import (
    bool_,
    index,
    u32,
)
from cubejit.lang import arithmetic
from cubejit.lang.arithmetic import compute, float_type, integer_type, lanewise


def _on_floats(code: Opcode, *numbers: Any) -> Any:
    return lanewise(code, float_type(*numbers), *numbers)


def _rounded(code: Opcode, x: Any) -> Any:
    dtype = common_type(x)
    return lanewise(code, dtype, x) if dtype.is_float else primitives.cast(x, dtype)


@foldable
def sin(x: Any) -> Any:
    """The sine of an angle in radians."""
    return _on_floats(ops.SIN, x)


@foldable
def cos(x: Any) -> Any:
    """The cosine of an angle in radians."""
    return _on_floats(ops.COS, x)


@foldable
def tan(x: Any) -> Any:
    """The tangent of an angle in radians."""
    return _on_floats(ops.TAN, x)


@foldable
def asin(x: Any) -> Any:
    """The arc sine, in radians."""
    return _on_floats(ops.ASIN, x)


@foldable
def acos(x: Any) -> Any:
    """The arc cosine, in radians."""
    return _on_floats(ops.ACOS, x)


@foldable
def atan(x: Any) -> Any:
    """The arc tangent, in radians."""
    return _on_floats(ops.ATAN, x)


@foldable
def sinh(x: Any) -> Any:
    """The hyperbolic sine."""
    return _on_floats(ops.SINH, x)


@foldable
def cosh(x: Any) -> Any:
    """The hyperbolic cosine."""
    return _on_floats(ops.COSH, x)


@foldable
def tanh(x: Any) -> Any:
    """The hyperbolic tangent."""
    return _on_floats(ops.TANH, x)


@foldable
def asinh(x: Any) -> Any:
    """The inverse hyperbolic sine."""
    return _on_floats(ops.ASINH, x)


@foldable
def acosh(x: Any) -> Any:
    """The inverse hyperbolic cosine."""
    return _on_floats(ops.ACOSH, x)


@foldable
def atanh(x: Any) -> Any:
    """The inverse hyperbolic tangent."""
    return _on_floats(ops.ATANH, x)


@foldable
def exp(x: Any) -> Any:
    """e to the power x."""
    return _on_floats(ops.EXP, x)


@foldable
def exp2(x: Any) -> Any:
    """2 to the power x."""
    return _on_floats(ops.EXP2, x)


@foldable
def expm1(x: Any) -> Any:
    """exp(x) - 1, accurate near 0."""
    return _on_floats(ops.EXPM1, x)


@foldable
def log(x: Any) -> Any:
    """The natural logarithm."""
    return _on_floats(ops.LOG, x)


@foldable
def log2(x: Any) -> Any:
    """The logarithm to base 2."""
    return _on_floats(ops.LOG2, x)


@foldable
def log1p(x: Any) -> Any:
    """log(1 + x), accurate near 0."""
    return _on_floats(ops.LOG1P, x)


@foldable
def sqrt(x: Any) -> Any:
    """The square root, correctly rounded."""
    return _on_floats(ops.SQRT, x)


@foldable
def rsqrt(x: Any) -> Any:
    """1 / sqrt(x)."""
    return _on_floats(ops.RSQRT, x)


@foldable
def erf(x: Any) -> Any:
    """The error function."""
    return _on_floats(ops.ERF, x)


@foldable
def atan2(a: Any, b: Any) -> Any:
    """The angle of the point (b, a), in radians."""
    return _on_floats(ops.ATAN2, a, b)


@foldable
def hypot(a: Any, b: Any) -> Any:
    """sqrt(a * a + b * b), with no overflow on the way."""
    return _on_floats(ops.HYPOT, a, b)


@foldable
def copysign(a: Any, b: Any) -> Any:
    """The magnitude of a with the sign of b."""
    return _on_floats(ops.COPYSIGN, a, b)


@foldable
def floor(x: Any) -> Any:
    """Rounds down, and keeps the type."""
    return _rounded(ops.FLOOR, x)


@foldable
def ceil(x: Any) -> Any:
    """Rounds up, and keeps the type."""
    return _rounded(ops.CEIL, x)


@foldable
def trunc(x: Any) -> Any:
    """Rounds towards zero, and keeps the type."""
    return _rounded(ops.TRUNC, x)


@foldable
def round(x: Any) -> Any:
    """Rounds to the nearest whole number, ties to even, and keeps the type."""
    return _rounded(ops.ROUND, x)


@foldable
def pow(base: Any, exponent: Any) -> Any:
    """base ** exponent."""
    return arithmetic.power(base, exponent)


@folded_by(builtins.abs)
def abs(x: Any) -> Any:
    """The magnitude. That of the least signed integer wraps."""
    return arithmetic.absolute(x)


@foldable
def recip(x: Any) -> Any:
    """1 / x."""
    return arithmetic.divide(1, x)


@foldable
def rhypot(a: Any, b: Any) -> Any:
    """1 / hypot(a, b)."""

    def inverse(a: Any, b: Any) -> Any:
        # Scaling keeps the length normal wherever its inverse can be represented.
        scale = select(max(abs(a), abs(b)) < 1, a.dtype(4), 0.5)
        return scale / hypot(a * scale, b * scale)

    return compute(inverse, float_type(a, b), a, b)


@foldable
def fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once."""
    dtype = common_type(a, b, c)
    return lanewise(ops.FMA, dtype, a, b, c) if dtype.is_float else coerce(a, dtype) * b + c


@foldable
def degrees(x: Any) -> Any:
    """Converts radians to degrees."""
    return compute(lambda x: x * (180 / math.pi), float_type(x), x)


@foldable
def radians(x: Any) -> Any:
    """Converts degrees to radians."""
    return compute(lambda x: x * (math.pi / 180), float_type(x), x)


def _extreme(code: Opcode, on_bools: Opcode, *numbers: Any) -> Any:
    def of_two(a: Any, b: Any) -> Any:
        dtype = common_type(a, b)
        return lanewise(on_bools if dtype is bool_ else code, dtype, a, b)

    return functools.reduce(of_two, numbers)


@folded_by(builtins.min)
def min(a: Any, b: Any, *more: Any) -> Any:
    """The least, or NaN if any is NaN."""
    return _extreme(ops.MIN, ops.AND, a, b, *more)


@folded_by(builtins.max)
def max(a: Any, b: Any, *more: Any) -> Any:
    """The greatest, or NaN if any is NaN."""
    return _extreme(ops.MAX, ops.OR, a, b, *more)


@folded_by(lambda x, low, high: builtins.min(builtins.max(x, low), high))
def clamp(x: Any, low: Any, high: Any) -> Any:
    """min(max(x, low), high), passing NaN on."""
    return min(max(x, low), high)


@foldable
def select(condition: Any, if_true: Any, if_false: Any) -> Any:
    """One of two values, lane by lane. Unlike `a if c else b`, it evaluates both."""
    choices = operand(if_true), operand(if_false)
    types, literals = types_and_literals(choices)
    dtype = (promotion.operation_type if types else promotion.variable_type)(types, literals)
    return apply(ops.SELECT, primitives.cast(condition, bool_), *(coerce(x, dtype) for x in choices))


@foldable
def isnan(x: Any) -> Any:
    """Whether it is NaN."""
    return arithmetic.compare(ops.NE, x, x)


@foldable
def isinf(x: Any) -> Any:
    """Whether it is infinite."""
    return compute(lambda x: abs(x) == math.inf, float_type(x), x)


@foldable
def fmod(a: Any, b: Any) -> Any:
    """The remainder with the sign of a, as in C."""
    dtype = common_type(a, b)
    if dtype.is_float:
        return lanewise(ops.FMOD, dtype, a, b)
    return select(b == 0, 0, a - div_trunc(a, b) * b)


@foldable
def div_trunc(a: Any, b: Any) -> Any:
    """The quotient rounded towards zero, as in C."""
    dtype = common_type(a, b)
    a, b = coerce(a, dtype), coerce(b, dtype)
    if dtype.is_float:
        return trunc(a / b)
    return a // b + ((a % b != 0) & ((a < 0) != (b < 0)))


@overload
def div_ceil(a: int, b: int) -> int: ...
@overload
def div_ceil(a: Any, b: Any) -> Any: ...
@folded_by(lambda a, b: b and -(-a // b))
def div_ceil(a: Any, b: Any) -> Any:
    """The quotient rounded up."""
    a = coerce(a, common_type(a, b))
    return a // b + (a % b != 0)


@folded_by(lambda a, b: a % b == 0 if b else a == 0)
def is_multiple_of(a: Any, b: Any) -> Any:
    """Whether b divides a. Only 0 is a multiple of 0."""
    a = coerce(a, common_type(a, b))
    return (a % b == 0) & ((b != 0) | (a == 0))


def _integers(name: str, *operands: Any) -> list[Any]:
    dtype = integer_type(f"cj.{name}", *operands)
    if dtype is bool_:
        raise CompileError(f"cj.{name} needs integers, not bools.")
    return [coerce(x, dtype) for x in operands]


@foldable
def mul_hi(a: Any, b: Any) -> Any:
    """The upper half of the full product of two integers."""
    return apply(ops.MUL_HI, *_integers("mul_hi", a, b))


@foldable
def saturating_add(a: Any, b: Any) -> Any:
    """a + b, stopping at the type's limits."""
    a, b = _integers("saturating_add", a, b)
    least, greatest = a.dtype.limits
    return clamp(a, least - min(b, 0), greatest - max(b, 0)) + b


@foldable
def saturating_sub(a: Any, b: Any) -> Any:
    """a - b, stopping at the type's limits."""
    a, b = _integers("saturating_sub", a, b)
    least, greatest = a.dtype.limits
    return clamp(a, least + max(b, 0), greatest + min(b, 0)) - b


def _count(code: Opcode, x: Any) -> Any:
    (x,) = _integers(code.name, x)
    return primitives.cast(apply(code, x), index if x.dtype.weak else u32)


@foldable
def count_ones(x: Any) -> Any:
    """How many bits are set, as a u32."""
    return _count(ops.COUNT_ONES, x)


@foldable
def leading_zeros(x: Any) -> Any:
    """How many bits are above the highest set one, as a u32; the width for 0."""
    return _count(ops.LEADING_ZEROS, x)


@foldable
def trailing_zeros(x: Any) -> Any:
    """How many bits are below the lowest set one, as a u32; the width for 0."""
    (x,) = _integers("trailing_zeros", x)
    return count_ones(~x & (x - 1))


@foldable
def find_first_set(x: Any) -> Any:
    """The place of the lowest set bit, counted from 1, as a u32; 0 for 0."""
    return select(x == 0, 0, trailing_zeros(x) + 1)


@foldable
def reverse_bits(x: Any) -> Any:
    """The bits in the opposite order."""
    return apply(ops.REVERSE_BITS, *_integers("reverse_bits", x))
