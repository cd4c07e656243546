"""Which type an operation on mixed operands has."""

import functools
from collections.abc import Sequence

from cubejit.errors import CompileError
from cubejit.ir import DType
from cubejit.ir.dtypes import SIGNED, bool_, f32, f64, flex32, i32, i64, index, real, tf32, u64

Literal = int | float


def promote(a: DType, b: DType) -> DType:
    if a is b:
        return a
    if a is bool_ or b is bool_:
        return b if a is bool_ else a
    if a.weak and b.weak:
        return real
    if a.weak or b.weak:
        weak, typed = (a, b) if a.weak else (b, a)
        if typed.is_float:
            return _at_least_f32(typed)
        return real if weak is real else typed if typed.size >= 4 else i32
    if a.is_float and b.is_float:
        return f64 if a is f64 or b is f64 else f32
    if a.is_float or b.is_float:
        return _at_least_f32(a if a.is_float else b)
    if a.kind == b.kind:
        return a if a.size > b.size else b
    signed, unsigned = (a, b) if a.kind == "int" else (b, a)
    if unsigned is u64:
        raise CompileError(f"No integer type holds both u64 and {signed}. Cast one of them, as in cj.i64(x).")
    return SIGNED[max(signed.size, 2 * unsigned.size)]


def _at_least_f32(dtype: DType) -> DType:
    return f32 if dtype.is_storage and dtype is not flex32 and dtype is not tf32 else dtype


def fits(literal: Literal, dtype: DType) -> bool:
    """Whether a literal is in the range of an integer type. For a float type it is taken to be."""
    return dtype.is_float or dtype.limits[0] <= literal <= dtype.limits[1]


def operation_type(types: Sequence[DType], literals: Sequence[Literal]) -> DType:
    """The type of an operation on run-time values and literals, which take the others' type."""
    return type_of_kinds(*types, *map(type, literals))


@functools.lru_cache(4096)
def type_of_kinds(*kinds: DType | type) -> DType:
    """The same, with each literal given as its class."""
    dtype = _promote_all([kind for kind in kinds if isinstance(kind, DType)])
    classes = {kind for kind in kinds if isinstance(kind, type)}
    if float in classes and not dtype.is_float:
        return real
    return index if dtype is bool_ and int in classes else dtype


def variable_type(types: Sequence[DType], literals: Sequence[Literal]) -> DType:
    """The type of a variable that is given all these; a literal counts as `index` or `real`."""
    dtype = _promote_all([*types, *(operation_type([], [literal]) for literal in literals)])
    if all(fits(literal, dtype) for literal in literals):
        return dtype
    # The variable must not change a literal, as `best = -1` beside a u32 would.
    wide = u64 if max(literals) > i64.limits[1] else i64
    if not all(fits(literal, wide) for literal in literals):
        raise CompileError(f"No integer type holds {' and '.join(map(str, dict.fromkeys(literals)))}.")
    return _promote_all([*types, wide])


def _promote_all(types: Sequence[DType]) -> DType:
    # Typed values go first, so that the order of the operands does not matter.
    return functools.reduce(promote, sorted(types, key=lambda t: (t.weak, not t.is_float)), bool_)
