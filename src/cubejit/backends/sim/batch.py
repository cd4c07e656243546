"""The units that are simulated together, and their names in reports."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cubejit.ir import Cubes, Op, Over, ops

Units = NDArray[np.intp]  # places in a batch, ascending
# A value in some units. A vector's lanes come first; the last axis has the units, or length 1 if they agree.
Data = NDArray[Any]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Grid:
    """A launch's units, numbered by cluster, then cube. Each unit of an `Over` grid is a cube of its own."""

    form: Cubes | Over
    counts: Sequence[int]
    plane_dim: int

    @property
    def cube_units(self) -> int:
        return self.form.units if isinstance(self.form, Cubes) else 1

    @property
    def cluster_cubes(self) -> int:
        return math.prod(self.form.cluster) if isinstance(self.form, Cubes) else 1

    def cube_position(self, cubes: Data, axis: int) -> Data:
        assert isinstance(self.form, Cubes)
        sizes, (clusters, ranks) = self.form.cluster, np.divmod(cubes, self.cluster_cubes)
        counts = [count // size for count, size in zip(self.counts, sizes, strict=True)]
        corners: Data = _coordinate(clusters, counts, axis) * sizes[axis]
        return corners + _coordinate(ranks, sizes, axis)

    def batches(self, cubes: int) -> Iterator["Batch"]:
        total = math.prod(self.counts)
        for first in range(0, total, cubes):
            yield Batch(self, first, min(cubes, total - first))

    def describe(self, unit: int) -> str:
        if isinstance(self.form, Over):
            return f"the unit at position {spell(np.unravel_index(unit, self.counts))}"
        cube, place = divmod(unit, self.cube_units)
        in_cube = [_coordinate(np.array([place]), self.form.dim, axis) for axis in range(3)]
        in_grid = [self.cube_position(np.array([cube]), axis) for axis in range(3)]
        return f"unit {_spell_xyz(in_cube, self.form.dim)} of cube {_spell_xyz(in_grid, self.counts)}"


class Batch:
    """Consecutive whole clusters."""

    def __init__(self, grid: Grid, first_cube: int, cubes: int) -> None:
        self.grid, self.first_cube, self.cubes = grid, first_cube, cubes
        self.size = cubes * grid.cube_units
        self.first_unit = first_cube * grid.cube_units
        self.units: Units = np.arange(self.size)
        self.cube, self.place = np.divmod(self.units, grid.cube_units)
        # A compiler puts the units of an `Over` grid into planes too, so they cannot wait for each other.
        self.lane = (self.place if isinstance(grid.form, Cubes) else self.units) % grid.plane_dim
        self.plane = np.cumsum(self.lane == 0) - 1

    def are_whole(self, groups: NDArray[np.intp], units: Units) -> NDArray[np.bool_]:
        """For each of `units`, whether all of its group is among them. `groups` has each unit's."""
        own = groups[units]
        whole: NDArray[np.bool_] = np.bincount(own)[own] == np.bincount(groups)[own]
        return whole

    def in_cluster(self, units: Any, ranks: Any) -> Any:
        """The cubes with these ranks in the units' clusters."""
        return self.cube[units] - self.cube[units] % self.grid.cluster_cubes + ranks

    def describe(self, unit: Any) -> str:
        return self.grid.describe(self.first_unit + int(unit))

    def position(self, op: Op, units: Units) -> Data:
        """The result of one of the operations that tell a unit where it is."""
        form, counts, axis = self.grid.form, self.grid.counts, op.attr
        if op.code in (ops.CUBE_COUNT, ops.EXTENT):
            return np.array([counts[axis]], np.int64)
        if isinstance(form, Over):
            return _coordinate(units + self.first_unit, counts[::-1], form.rank - 1 - axis)
        if op.code is ops.UNIT_POS:
            return _coordinate(self.place[units], form.dim, axis)
        return self.grid.cube_position(self.cube[units] + self.first_cube, axis)


def spread(data: Data, units: Units) -> Data:
    """`data` with an item for each unit."""
    return data if data.shape[-1] == len(units) else data.repeat(len(units), axis=-1)


def choose(data: Data, which: NDArray[Any]) -> Data:
    """`data` in some of its units."""
    return data if data.shape[-1] == 1 else data[..., which]


def run_starts(labels: NDArray[Any]) -> NDArray[np.intp]:
    """Where each run of equal labels starts."""
    return np.flatnonzero(np.concatenate(([True], labels[1:] != labels[:-1])))


def grouped(keys: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """An order that sorts the keys, and where each distinct key starts in it."""
    by_key = np.argsort(keys, kind="stable")
    return by_key, run_starts(keys[by_key])


def split(units: Units, labels: NDArray[Any]) -> Iterator[tuple[Any, Units]]:
    """Each distinct label, with the units that have it."""
    by_label, starts = grouped(labels)
    return zip(labels[by_label[starts]].tolist(), np.split(units[by_label], starts[1:]), strict=True)


def spell(coordinates: Sequence[Any]) -> str:
    numbers = tuple(map(int, coordinates))
    return str(numbers[0] if len(numbers) == 1 else numbers)


def _coordinate(flat: Data, extents: Sequence[int], axis: int) -> Data:
    return flat // math.prod(extents[:axis]) % extents[axis] if extents[axis] > 1 else np.zeros(1, np.int64)


def _spell_xyz(coordinates: Sequence[Data], extents: Sequence[int]) -> str:
    rank = 3 if extents[2] > 1 else 2 if extents[1] > 1 else 1
    return spell([coordinate[0] for coordinate in coordinates[:rank]])
