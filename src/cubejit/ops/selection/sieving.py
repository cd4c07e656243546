"""For a `k` too large for groups: a sample gives a threshold that a little over `k` elements should pass.

A row that the sample misjudges is sorted whole, so luck decides only the time.
"""

import math
from typing import Any

import cubejit as cj
from cubejit.ops.selection.entries import BestOf, Candidates, is_before

_SAMPLED = 16  # one element in so many, at most
_DEVIATIONS = 4
_MOST_PER_KEPT = 64  # elements; with more, groups do better
_SHARE, _UNITS = 16, 128


@cj.struct(frozen=True)
class _Sieved(Candidates):
    passed: Any  # their indices, in any order, as far as there is room
    counts: Any
    k: int

    @property
    def likely(self) -> int:
        return min(self.most, self.passed.shape[-1] * 9 // 16)

    def count(self, row: tuple[Any, ...]) -> Any:
        found = cj.index(self.counts[row])
        return cj.select((found >= self.k) & (found <= self.passed.shape[-1]), found, self.most)

    def index(self, row: tuple[Any, ...], place: Any) -> Any:
        return cj.index(self.passed[*row, place]) if self.count(row) < self.most else place


def suits(x: cj.Array, k: int, capacity: int) -> bool:
    """Given how many entries one cube sorts."""
    length, is_large = x.shape[-1], x.size > x.device.target.processors * capacity
    most = _MOST_PER_KEPT if 4 * k > capacity else 8  # small groups do well while one cube sorts them
    return is_large and max(2 * k, capacity) < length < min(most * k, 1 << 31)


def narrowed(whole: Candidates, k: int, most_samples: int, best_of: BestOf) -> Candidates:
    x, batch = whole.x, whole.x.shape[:-1]
    step = max(_SAMPLED, cj.div_ceil(whole.most, most_samples)) | 1  # data seldom has an odd period
    sample, expected = x[..., ::step], k / step
    rank = min(math.ceil(expected + _DEVIATIONS * math.sqrt(expected)), sample.shape[-1])
    thresholds = best_of(sample, rank)[..., -1]
    passed = x.device.empty((*batch, 2 * min(rank * step, whole.most // 2)), cj.i32)
    sieved = _Sieved(x, whole.packing, whole.most, passed, x.device.zeros(batch, cj.i32), k)
    grid = cj.div_ceil(whole.most, _UNITS * _SHARE), math.prod(batch)
    _sieve[grid, _UNITS](whole, thresholds, step, passed, sieved.counts)
    return sieved


@cj.kernel(checked=False)
def _sieve(whole: Candidates, thresholds: cj.Tensor, step: int, passed: cj.Tensor, counts: cj.Tensor) -> None:
    row, lane = whole.row(cj.CUBE_POS_Y), cj.UNIT_POS_PLANE
    threshold = whole.entry(row, cj.index(thresholds[row]) * step)
    first = cj.CUBE_POS_X * (cj.CUBE_DIM * _SHARE) + cj.PLANE_POS * (cj.PLANE_DIM * _SHARE) + lane
    indices = [first + n * cj.PLANE_DIM for n in cj.unroll(range(_SHARE))]
    flags = [~is_before(threshold, whole.entry(row, index)) & (index < whole.most) for index in indices]
    own = sum(map(cj.i32, flags))
    through, start = cj.plane.inclusive_sum(own), cj.i32(0)
    if lane == cj.PLANE_DIM - 1:
        start = cj.atomic.add(counts, row, through)
    place = cj.plane.broadcast(start, cj.PLANE_DIM - 1) + through - own
    for index, flag in zip(indices, flags, strict=True):
        if flag & (place < passed.shape[-1]):
            passed[*row, place] = index
        place += cj.i32(flag)
