"""`cj.atomic`: indivisible accesses to global and shared memory. All but `store` give the old value.

`order` is "relaxed", "acquire", "release", "acq_rel" or "seq_cst". `scope` says for whom the access is
atomic and ordered: "cube", "cluster", "device" or "system". On vectors each lane is atomic by itself.
"""

import keyword
from typing import Any, Protocol, get_args

from cubejit.errors import CompileError
from cubejit.frontend import Scalar, current
from cubejit.frontend.primitives import describe
from cubejit.ir import Atomic, DType, ops
from cubejit.ir.attrs import AtomicKind, Order, Scope
from cubejit.ir.dtypes import bf16, f16, f32, f64
from cubejit.lang.indexable import Element, Indexable
from cubejit.lang.memory import one_of
from cubejit.lang.tensor import Cell
from cubejit.lang.vectors import vector

__all__ = ["add", "and_", "compare_exchange", "load", "max", "min", "or_", "store", "sub", "swap", "xor"]

_ORDERS = {"load": ("relaxed", "acquire", "seq_cst"), "store": ("relaxed", "release", "seq_cst")}


def _supports(kind: AtomicKind, dtype: DType) -> bool:
    if dtype in (f16, bf16):
        return kind == "add"
    if dtype in (f32, f64):
        return kind not in ("and", "or", "xor", "compare_exchange")
    return dtype.is_integer and dtype.size >= 4


def _access(kind: AtomicKind, x: Any, index: Any, values: list[Any], order: Order, scope: Scope) -> Any:
    cell = x._select(index) if isinstance(x, Indexable) else None
    if isinstance(cell, Element) and not isinstance(cell, Cell):
        raise CompileError(
            "An atomic needs the array's own memory: no struct, remote or reinterpreted array."
        )
    if not isinstance(cell, Cell) or cell.tensor.buffer.space == "local":
        raise CompileError(
            "An atomic takes a global or shared array and an index for each axis, as in "
            f"cj.atomic.add(x, (i, j), 1), not {describe(x)} and {describe(index)}."
        )
    tensor = cell.tensor
    if not _supports(kind, tensor.dtype):
        raise CompileError(
            f"There is no atomic {kind} on {tensor.dtype}. Atomics take 32- and 64-bit integers; f32 and "
            "f64, except for bit operations and compare_exchange; and f16 and bf16 for add."
        )
    order = one_of(f"order of an atomic {kind}", order, _ORDERS.get(kind, get_args(Order)))
    atomic = Atomic(tensor.buffer, kind, order, one_of("scope", scope, get_args(Scope)))
    operands = [cell.converted(value) for value in values]
    accesses = [
        current().op(
            ops.ATOMIC,
            *cell.address(k),
            *((v[k] if tensor.lanes else v).value for v in operands),
            attr=atomic,
        )
        for k in range(tensor.vector_size)
    ]
    if kind == "store":
        return None
    old = [Scalar(access.add_result(tensor.dtype)) for access in accesses]
    return vector(*old) if tensor.lanes else old[0]


class _Update(Protocol):
    def __call__(self, x: Any, index: Any, value: Any, *, order: Order = ..., scope: Scope = ...) -> Any: ...


def _update(kind: AtomicKind, doc: str) -> _Update:
    def update(x: Any, index: Any, value: Any, *, order: Order = "relaxed", scope: Scope = "device") -> Any:
        return _access(kind, x, index, [value], order, scope)

    update.__name__ = update.__qualname__ = f"{kind}_" if keyword.iskeyword(kind) else kind
    update.__doc__ = doc
    return update


store = _update("store", "Sets x[index], and gives nothing.")
swap = _update("swap", "Sets x[index].")
add = _update("add", "Adds to x[index].")
sub = _update("sub", "Subtracts from x[index].")
min = _update("min", "Lowers x[index] to the value. NaN is passed on.")
max = _update("max", "Raises x[index] to the value. NaN is passed on.")
and_ = _update("and", "x[index] &= value.")
or_ = _update("or", "x[index] |= value.")
xor = _update("xor", "x[index] ^= value.")


def load(x: Any, index: Any, *, order: Order = "relaxed", scope: Scope = "device") -> Any:
    """Reads x[index]."""
    return _access("load", x, index, [], order, scope)


def compare_exchange(
    x: Any, index: Any, expected: Any, new: Any, *, order: Order = "relaxed", scope: Scope = "device"
) -> Any:
    """Sets x[index] to `new` exactly if it equals `expected`."""
    return _access("compare_exchange", x, index, [expected, new], order, scope)
