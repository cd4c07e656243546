"""`cj.atomic`: indivisible accesses to global and shared memory. All but `store` give the old value.

`order` is "relaxed", "acquire", "release", "acq_rel" or "seq_cst". `scope` says for whom the access is
atomic and ordered: "cube", "cluster", "device" or "system". On vectors each lane is atomic by itself.
"""

from typing import Any, get_args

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


def store(x: Any, index: Any, value: Any, *, order: Order = "relaxed", scope: Scope = "device") -> Any:
    """Sets x[index], and gives nothing."""
    return _access("store", x, index, [value], order, scope)


def swap(x: Any, index: Any, value: Any, *, order: Order = "relaxed", scope: Scope = "device") -> Any:
    """Sets x[index]."""
    return _access("swap", x, index, [value], order, scope)


def add(x: Any, index: Any, value: Any, *, order: Order = "relaxed", scope: Scope = "device") -> Any:
    """Adds to x[index]."""
    return _access("add", x, index, [value], order, scope)


def sub(x: Any, index: Any, value: Any, *, order: Order = "relaxed", scope: Scope = "device") -> Any:
    """Subtracts from x[index]."""
    return _access("sub", x, index, [value], order, scope)


def min(x: Any, index: Any, value: Any, *, order: Order = "relaxed", scope: Scope = "device") -> Any:
    """Lowers x[index] to the value. NaN is passed on."""
    return _access("min", x, index, [value], order, scope)


def max(x: Any, index: Any, value: Any, *, order: Order = "relaxed", scope: Scope = "device") -> Any:
    """Raises x[index] to the value. NaN is passed on."""
    return _access("max", x, index, [value], order, scope)


def and_(x: Any, index: Any, value: Any, *, order: Order = "relaxed", scope: Scope = "device") -> Any:
    """x[index] &= value."""
    return _access("and", x, index, [value], order, scope)


def or_(x: Any, index: Any, value: Any, *, order: Order = "relaxed", scope: Scope = "device") -> Any:
    """x[index] |= value."""
    return _access("or", x, index, [value], order, scope)


def xor(x: Any, index: Any, value: Any, *, order: Order = "relaxed", scope: Scope = "device") -> Any:
    """x[index] ^= value."""
    return _access("xor", x, index, [value], order, scope)


def load(x: Any, index: Any, *, order: Order = "relaxed", scope: Scope = "device") -> Any:
    """Reads x[index]."""
    return _access("load", x, index, [], order, scope)


def compare_exchange(
    x: Any, index: Any, expected: Any, new: Any, *, order: Order = "relaxed", scope: Scope = "device"
) -> Any:
    """Sets x[index] to `new` exactly if it equals `expected`."""
    return _access("compare_exchange", x, index, [expected, new], order, scope)
