"""Holds what is narrower than 32 bits in 32: an integer by its value, a storage float by its bits."""

from cubejit.backends.wgpu.lowering.expressions import (
    OPAQUE,
    PACK_HALF,
    UNPACK_HALF,
    Emitter,
    Expr,
    Replacement,
    expand,
)
from cubejit.ir import DType, Op, Program, ops
from cubejit.ir.dtypes import bool_, f16, i32, u32

_MAY_OVERFLOW = (ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.ABS, ops.NOT, ops.SHIFT_LEFT)
_POSITIONS = (ops.UNIT_POS, ops.CUBE_POS, ops.CUBE_COUNT)


def widen(program: Program) -> None:
    expand(program, _rule, lambda dtype: (_holder(dtype),))


def _holder(dtype: DType) -> DType:
    if dtype is bool_ or (dtype.size >= 4 and not dtype.is_storage):
        return dtype
    return i32 if dtype.kind == "int" else u32


def _wrapped(x: Expr, dtype: DType) -> Expr:
    """The low bits of a word, as a value of a narrow type."""
    x, spare = x.view(_holder(dtype)), 32 - dtype.bits
    if spare <= 0:
        return x
    return x << spare >> spare if dtype.kind == "int" else x & (1 << dtype.bits) - 1


def _rule(out: Emitter, op: Op, args: list[Expr]) -> Replacement:
    code = op.code
    if code in _POSITIONS:
        return out.make(code, dtype=u32, attr=op.attr).cast(op.result.dtype)
    if all(_holder(value.dtype) is value.dtype for value in op.args + op.results):
        return None
    dtype = op.result.dtype
    if not args:
        return out.number(int(op.attr or 0), _holder(dtype))
    x, spare = args[0], 32 - dtype.bits
    match code:
        case ops.CAST if dtype is f16:  # a driver may take a cast there and back for none
            return out.make(PACK_HALF, x, dtype=u32).apply(OPAQUE)
        case ops.CAST if op.args[0].dtype is f16:
            return out.make(UNPACK_HALF, x, dtype=dtype)
        case ops.CAST if _holder(dtype) is dtype:
            return x.cast(dtype)
        case ops.CAST if x.dtype.is_float:
            least, greatest = dtype.limits
            return x.cast(_holder(dtype)).apply(ops.MAX, least).apply(ops.MIN, greatest)
        case ops.CAST:
            return _wrapped(x.cast(u32), dtype)
        case ops.BITCAST:
            return _wrapped(x, dtype)
        case ops.MUL_HI:
            return x * args[1] >> dtype.bits
        case ops.COUNT_ONES:
            return (x << spare).apply(code)
        case ops.LEADING_ZEROS:
            return (x << spare).apply(code).apply(ops.MIN, dtype.bits)
        case ops.REVERSE_BITS:
            return x.apply(code) >> spare
    result = x.apply(code, *args[1:])
    return _wrapped(result, dtype) if code in _MAY_OVERFLOW else result
