"""Which cube takes which queries and keys."""

from typing import Any, NamedTuple

import cubejit as cj
from cubejit.ops.attending.problem import Problem
from cubejit.ops.attending.softmax import keys_seen
from cubejit.ops.errors import ShapeError

_MOST_TASKS = 2**31 - 2**16


class Task(NamedTuple):
    """A tile of queries from `top` on, against the keys from `first` to `last`."""

    batch: tuple[Any, ...]
    top: Any
    first: Any
    last: Any
    place: tuple[Any, ...]  # the batch in the job's `out`


@cj.struct(frozen=True)
class Schedule:
    """Numbers a problem's tasks so that neighbours read the same keys. Make it with `of`.

    Causal tasks differ in length. Most are dealt in pairs of a long and a short one, and the rest from the
    longest down, back and forth over the cubes, which so end together.
    """

    batch: tuple[cj.FastDivmod, ...]  # the sizes of all its axes but the first
    tiles: cj.FastDivmod  # of queries
    # Only if the keys are split. Tasks then count batches first, since neighbouring heads share cache lines.
    batches: Any
    keys_each: Any
    keys: Any
    count: Any
    takers: Any  # cubes
    paired_rounds: Any
    first_sorted: Any  # a task's number
    sorted_batches: cj.FastDivmod
    height: cj.Const[int]  # of a cube's tile
    causal: cj.Const[bool]

    @staticmethod
    def of(problem: Problem, tile: tuple[int, int], splits: int, resident: int, stays: bool) -> "Schedule":
        """For tiles of queries x keys, on so many cubes at once. Unless a cube `stays`, it has one task."""
        tiles = cj.div_ceil(problem.queries, tile[0])
        keys_each = cj.div_ceil(problem.keys, tile[1] * (1 if problem.causal else splits)) * tile[1]
        splits = cj.div_ceil(problem.keys, keys_each)
        count = problem.batches * tiles * splits
        if count >= _MOST_TASKS:
            raise ShapeError(
                f"attention: a result of shape {problem.out.shape} is too large; compute it in parts"
            )
        takers = min(count, resident)
        paired_rounds = 2 * max(0, count // (2 * takers) - 1)
        paired_batches = cj.div_ceil(paired_rounds * takers, tiles * splits)
        return Schedule(
            batch=tuple(map(cj.FastDivmod, problem.batch[1:])),
            tiles=cj.FastDivmod(tiles),
            batches=cj.FastDivmod(problem.batches) if splits > 1 else None,
            keys_each=cj.i32(keys_each),
            keys=cj.i32(problem.keys),
            count=cj.i32(count),
            takers=cj.i32(takers if stays else count),
            paired_rounds=cj.i32(paired_rounds if stays else 0),
            first_sorted=cj.i32(paired_batches * tiles),
            sorted_batches=cj.FastDivmod(max(1, problem.batches - paired_batches)),
            height=tile[0],
            causal=problem.causal,
        )

    def rounds(self) -> Any:
        """This cube's, for a `for` statement."""
        last = cj.i32(cj.u32(self.count - 1) // cj.u32(self.takers))
        return range(last + cj.i32(self._number(last) < self.count))

    def __getitem__(self, round: Any) -> Task:
        number = cj.u32(self._number(cj.i32(round)))
        place, tile = divmod(number, self.tiles)
        if self.causal:
            longest = self.tiles.divisor - 1
            tile = cj.select(place & 1, longest - tile, tile)  # so that middle ones, if any, pair up too
            tile = cj.select(tile & 1, tile >> 1, longest - (tile >> 1))
            if number >= self.first_sorted:
                rank, batch = divmod(number - cj.u32(self.first_sorted), self.sorted_batches)
                place, tile = cj.u32(self.first_sorted) // self.tiles + batch, longest - rank
        split, flat = (0, place) if self.batches is None else divmod(place, self.batches)
        batch = []
        for size in self.batch[::-1]:
            flat, along = divmod(flat, size)
            batch.append(cj.i32(along))
        position = cj.i32(flat), *batch[::-1]
        top, first = cj.i32(tile) * self.height, cj.i32(split) * self.keys_each
        seen = keys_seen(top + self.height - 1, self.keys, self.causal)
        return Task(
            position,
            top,
            first,
            first + cj.min(self.keys_each, seen - first),
            position if self.batches is None else (cj.i32(place),),
        )

    def _number(self, round: Any) -> Any:
        taker = cj.i32(cj.CUBE_POS)
        if not self.causal:
            return round * self.takers + taker
        in_pairs = (round & ~1) * self.takers + 2 * taker + (round & 1)
        in_turn = round * self.takers + cj.select(round & 1, self.takers - 1 - taker, taker)
        return cj.select(round < self.paired_rounds, in_pairs, in_turn)


def splits_to_fill(problem: Problem, height: int, resident: int, least_keys: int) -> int:
    """Into how many parts to cut the keys, so that tiles of `height` queries keep all cubes busy."""
    tasks = problem.batches * cj.div_ceil(problem.queries, height)
    # A part's result takes no more memory than its keys and values do.
    most = problem.keys // max(least_keys, 2 * problem.queries)
    if problem.causal or most < 2:
        return 1

    def cost(splits: int) -> float:
        """In keys, of the busiest cube."""
        rounds: int = cj.div_ceil(tasks * splits, resident)
        return rounds * (problem.keys / splits + least_keys) + least_keys * (splits > 1)

    return min((max(1, min(most, rounds * resident // tasks)) for rounds in range(5)), key=cost)


def steps(problem: Problem, tile: tuple[int, int], splits: int) -> tuple[float, float]:
    """About how many blocks of keys the longest task has, and the busiest processor."""
    tasks, processors = (
        problem.batches * cj.div_ceil(problem.queries, tile[0]) * splits,
        problem.target.processors,
    )
    longest = cj.div_ceil(problem.keys, tile[1] * splits) + 0.7  # with its writing
    if not problem.causal:
        return longest, longest * cj.div_ceil(tasks, processors)
    mean = longest - max(0, problem.keys - tile[0]) / tile[1] * problem.keys / problem.queries / 2
    return longest, max(longest, mean * (tasks / processors + 0.3))
