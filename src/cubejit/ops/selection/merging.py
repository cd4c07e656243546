"""A merge sort that keeps only the first `k` of every run: within cubes, and then across them."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import cubejit as cj
from cubejit.ops.parts.sizes import power_above, power_below
from cubejit.ops.selection import runs
from cubejit.ops.selection.entries import Candidates, Entry, Packing, Results

_SHARE = 8  # the entries that a unit has at a time; twice as many are slower to start, and search less
_LONG_RUN = 64
_UNITS = 128
_MOST_BYTES = 64 << 10  # that a cube sorts, so that a processor has room for several


def capacity(target: cj.Target, packing: Packing) -> int:
    """The most entries that one cube sorts."""
    nbytes = min(_MOST_BYTES, target.shared_bytes * _SHARE // (_SHARE + 1))
    return power_below(min(target.max_cube_units * _SHARE, nbytes // packing.nbytes))


def sort_best(candidates: Candidates, results: Results) -> None:
    device, packing, k = candidates.x.device, candidates.packing, results.indices.shape[-1]
    rows, most = results.indices.size // k, capacity(device.target, packing)
    is_busy = rows * candidates.most >= device.target.processors * most
    share = _SHARE << (is_busy and k >= _LONG_RUN)
    usual = min(_UNITS, most // share)
    covered = min(candidates.most, max(candidates.likely, usual * share), most)
    team = power_above(cj.div_ceil(covered, share))
    units = max(team, device.target.plane_dim if rows * team <= usual else usual)

    # At each level, every row has so many runs of this length. The last level's are the results.
    first, longest = cj.div_ceil(candidates.most, team * share), cj.div_ceil(k, share) * share
    levels = range((first - 1).bit_length() + 1)
    counts = [cj.div_ceil(first, 1 << level) for level in levels]
    lengths = [min(longest, team * share << level) for level in levels]
    room = rows, max(map(operator.mul, counts, lengths))
    spare = [_Runs([device.empty(room, packing.word) for _ in range(packing.words)]) for _ in levels[1:3]]
    sinks = [*(spare[level % 2] for level in levels[:-1]), results]

    _sort_in_cubes[(cj.div_ceil(rows * team, units), first), units](
        candidates, sinks[0], rows, team.bit_length() - 1, longest, share
    )
    for before, level in itertools.pairwise(levels):
        _merge_runs[(cj.div_ceil(lengths[level], usual * share), counts[level], rows), usual](
            candidates,
            sinks[before],
            sinks[level],
            team * share << before,
            lengths[before],
            lengths[level],
            share,
        )


@cj.struct(frozen=True)
class _Runs:
    """In global memory. Each row has runs of one length, which end in the worst entry if they are short."""

    words: list[Any]

    def put(self, row: Any, place: Any, entry: Entry) -> None:
        for array, word in zip(self.words, entry, strict=True):
            array[row, place] = word

    def get(self, row: Any, place: Any) -> Entry:
        return tuple(array[row, place] for array in self.words)


@cj.struct(init=False)
class _Tile:
    """A share of entries for each unit, in shared memory. A gap after each spreads them over the banks."""

    words: list[Any]
    share: cj.Const[int]

    def __init__(self, like: Sequence[Any], share: int) -> None:
        self.words, self.share = [cj.shared(cj.CUBE_DIM * (share + 1), word.dtype) for word in like], share

    def get(self, place: Any) -> Entry:
        return tuple(array[self._padded(place)] for array in self.words)

    def put(self, place: Any, entry: Entry) -> None:
        for array, word in zip(self.words, entry, strict=True):
            array[self._padded(place)] = word

    def put_share(self, entries: list[Entry]) -> None:
        for n, entry in enumerate(entries):
            for array, word in zip(self.words, entry, strict=True):
                array[cj.UNIT_POS * (self.share + 1) + n] = word

    def _padded(self, place: Any) -> Any:
        return cj.i32(place) + (cj.i32(place) >> self.share.bit_length() - 1)


@cj.kernel(checked=False)
def _sort_in_cubes(
    candidates: Candidates, sink: Any, rows: int, levels: int, longest: int, share: cj.Const[int]
) -> None:
    """`2**levels` units sort a row, or the part of it that the grid's y says."""
    unit, levels, longest = cj.i32(cj.UNIT_POS), cj.i32(levels), cj.i32(longest)
    team, teams = 1 << levels, cj.i32(cj.CUBE_DIM) >> levels
    top = cj.CUBE_POS_X * cj.index(teams)
    row = candidates.row(cj.min(top + cj.index(unit >> levels), rows - 1))
    first = cj.CUBE_POS_Y * (cj.CUBE_DIM * share) + cj.index(unit & team - 1)
    cj.wait_for_previous()
    if cj.CUBE_POS_Y * (cj.CUBE_DIM * share) >= candidates.count(candidates.row(top)):
        return
    own = runs.in_order([candidates.entry(row, first + n * cj.index(team)) for n in cj.unroll(range(share))])
    cj.allow_next()
    tile, length = _Tile(own[0], share), cj.i32(share)
    tile.put_share(own)
    for level in range(levels):
        merged = cj.min(2 * length, longest)
        pair, start = map(cj.i32, divmod(cj.u32(unit * share), cj.u32(merged)))
        is_busy = pair < cj.CUBE_DIM >> level + 1
        cj.sync_cube()
        if is_busy:
            own[:] = runs.merged(tile.get, 2 * pair * length, (length, length), start, share)
        cj.sync_cube()
        if is_busy:
            tile.put_share(own)
        length = merged
    cj.sync_cube()
    for place in range(unit, teams * length, cj.CUBE_DIM):
        run, along = map(cj.index, divmod(cj.u32(place), cj.u32(length)))
        if top + run < rows:
            sink.put(top + run, cj.CUBE_POS_Y * cj.index(length) + along, tile.get(place))


