"""Which way narrows a row down before it is sorted."""

import cubejit as cj
from cubejit.ops.axes import merged
from cubejit.ops.selection import groups, inserting, merging, sieving
from cubejit.ops.selection.entries import Candidates, Packing, Results


def select(x: cj.Array, is_largest: bool, *results: cj.Array) -> None:
    """Along the last axis. `results` are the indices, and perhaps the values. Nothing is empty."""
    x, indices, *values = merged([x, *results], 0, -1)
    length, k, target = x.shape[-1], indices.shape[-1], x.device.target
    packing = Packing.tightest(x.dtype, length, is_largest)
    candidates, capacity = Candidates(x, packing, length), merging.capacity(target, packing)

    def best_of(fewer: cj.Array, count: int) -> cj.Array:
        found = x.device.empty((*x.shape[:-1], count), cj.i64)
        select(fewer, is_largest, found)
        return found

    finish = merging.sort_best
    if inserting.suits(x, k):
        finish = inserting.keep_best
    elif sieving.suits(x, k, capacity):
        candidates = sieving.narrowed(candidates, k, capacity, best_of)
    elif bits := groups.group_bits(x, k, capacity):
        candidates = groups.narrowed(candidates, k, bits, best_of)
    finish(candidates, Results(x, packing, indices, *values))
