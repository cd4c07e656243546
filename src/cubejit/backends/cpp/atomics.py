"""What the dialects' atomic functions have in common."""

from collections.abc import Iterable

from cubejit.backends.cpp.types import from_bits, to_bits, type_name
from cubejit.ir import Atomic, DType

_OPERANDS = {"load": (), "compare_exchange": ("expected", "value")}
_UPDATES = {
    "add": "seen + x",
    "sub": "seen - x",
    "min": "seen < x || seen != seen ? seen : x",
    "max": "seen > x || seen != seen ? seen : x",
}


def definition(name: str, atomic: Atomic, dtype: DType, statements: Iterable[str]) -> str:
    """A function of `pointer` and the operands, whose statements leave the bits that were there in `old`."""
    T = type_name(dtype)
    params = "".join(f", {T} {operand}" for operand in _OPERANDS.get(atomic.kind, ("value",)))
    head = f"__device__ __forceinline__ {T} {name}({T}* pointer{params}) {{"
    return "\n  ".join([head, *statements, f"return {from_bits('old', dtype)};"]) + "\n}"


def order_of(atomic: Atomic) -> str:
    """The order asked for, less the half that a plain load or store cannot have, and less `seq_cst`."""
    acquire = atomic.kind != "store" and atomic.order not in ("relaxed", "release")
    release = atomic.kind != "load" and atomic.order not in ("relaxed", "acquire")
    return ("relaxed", "acquire", "release", "acq_rel")[acquire + 2 * release]


def float_loop(atomic: Atomic, dtype: DType, load: str, swap: str) -> list[str]:
    """Given statements that read into `old`, and that do so while swapping `before` for `after`."""
    widen, narrow, wide = "{}", "{}", dtype.name
    if dtype.is_storage:
        widen, narrow, wide = f"{dtype}_to_f32({{}})", f"f32_to_{dtype}({{}})", "f32"
    seen, operand = widen.format(from_bits("old", dtype)), widen.format("value")
    update = to_bits(narrow.format(_UPDATES[atomic.kind]), dtype)
    return [
        load,
        "while (true) {",
        f"{wide} seen = {seen}, x = {operand};",
        f"u{dtype.bits} before = old, after = {update};",
        *(["if (after == before) break;"] if atomic.order == "relaxed" else []),
        swap,
        "if (old == before) break;",
        "}",
    ]
