"""An entry stands for an element and its index. No two of a row are equal, and the better is the lesser."""

from typing import Any

import cubejit as cj
from cubejit.ops.parts.scheduler import unravel
from cubejit.ops.parts.teams import State
from cubejit.ops.reductions.operators import widened

Entry = State  # one u64 if both fit it, or else the element's and the index's


@cj.struct(frozen=True)
class Candidates:
    """Of each row of `x`: the elements of some groups, and then those from `tail` on."""

    x: Any
    count: int
    groups: Any  # their numbers, for each row; None for no groups
    group_bits: int
    tail: int
    is_largest: cj.Const[bool]
    words: cj.Const[int]  # of an entry

    def row(self, number: Any) -> tuple[Any, ...]:
        return unravel(number, self.x.shape[:-1])

    def entry(self, row: tuple[Any, ...], place: Any) -> Entry:
        """Past the last candidate, it is `worst`."""
        index = cj.min(place, self.count - 1)
        if self.groups is not None:
            grouped, group = self.groups.shape[-1] << self.group_bits, index >> self.group_bits
            first = cj.index(self.groups[*row, cj.min(group, self.groups.shape[-1] - 1)])
            in_group = index + ((first - group) << self.group_bits)
            index = cj.select(index < grouped, in_group, index - grouped + self.tail)
        rank = _rank(self.x[*row, index])
        rank = cj.u64(~rank if self.is_largest else rank)
        entry = (rank << 32 | cj.u64(cj.u32(index)),) if self.words == 1 else (rank, cj.u64(index))
        return or_worst(place < self.count, entry)


@cj.struct(frozen=True)
class Results:
    x: Any
    values: Any  # None if only the indices are wanted
    indices: Any

    def put(self, row: Any, place: Any, entry: Entry) -> None:
        at = unravel(row, self.x.shape[:-1])
        index = cj.index(cj.u32(entry[0]) if len(entry) == 1 else entry[1])
        if place < self.indices.shape[-1]:
            self.indices[*at, place] = index
            if self.values is not None:
                self.values[*at, place] = cj.cast(self.x[*at, index], self.values.dtype)


def worst(words: int) -> Entry:
    return (cj.u64(cj.u64.limits[1]),) * words


def or_worst(exists: Any, entry: Entry) -> Entry:
    return either(exists, entry, worst(len(entry)))


def either(condition: Any, a: Entry, b: Entry) -> Entry:
    return tuple(cj.select(condition, x, y) for x, y in zip(a, b, strict=True))


def is_before(a: Entry, b: Entry) -> Any:
    return a[0] < b[0] if len(a) == 1 else (a[0] < b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))


def _rank(element: Any) -> Any:
    """An unsigned integer in the elements' order, where the zeros are equal and so are the NaNs, on top."""
    element = cj.cast(element, widened(element.dtype))
    dtype = element.dtype
    unsigned = cj.u32 if dtype.size == 4 else cj.u64
    bits, sign = cj.reinterpret(element, unsigned), unsigned(1 << dtype.bits - 1)
    if not dtype.is_float:
        return bits if dtype is unsigned else bits ^ sign
    return cj.select(cj.isnan(element), ~unsigned(0), cj.select(bits < sign, bits + sign, unsigned(0) - bits))
