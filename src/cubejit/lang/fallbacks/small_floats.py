"""Casts between f32 and the storage floats, on their bits. Results, NaN included, are those of ml_dtypes."""

from dataclasses import dataclass
from typing import Any

from cubejit.frontend import Number, fallback
from cubejit.ir import DType, ops
from cubejit.ir.dtypes import bf16, e2m1, e2m3, e3m2, e4m3, e5m2, f16, f32, flex32, tf32, u32, ue8m0, unsigned
from cubejit.lang.conversions import reinterpret
from cubejit.lang.fallbacks.floats import FORMATS, Format, at_least, at_most, from_bits
from cubejit.lang.functions import select

_F32 = FORMATS[f32]
_SIGN = 0x80000000
_INFINITY = 0x7F800000
_NAN = 0x7FC00000


def _round_to_even(bits: Number, dropped: int, addend: int = 0) -> Any:
    """bits + addend, less its last `dropped` bits."""
    return bits + (addend + (1 << dropped - 1) - 1) % 2**32 + (bits >> dropped & 1) >> dropped


@dataclass(frozen=True)
class _Minifloat(Format):
    """A format with a sign, subnormal numbers and fewer exponents than f32. The fields here are codes."""

    sign: int
    greatest: int
    overflow: int  # infinity where there is one, or else NaN, or else the greatest number
    nan: int  # what a positive NaN becomes

    @property
    def _dropped(self) -> int:
        return _F32.mantissa - self.mantissa

    @property
    def _rebias(self) -> int:
        return _F32.power_bits(-self.bias)

    def encode(self, bits: Number) -> Any:
        magnitude = bits & _SIGN - 1
        normal = _round_to_even(magnitude, self._dropped, -self._rebias)
        # The last place of this power of two is the least subnormal number, so adding it rounds.
        rounder = 1 - self.bias + self._dropped
        subnormal = reinterpret(from_bits(magnitude) + 2.0**rounder, u32) - _F32.power_bits(rounder)
        code = select(magnitude < _F32.power_bits(1 - self.bias), subnormal, at_most(normal, self.overflow))
        code = select(magnitude > _INFINITY, self.nan, code)
        return code ^ bits >> 32 - self.sign.bit_length() & self.sign

    def decode(self, code: Number) -> Any:
        magnitude = code & self.sign - 1
        subnormal = reinterpret(f32(magnitude) * (self.least_normal / 2**self.mantissa), u32)
        bits = select(magnitude < 1 << self.mantissa, subnormal, (magnitude << self._dropped) + self._rebias)
        if self.overflow > self.greatest:
            bits = select(magnitude > self.greatest, _NAN, bits)
        if self.greatest < self.overflow < self.nan:
            bits = select(magnitude == self.overflow, _INFINITY, bits)
        return select(code < self.sign, bits, bits | _SIGN)


class _BFloat:
    """The upper half of an f32."""

    greatest = 0x7F7F

    def encode(self, bits: Number) -> Any:
        return select(bits & _SIGN - 1 > _INFINITY, (bits & _SIGN | _NAN) >> 16, _round_to_even(bits, 16))

    def decode(self, code: Number) -> Any:
        return code << 16


@dataclass(frozen=True)
class _Shortened:
    """An f32 whose last `zeros` bits are rounded off, with ties away from zero."""

    zeros: int

    @property
    def greatest(self) -> int:
        return _INFINITY - (1 << self.zeros)

    def encode(self, bits: Number) -> Any:
        if not self.zeros:
            return bits
        rounded = select(bits & _SIGN - 1 > _INFINITY, bits | _NAN, bits + (1 << self.zeros - 1))
        return rounded & 2**32 - (1 << self.zeros)

    def decode(self, code: Number) -> Any:
        return code


class _Exponent:
    """The exponent of an f32 alone. Ties round up; zero, negative and too large numbers become NaN."""

    greatest = 0xFE
    _nan = 0xFF
    _least = 0x400000  # the bits of 2^-127, for which code 0 stands

    def encode(self, bits: Number) -> Any:
        code = select(bits < self._least * 3 // 2, 0, bits + self._least >> _F32.mantissa)
        return select(bits - 1 < _INFINITY, code, self._nan)

    def decode(self, code: Number) -> Any:
        return select(code == self._nan, _NAN, at_least(code << _F32.mantissa, self._least))


# A codec turns the bits of an f32 into a code and back; both are u32.
_CODECS: dict[DType, _Minifloat | _BFloat | _Shortened | _Exponent] = {
    f16: _Minifloat(mantissa=10, bias=15, sign=0x8000, greatest=0x7BFF, overflow=0x7C00, nan=0x7E00),
    e5m2: _Minifloat(mantissa=2, bias=15, sign=0x80, greatest=0x7B, overflow=0x7C, nan=0x7E),
    e4m3: _Minifloat(mantissa=3, bias=7, sign=0x80, greatest=0x7E, overflow=0x7F, nan=0x7F),
    e3m2: _Minifloat(mantissa=2, bias=3, sign=0x20, greatest=0x1F, overflow=0x1F, nan=0x20),
    e2m3: _Minifloat(mantissa=3, bias=1, sign=0x20, greatest=0x1F, overflow=0x1F, nan=0x20),
    e2m1: _Minifloat(mantissa=1, bias=1, sign=0x8, greatest=0x7, overflow=0x7, nan=0x8),
    bf16: _BFloat(),
    tf32: _Shortened(zeros=13),
    flex32: _Shortened(zeros=0),
    ue8m0: _Exponent(),
}


@fallback(ops.CAST)
def cast(x: Number, target: DType) -> Any:
    if target is f32:
        return from_bits(_CODECS[x.dtype].decode(u32(reinterpret(x, unsigned(x.dtype)))))
    return reinterpret(unsigned(target)(_CODECS[target].encode(reinterpret(x, u32))), target)


@fallback(ops.SATURATING_CAST)
def saturating_cast(x: Number, target: DType) -> Any:
    codec = _CODECS[target]
    greatest, bits = codec.decode(u32(codec.greatest)), reinterpret(x, u32)
    return target(from_bits(select(abs(x) > from_bits(greatest), bits & _SIGN | greatest, bits)))
