"""Atomics in PTX, which states their order and scope. What it has no instruction for is a swapping loop."""

from dataclasses import dataclass

from cubejit.backends.cpp.atomics import definition, float_loop, order_of
from cubejit.backends.cpp.types import to_bits
from cubejit.ir import Atomic, DType, dtypes


def scope_name(scope: str, arch: int) -> str:
    return {"cube": "cta", "cluster": "cluster" if arch >= 90 else "gpu", "system": "sys"}.get(scope, "gpu")


def atomic_function(atomic: Atomic, dtype: DType, *, arch: int, fast_math: bool) -> tuple[str, str]:
    """The name and the definition of the function that does an atomic operation."""
    space = atomic.buffer.space
    scope = "cta" if space == "shared" else scope_name(atomic.scope, arch)
    name = f"atomic_{atomic.kind}_{dtype}_{atomic.order}_{scope}_{space}"
    address = "u32" if space == "shared" else "u64"
    lines = [
        f"{address} address = __cvta_generic_to_{space}(pointer);",
        f"u{dtype.bits} old = 0;",
        *([f'asm volatile("fence.sc.{scope};" ::: "memory");'] if atomic.order == "seq_cst" else []),
        *_Function(atomic, dtype, scope, arch, fast_math).body(),
    ]
    return name, definition(name, atomic, dtype, lines)


@dataclass(frozen=True)
class _Function:
    """Statements that leave the bits that were at `address` in `old`."""

    atomic: Atomic
    dtype: DType
    scope: str
    arch: int
    fast_math: bool

    def body(self) -> list[str]:
        kind, dtype, bits = self.atomic.kind, self.dtype, self.dtype.bits
        value = to_bits("value", dtype)
        match kind:
            case "load":
                return [self._load(order_of(self.atomic))]
            case "store":
                return [self._ptx("st", order_of(self.atomic), f"b{bits} [%1], %2", value)]
            case "compare_exchange":
                return [self._atom(f"cas.b{bits}", to_bits("expected", dtype), value)]
            case "swap" | "and" | "or" | "xor":
                return [self._atom(f"{'exch' if kind == 'swap' else kind}.b{bits}", value)]
            case "add" | "sub" if dtype.is_integer:
                return [self._atom(f"add.u{bits}", value if kind == "add" else f"0 - {value}")]
            case _ if dtype.is_integer:
                return [self._atom(f"{kind}.{'s' if dtype.kind == 'int' else 'u'}{bits}", value)]
            case "add" | "sub" if dtype is not dtypes.bf16 or self.arch >= 90:
                return self._float_add()
        return self._float_loop()

    def _float_add(self) -> list[str]:
        dtype, addend = self.dtype, to_bits("value", self.dtype)
        if self.atomic.kind == "sub":
            addend = f"(u{dtype.bits})({addend} ^ {1 << dtype.bits - 1:#x}ull)"
        instruction = self._atom(f"add.{'noftz.' * dtype.is_storage}{dtype}", addend)
        if dtype is not dtypes.f32 or self.atomic.buffer.space == "shared" or self.fast_math:
            return [instruction]
        # This one instruction flushes subnormals to zero, which only a tiny addend can notice.
        tiny = "__builtin_expect(fabsf(value) < 0x1p-100f, 0)"
        return [f"if ({tiny}) {{", *self._float_loop(), f"}} else {instruction}"]

    def _float_loop(self) -> list[str]:
        swap = self._atom(f"cas.b{self.dtype.bits}", "before", "after")
        return float_loop(self.atomic, self.dtype, self._load("relaxed"), swap)

    def _load(self, order: str) -> str:
        return self._ptx("ld", order, f"b{self.dtype.bits} %0, [%1]")

    def _atom(self, operation: str, *operands: str) -> str:
        places = "".join(f", %{k + 2}" for k in range(len(operands)))
        return self._ptx("atom", order_of(self.atomic), f"{operation} %0, [%1]{places}", *operands)

    def _ptx(self, opcode: str, order: str, rest: str, *operands: str) -> str:
        space = self.atomic.buffer.space
        register = {16: "h", 32: "r", 64: "l"}[self.dtype.bits]
        inputs = [
            f'"{"r" if space == "shared" else "l"}"(address)',
            *(f'"{register}"({x})' for x in operands),
        ]
        instruction = f"{opcode}.{order}.{self.scope}.{space}.{rest};"
        return f'asm volatile("{instruction}" : "={register}"(old) : {", ".join(inputs)} : "memory");'
