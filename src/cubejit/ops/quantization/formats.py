"""The formats of a quantised tensor's codes."""

from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.errors import ArgumentTypeError

_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in an f32's low bits


@dataclass(frozen=True)
class Format:
    name: str
    bits: int
    greatest: float
    float_type: cj.DType | None = None  # None for integers

    @property
    def per_byte(self) -> int:
        return 8 // self.bits

    @property
    def per_word(self) -> int:
        return 32 // self.bits

    @property
    def storage(self) -> cj.DType:
        return cj.u8 if self.bits < 8 else self.float_type or cj.i8

    def bytes_for(self, length: Any) -> Any:
        return (length + (self.per_byte - 1)) // self.per_byte

    def code(self, word: Any, place: Any) -> Any:
        return word >> place * self.bits & (1 << self.bits) - 1

    def decode(self, word: Any, place: Any) -> Any:
        """The f32 that a code of a u32 stands for."""
        if self.float_type:
            return cj.f32(cj.reinterpret(cj.u8(self.code(word, place)), self.float_type))
        return cj.f32(cj.i32(word << 32 - (place + 1) * self.bits) >> 32 - self.bits)

    def encode(self, x: Any, full_range: bool) -> Any:
        """The code nearest to an f32, as a u32."""
        if self.float_type and self.bits == 8:
            return cj.u32(cj.reinterpret(cj.cast(x, self.float_type, saturate=True), cj.u8))
        x = cj.select(cj.isnan(x), 0, x)
        if not self.float_type:
            return (
                _bits(cj.clamp(x, -self.greatest - full_range, self.greatest) + _ROUNDER)
                & (1 << self.bits) - 1
            )
        # The code is the least of three straight lines, rounded.
        lines = [
            _bits(cj.fma(abs(x), slope, _ROUNDER + start)) for slope, start in ((2, 0), (1, 2), (0.5, 4))
        ]
        return cj.min(*lines, _bits(cj.f32(_ROUNDER + 7))) & 7 | _bits(x) >> 28 & 8


def _bits(x: Any) -> Any:
    return cj.reinterpret(x, cj.u32)


FORMATS = {
    form.name: form
    for form in (
        Format("i8", 8, 127),
        Format("i4", 4, 7),
        Format("i2", 2, 1),
        Format("e4m3", 8, 448, cj.e4m3),
        Format("e5m2", 8, 57344, cj.e5m2),
        Format("e2m1", 4, 6, cj.e2m1),
    )
}


def format_named(function: str, spelling: Any) -> Format:
    """Takes a name, or a type that has one of the names."""
    name = spelling if isinstance(spelling, str) else str(cj.as_dtype(spelling))
    if name not in FORMATS:
        raise ArgumentTypeError(f"{function}: the format {spelling!r} is not one of {', '.join(FORMATS)}")
    return FORMATS[name]
