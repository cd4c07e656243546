"""What is remembered of the accesses of one kind, so that a later one can be held against them.

An access is *superseded* once a later one of its kind to the same cell is plainly ordered after it.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cubejit.backends.sim.batch import Mask, Units, grouped
from cubejit.backends.sim.ordering import Ordering, Stamps

Cells = NDArray[np.intp]
_CHUNK = 1 << 15  # entries of a log that are sorted, or compared, at a time
_MOST_UNSORTED = 1 << 19  # often a barrier makes sorting needless


class Rivals(NamedTuple):
    """Earlier accesses, each paired with one of some new accesses."""

    items: NDArray[np.intp] | slice  # of the new accesses
    kept: NDArray[Any]  # an array of stamps, in which 0 forgets one
    places: NDArray[np.intp]  # in `kept`


def _narrow(numbers: NDArray[Any], greatest: int) -> NDArray[Any]:
    return numbers.astype(np.int64 if greatest >> 32 else np.uint32, copy=False)


class Extremes:
    """For each cell, the accesses by the lowest and the highest unit, of those not superseded.

    Cubes are ranges of units, so a barrier that orders these two orders all those between them.
    That is enough where nothing else orders units. Both are one array until some cell needs two.
    """

    def __init__(self, cells: int, order: Ordering) -> None:
        self._order = order
        self._sides: list[NDArray[Any]] = [np.zeros(cells, np.uint32)]

    def add(self, cells: Cells, units: Units, stamps: Stamps) -> None:
        order = self._order
        self._sides = [_narrow(side, order.clock) for side in self._sides]
        lowest = self._sides[0]
        earlier = lowest[cells].astype(np.int64)
        superseded = order.plainly_before(earlier, units)
        if len(self._sides) == 1:
            lowest[cells] = stamps
            if superseded.all() and (lowest[cells] == stamps).all():
                return
            lowest[cells] = earlier
            self._sides.append(lowest.copy())
        # Of several stamps for one cell, NumPy keeps the last.
        taken = np.flatnonzero(superseded | order.is_above(earlier, units))[::-1]
        lowest[cells[taken]] = stamps[taken]
        highest = self._sides[1]
        earlier = highest[cells].astype(np.int64)
        taken = np.flatnonzero(order.plainly_before(earlier, units) | ~order.is_above(earlier, units))
        highest[cells[taken]] = stamps[taken]

    def rivals(self, cells: Cells, units: Units, excused: Mask | None) -> Iterator[Rivals]:
        return (Rivals(slice(None), side, cells) for side in self._sides)

    def settle(self) -> None:
        """Called when all accesses so far are ordered before any to come."""


class _Log(NamedTuple):
    cells: NDArray[Any]
    stamps: NDArray[Any]


class Everyone:
    """For each cell its newest access, and in logs every other unit's last that was not superseded."""

    def __init__(self, cells: int, order: Ordering) -> None:
        self._order, self._newest = order, np.zeros(cells, np.uint32)
        self.settle()

    def settle(self) -> None:
        self._sorted: list[_Log] = []  # each by cell
        self._unsorted: list[_Log] = []
        self._unsorted_length = 0

    def add(self, cells: Cells, units: Units, stamps: Stamps) -> None:
        self._newest = newest = _narrow(self._newest, self._order.clock)
        earlier = newest[cells].astype(np.int64)
        newest[cells] = stamps
        lost = newest[cells] != stamps
        displaced = ~(lost | self._order.plainly_before(earlier, units))
        for chosen, logged in ((displaced, earlier), (lost, stamps)):
            if count := np.count_nonzero(chosen):
                self._unsorted.append(self._log(cells[chosen], logged[chosen]))
                self._unsorted_length += int(count)
        if self._unsorted_length >= _MOST_UNSORTED:
            self._sort()

    def _log(self, cells: Cells, stamps: Stamps) -> _Log:
        return _Log(_narrow(cells, len(self._newest)), _narrow(stamps, self._order.clock))

    def _sort(self) -> None:
        while self._unsorted:
            logs, length = [], 0
            while self._unsorted and length < _CHUNK:
                logs.append(self._unsorted.pop())
                length += len(logs[-1].cells)
            # Merging like lengths keeps the logs few, and a unit that polls from filling them.
            while self._sorted and len(self._sorted[-1].cells) <= min(2 * length, 2 * _CHUNK):
                logs.append(self._sorted.pop())
                length += len(logs[-1].cells)
            self._merge(logs)
        self._unsorted_length = 0

    def _merge(self, logs: list[_Log]) -> None:
        cells, stamps = (np.concatenate(column, dtype=np.int64) for column in zip(*logs, strict=True))
        cells, stamps = cells[stamps != 0], stamps[stamps != 0]
        if len(cells):
            authors = self._order.authors(stamps)
            by_cell, starts = grouped(cells * (authors.max() + 1) + authors)
            self._sorted.append(
                self._log(cells[by_cell[starts]], np.maximum.reduceat(stamps[by_cell], starts))
            )

    def rivals(self, cells: Cells, units: Units, excused: Mask | None) -> Iterator[Rivals]:
        """The items that are `excused` may be left out."""
        yield Rivals(slice(None), self._newest, cells)
        self._sort()
        items = np.arange(len(cells)) if excused is None else np.flatnonzero(~excused)
        if not (self._sorted and len(items)):
            return
        items = self._spokesmen(cells, units, items)
        for log in self._sorted:
            wanted = cells[items].astype(log.cells.dtype)
            firsts, ends = (log.cells.searchsorted(wanted, side) for side in ("left", "right"))
            totals = np.cumsum(ends - firsts)
            for start in range(0, totals[-1], _CHUNK):
                pairs = np.arange(start, min(start + _CHUNK, totals[-1]))
                which = totals.searchsorted(pairs, "right")
                yield Rivals(items[which], log.stamps, ends[which] - (totals[which] - pairs))

    def _spokesmen(self, cells: Cells, units: Units, items: NDArray[np.intp]) -> NDArray[np.intp]:
        """Of a circle's units that touch one cell, the lowest and the highest speak for all."""
        circles = self._order.circles(units[items])
        by_circle, starts = grouped(circles * len(self._newest) + cells[items])
        ends = (extreme.reduceat(items[by_circle], starts) for extreme in (np.minimum, np.maximum))
        return np.union1d(*ends)
