"""In a kernel: what one unit does with its share of a row."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.parts.teams import Combine, State

Change = Callable[[Any], Any]
Operator = Callable[[Any, Any], Any]


@cj.struct(frozen=True)
class Job:
    """The arrays of a `Problem`, in any form."""

    inputs: tuple[Any, ...]
    weights: tuple[Any, ...]
    out: Any
    kept: tuple[Any, ...]


def job_of(source: Any, of_elements: Change = lambda x: x, of_rows: Change = lambda x: x) -> Job:
    """The arrays of a problem or a job, each passed through one of the two functions."""

    def each(function: Change, arrays: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(None if x is None else function(x) for x in arrays)

    inputs, weights, (out,) = (each(of_elements, x) for x in (source.inputs, source.weights, [source.out]))
    return Job(inputs, weights, out, each(of_rows, source.kept))


@cj.struct(frozen=True)
class Cut:
    """A row in nearly equal pieces of whole grains. The first `longer` have one grain more than `least`."""

    length: int
    least: int
    longer: int
    grain: cj.Const[int]
    items: cj.Const[int]  # of a unit
    sure: cj.Const[int]  # how many of those every unit has
    team: cj.Const[int]

    def piece(self, number: Any) -> tuple[Any, Any]:
        """Its start and its length."""
        start = (number * self.least + min(number, self.longer)) * self.grain
        return start, cj.i32(min((self.least + (number < self.longer)) * self.grain, self.length - start))

    def has(self, length: Any, member: Any) -> list[Any]:
        """Which of a unit's items are in a piece of this length."""
        return [k < self.sure or k * self.team < length - member for k in range(self.items)]


def cut(length: int, pieces: int, items: int, team: int = 1, grain: int = 1) -> Cut:
    least, longer = divmod(cj.div_ceil(length, grain), pieces)
    return Cut(length, least, longer, grain, items, (least * grain - -length % grain) // team, team)


def pairwise(combine: Operator) -> Combine:
    return lambda a, b: tuple(map(combine, a, b))


def _larger(a: Any, b: Any) -> Any:
    """The maximum, in the device's cheapest way, whatever that makes of NaN."""
    return cj.select(b > a, b, a) if cj.target().name == "cpu" else cj.max(a, b)


class Rounds:
    """A `Group`, given the way to fold its states."""

    def fold(self, combine: Operator, neutral: float, terms: Callable[..., State]) -> State:
        raise NotImplementedError

    def sums(self, terms: Callable[..., State]) -> State:
        return self.fold(operator.add, -0.0, terms)

    def greatest(self, term: Callable[..., Any]) -> Any:
        return self.fold(_larger, -math.inf, lambda *state: (term(*state),))[0]


@dataclass
class Share(Rounds):
    """A unit's items of a row. The job's arrays have been cut down to those items.

    The lanes of an item lie along the row, or belong to different rows if `is_across`.
    """

    function: Any
    job: Job
    is_in_row: list[Any]  # for each item
    dtype: cj.DType
    has_row: Any = True
    lanes: int = 1
    is_across: bool = False
    among_team: Callable[[Operator, State], State] = lambda _, totals: totals
    held: Sequence[list[Any]] = ()

    def hold(self) -> "Share":
        """Reads the inputs into registers. Otherwise each round reads them again."""
        self.held = self._inputs(self.has_row)
        return self

    def _inputs(self, where: Any = True) -> list[list[Any]]:
        return [self._read(self.job.inputs, k, where & each) for k, each in enumerate(self.is_in_row)]

    def fold(self, combine: Operator, neutral: float, terms: Callable[..., State]) -> State:
        def of_item(k: int, term: Any) -> Any:
            term = cj.cast(term, self.dtype)
            if self.lanes > 1:
                term = term if isinstance(term, cj.Vector) else cj.Vector.fill(term, self.lanes)
                term = term if self.is_across else functools.reduce(combine, term)
            return term if self.is_in_row[k] is True else cj.select(self.is_in_row[k], term, neutral)

        by_item = [terms(*self.function.lift(*inputs)) for inputs in self.held or self._inputs()]
        columns = ([of_item(*term) for term in enumerate(each)] for each in zip(*by_item, strict=True))
        return self.among_team(combine, tuple(functools.reduce(combine, column) for column in columns))

    @cj.func
    def write(self, factors: State) -> None:
        if self.has_row:
            for k, is_in_row in enumerate(self.is_in_row):
                inputs = self.held[k] if self.held else self._read(self.job.inputs, k, is_in_row)
                value = self.function.apply(factors, *inputs, *self._read(self.job.weights, k, is_in_row))
                if is_in_row:
                    self.job.out[k] = cj.cast(value, self.job.out.dtype)

    def _read(self, lines: Sequence[Any], k: int, exists: Any) -> list[Any]:
        return [None if x is None else cj.cast(_item(x, k, exists), self.dtype) for x in lines]


@cj.func
def _item(line: Any, k: int, exists: Any) -> Any:
    return line[k] if exists else line.dtype(0)


@cj.func
def process(function: Any, job: Job, group: Any, part: Any, is_first: Any) -> None:
    """`group` can `write` the result. `is_first` holds for one of the units that share this part of a row."""
    factors = function.finish(*function.pool(group))
    for x, factor in zip(job.kept, factors, strict=False):
        if x is not None and is_first:
            x[part] = cj.cast(factor, x.dtype)
    if job.out is not None:
        group.write(factors)
