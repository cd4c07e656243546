"""A row is cut into groups. Its best `k` elements lie in the `k` groups whose own best are the best.

That holds with ties too, as the lowest index wins among groups as among elements. So one reduction reads
the row, whatever its values, and only about `2 * sqrt(length * k)` elements are ever sorted.
"""

import math
from dataclasses import dataclass

import cubejit as cj
from cubejit.ops.axes import merged
from cubejit.ops.parts.teams import State
from cubejit.ops.reductions import engine
from cubejit.ops.reductions.operators import Extreme, Operator, widened
from cubejit.ops.selection import merging
from cubejit.ops.selection.entries import Candidates, Packing, Results

_SMALLEST_GROUP = 4
_COSTLY_K = 64  # from which sorting costs so much more than reading that small groups pay
_WORTH_TWO_LAUNCHES = 8192  # elements, for each processor


@dataclass(frozen=True)
class _LeastNumber(Operator):
    """NaN only if all are."""

    def identity(self) -> State:
        return (self.types[0](math.nan),)

    def combine(self, a: State, b: State) -> State:
        return (cj.select(cj.isnan(a[0]) | (b[0] < a[0]), b[0], a[0]),)


def select(x: cj.Array, is_largest: bool, *results: cj.Array) -> None:
    """Along the last axis. `results` are the indices, and perhaps the values. Nothing is empty."""
    x, indices, *values = merged([x, *results], 0, -1)
    (*batch, length), k = x.shape, indices.shape[-1]
    packing = Packing.tightest(x.dtype, length, is_largest)
    candidates = Candidates(x, packing, length)
    if bits := _group_bits(x, k, merging.capacity(x.device.target, packing)):
        count, held = length >> bits, (widened(x.dtype),)
        best, groups = x.device.empty((*batch, count), x.dtype), x.device.empty(indices.shape, cj.i64)
        operator = _LeastNumber(held) if x.dtype.is_float and not is_largest else Extreme(held, is_largest)
        engine.run(x[..., : count << bits].reshape(*batch, count, -1), [x.ndim], best[..., None], operator)
        select(best, is_largest, groups)
        candidates = Candidates(x, packing, length - (count - k << bits), groups, bits, count << bits)
    merging.sort_best(candidates, Results(x, packing, indices, *values))


def _group_bits(x: cj.Array, k: int, capacity: int) -> int:
    """The logarithm of a group's size, or 0 for no groups."""
    length = x.shape[-1]
    size = math.isqrt(2 * length // k)
    if length <= capacity:  # then one launch does without them
        is_large = x.size >= _WORTH_TWO_LAUNCHES * x.device.target.processors
        size *= is_large and (size >= 2 * _SMALLEST_GROUP or k >= _COSTLY_K)
    if (fitting := capacity // (k + 1)) >= 2 * _SMALLEST_GROUP:
        size = min(size, fitting)
    return size.bit_length() - 1 if size >= _SMALLEST_GROUP else 0
