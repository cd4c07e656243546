"""What one unit does in a merge sort. `get` gives the entry at a place; one run follows the other there."""

from collections.abc import Callable
from typing import Any

import cubejit as cj
from cubejit.ops.parts.teams import chosen
from cubejit.ops.selection.entries import Entry, is_before, or_worst


@cj.func
def cut(get: Callable[[Any], Entry], a: Any, a_length: Any, b_length: Any, count: Any) -> Any:
    """How many of the best `count` of two runs are from the first, which begins at `a`."""
    low, high = cj.max(count - b_length, 0), cj.min(count, a_length)
    while low < high:
        middle = (low + high) >> 1
        is_too_many = is_before(get(a + a_length + count - 1 - middle), get(a + middle))
        low, high = cj.select(is_too_many, low, middle + 1), cj.select(is_too_many, middle, high)
    return high


def merged(
    get: Callable[[Any], Entry], a: Any, lengths: tuple[Any, Any], start: Any, count: int
) -> list[Entry]:
    """`count` entries, from `start`, of the two runs merged. Past their end, they are the worst."""
    b, end, taken = a + lengths[0], a + lengths[0] + lengths[1], cut(get, a, *lengths, start)

    def within(place: Any, limit: Any) -> Entry:
        return or_worst(place < limit, get(cj.select(place < limit, place, a)))

    i, j, entries = a + taken, b + start - taken, []
    from_a, from_b = within(i, b), within(j, end)
    for _ in range(count):
        takes_b = is_before(from_b, from_a)
        entries.append(chosen(takes_b, from_b, from_a))
        place = cj.select(takes_b, j, i) + 1
        following = within(place, cj.select(takes_b, end, b))
        i, j = cj.select(takes_b, i, place), cj.select(takes_b, place, j)
        from_a, from_b = chosen(takes_b, from_a, following), chosen(takes_b, following, from_b)
    return entries


def in_order(entries: list[Entry]) -> list[Entry]:
    """Batcher's odd-even network, for a power of two."""
    return _joined(in_order(entries[::2]), in_order(entries[1::2])) if len(entries) > 1 else entries


def _joined(a: list[Entry], b: list[Entry]) -> list[Entry]:
    if len(a) == 1:
        is_swapped = is_before(b[0], a[0])
        return [chosen(is_swapped, b[0], a[0]), chosen(is_swapped, a[0], b[0])]
    even, odd = _joined(a[::2], b[::2]), _joined(a[1::2], b[1::2])
    inner = (entry for x, y in zip(odd, even[1:], strict=False) for entry in _joined([x], [y]))
    return [even[0], *inner, odd[-1]]
