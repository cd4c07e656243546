"""A row is cut into groups. Its best `k` elements lie in the `k` groups whose own best are the best.

That holds with ties too, as the lowest index wins among groups as among elements. So one reduction reads
the row, whatever its values, and only about `2 * sqrt(length * k)` elements are ever sorted.
"""

import math
from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.parts.teams import State
from cubejit.ops.reductions import engine
from cubejit.ops.reductions.operators import Extreme, Operator, widened
from cubejit.ops.selection.entries import BestOf, Candidates

_SMALLEST_GROUP = 4
_CPU_THRIFT = 4  # a CPU starts kernels at once and sorts slowly, so it does better with more levels of groups
_COSTLY_K = 64  # from which sorting costs so much more than reading that small groups pay
_WORTH_TWO_LAUNCHES = 8192  # elements, for each processor


@dataclass(frozen=True)
class _LeastNumber(Operator):
    """NaN only if all are."""

    def identity(self) -> State:
        return (self.types[0](math.nan),)

    def combine(self, a: State, b: State) -> State:
        return (cj.select(cj.isnan(a[0]) | (b[0] < a[0]), b[0], a[0]),)


@cj.struct(frozen=True)
class _Grouped(Candidates):
    """The elements of some groups, and then those from `tail` on, which are in none."""

    groups: Any
    bits: int
    tail: int

    def index(self, row: tuple[Any, ...], place: Any) -> Any:
        k, own = self.groups.shape[-1], place >> self.bits
        in_group = place + (cj.index(self.groups[*row, cj.min(own, k - 1)]) - own << self.bits)
        return cj.select(own < k, in_group, place - (k << self.bits) + self.tail)


def narrowed(whole: Candidates, k: int, bits: int, best_of: BestOf) -> Candidates:
    x, is_largest, held = whole.x, whole.packing.is_largest, (widened(whole.x.dtype),)
    batch, count = x.shape[:-1], whole.most >> bits
    best = x.device.empty((*batch, count), x.dtype)
    operator = _LeastNumber(held) if x.dtype.is_float and not is_largest else Extreme(held, is_largest)
    engine.run(x[..., : count << bits].reshape(*batch, count, -1), [x.ndim], best[..., None], operator)
    return _Grouped(x, whole.packing, whole.most - (count - k << bits), best_of(best, k), bits, count << bits)


def group_bits(x: cj.Array, k: int, capacity: int) -> int:
    """The logarithm of a group's size, or 0 for no groups."""
    length = x.shape[-1]
    size = math.isqrt(2 * length // k)
    if length <= capacity:  # then one launch does without them
        is_large = x.size >= _WORTH_TWO_LAUNCHES * x.device.target.processors
        size *= is_large and (size >= 2 * _SMALLEST_GROUP or k >= _COSTLY_K)
    elif x.size <= capacity * x.device.target.processors and 2 * length * k > capacity**2:
        size = 0  # all cubes sort at once, and two sorts of several levels take longer than one
    room = capacity // _CPU_THRIFT if x.device.target.vector_bytes else capacity
    if (fitting := room // (k + 1)) >= 2 * _SMALLEST_GROUP:
        size = min(size, fitting)
    return size.bit_length() - 1 if size >= _SMALLEST_GROUP else 0
