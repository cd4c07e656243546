"""What a kernel computes for one block: its extent, its scale, and its elements' codes.

An extent is the greatest magnitude, as an f32's bits, in whose order NaN comes after infinity.
"""

from typing import Any

import cubejit as cj
from cubejit.ops.quantization.formats import Format

_INFINITY, _NAN = 0x7F80_0000, 0x7FC0_0000
_LEAST = 2.0**-126
_GREATEST = {cj.f16: 65504.0, cj.bf16: 2.0**128 - 2.0**120, cj.e4m3: 448.0, cj.ue8m0: 2.0**127}
_GREATEST_F32 = 2.0**128 - 2.0**104
TOP_SCALE = _GREATEST[cj.e4m3]  # what a computed scale of the tensor makes of the greatest block's


@cj.struct(frozen=True)
class Coding:
    table: Any
    format: cj.Const[Format]
    full_range: cj.Const[bool]
    dtype: cj.Const[cj.DType]  # that the tensor is read as

    def extent(self, x: Any) -> Any:
        if self.full_range:
            x = cj.select(x < 0, x * (self.format.greatest / (self.format.greatest + 1)), x)
        return cj.reinterpret(x, cj.u32) & 0x7FFF_FFFF

    def greatest(self) -> Any:
        if self.table is None:
            return cj.f32(self.format.greatest)
        return max(abs(cj.f32(self.table[code])) for code in range(len(self.table)))

    def scale(self, extent: Any, dtype: cj.DType, overall: Any, headroom: float) -> Any:
        """The least of its type that clips nothing, unless the greatest code would then overflow."""
        greatest = self.greatest()
        wanted = cj.reinterpret(extent, cj.f32) / (greatest * headroom)
        most = _greatest(self.dtype) * (1 - 2.0**-22) / cj.max(greatest + self.full_range, 1)
        if overall is not None:
            factor = abs(overall[()])
            wanted, most = wanted / factor, cj.min(most / factor, _greatest(dtype))
        is_finite = extent < _INFINITY
        wanted = cj.max(cj.min(wanted, most), _LEAST)
        scale = rounded_up(wanted, dtype)
        scale = cj.select(cj.f32(scale) > most, _next(scale, -1), scale)
        is_held = is_finite & (wanted <= _greatest(dtype))
        return cj.select(is_held, scale, cj.cast(cj.reinterpret(cj.u32(_NAN), cj.f32), dtype))

    def words(self, values: list[Any], scales: list[Any], may_overflow: bool) -> list[Any]:
        """A run's codes, packed. Its elements have the scales in equal shares."""
        form, shared = self.format, len(values) // len(scales)
        inverses = [cj.select(abs(scale) >= _LEAST / 2, 1 / scale, 0) for scale in scales]
        codes = [
            self._code(_quotient(x, scales[e // shared], inverses[e // shared], may_overflow))
            for e, x in enumerate(values)
        ]
        words = [codes[first : first + form.per_word] for first in range(0, len(codes), form.per_word)]
        return [sum(code << n * form.bits for n, code in enumerate(word)) for word in words]

    def _code(self, x: Any) -> Any:
        if self.table is None:
            return self.format.encode(x, self.full_range)
        # Comparing with midpoints, rather than distances, is right however far outside the table x lies.
        x, code, best = cj.select(cj.isnan(x), 0, x), cj.u32(0), cj.f32(self.table[0])
        for other in range(1, len(self.table)):
            number = cj.f32(self.table[other])
            middle = (number + best) / 2
            is_nearer = (number > best) & (x > middle) | (number < best) & (x < middle)
            code, best = cj.select(is_nearer, cj.u32(other), code), cj.select(is_nearer, number, best)
        return code


def rounded_up(scale: Any, dtype: cj.DType) -> Any:
    """An f32, away from zero."""
    near = cj.cast(scale, dtype)
    return near if dtype is cj.f32 else cj.select(abs(cj.f32(near)) < abs(scale), _next(near, 1), near)


def _greatest(dtype: cj.DType) -> float:
    return _GREATEST.get(dtype, _GREATEST_F32)


def _next(x: Any, step: int) -> Any:
    bits = {1: cj.u8, 2: cj.u16, 4: cj.u32}[x.dtype.size]
    return cj.reinterpret(bits(cj.i32(cj.reinterpret(x, bits)) + step), x.dtype)


def _quotient(x: Any, scale: Any, inverse: Any, may_overflow: bool) -> Any:
    """`x / scale`, rounded as a division would, for three multiplications."""
    rough = x * inverse
    refined = cj.fma(-cj.fma(rough, scale, -x), inverse, rough)
    return cj.select(abs(rough) < 2.0**20, refined, rough) if may_overflow else refined
