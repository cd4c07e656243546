"""How kernels read a quantised tensor: in runs along its packed axis, which is the last here."""

import math
from typing import Any, NamedTuple

import cubejit as cj
from cubejit.ops.quantization.formats import Format

WHOLE = -1  # a block's edge that spans its axis

Position = tuple[Any, ...]


class Run(NamedTuple):
    words: list[Any]
    scales: list[Any]  # for equal shares of it


def blocks_of(position: Position, block: tuple[int, ...]) -> Position:
    return tuple(0 if edge == WHOLE else at // edge for at, edge in zip(position, block, strict=True))


def shared_length(block: tuple[int, ...], run: int) -> int:
    """How many neighbours in a run are sure to have the same scale."""
    return run if block[-1] == WHOLE else math.gcd(run, block[-1])


@cj.struct(frozen=True)
class Scales:
    array: Any
    overall: Any  # the tensor's scale, or None
    block: cj.Const[tuple[int, ...]]

    def whole(self, scale: Any) -> Any:
        """A block's scale times the tensor's."""
        return cj.f32(scale) if self.overall is None else cj.f32(scale) * self.overall[()]

    def at(self, blocks: Position, checked: bool) -> Any:
        return self.whole(self.array.read_checked(blocks) if checked else self.array.unchecked[blocks])

    def of_run(self, row: Position, index: Any, run: int, checked: bool) -> list[Any]:
        """One for each `shared_length` elements of the `index`-th run of a row."""
        outer, edge, shared = blocks_of(row, self.block[:-1]), self.block[-1], shared_length(self.block, run)
        count = run // shared
        along = [0 if edge == WHOLE else (index * count + n) // (edge // shared) for n in range(count)]
        return [self.at((*outer, at), checked) for at in along]


@cj.struct(frozen=True)
class Rows:
    """Run `index` of a row has the elements from `index * run` on. A checked read gives 0 past the end."""

    packed: Any  # vectors of any integers, or of bytes of any type, that a run has a whole number of
    scales: Scales
    table: Any
    format: cj.Const[Format]
    run: cj.Const[int]  # it fills whole bytes, or is a part of one

    def words(self, row: Position, index: Any, checked: bool) -> list[Any]:
        """The codes of a run, from the lowest bits of the first u32 on."""
        packed, form = self.packed, self.format
        if self.run < form.per_byte:
            index, part = divmod(index, form.per_byte // self.run)
        count = max(1, self.run * form.bits // (packed.vector_size * packed.dtype.bits))
        places = [(*row, index * count + n) for n in range(count)]
        vectors = [packed.read_checked(place) if checked else packed.unchecked[place] for place in places]
        pieces = [piece for vector in vectors for piece in vector]
        if packed.dtype.size == 1:
            pieces = [cj.reinterpret(piece, cj.u8) for piece in pieces]
        if self.run < form.per_byte:
            return [cj.u32(pieces[0]) >> cj.u32(part) * (self.run * form.bits)]
        each = 4 // packed.dtype.size
        groups = [pieces[first : first + each] for first in cj.unroll(range(0, len(pieces), each))]
        return [
            sum(cj.u32(piece) << n * packed.dtype.bits for n, piece in enumerate(group)) for group in groups
        ]

    def number(self, word: Any, place: int) -> Any:
        """What a code stands for before it is scaled."""
        if self.table is None:
            return self.format.decode(word, place)
        return cj.f32(self.table.unchecked[self.format.code(word, place)])

    def load(self, row: Position, index: Any, checked: bool) -> Run:
        return Run(self.words(row, index, checked), self.scales.of_run(row, index, self.run, checked))

    def value(self, run: Run, place: int) -> Any:
        """An element, in f32."""
        word, within = divmod(place, self.format.per_word)
        return self.number(run.words[word], within) * run.scales[place * len(run.scales) // self.run]

    def values(self, row: Position, index: Any, checked: bool) -> list[Any]:
        run = self.load(row, index, checked)
        return [self.value(run, place) for place in range(self.run)]


def in_vectors(values: cj.Array, run_bytes: int) -> Any:
    """Packed bytes, as the widest vectors that divide both a run and the rows."""
    outer = [stride for size, stride in zip(values.shape[:-1], values.strides, strict=False) if size > 1]
    width = math.gcd(16, run_bytes, values.alignment, values.shape[-1], *outer)
    if values.strides[-1] != 1 or width == 1:
        return cj.vectorized(values.view(cj.u8), 1)
    return cj.vectorized(values.view(cj.u32 if width > 2 else cj.u16), max(1, width // 4))
