"""The circular functions and their inverses."""

import math
from typing import Any

from cubejit.frontend import Number, current, fallback
from cubejit.ir import ops
from cubejit.ir.dtypes import SIGNED, f32, f64, unsigned
from cubejit.lang.conversions import reinterpret
from cubejit.lang.fallbacks.coefficients import ASIN, ATAN, COS, HALF_PI, SIN, TWO_OVER_PI, TWO_OVER_PI_BITS
from cubejit.lang.fallbacks.floats import FORMATS, bits_of, from_bits, mended, odd_polynomial, polynomial
from cubejit.lang.functions import copysign, fma, mul_hi, select, sqrt

# From 2 to this power on, three parts of pi / 2 are too few, or the nearest multiple is missed by too much.
_HUGE_EXPONENT = {f32: 18, f64: 40}


def _reduce(x: Number) -> Any:
    """For x >= 0, r and n with x = n pi / 2 + r and |r| <= 0.8. Only the last two bits of n count."""
    rounder = FORMATS[x.dtype].rounder
    shifted = fma(x, 2 / math.pi, rounder)
    n, r = shifted - rounder, x
    for part in HALF_PI[x.dtype]:
        r = fma(n, -part, r)
    if current().program.fast_math:
        return r, bits_of(shifted)
    return mended(x < 2.0 ** _HUGE_EXPONENT[x.dtype], (r, bits_of(shifted)), lambda: _reduce_huge(x))


def _window_of_two_over_pi(x: Number) -> list[Any]:
    """The three words of 2 / pi that matter: times x's mantissa, earlier bits give only whole turns."""
    form, width, word = FORMATS[x.dtype], x.dtype.bits, unsigned(x.dtype)
    least = _HUGE_EXPONENT[x.dtype]
    start = (reinterpret(x, word) >> form.mantissa) - (form.bias + least)
    count = (form.bias + 1) // width
    first_end = least - form.mantissa - 2 + width  # where the first word ends, in bits after the point
    words = [
        word(TWO_OVER_PI >> (TWO_OVER_PI_BITS - first_end - k * width) & (1 << width) - 1)
        for k in range(count + 3)
    ]
    while count := count // 2:
        skip = start & count * width != 0
        words = [select(skip, words[k + count], words[k]) for k in range(count + 3)]
    shift = start & width - 1
    return [words[k] << shift | words[k + 1] >> 1 >> (shift ^ width - 1) for k in range(3)]


def _reduce_huge(x: Number) -> tuple[Any, Any]:
    """Payne and Hanek's reduction: x 2 / pi modulo 4, in fixed point with two words."""
    form, width, word, signed = FORMATS[x.dtype], x.dtype.bits, unsigned(x.dtype), SIGNED[x.dtype.size]
    mantissa = reinterpret(x, word) & (1 << form.mantissa) - 1 | 1 << form.mantissa
    first, second, third = _window_of_two_over_pi(x)
    partial = mul_hi(mantissa, third)
    low = mantissa * second + partial
    # The low word will be read as signed, so that a result near zero does not cancel.
    high = signed(mantissa * first + mul_hi(mantissa, second) + word(low < partial) + (low >> width - 1))
    fraction = high << 2 >> 2
    head = x.dtype(fraction)
    tail = fma(x.dtype(signed(low)), 2.0**-width, x.dtype(fraction - signed(head)))
    unit, unit_low = (part * 2.0 ** (2 - width) for part in HALF_PI[x.dtype][:2])
    r = fma(head, unit, fma(head, unit_low, tail * unit))
    return select(x < math.inf, r, math.nan), (high - fraction) >> width - 2


def _sine_and_cosine(r: Number) -> tuple[Any, Any]:
    square = r * r
    return odd_polynomial(r, square, SIN), fma(square, polynomial(square, COS), 1)


def _flip(x: Number, sign: Number) -> Any:
    """Negates x where the integer `sign` is negative."""
    return from_bits(bits_of(x) ^ sign & sign.dtype.limits[0])


@fallback(ops.SIN)
def sin(x: Number) -> Any:
    r, n = _reduce(abs(x))
    sine, cosine = _sine_and_cosine(r)
    return _flip(select(n & 1 == 0, sine, cosine), n << x.dtype.bits - 2 ^ bits_of(x))


@fallback(ops.COS)
def cos(x: Number) -> Any:
    r, n = _reduce(abs(x))
    sine, cosine = _sine_and_cosine(r)
    return _flip(select(n & 1 == 0, cosine, sine), n + 1 << x.dtype.bits - 2)


@fallback(ops.TAN)
def tan(x: Number) -> Any:
    r, n = _reduce(abs(x))
    sine, cosine = _sine_and_cosine(r)
    even = n & 1 == 0
    return _flip(select(even, sine, cosine) / select(even, cosine, -sine), bits_of(x))


def _folded_asin(x: Number) -> tuple[Any, Any]:
    """Whether |x| > 0.5; and acos|x| / 2 if so, or else asin|x|."""
    magnitude = abs(x)
    large = magnitude > 0.5
    square = select(large, fma(magnitude, -0.5, 0.5), x * x)
    return large, odd_polynomial(select(large, sqrt(square), magnitude), square, ASIN)


@fallback(ops.ASIN)
def asin(x: Number) -> Any:
    large, angle = _folded_asin(x)
    high, low, _ = HALF_PI[x.dtype]
    return copysign(select(large, fma(angle, -2, high) + low, angle), x)


@fallback(ops.ACOS)
def acos(x: Number) -> Any:
    large, angle = _folded_asin(x)
    angle = copysign(angle, x)
    return select(large, fma(angle, 2, select(x < 0, x.dtype(math.pi), 0)), math.pi / 2 - angle)


def _first_quadrant(ratio: Number, steep: Number) -> Any:
    """The angle whose tangent, or where `steep` whose cotangent, is a ratio from 0 to 1."""
    angle = odd_polynomial(ratio, ratio * ratio, ATAN)
    return select(steep, math.pi / 2 - angle, angle)


@fallback(ops.ATAN)
def atan(x: Number) -> Any:
    magnitude = abs(x)
    steep = magnitude > 1
    return copysign(_first_quadrant(select(steep, 1 / magnitude, magnitude), steep), x)


@fallback(ops.ATAN2)
def atan2(y: Number, x: Number) -> Any:
    rise, run = abs(y), abs(x)
    steep = rise > run
    ratio = select(steep, run, rise) / select(steep, rise, run)
    ratio = select(rise == run, x.dtype(run != 0), ratio)  # two zeros, or two infinities
    angle = _first_quadrant(ratio, steep)
    return copysign(select(bits_of(x) < 0, math.pi - angle, angle), y)
