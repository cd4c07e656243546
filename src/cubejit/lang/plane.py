"""`cj.plane`: operations across the lanes of a plane that reach the call together.

They take scalars of any type, and vectors lane by lane. Storage floats are combined in f32.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from cubejit.errors import CompileError
from cubejit.frontend import Scalar, Vector, current, func
from cubejit.frontend.indexing import as_index
from cubejit.frontend.primitives import cast, common_type, fallback_for
from cubejit.ir import DType, Opcode, ops
from cubejit.ir.attrs import Combine, ShuffleMode
from cubejit.ir.dtypes import bool_, f32, i32, index, u32, u64, unsigned
from cubejit.lang import conversions, functions
from cubejit.lang.positions import UNIT_POS_PLANE, cubes
from cubejit.lang.vectors import per_lane, vector

__all__ = [
    "all",
    "any",
    "ballot",
    "broadcast",
    "elect",
    "exclusive_prod",
    "exclusive_sum",
    "inclusive_prod",
    "inclusive_sum",
    "max",
    "min",
    "prod",
    "shuffle",
    "shuffle_down",
    "shuffle_up",
    "shuffle_xor",
    "sum",
]

COMBINE: dict[Combine, Callable[[Any, Any], Any]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "min": functions.min,
    "max": functions.max,
}


def identity(combine: Combine, dtype: DType) -> Any:
    least, greatest = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    return cast({"sum": 0, "prod": 1, "min": greatest, "max": least}[combine], dtype)


def in_full_words(function: Callable[[Any], Any], x: Any, combine: Combine) -> Any:
    """Applies a combining function of 32- or 64-bit numbers to any value. A sum of bools counts them."""
    dtype = common_type(x)
    wide = f32 if dtype.is_storage else i32 if dtype.size < 4 else dtype
    result = function(cast(x, wide))
    return cast(result, index if dtype is bool_ and combine == "sum" else dtype)


def _collective(code: Opcode, *operands: Scalar, dtype: DType, attr: Any = None) -> Any:
    cubes("A plane operation")
    trace = current()
    return Scalar(
        trace.value(code, *(x.value for x in operands), dtype=trace.concrete(dtype), attr=attr), dtype
    )


def _combined(x: Scalar, code: Opcode, combine: Combine) -> Any:
    if expand := fallback_for(code, x.value.dtype):
        return expand(x, COMBINE[combine])
    return _collective(code, x, dtype=x.dtype, attr=combine)


def reduce(x: Any, combine: Combine) -> Any:
    return in_full_words(lambda x: per_lane(_combined, x, ops.PLANE_REDUCE, combine), x, combine)


def _inclusive(x: Any, combine: Combine) -> Any:
    return in_full_words(lambda x: per_lane(_combined, x, ops.PLANE_SCAN, combine), x, combine)


def _exclusive(x: Any, combine: Combine) -> Any:
    def scan(x: Any) -> Any:
        through = _inclusive(x, combine)
        if combine == "sum" and x.dtype.is_integer:
            return through - x
        return _from_previous_lane(through, identity(combine, x.dtype))

    return in_full_words(scan, x, combine)


@func
def _from_previous_lane(x: Any, in_lowest: Any) -> Any:
    present = votes(True)
    if present & (present + 1) == 0:  # no gaps
        return functions.select(UNIT_POS_PLANE == 0, in_lowest, shuffle_up(x, 1))
    before = previous_lane()
    return functions.select(before < 0, in_lowest, shuffle(x, before))


def votes(condition: Any) -> Any:
    """A u64 whose bit n is lane n's condition."""
    return _collective(ops.BALLOT, cast(condition, bool_), dtype=u64)


def highest_lane(lanes: Any) -> Any:
    """The place of the highest bit in a u64 of lanes, or -1."""
    return 63 - i32(functions.leading_zeros(lanes))


def previous_lane() -> Any:
    """The nearest lower lane that gets here too, or -1."""
    return highest_lane(votes(True) & (u64(1) << u64(UNIT_POS_PLANE)) - 1)


def sum(x: Any) -> Any:
    """The sum over the lanes."""
    return reduce(x, "sum")


def prod(x: Any) -> Any:
    """The product over the lanes."""
    return reduce(x, "prod")


def min(x: Any) -> Any:
    """The least over the lanes, or NaN if any is NaN."""
    return reduce(x, "min")


def max(x: Any) -> Any:
    """The greatest over the lanes, or NaN if any is NaN."""
    return reduce(x, "max")


def inclusive_sum(x: Any) -> Any:
    """The sum over this lane and the lower ones."""
    return _inclusive(x, "sum")


def exclusive_sum(x: Any) -> Any:
    """The sum over the lower lanes."""
    return _exclusive(x, "sum")


def inclusive_prod(x: Any) -> Any:
    """The product over this lane and the lower ones."""
    return _inclusive(x, "prod")


def exclusive_prod(x: Any) -> Any:
    """The product over the lower lanes."""
    return _exclusive(x, "prod")


def elect() -> Any:
    """True in the lowest lane only."""
    return functions.trailing_zeros(votes(True)) == UNIT_POS_PLANE


def all(condition: Any) -> Any:
    """Whether the condition holds in every lane."""
    return per_lane(lambda c: votes(~cast(c, bool_)) == 0, condition)


def any(condition: Any) -> Any:
    """Whether the condition holds in some lane."""
    return per_lane(lambda c: votes(c) != 0, condition)


def ballot(condition: Any) -> Any:
    """A vector of 4 u32, in which bit n % 32 of word n // 32 is lane n's condition."""
    if isinstance(condition, Vector) and len(condition) > 1:
        raise CompileError("A ballot takes one condition from each lane, not a vector. Call it for each.")
    lanes = votes(condition)
    return vector(u32(lanes), u32(lanes >> 32), 0, 0)


def _shuffle(x: Any, operand: Any, mode: ShuffleMode) -> Any:
    operand, width = as_index(operand), current().target.plane_dim
    # Clamping keeps a far lane absent when it is cut to 32 bits.
    operand = i32(functions.clamp(operand, -width, width))

    def move(x: Any) -> Any:
        if x.dtype is bool_:
            return move(i32(x)) != 0
        if x.dtype.size < 4 or x.dtype.is_storage:
            bits = unsigned(x.dtype)
            return conversions.reinterpret(bits(move(u32(conversions.reinterpret(x, bits)))), x.dtype)
        return _collective(ops.SHUFFLE, x, operand, dtype=x.dtype, attr=mode)

    return per_lane(move, cast(x, common_type(x)))


def broadcast(x: Any, lane: Any) -> Any:
    """The value in one lane, the same lane for all."""
    return _shuffle(x, lane, "index")


def shuffle(x: Any, lane: Any) -> Any:
    """The value in that lane. Here and below, a lane whose source is absent keeps its own value."""
    return _shuffle(x, lane, "index")


def shuffle_xor(x: Any, mask: Any) -> Any:
    """The value in lane `own ^ mask`."""
    return _shuffle(x, mask, "xor")


def shuffle_up(x: Any, distance: Any) -> Any:
    """The value in lane `own - distance`."""
    return _shuffle(x, distance, "up")


def shuffle_down(x: Any, distance: Any) -> Any:
    """The value in lane `own + distance`."""
    return _shuffle(x, distance, "down")
