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
from cubejit.ops.selection.entries import Candidates, Results

_SMALLEST_GROUP = 4
_WORTH_TWO_LAUNCHES = 8192  # elements, for each processor


@dataclass(frozen=True)
class _LeastNumber(Operator):
    """NaN only if all are."""

    def identity(self) -> State:
        return (self.types[0](math.nan),)

    def combine(self, a: State, b: State) -> State:
        return (cj.select(cj.isnan(a[0]) | (b[0] < a[0]), b[0], a[0]),)


def select(x: cj.Array, is_largest: bool, indices: cj.Array, values: cj.Array | None = None) -> None:
    """Along the last axis. Nothing is empty."""
    x, indices, *rest = merged([x, indices] + [values] * (values is not None), 0, -1)  # type: ignore[list-item]
    (*batch, length), k = x.shape, indices.shape[-1]
    words = 1 if x.dtype.size <= 4 and length < 1 << 32 else 2
    candidates = Candidates(x, length, None, 0, 0, is_largest, words)
    if bits := _group_bits(x, k, merging.capacity(x.device.target, words)):
        count, held = length >> bits, (widened(x.dtype),)
        grouped = x[..., : count << bits].reshape(*batch, count, 1 << bits)
        best = x.device.empty((*batch, count), x.dtype)
        operator = _LeastNumber(held) if x.dtype.is_float and not is_largest else Extreme(held, is_largest)
        engine.run(grouped, [x.ndim], best[..., None], operator)
        groups = x.device.empty(indices.shape, cj.i64)
        select(best, is_largest, groups)
        candidates = Candidates(
            x, length - (count - k << bits), groups, bits, count << bits, is_largest, words
        )
    merging.sort_best(candidates, Results(x, rest[0] if rest else None, indices))


def _group_bits(x: cj.Array, k: int, capacity: int) -> int:
    """The logarithm of a group's size, or 0 for no groups."""
    length = x.shape[-1]
    size = math.isqrt(2 * length // k)
    if size < _SMALLEST_GROUP or (
        length <= capacity
        and (x.size < _WORTH_TWO_LAUNCHES * x.device.target.processors or size < 2 * _SMALLEST_GROUP)
    ):
        return 0
    if (fitting := capacity // (k + 1)) >= 2 * _SMALLEST_GROUP:
        size = min(size, fitting)
    return size.bit_length() - 1
