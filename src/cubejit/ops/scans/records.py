"""How a tile learns the total of the tiles before it, in an order that timing cannot change.

Each tile publishes its own total at level 0. The last of every `radix` tiles also publishes their total at
level 1, and so on. A tile then combines fewer than `radix` records from each level, as the digits of its
number say. No record waits for another of its level, so there is no chain of waits.
"""

import functools
from typing import Any

import cubejit as cj
from cubejit.ops.parts.teams import State, chosen
from cubejit.ops.scans.problem import Operator

_READY = 1 << 32  # beside each 32 bits of a record, so that no fence is needed


def across_lanes(operator: Operator, state: State, reach: Any, count: int, spacing: int = 1) -> State:
    """Combines each of `count` lanes, `spacing` apart, with the `reach` lanes before it."""
    for level in range(count.bit_length() - 1):
        state = operator(shuffled_up(state, spacing << level), state, reach >= 1 << level)
    return state


def shuffled_up(state: State, distance: int) -> State:
    return tuple(cj.plane.shuffle_up(part, distance) for part in state)


def shuffled(state: State, lane: Any) -> State:
    return tuple(cj.plane.shuffle(part, lane) for part in state)


@cj.struct(frozen=True)
class Records:
    """A team of `radix` neighbouring lanes works on each column, or on a few.

    Where cubes may not wait for each other, there is a launch for each level, which `stage` counts, and
    a last one that writes the results.
    """

    words: Any  # (record, column and word)
    starts: tuple[int, ...]  # each level's first record
    radix: cj.Const[int]
    stage: Any  # None if there is one launch

    @property
    def bits(self) -> int:
        return self.radix.bit_length() - 1

    def before(
        self, operator: Operator, own: State, tile: Any, first_tile: Any, is_open: Any, place: Any
    ) -> State:
        """For the team's last lane: the total from `first_tile` up to this one, if there are any.

        That lane has this tile's total in `own`. It continues the earlier tiles' if `is_open`.
        """
        rank, levels = cj.UNIT_POS % self.radix, len(self.starts)
        self._publish(0, tile, own, rank == self.radix - 1, place)
        counts = [self._count(level, tile, first_tile) for level in cj.unroll(range(levels))]
        reaches = [count - self.radix + rank for count in counts]
        rows = [
            start + (tile >> level * self.bits) - self.radix + rank for level, start in enumerate(self.starts)
        ]
        size = len(_to_words(own))
        tries = [self._try(row, place, size, reach >= 0) for row, reach in zip(rows, reaches, strict=True)]
        total, has_total = own, False
        for level, words in enumerate(tries):
            if self.stage is None:
                while functools.reduce(lambda a, b: a & b, words) < _READY:
                    words = self._try(rows[level], place, size, True)
            part = across_lanes(operator, _from_words(words, own), reaches[level], self.radix)
            total = chosen(counts[level] > 0, chosen(has_total, operator(part, total), part), total)
            has_total = has_total | (counts[level] > 0)
            if level + 1 < levels:
                is_last = (rank == self.radix - 1) & ((tile + 1) % self.radix ** (level + 1) == 0)
                self._publish(level + 1, tile, operator(total, own, has_total & is_open), is_last, place)
        return total

    def _count(self, level: int, tile: Any, first_tile: Any) -> Any:
        """How many records of a level the tile needs."""
        number = tile >> level * self.bits
        count = number - (first_tile >> level * self.bits)
        count = cj.min(count, number % self.radix) if level + 1 < len(self.starts) else count
        return count if self.stage is None else cj.select(level < self.stage, count, 0)

    def _publish(self, level: int, tile: Any, state: State, where: Any, place: Any) -> None:
        row, words = self.starts[level] + (tile >> level * self.bits), _to_words(state)
        if where and (self.stage is None or self.stage == level):
            for k, word in enumerate(words):
                if self.stage is None:
                    cj.atomic.store(self.words, (row, place * len(words) + k), cj.u64(word) | _READY)
                else:
                    self.words[row, place * len(words) + k] = word

    def _try(self, row: Any, place: Any, size: int, where: Any) -> list[Any]:
        places = [(row, place * size + k) for k in cj.unroll(range(size))]
        if self.stage is not None:
            return [self.words[at] if where else cj.u32(0) for at in places]
        return [cj.atomic.load(self.words, at) if where else cj.u64(_READY) for at in places]


def _to_words(state: State) -> list[Any]:
    parts = [cj.reinterpret(part if part.dtype.size >= 4 else cj.i32(part), cj.u32) for part in state]
    return [word for part in parts for word in (part if isinstance(part, cj.Vector) else [part])]


def _from_words(words: list[Any], model: State) -> State:
    remaining = (cj.u32(word) for word in words)

    def part(dtype: cj.DType) -> Any:
        if dtype.size < 4:
            return cj.cast(next(remaining), dtype)
        return cj.reinterpret(
            cj.vector(next(remaining), next(remaining)) if dtype.size > 4 else next(remaining), dtype
        )

    return tuple(part(each.dtype) for each in model)