@cj.kernel(checked=False)
def _merge_runs(
    candidates: Candidates,
    source: _Runs,
    sink: Any,
    span: int,
    length: int,
    merged: int,
    share: cj.Const[int],
) -> None:
    """A cube makes one tile of the run that two give. The grid has tiles, pairs of runs and rows.

    A run has the best `length` of `span` candidates.
    """
    unit, pair, row, size = cj.UNIT_POS, cj.CUBE_POS_Y, cj.CUBE_POS_Z, cj.CUBE_DIM * share
    cj.wait_for_previous()
    if (left := candidates.count(candidates.row(row)) - 2 * pair * span) <= 0:
        return
    a, b_length = 2 * pair * length, cj.select(left > span, length, 0)
    start, stop = (cj.min((cj.CUBE_POS_X + n) * size, length + b_length) for n in (0, 1))
    cut = runs.cut(lambda at: source.get(row, at), a, length, b_length, cj.select(unit & 1, stop, start))
    cj.allow_next()
    before, total = cj.plane.broadcast(cut, 0), stop - start
    from_a = cj.plane.broadcast(cut, 1) - before
    tile, places = _Tile(source.words, share), [unit + n for n in cj.unroll(range(0, size, cj.CUBE_DIM))]
    for place in places:
        first = cj.select(place < from_a, before, length + start - before - from_a)
        tile.put(place, source.get(row, a + cj.select(place < total, first + place, 0)))
    cj.sync_cube()
    own = runs.merged(tile.get, 0, (cj.i32(from_a), cj.i32(total - from_a)), cj.i32(unit * share), share)
    cj.sync_cube()
    tile.put_share(own)
    cj.sync_cube()
    for place in range(unit, cj.min(size, merged - cj.CUBE_POS_X * size), cj.CUBE_DIM):
        sink.put(row, pair * merged + cj.CUBE_POS_X * size + place, tile.get(place))
