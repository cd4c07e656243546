"""An entry stands for an element and its index. No two of a row are equal, and the better is the lesser."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.parts.scheduler import unravel
from cubejit.ops.parts.teams import chosen
from cubejit.ops.reductions.operators import widened

Entry = tuple[Any, ...]  # of unsigned words
BestOf = Callable[[cj.Array, int], cj.Array]  # gives the indices of each row's best, in order


@dataclass(frozen=True)
class Packing:
    """The element's rank is in the high bits of the first word, and the index in the low bits of the last."""

    word: cj.DType
    words: int
    index_bits: int
    is_largest: bool

    @staticmethod
    def tightest(dtype: cj.DType, length: int, is_largest: bool) -> "Packing":
        for word in cj.u32, cj.u64:
            if (spare := word.bits - _ranked_as(dtype).bits) > 0 and length <= 1 << spare:
                return Packing(word, 1, spare, is_largest)
        return Packing(cj.u64, 2, cj.u64.bits, is_largest)

    @property
    def nbytes(self) -> int:
        return self.words * self.word.size

    def entry(self, element: Any, index: Any) -> Entry:
        rank = _rank(cj.cast(element, _ranked_as(element.dtype)))
        rank, index = self.word(~rank if self.is_largest else rank), self.word(index)
        return (rank << self.index_bits | index,) if self.words == 1 else (rank, index)

    def index(self, entry: Entry) -> Any:
        return cj.index(entry[-1] & (1 << self.index_bits) - 1)


@cj.struct(frozen=True)
class Candidates:
    """The elements of each row of `x` that are to be sorted: here, all of them."""

    x: Any
    packing: cj.Const[Packing]
    most: int

    @property
    def likely(self) -> int:
        """On the host: how many a row will probably not exceed."""
        return self.most

    def row(self, number: Any) -> tuple[Any, ...]:
        return unravel(number, self.x.shape[:-1])

    def count(self, row: tuple[Any, ...]) -> Any:
        return self.most

    def index(self, row: tuple[Any, ...], place: Any) -> Any:
        return place

    def entry(self, row: tuple[Any, ...], place: Any) -> Entry:
        count = self.count(row)
        index = self.index(row, cj.min(place, count - 1))
        return or_worst(place < count, self.packing.entry(self.x[*row, index], index))


@cj.struct(frozen=True)
class Results:
    x: Any
    packing: cj.Const[Packing]
    indices: Any
    values: Any = None

    def put(self, row: Any, place: Any, entry: Entry) -> None:
        at, index = unravel(row, self.x.shape[:-1]), self.packing.index(entry)
        if place < self.indices.shape[-1]:
            self.indices[*at, place] = index
            if self.values is not None:
                self.values[*at, place] = cj.cast(self.x[*at, index], self.values.dtype)


def or_worst(exists: Any, entry: Entry) -> Entry:
    return chosen(exists, entry, tuple(word.dtype.limits[1] for word in entry))


def is_before(a: Entry, b: Entry) -> Any:
    return a[0] < b[0] if len(a) == 1 else (a[0] < b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))


def _ranked_as(dtype: cj.DType) -> cj.DType:
    """A type that holds it, and is an integer or has IEEE's bits."""
    if dtype.size == 1 and not dtype.is_integer:
        return cj.bf16 if dtype.is_float else cj.u8
    return dtype if dtype.size < 4 else widened(dtype)


def _rank(element: Any) -> Any:
    """An unsigned integer in the elements' order, where the zeros are equal and so are the NaNs, on top."""
    dtype = element.dtype
    unsigned = {1: cj.u8, 2: cj.u16, 4: cj.u32, 8: cj.u64}[dtype.size]
    bits, sign = cj.reinterpret(element, unsigned), unsigned(1 << dtype.bits - 1)
    if not dtype.is_float:
        return bits if dtype is unsigned else bits ^ sign
    return cj.select(cj.isnan(element), ~unsigned(0), cj.select(bits < sign, bits + sign, unsigned(0) - bits))
