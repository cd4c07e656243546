"""Lane-wise operations, on scalars and vectors alike. None traps or gives poison, whatever a lane holds."""

import math
from dataclasses import dataclass

from cubejit.backends.cpu.codegen.values import type_of
from cubejit.backends.cpu.llvm import FALSE, Builder, Node, Type, constant, zero
from cubejit.ir import DType, Opcode, dtypes, ops

_INTEGER = {ops.SUB: "sub", ops.MUL: "mul", ops.AND: "and", ops.OR: "or", ops.XOR: "xor"}
_FLOAT = {ops.ADD: "fadd", ops.SUB: "fsub", ops.MUL: "fmul", ops.DIV: "fdiv"}
_FLOAT_RELATIONS = {ops.EQ: "oeq", ops.NE: "une", ops.LT: "olt", ops.LE: "ole"}
_INTRINSICS = {
    ops.SQRT: "sqrt",
    ops.FMA: "fma",
    ops.FLOOR: "floor",
    ops.CEIL: "ceil",
    ops.TRUNC: "trunc",
    ops.ROUND: "rint",
    ops.COPYSIGN: "copysign",
    ops.COUNT_ONES: "ctpop",
    ops.REVERSE_BITS: "bitreverse",
}


def sign_letter(dtype: DType) -> str:
    """What LLVM's integer instructions start with."""
    return "s" if dtype.kind == "int" else "u"


@dataclass(frozen=True)
class Arithmetic:
    f: Builder
    fast_math: bool = False

    def apply(self, code: Opcode, dtype: DType, *args: Node, result: DType | None = None) -> Node:
        """`dtype` is that of the last operand. Only conversions need `result`."""
        if code is ops.SELECT:
            return self._select(*args)
        if code in _INTRINSICS:
            return self.f.intrinsic(_INTRINSICS[code], *args)
        if code in ops.CONVERSIONS:
            assert result is not None
            if code is ops.BITCAST:
                return self.f.convert("bitcast", args[0], type_of(result, args[0].type.length))
            return self._cast(args[0], dtype, result)
        return self._on_floats(code, *args) if dtype.is_float else self._on_integers(code, dtype, *args)

    def _select(self, condition: Node, a: Node, b: Node) -> Node:
        f = self.f
        if a.type == condition.type:
            return f.any_of(f.all_of(condition, a), f.all_of(f.invert(condition), b))
        return f.select(condition, a, b)

    def _on_floats(self, code: Opcode, a: Node, *others: Node) -> Node:
        f = self.f
        if code in _FLOAT:
            # nnan and ninf would make poison of what idle lanes hold, and reassoc would undo error-free sums.
            flags = "nsz arcp contract" if self.fast_math else "contract"
            return f.binary(f"{_FLOAT[code]} {flags}", a, others[0])
        if code in _FLOAT_RELATIONS:
            return f.compare(_FLOAT_RELATIONS[code], a, others[0])
        if code is ops.NEG:
            return f.expression(a.type, f"fneg {a.type} {{0}}", a)
        if code is ops.ABS:
            return f.intrinsic("fabs", a)
        return f.intrinsic({ops.MIN: "minimum", ops.MAX: "maximum"}[code], a, others[0], flags="nsz")

    def _on_integers(self, code: Opcode, dtype: DType, a: Node, b: Node = FALSE) -> Node:
        f, sign = self.f, sign_letter(dtype)
        if code is ops.ADD:
            return f.add(a, b)
        if code in _INTEGER:
            return f.binary(_INTEGER[code], a, b)
        if code in ops.COMPARISONS:
            return f.compare(code.name if code in (ops.EQ, ops.NE) else sign + code.name, a, b)
        match code:
            case ops.NEG:
                return f.sub(zero(a.type), a)
            case ops.NOT:
                return f.invert(a)
            case ops.ABS:
                return f.intrinsic("abs", a, FALSE) if sign == "s" else a
            case ops.MIN | ops.MAX:
                return f.intrinsic(sign + code.name, a, b)
            case ops.LEADING_ZEROS:
                return f.intrinsic("ctlz", a, FALSE)
            case ops.SHIFT_LEFT | ops.SHIFT_RIGHT:
                name = "shl" if code is ops.SHIFT_LEFT else "ashr" if sign == "s" else "lshr"
                return f.binary(name, a, f.binary("and", b, dtype.bits - 1))
            case ops.MUL_HI:
                product = f.mul(*(f.resize(node, 2 * dtype.bits, sign == "s") for node in (a, b)))
                return f.resize(f.binary("lshr", product, dtype.bits), dtype.bits)
        assert code in (ops.QUOTIENT, ops.REMAINDER), code
        quotient = self._quotient(dtype, a, b)
        return quotient if code is ops.QUOTIENT else f.sub(a, f.mul(quotient, b))

    def _quotient(self, dtype: DType, a: Node, b: Node) -> Node:
        f, sign = self.f, sign_letter(dtype)
        if b.number not in (None, 0, -1):
            return f.binary(f"{sign}div", a, b)
        traps = f.compare("eq", b, 0)
        if sign == "s":
            traps = f.any_of(traps, f.all_of(f.compare("eq", b, -1), f.compare("eq", a, dtype.limits[0])))
        if a.type.length == 1 or dtype.bits == 64:
            return f.binary(f"{sign}div", a, f.select(traps, constant(b.type, 1), b))
        # Half a unit further from zero, no quotient is near enough to an integer for rounding to matter.
        real = a.type.of(type_of(dtypes.f64 if dtype.bits == 32 else dtypes.f32))
        dividend, divisor = (f.convert(f"{sign}itofp", node, real) for node in (a, b))
        nudged = f.binary("fadd", dividend, f.intrinsic("copysign", constant(real, 0.5), dividend))
        ratio = f.binary("fmul", nudged, f.binary("fdiv", constant(real, 1), divisor))
        return self._frozen(f.convert(f"fpto{sign}i", ratio, a.type))

    def _cast(self, a: Node, source: DType, target: DType) -> Node:
        f, type_ = self.f, type_of(target, a.type.length)
        half = a.type.of(Type("half"))
        if source is dtypes.f16:
            return f.convert("fpext", f.convert("bitcast", a, half), type_)
        if target is dtypes.f16:
            return f.convert("bitcast", f.convert("fptrunc", a, half), type_)
        assert not source.is_storage and not target.is_storage
        if target is dtypes.bool_:
            return f.compare("une" if source.is_float else "ne", a, 0)
        if source.is_float and target.is_float:
            return f.convert("fpext" if target.bits > source.bits else "fptrunc", a, type_)
        if target.is_float:
            return f.convert(f"{sign_letter(source)}itofp", a, type_)
        if source.is_float:
            return self._saturate(a, target)
        return f.resize(a, target.bits, source.kind == "int")

    def _saturate(self, a: Node, target: DType) -> Node:
        """LLVM's own saturating conversion works on one lane at a time."""
        f, type_ = self.f, type_of(target, a.type.length)
        least, greatest = target.limits
        result = self._frozen(f.convert(f"fpto{sign_letter(target)}i", a, type_))
        for relation, bound, number in (
            ("ole", least, least),
            ("oge", greatest + 1, greatest),
            ("uno", math.inf, 0),
        ):
            result = f.select(
                f.compare(relation, a, constant(a.type, bound)), constant(type_, number), result
            )
        return result

    def _frozen(self, a: Node) -> Node:
        return self.f.expression(a.type, f"freeze {a.type} {{0}}", a)
