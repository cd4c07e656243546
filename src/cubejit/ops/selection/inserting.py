"""For a few of a short row: one unit walks along it, and keeps the best in order in its registers."""

import cubejit as cj
from cubejit.ops.selection import runs
from cubejit.ops.selection.entries import Candidates, Results, is_before, or_worst

_MOST_KEPT = 8
_LONGEST_ROW = 256
_BUSY = 512  # units on each of a GPU's processors


def suits(x: cj.Array, k: int) -> bool:
    """A GPU needs many rows, which lie side by side in memory."""
    target, length = x.device.target, x.shape[-1]
    is_coalesced = any(abs(step) == 1 for step in x.steps[:-1])
    is_quick = target.vector_bytes > 0 or (is_coalesced and x.size >= length * _BUSY * target.processors)
    return k <= _MOST_KEPT and length <= _LONGEST_ROW and is_quick


def keep_best(candidates: Candidates, results: Results) -> None:
    k = results.indices.shape[-1]
    _insert.over(results.indices.size // k)(candidates, results, k)


@cj.kernel(checked=False)
def _insert(candidates: Candidates, results: Results, k: cj.Const[int]) -> None:
    row = candidates.row(cj.ABSOLUTE_POS)
    first = candidates.entry(row, 0)
    best = [or_worst(n == 0, first) for n in cj.unroll(range(k))]
    for place in range(1, candidates.most):
        entry = candidates.entry(row, place)
        if is_before(entry, best[-1]):
            for n in cj.unroll(range(k)):
                best[n], entry = runs.in_order([best[n], entry])
    for n, entry in enumerate(best):
        results.put(cj.ABSOLUTE_POS, n, entry)
