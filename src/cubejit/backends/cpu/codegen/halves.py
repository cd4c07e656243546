"""f16 and bf16 to and from f32, in integer instructions, for the inside of an atomic update.

Everywhere else the language has expanded the conversions that the processor lacks.
"""

from cubejit.backends.cpu.llvm import I32, Builder, Node, Type, constant
from cubejit.ir import DType, dtypes

_F32 = Type("float")
_INFINITY = 0x7F800000
_F16_SCALE = 2.0**112  # between an f16 and the f32 that has its exponent and mantissa fields


def widen(f: Builder, bits: Node, dtype: DType) -> Node:
    bits = f.resize(bits, 32)
    if dtype is dtypes.bf16:
        return _as_float(f, f.binary("shl", bits, 16))
    fields = f.binary("shl", f.binary("and", bits, 0x7FFF), 13)
    finite = f.binary("fmul", _as_float(f, fields), constant(_F32, _F16_SCALE))
    special = _as_float(f, f.binary("or", fields, _INFINITY))
    magnitude = f.select(f.compare("ult", fields, 0x7C00 << 13), finite, special)
    return f.intrinsic("copysign", magnitude, _as_float(f, f.binary("shl", bits, 16)))


def narrow(f: Builder, value: Node, dtype: DType) -> Node:
    """Rounds a sum of two such numbers, which is exact where f16 is subnormal."""
    magnitude = f.intrinsic("fabs", value)
    dropped, infinity = 16, _INFINITY >> 16
    if dtype is dtypes.f16:
        magnitude, dropped, infinity = f.binary("fmul", magnitude, constant(_F32, 1 / _F16_SCALE)), 13, 0x7C00
    bits = f.bits_of(magnitude)
    to_even = f.add(f.binary("and", f.binary("lshr", bits, dropped), 1), (1 << dropped - 1) - 1)
    rounded = f.intrinsic("umin", f.binary("lshr", f.add(bits, to_even), dropped), constant(I32, infinity))
    rounded = f.select(f.compare("uno", value, value), constant(I32, 0x7FFF), rounded)
    sign = f.binary("and", f.binary("lshr", f.bits_of(value), 16), 0x8000)
    return f.resize(f.binary("or", rounded, sign), 16)


def _as_float(f: Builder, bits: Node) -> Node:
    return f.convert("bitcast", bits, _F32)
