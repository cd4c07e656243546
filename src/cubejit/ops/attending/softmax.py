"""Masking and the online softmax, for every path.

A row's keys come a block at a time. Each gets a weight relative to the row's peak so far, and when the peak
rises, what has been summed shrinks to match.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import cubejit as cj
from cubejit.ops.parts.exponentials import quick_exp2

_LOG2_E = math.log2(math.e)
_SLACK = 8  # a weight may reach 2**_SLACK before the peak rises, so that sums seldom have to shrink
_CHAINS = 4  # of dependent operations, side by side
_FOLDABLE = 2.0**-40, 2.0**20  # the scales that the exponent's rate can stand for


@cj.struct(frozen=True)
class Scoring:
    """How the product of a query and a key becomes a score, whose weight is 2**(rate * score).

    Where it can be, the scale is part of the rate, and costs nothing.
    """

    scale: Any  # or None
    rate: Any
    round_rate: Any  # the power of two at or below it

    @staticmethod
    def of(scale: float, dtype: cj.DType, adds_mask: bool) -> "Scoring":
        folds = _FOLDABLE[0] < scale < _FOLDABLE[1] and not adds_mask
        rate = _LOG2_E * (scale if folds else 1)
        return Scoring(
            None if folds else dtype(scale), dtype(rate), dtype(2.0 ** math.floor(math.log2(rate)))
        )

    def score(self, product: Any, mask: Any = None) -> Any:
        if mask is not None and mask.dtype.is_float:
            return cj.fma(product, self.scale, cj.cast(mask, product.dtype))
        scaled = product if self.scale is None else product * self.scale
        return scaled if mask is None else only_if(mask != 0, scaled)


def only_if(takes_part: Any, score: Any) -> Any:
    return cj.select(takes_part, score, -math.inf)


def keys_seen(query: Any, keys: Any, causal: bool) -> Any:
    """How many of the first keys take part."""
    return cj.min(query + 1, keys) if causal else keys


@cj.struct(init=False)
class Row:
    """One query's softmax. Where lanes share the row, each has the `total` of its own weights."""

    scoring: Scoring
    peak: Any
    total: Any
    rate: Any
    offset: Any

    def __init__(self, scoring: Scoring) -> None:
        self.scoring = scoring
        self.restart()

    def restart(self) -> None:
        dtype = self.scoring.rate.dtype
        self.peak, self.total, self.rate, self.offset = dtype(-math.inf), dtype(0), dtype(1), dtype(0)

    def is_outgrown(self, score: Any) -> Any:
        return (score - self.peak) * self.scoring.rate > _SLACK

    def admit(self, score: Any) -> Any:
        """Makes room for a block with this highest score. Gives the factor that earlier sums shrink by."""
        rises, offset = self.is_outgrown(score), score * self.scoring.rate
        factor = cj.select(rises, quick_exp2((self.peak - score) * self.scoring.rate), 1)
        # Where scores have no fractional digits left, rounding the offset could overflow the weights.
        is_huge = abs(offset) > 2.0 ** (53 if score.dtype is cj.f64 else 24)
        rate = cj.select(is_huge, self.scoring.round_rate, self.scoring.rate)
        self.peak, self.rate = cj.select(rises, score, self.peak), cj.select(rises, rate, self.rate)
        self.offset = cj.select(rises, -score * rate, self.offset)
        self.total *= factor
        return factor

    def weight(self, score: Any) -> Any:
        """Of a score that has been admitted. The caller adds it to `total`."""
        return quick_exp2(cj.fma(score, self.rate, self.offset))

    def normaliser(self) -> Any:
        """What the weighted sums are finally multiplied by."""
        return cj.select(self.total == 0, 0, 1 / self.total)


@cj.struct(init=False)
class Rows:
    """The softmax of the rows that a lane has a share of in `scores`, a fragment or the like."""

    scores: Any
    rows: list[Row]
    factors: list[Any]  # that `rescale` applies
    has_risen: Any  # whether they may differ from 1, in any lane of the plane

    def __init__(self, scores: Any, scoring: Scoring) -> None:
        self.scores, self.rows = scores, [Row(scoring) for _ in _by_row(scores)]
        self.factors, self.has_risen = [scoring.rate.dtype(1)] * len(self.rows), cj.bool_(False)

    def score(self, mask: Sequence[Any] | None = None) -> None:
        """Turns products into scores. `mask` has an item for each."""
        scoring = self.rows[0].scoring
        if mask is not None or scoring.scale is not None:
            self.scores[:] = list(map(scoring.score, self.scores, mask or [None] * len(self.scores)))

    def cut(self, top: Any, left: Any, keys: Any, causal: bool) -> None:
        """Leaves out the keys that do not exist or lie ahead. The block begins at `top` and `left`."""
        if left <= keys_seen(top, keys, causal) - self.scores.shape[1]:
            return
        row, column = map(cj.i32, self.scores.coords(0))
        values = list(self.scores)
        for down, elements in _by_row(self.scores).items():
            seen = keys_seen(top + row + down, keys, causal) - left - column
            for e in elements:
                values[e] = only_if(self.scores.offset(e)[1] < seen, values[e])
        self.scores[:] = values

    def weigh(self) -> None:
        """Turns scores into weights. If the peak `has_risen`, earlier sums then need `rescale`."""
        values, groups = list(self.scores), list(_by_row(self.scores).values())
        peaks = [_chained(cj.max, [values[e] for e in elements]) for elements in groups]
        self.has_risen = cj.plane.any(_chained(operator.or_, list(map(Row.is_outgrown, self.rows, peaks))))
        if self.has_risen:
            self.factors = [
                row.admit(self._across(cj.max, x)) for row, x in zip(self.rows, peaks, strict=True)
            ]
        for row, elements in zip(self.rows, groups, strict=True):
            for e in elements:
                values[e] = row.weight(values[e])
            row.total = _chained(operator.add, [row.total, *(values[e] for e in elements)])
        self.scores[:] = values

    def rescale(self, sums: Any, factors: Sequence[Any] | None = None) -> None:
        """Multiplies each row of `sums`, which lanes hold as they do the scores, by its factor."""
        of_row = dict(zip(_by_row(sums), factors or self.factors, strict=True))
        sums[:] = [x * of_row[sums.offset(e)[0]] for e, x in enumerate(sums)]

    def finish(self, note: Callable[[Any, Row], None]) -> list[Any]:
        """Gives the rows' normalisers, and starts afresh. One lane calls `note(number, row)` for each."""
        (top, left), normalisers = self.scores.coords(0), []
        for down, row in zip(_by_row(self.scores), self.rows, strict=True):
            row.total = self._across(operator.add, row.total)
            if left == 0:
                note(top + down, row)
            normalisers.append(row.normaliser())
            row.restart()
        return normalisers

    def _across(self, combine: Callable[[Any, Any], Any], value: Any) -> Any:
        for mask in self.scores.row_lanes:
            value = combine(value, cj.plane.shuffle_xor(value, mask))
        return value


def _by_row(tile: Any) -> dict[int, list[int]]:
    """A lane's elements, under their distance from its first row."""
    rows: dict[int, list[int]] = {}
    for e in range(len(tile)):
        rows.setdefault(tile.offset(e)[0], []).append(e)
    return rows


def _chained(combine: Callable[[Any, Any], Any], values: Sequence[Any]) -> Any:
    chains = [functools.reduce(combine, values[first::_CHAINS]) for first in range(min(_CHAINS, len(values)))]
    return functools.reduce(combine, chains)
