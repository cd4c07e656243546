"""Decodes into pairs of f16 or bf16 in a u32, as matrix units take them, in a few instructions for each pair.

Pair `j` of a word of codes has code `j` of the word's low half, and code `j` of its high half.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import cubejit as cj
from cubejit.ops.quantization.formats import Format

_MANTISSA = {cj.f16: 10, cj.bf16: 7}
_BIAS = {cj.f16: 15, cj.bf16: 127}
_MINUS_ZERO = 0x8000_8000
_BOTH = 0x1_0001


def joined(two: Any, dtype: cj.DType) -> Any:
    """A vector of two floats, rounded."""
    return cj.reinterpret(cj.cast(two, dtype), cj.u32)


def halves(pair: Any, dtype: cj.DType) -> Any:
    return cj.f32(cj.reinterpret(pair, dtype))


def interleaved(first: Any, second: Any) -> tuple[Any, Any]:
    """The pair of two words' low halves, and that of their high halves."""
    return _bytes(first, second, 0x5410), _bytes(first, second, 0x7632)


def unit(form: Format, dtype: cj.DType) -> float:
    """What `decoded` gives for 1."""
    return 2.0**-6 if dtype is cj.bf16 and not form.float_type else 1


def decoded(word: Any, form: Format, dtype: cj.DType) -> list[Any]:
    """Every code is exact in both types."""
    if form.float_type is cj.e2m1:
        return [_from_e2m1(word, shift, dtype) for shift in range(0, 16, form.bits)]
    if form.float_type:
        pairs = _from_small_floats(word, form.float_type)
        return pairs if dtype is cj.f16 else [joined(halves(pair, cj.f16), dtype) for pair in pairs]
    places = range(0, 8, form.bits)
    return [_from_integer(word >> byte, place, form, dtype) for byte in (0, 8) for place in places]


def multiplier(low: Any, high: Any, dtype: cj.DType, is_exact: bool) -> Callable[[Any], Any]:
    """Multiplies pairs by two f32, which `dtype` holds if `is_exact`, and rounds the products."""
    if dtype is cj.f16 and not is_exact:  # a scale may be out of its range where the products are not
        return lambda pair: joined(halves(pair, dtype) * cj.vector(low, high), dtype)
    rounded = joined(cj.vector(low, high), dtype)
    if is_exact:
        return lambda pair: _fma(pair, rounded, _MINUS_ZERO, dtype)
    rest = joined(cj.vector(low, high) - halves(rounded, dtype), dtype)
    return lambda pair: _fma(pair, rounded, _fma(pair, rest, _MINUS_ZERO, dtype), dtype)


def _from_integer(word: Any, place: int, form: Format, dtype: cj.DType) -> Any:
    """Set into the low byte of a base, a code counts steps. In bf16, only zero has room for a byte."""
    base, step = (1024, 1.0) if dtype is cj.f16 else (0, 2.0**-133)
    sign, one = 1 << form.bits - 1, unit(form, dtype)
    raised = _masked(word, 2 * sign - 1 << place, _twice(base, dtype) | (sign << place) * _BOTH)
    factor = one / (step * 2**place)
    return _fma(raised, _twice(factor, dtype), _twice(-base * factor - sign * one, dtype), dtype)


def _from_e2m1(word: Any, shift: int, dtype: cj.DType) -> Any:
    """Its bits, put where the type has them, are the number times a power of two."""
    up = _MANTISSA[dtype] - 1 - shift
    magnitude = (word << up if up >= 0 else word >> -up) & (7 << _MANTISSA[dtype] - 1) * _BOTH
    tiny = _masked(word << 12 - shift, 0x8000, magnitude)
    return _fma(tiny, _twice(2.0 ** (_BIAS[dtype] - 1), dtype), _MINUS_ZERO, dtype)


def _from_small_floats(word: Any, small: cj.DType) -> list[Any]:
    """Pairs of f16."""
    if small is cj.e5m2:
        return [word << 8 & 0xFF00_FF00, word & 0xFF00_FF00]

    def widened(two: Any) -> Any:
        return joined(cj.f32(cj.reinterpret(two, small)), cj.f16)

    twos = cj.reinterpret(_bytes(word, word, 0x3120), cj.u16)
    if not cj.target().has("mma.e4m3"):
        return [widened(two) for two in twos]
    return [_instruction("cvt.rn.f16x2.e4m3x2 %0, %1;", widened, two) for two in twos]


def _twice(number: float, dtype: cj.DType) -> int:
    """The pair of a number that the type holds exactly."""
    bits = np.float16(number).view(np.uint16) if dtype is cj.f16 else np.float32(number).view(np.uint32) >> 16
    return int(bits) * _BOTH


def _masked(word: Any, mask: int, flipped: Any) -> Any:
    operands = map(cj.u32, (word, mask * _BOTH, flipped))
    return _instruction("lop3.b32 %0, %1, %2, %3, 0x6a;", lambda a, b, c: a & b ^ c, *operands)


def _fma(a: Any, b: Any, c: Any, dtype: cj.DType) -> Any:
    def in_f32(*pairs: Any) -> Any:
        return joined(cj.fma(*(halves(pair, dtype) for pair in pairs)), dtype)

    return _instruction(f"fma.rn.{dtype}x2 %0, %1, %2, %3;", in_f32, *map(cj.u32, (a, b, c)))


def _bytes(first: Any, second: Any, picks: int) -> Any:
    """Each hexadecimal digit of `picks` names one of the two words' eight bytes."""

    def by_shifts(*words: Any) -> Any:
        places = [divmod(picks >> 4 * n & 7, 4) for n in range(4)]
        return sum((words[word] >> 8 * byte & 255) << 8 * n for n, (word, byte) in enumerate(places))

    return _instruction(f"prmt.b32 %0, %1, %2, {picks};", by_shifts, first, second)


def _instruction(text: str, fallback: Callable[..., Any], *operands: Any) -> Any:
    return cj.ptx(text, *operands, outputs=cj.u32, pure=True, fallback=fallback)
