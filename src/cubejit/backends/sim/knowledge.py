"""A graph of what units have learnt about each other's accesses, through flags and barriers."""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cubejit.backends.sim.batch import Mask, Units, split

# Accesses by their origin. A cube, a plane and a unit go by the number of their first unit in the grid.
Origin = tuple[str, int]  # "cube", "plane", "unit" or "stamp", and a number


@dataclass(eq=False, slots=True)
class Knowledge:
    """Accesses that are known to be over: each origin's before its time, and all that the parents know."""

    time: int  # no time here or in a parent is later
    covers: tuple[tuple[Origin, int], ...] = ()
    parents: tuple[Knowledge, ...] = field(default=(), repr=False)
    publishes: bool = True  # if not, it tells that ordinary writes are over, but does not show their values

    def __lt__(self, other: Knowledge) -> bool:
        return self.time > other.time  # a heap gives the latest first


def join(parts: Iterable[Knowledge | None]) -> Knowledge | None:
    distinct = tuple(part for part in dict.fromkeys(parts) if part)
    if len(distinct) == 2 and distinct[1] in distinct[0].parents:
        return distinct[0]
    if len(distinct) > 1:
        return Knowledge(max(part.time for part in distinct), parents=distinct)
    return distinct[0] if distinct else None


def of_stamps(stamps: Iterable[int]) -> Knowledge:
    covers = tuple((("stamp", stamp), stamp + 1) for stamp in stamps)
    return Knowledge(max((time for _, time in covers), default=0), covers)


def unpublished(knowledge: Knowledge) -> Knowledge:
    return Knowledge(knowledge.time, parents=(knowledge,), publishes=False)


def differ(knowledge: NDArray[Any]) -> Mask:
    """Where an object is not its predecessor. Comparing addresses is far faster than comparing objects."""
    differs: Mask = np.diff(np.frombuffer(knowledge.tobytes(), np.intp)) != 0
    return differs


def pool(knowledge: NDArray[Any], units: Units, groups: NDArray[np.intp]) -> None:
    """Gives each of `units` what all of them in its group have. The arrays are by unit."""
    labels = groups[units]
    mixed = labels[1:][differ(knowledge[units]) & (np.diff(labels) == 0)]
    if len(units := units[np.isin(labels, mixed)]):
        for _, group in split(units, groups[units]):
            knowledge[group] = join(knowledge[group])


def add_to(knowledge: NDArray[Any], units: Units, more: Knowledge | None) -> None:
    """Units that had the same go on sharing one object, and so one search."""
    merged = {known: join((known, more)) for known in dict.fromkeys(knowledge[units])}
    knowledge[units] = [merged[known] for known in knowledge[units]]


class Search:
    """Reads a piece of knowledge from the latest back, only as far as the questions need."""

    def __init__(self, root: Knowledge, for_values: bool) -> None:
        self._for_values = for_values
        self._frontier, self._seen = [root], {root}
        self._times: dict[Origin, int] = {}

    def finds(self, stamp: int, origins: tuple[Origin, ...]) -> bool:
        times, frontier = self._times, self._frontier
        while not any(times.get(origin, 0) > stamp for origin in origins):
            if not frontier or frontier[0].time <= stamp:
                return False
            node = heapq.heappop(frontier)
            if self._for_values and not node.publishes:
                continue
            for origin, time in node.covers:
                times[origin] = max(time, times.get(origin, 0))
            for parent in node.parents:
                if parent not in self._seen:
                    self._seen.add(parent)
                    heapq.heappush(frontier, parent)
        return True
