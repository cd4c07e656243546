"""Functions of `math` whose results are exact or correctly rounded."""

import math
from typing import Any

from cubejit.errors import CompileError
from cubejit.frontend import Number, func, is_const
from cubejit.frontend.primitives import coerce
from cubejit.ir.dtypes import SIGNED, bf16, f16, f32, f64, i32, u64, unsigned
from cubejit.lang import conversions
from cubejit.lang import functions as cj
from cubejit.lang.arithmetic import float_type, integer_type
from cubejit.lang.fallbacks.floats import FORMATS, bits_of, from_bits, power_of_two, two_sum
from cubejit.lang.memory import local


def frexp(x: Number) -> tuple[Any, Any]:
    """On f32 and f64; the exponent is an i32."""
    form = FORMATS[x.dtype]
    subnormal = abs(x) < form.least_normal
    bits = bits_of(cj.select(subnormal, x * 2.0**64, x))
    exponent = i32((bits & form.exponent_mask) >> form.mantissa) - (form.bias - 1)
    fraction = from_bits(bits & ~form.exponent_mask | form.power_bits(-1))
    ordinary = (x != 0) & (abs(x) < math.inf)
    exponent = cj.select(subnormal, exponent - 64, exponent)
    return cj.select(ordinary, fraction, x), cj.select(ordinary, exponent, 0)


def ldexp(x: Number, n: Any) -> Any:
    """On f32 and f64. Of its two products, only the second can round."""
    integer_type("The exponent of ldexp", n)
    bias = FORMATS[x.dtype].bias
    fraction, exponent = frexp(x)
    n = cj.clamp(conversions.cast(n, i32, saturate=True), -4 * bias, 4 * bias)
    biased = SIGNED[x.dtype.size](cj.clamp(exponent + n + 2 * bias, 4, 4 * bias))
    return fraction * power_of_two(biased >> 1) * power_of_two(biased - (biased >> 1))


def nextafter(x: Any, toward: Any) -> Any:
    dtype = float_type(x, toward)
    x, toward = coerce(x, dtype), coerce(toward, dtype)
    if (concrete := x.value.dtype) not in (f16, bf16, f32, f64):
        raise CompileError(f"Neighbouring numbers are defined for f16, bf16, f32 and f64, not {concrete}.")
    bits = conversions.reinterpret(abs(x), unsigned(concrete))
    outward = (x == 0) | ((toward > x) == (x > 0))
    magnitude = dtype(conversions.reinterpret(cj.select(outward, bits + 1, bits - 1), concrete))
    neighbour = cj.copysign(magnitude, cj.select(x == 0, toward, x))
    return cj.select((x < toward) | (x > toward), neighbour, cj.select(cj.isnan(x), x, toward))


def spacing(x: Number) -> Any:
    return nextafter(x, cj.select(x < 0, -math.inf, x.dtype(math.inf))) - x


def ulp(x: Number) -> Any:
    magnitude = abs(x)
    above = spacing(magnitude)
    return cj.select(above < math.inf, above, magnitude - nextafter(magnitude, 0))


def remainder(x: Number, y: Number) -> Any:
    """IEEE's: x less the nearest multiple of y, and of two the even one."""
    step = abs(y)
    rest = cj.fmod(abs(x), step * 2)
    odd = rest >= step
    rest = cj.select(odd, rest - step, rest)
    rest = cj.select(cj.select(odd, rest >= step - rest, rest > step - rest), rest - step, rest)
    return rest * cj.copysign(1, x)


@func
def isqrt(n: Any) -> Any:
    dtype = integer_type("isqrt", n)
    assert n >= 0, "isqrt needs a number that is not negative"
    wide = u64(n)
    root = cj.min(u64(cj.sqrt(f64(wide))), 2**32 - 1)  # rounding may leave it one off
    root -= u64(root * root > wide)
    return dtype(root + u64(wide - root * root > 2 * root))


@func
def fsum(items: Any) -> Any:
    """Shewchuk's method: the exact sum so far is held in floats that do not overlap, the least first."""
    dtype = float_type(*items) if isinstance(items, list) else float_type(items.dtype(0))
    plain = f32(0) if dtype.is_storage else dtype(0)
    form = FORMATS[plain.value.dtype]
    partials = local(len(items) if is_const(len(items)) else 2 * form.bias + form.mantissa + 1, plain.dtype)
    count = 0
    for item in items:
        carry = plain.dtype(item)
        plain += carry
        kept = 0
        for k in range(count):
            carry, rest = two_sum(carry, partials[k])
            if abs(rest) > 0:
                partials[kept] = rest
                kept += 1
        partials[kept] = carry
        count = kept + 1
    return dtype(_rounded_sum(partials, count) if abs(plain) < math.inf and count > 0 else plain)


@func
def _rounded_sum(partials: Any, count: Any) -> Any:
    total = partials[count - 1]
    for k in range(count - 2, -1, -1):
        total, rest = two_sum(total, partials[k])
        if rest != 0:
            # If that was a tie, what lies below it decides.
            if k > 0 and (rest < 0) == (partials[k - 1] < 0) and (total + rest * 2) - total == rest * 2:
                total += rest * 2
            break
    return total + 0
