"""The functions of `math` and NumPy on run-time values. NumPy's operators are in `arithmetic`."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cubejit.frontend import func, is_const
from cubejit.frontend.overloads import overloads, stands_in_for
from cubejit.frontend.primitives import cast, coerce
from cubejit.ir.dtypes import bool_, f32, f64, index, u8, u64
from cubejit.lang import exact, transcendental
from cubejit.lang import functions as cj
from cubejit.lang.arithmetic import float_type, integer_type

_SHARED_NAMES = """sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh exp exp2 expm1 log2 log1p
sqrt erf copysign degrees radians isnan isinf fma"""

for _name in _SHARED_NAMES.split():
    overloads(*(getattr(module, _name) for module in (math, np) if hasattr(module, _name)))(
        getattr(cj, _name)
    )

for _name in ("floor", "ceil", "trunc"):
    overloads(getattr(np, _name))(getattr(cj, _name))


def _as_float(x: Any, *others: Any) -> Any:
    return coerce(x, float_type(x, *others))


def _widened(x: Any) -> Any:
    """A float as the f32 or f64 in which it is computed."""
    return cast(x, f32 if x.dtype.is_storage else x.value.dtype)


def _on_floats(function: Callable[..., Any]) -> Callable[..., Any]:
    """Extends a function of f32 or f64 to all numbers."""

    def extended(*operands: Any) -> Any:
        dtype = float_type(*operands)
        return cast(function(*(_widened(coerce(x, dtype)) for x in operands)), dtype)

    return extended


def _truth(x: Any) -> Any:
    return cast(x, bool_)


overloads(math.floor)(lambda x: cast(cj.floor(x), index))
overloads(math.ceil)(lambda x: cast(cj.ceil(x), index))
overloads(math.trunc)(lambda x: cast(x, index))
overloads(np.log)(cj.log)
overloads(np.rint)(lambda x: cj.round(_as_float(x)))
overloads(np.round, np.around)(lambda x, decimals=0: round(x, decimals))
overloads(np.hypot)(cj.hypot)
overloads(np.fmod)(cj.fmod)
overloads(np.minimum)(cj.min)
overloads(np.maximum)(cj.max)
overloads(np.where)(cj.select)
overloads(np.rad2deg)(cj.degrees)
overloads(np.deg2rad)(cj.radians)
overloads(np.conjugate)(lambda x: +x)
overloads(np.square)(lambda x: x**2)
overloads(np.reciprocal)(lambda x: 1 / x if x.dtype.is_float else cj.div_trunc(1, x))
overloads(np.fmin)(lambda a, b: cj.select(cj.isnan(a), b, cj.select(cj.isnan(b), a, cj.min(a, b))))
overloads(np.fmax)(lambda a, b: cj.select(cj.isnan(a), b, cj.select(cj.isnan(b), a, cj.max(a, b))))
overloads(np.sign)(lambda x: cj.select(cj.isnan(x), x, cast(_sign(x), x.dtype)))
overloads(np.signbit)(lambda x: cj.copysign(1, _as_float(x)) < 0)
overloads(np.heaviside)(lambda x, at_zero: cj.select(x == 0, at_zero, cj.max(np.sign(_as_float(x)), 0)))
overloads(np.logical_and)(lambda a, b: _truth(a) & _truth(b))
overloads(np.logical_or)(lambda a, b: _truth(a) | _truth(b))
overloads(np.logical_xor)(lambda a, b: _truth(a) ^ _truth(b))
overloads(np.logical_not)(lambda x: ~_truth(x))
overloads(np.bitwise_count)(lambda x: cast(cj.count_ones(abs(x)), u8))
overloads(math.fabs, np.fabs)(lambda x: abs(_as_float(x)))
overloads(math.fmod)(lambda a, b: cj.fmod(_as_float(a, b), b))
overloads(math.pow)(lambda a, b: _as_float(a, b) ** b)
overloads(math.hypot)(lambda *sides: functools.reduce(cj.hypot, sides, 0))
overloads(math.isfinite, np.isfinite)(lambda x: ~(cj.isnan(x) | cj.isinf(x)))
overloads(math.log10, np.log10)(_on_floats(transcendental.log10))
overloads(math.cbrt, np.cbrt)(_on_floats(transcendental.cbrt))
overloads(math.erfc)(_on_floats(transcendental.erfc))
overloads(math.gamma)(_on_floats(transcendental.gamma))
overloads(math.lgamma)(_on_floats(transcendental.lgamma))
overloads(math.remainder)(_on_floats(exact.remainder))
overloads(math.ldexp, np.ldexp)(lambda x, n: _on_floats(lambda wide: exact.ldexp(wide, n))(x))
overloads(math.nextafter, np.nextafter)(exact.nextafter)
overloads(math.ulp)(lambda x: exact.ulp(_as_float(x)))
overloads(np.spacing)(lambda x: exact.spacing(_as_float(x)))
overloads(np.float_power)(lambda a, b: cast(a, f64) ** cast(b, f64))
overloads(np.logaddexp)(_on_floats(lambda a, b: _log_of_sum(a, b, cj.exp, 1)))
overloads(np.logaddexp2)(_on_floats(lambda a, b: _log_of_sum(a, b, cj.exp2, 1 / math.log(2))))


def _sign(x: Any) -> Any:
    return cast(x > 0, index) - (x < 0)


@overloads(np.clip)
def _clip(x: Any, low: Any = None, high: Any = None) -> Any:
    x = x if low is None else cj.max(x, low)
    return x if high is None else cj.min(x, high)


@overloads(math.log)
def _log(x: Any, base: Any = None) -> Any:
    return cj.log(x) if base is None else cj.log2(x) / cj.log2(base)


@overloads(math.modf, np.modf)
def _modf(x: Any) -> tuple[Any, Any]:
    whole = cj.trunc(x := _as_float(x))
    return cj.copysign(cj.select(cj.isinf(x), 0, x - whole), x), whole


def _log_of_sum(a: Any, b: Any, power: Callable[[Any], Any], scale: float) -> Any:
    return cj.max(a, b) + cj.log1p(power(-abs(cj.select(a == b, 0, a - b)))) * scale


@overloads(np.frexp)
def _frexp(x: Any) -> tuple[Any, Any]:
    fraction, exponent = exact.frexp(_widened(x := _as_float(x)))
    return cast(fraction, x.dtype), exponent


@overloads(math.frexp)
def _python_frexp(x: Any) -> tuple[Any, Any]:
    fraction, exponent = _frexp(x)
    return fraction, cast(exponent, index)


@stands_in_for(math.fsum)
def _fsum(items: Any) -> Any:
    items = items if hasattr(items, "shape") and not is_const(items) else list(items)
    return math.fsum(items) if is_const(items) else exact.fsum(items)


@stands_in_for(math.dist)
def _dist(p: Any, q: Any) -> Any:
    p, q = tuple(p), tuple(q)
    if is_const([p, q]):
        return math.dist(p, q)
    return functools.reduce(cj.hypot, (_as_float(a, b) - b for a, b in zip(p, q, strict=True)), 0)


@overloads(math.isclose)
def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    a, b = _as_float(a, b), _as_float(b, a)
    near = abs(a - b) <= cj.max(rel_tol * cj.max(abs(a), abs(b)), abs_tol)
    return (a == b) | (near & ~(cj.isinf(a) | cj.isinf(b)))


@func
def _gcd(a: Any, b: Any) -> Any:
    dtype = integer_type("gcd", a, b)
    a, b = coerce(a, dtype), coerce(b, dtype)
    while b != 0:
        a, b = b, a % b
    return abs(a)


def _lcm(a: Any, b: Any) -> Any:
    dtype = integer_type("lcm", a, b)
    return abs(coerce(a, dtype)) // _gcd(a, b) * abs(coerce(b, dtype))


def _as_int(x: Any) -> Any:
    """As the functions of `math` see an integer. A u64 has no wider type."""
    dtype = integer_type("This function of math", x)
    return cast(x, u64 if dtype is u64 else index)


overloads(np.gcd)(_gcd)
overloads(np.lcm)(_lcm)
overloads(math.gcd)(lambda *numbers: functools.reduce(_gcd, map(_as_int, numbers), 0))
overloads(math.lcm)(lambda *numbers: functools.reduce(_lcm, map(_as_int, numbers), 1))
overloads(math.isqrt)(lambda n: cast(exact.isqrt(n), index))
