"""Atomics through the compiler's built-in functions, which state their order and scope."""

from cubejit.backends.cpp.atomics import definition, float_loop, order_of
from cubejit.backends.cpp.types import to_bits
from cubejit.ir import Atomic, DType

_SCOPES = {"cube": "WORKGROUP", "cluster": "AGENT", "device": "AGENT", "system": "SYSTEM"}


def atomic_function(atomic: Atomic, dtype: DType) -> tuple[str, str]:
    """The name and the definition of the function that does an atomic operation."""
    scope = _SCOPES["cube" if atomic.buffer.space == "shared" else atomic.scope]
    name = f"atomic_{atomic.kind}_{dtype}_{atomic.order}_{scope.lower()}"
    start = f"u{dtype.bits} *word = (u{dtype.bits}*)pointer, old = 0;"
    return name, definition(name, atomic, dtype, [start, *_statements(atomic, dtype, scope)])


def _statements(atomic: Atomic, dtype: DType, scope: str) -> list[str]:
    kind, value = atomic.kind, to_bits("value", dtype)
    order = "seq_cst" if atomic.order == "seq_cst" else order_of(atomic)

    def call(function: str, *operands: str, orders: tuple[str, ...] = (order,)) -> str:
        constants = [*(f"__ATOMIC_{each.upper()}" for each in orders), f"__HIP_MEMORY_SCOPE_{scope}"]
        return f"__hip_atomic_{function}({', '.join([*operands, *constants])})"

    def swap(after: str) -> str:
        if_unequal = {"release": "relaxed", "acq_rel": "acquire"}.get(order, order)
        return call("compare_exchange_strong", "word", "&old", after, orders=(order, if_unequal)) + ";"

    match kind:
        case "load":
            return [f"old = {call('load', 'word')};"]
        case "store":
            return [f"{call('store', 'word', value)};"]
        case "compare_exchange":
            return [f"old = {to_bits('expected', dtype)};", swap(value)]
        case "swap":
            return [f"old = {call('exchange', 'word', value)};"]
        case "sub" if dtype.is_integer:
            return [f"old = {call('fetch_add', 'word', f'0 - {value}')};"]
        case _ if dtype.is_integer:
            return [f"old = {call(f'fetch_{kind}', 'pointer', 'value')};"]
        case "add" | "sub" if not dtype.is_storage:
            return [f"old = {to_bits(call('fetch_add', 'pointer', '-' * (kind == 'sub') + 'value'), dtype)};"]
    return float_loop(atomic, dtype, f"old = {call('load', 'word', orders=('relaxed',))};", swap("after"))
