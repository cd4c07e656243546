"""A merge sort that keeps only the first `k` of every run: within cubes, and then across them."""

from typing import Any

import cubejit as cj
from cubejit.ops.selection.entries import Candidates, Entry, Results, either, is_before, or_worst

_SHARE = 8  # the entries that a unit has at a time
_UNITS = 128


def capacity(target: cj.Target, words: int) -> int:
    """The most entries that one cube sorts."""
    units = min(target.max_cube_units // words, target.shared_bytes // ((_SHARE + 1) * words * cj.u64.size))
    return _SHARE << units.bit_length() - 1


def sort_best(candidates: Candidates, results: Results) -> None:
    device, words, k = candidates.x.device, candidates.words, results.indices.shape[-1]
    rows, most = results.indices.size // k, capacity(device.target, words) // _SHARE
    team = 1 << (cj.div_ceil(candidates.count, _SHARE) - 1).bit_length()
    if team > most:
        team = most if rows * team < device.target.processors * most else min(most, 4 * _UNITS)
    fewest = device.target.plane_dim if rows * team <= _UNITS else min(most, _UNITS)
    units, runs = max(team, fewest), cj.div_ceil(candidates.count, team * _SHARE)
    longest = cj.div_ceil(k, _SHARE) * _SHARE
    lengths = [min(longest, team * _SHARE << level) for level in range((runs - 1).bit_length() + 1)]
    counts = [cj.div_ceil(runs, 1 << level) for level in range(len(lengths))]
    room = max(map(int.__mul__, lengths, counts))
    spare = [_Runs([device.empty((rows, room), cj.u64) for _ in range(words)]) for _ in lengths[1:3]]
    sinks = [*(spare[level % 2] for level in range(len(lengths) - 1)), results]

    cubes = cj.div_ceil(rows * team, units)
    _sort_in_cubes[(cubes, runs), units](candidates, sinks[0], rows, team.bit_length() - 1, longest)
    for level in range(1, len(lengths)):
        grid = rows, counts[level], lengths[level] // _SHARE
        _merge_runs.over(grid)(sinks[level - 1], sinks[level], counts[level - 1], *lengths[level - 1 :][:2])


@cj.struct(frozen=True)
class _Runs:
    """In global memory. Each row has runs of one length, which end in the worst entry if they are short."""

    words: list[Any]

    def put(self, row: Any, place: Any, entry: Entry) -> None:
        for array, word in zip(self.words, entry, strict=True):
            array[row, place] = word

    def get(self, row: Any, place: Any) -> Entry:
        return tuple(array[row, place] for array in self.words)


@cj.kernel(checked=False)
def _sort_in_cubes(candidates: Candidates, sink: Any, rows: int, levels: int, longest: int) -> None:
    """`2**levels` units sort a row, or the part of it that the grid's y says."""
    unit, levels, longest = cj.i32(cj.UNIT_POS), cj.i32(levels), cj.i32(longest)
    team, teams = 1 << levels, cj.i32(cj.CUBE_DIM) >> levels
    top = cj.CUBE_POS_X * cj.index(teams)
    row = candidates.row(cj.min(top + cj.index(unit >> levels), rows - 1))
    first = cj.CUBE_POS_Y * (cj.CUBE_DIM * _SHARE) + cj.index(unit & team - 1)
    cj.wait_for_previous()
    own = _sorted([candidates.entry(row, first + n * cj.index(team)) for n in cj.unroll(range(_SHARE))])
    cj.allow_next()

    # A gap after each share spreads the units over the banks.
    kept = [cj.shared(cj.CUBE_DIM * (_SHARE + 1), cj.u64) for _ in own[0]]

    def get(place: Any) -> Entry:
        return tuple(array[place + (place >> 3)] for array in kept)

    def put() -> None:
        for n, entry in enumerate(own):
            for array, word in zip(kept, entry, strict=True):
                array[unit * (_SHARE + 1) + n] = word

    put()
    length = cj.i32(_SHARE)
    for level in range(levels):
        merged = cj.min(2 * length, longest)
        pair, start = map(cj.i32, divmod(cj.u32(unit * _SHARE), cj.u32(merged)))
        is_busy = pair < cj.CUBE_DIM >> level + 1
        cj.sync_cube()
        if is_busy:
            own[:] = _merged(get, 2 * pair * length, length, length, start)
        cj.sync_cube()
        if is_busy:
            put()
        length = merged
    cj.sync_cube()
    for place in range(unit, teams * length, cj.CUBE_DIM):
        run, along = map(cj.index, divmod(cj.u32(place), cj.u32(length)))
        if top + run < rows:
            sink.put(top + run, cj.CUBE_POS_Y * cj.index(length) + along, get(place))


@cj.kernel(checked=False)
def _merge_runs(source: _Runs, sink: Any, count: int, length: int, merged: int) -> None:
    row, pair, share = cj.position()
    second, start = cj.select(2 * pair + 1 < count, length, 0), share * _SHARE
    entries = _merged(lambda place: source.get(row, place), 2 * pair * length, length, second, start)
    for n, entry in enumerate(entries):
        sink.put(row, pair * merged + start + n, entry)


@cj.func
def _merged(get: Any, a: Any, a_length: Any, b_length: Any, start: Any) -> list[Entry]:
    """A unit's share, from `start`, of two runs merged. One begins at `a`, and the other follows it."""
    b, end = a + a_length, a + a_length + b_length
    low, high = cj.max(start - b_length, 0), cj.min(start, a_length)
    while low < high:  # how many of those before `start` come from the first run
        middle = (low + high) >> 1
        is_too_many = is_before(get(b + start - 1 - middle), get(a + middle))
        low, high = cj.select(is_too_many, low, middle + 1), cj.select(is_too_many, middle, high)

    def within(place: Any, limit: Any) -> Entry:
        return or_worst(place < limit, get(cj.min(place, limit - 1)))

    i, j, entries = a + low, b + start - high, []
    from_a, from_b = within(i, b), within(j, end)
    for _ in cj.unroll(range(_SHARE)):
        takes_b = is_before(from_b, from_a)
        entries.append(either(takes_b, from_b, from_a))
        place = cj.select(takes_b, j, i) + 1
        following = within(place, cj.select(takes_b, end, b))
        i, j = cj.select(takes_b, i, place), cj.select(takes_b, place, j)
        from_a, from_b = either(takes_b, from_a, following), either(takes_b, following, from_b)
    return entries


def _sorted(entries: list[Entry]) -> list[Entry]:
    """Batcher's odd-even network, for a power of two."""
    return _joined(_sorted(entries[::2]), _sorted(entries[1::2])) if len(entries) > 1 else entries


def _joined(a: list[Entry], b: list[Entry]) -> list[Entry]:
    if len(a) == 1:
        is_swapped = is_before(b[0], a[0])
        return [either(is_swapped, b[0], a[0]), either(is_swapped, a[0], b[0])]
    even, odd = _joined(a[::2], b[::2]), _joined(a[1::2], b[1::2])
    inner = (entry for x, y in zip(odd, even[1:], strict=False) for entry in _joined([x], [y]))
    return [even[0], *inner, odd[-1]]
