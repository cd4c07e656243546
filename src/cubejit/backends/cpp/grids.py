"""How a logical grid lies on the hardware's: the host's half, and the kernel's half that undoes it."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from cubejit.device.tape import Int, div_ceil, greatest, least
from cubejit.ir import Cubes, Op, ops
from cubejit.passes.coarsen import Coarsening

Triple = tuple[int, int, int]
Arrangement = tuple[Sequence[Int], Sequence[Int], Sequence[Int]]

CUBE_UNITS = 256  # of an `over` kernel that has enough of them
_LEAST_CUBE_UNITS = 64
_TILE_WIDTH = 32  # wide rows are cut into tiles, so that neighbouring rows meet in one cache
_RAGGED_TILE_WIDTH = 128  # where tiles do not start at cache lines, their edges cost more


@dataclass(frozen=True)
class Grid(ABC):
    """The kernel gets the first cube of its launch as three words, then whatever the subclass adds."""

    max_counts: Triple

    @property
    @abstractmethod
    def cube_units(self) -> int:
        """The most units that a cube has."""

    @property
    @abstractmethod
    def own_words(self) -> list[str]: ...

    @abstractmethod
    def arrange(self, grid: Sequence[Int]) -> Arrangement:
        """The counts of cubes, their size, and the values of `own_words`."""

    @abstractmethod
    def prologue(self) -> list[str]: ...

    @abstractmethod
    def position(self, op: Op) -> str: ...

    @property
    def words(self) -> list[str]:
        return ["first_x", "first_y", "first_z", *self.own_words]

    def launches(self, grid: Sequence[Int], most_units: int | None = None) -> list[tuple[Int, ...]]:
        """Each launch's three counts, cube size and words. A grid over the limits takes several.

        `most_units` is a limit on the units along x, for a driver that has one.
        """
        (x, y, z), dim, words = self.arrange(grid)
        most_x, most_y, most_z = self.max_counts
        if most_units and x * dim[0] > most_units:
            most_x = min(most_x, most_units // int(dim[0]))
        if not (x > most_x or y > most_y or z > most_z):
            return [(x, y, z, *dim, 0, 0, 0, *words)]
        x, y, z = int(x), int(y), int(z)
        firsts = itertools.product(range(0, z, most_z), range(0, y, most_y), range(0, x, most_x))
        return [
            (min(x - i, most_x), min(y - j, most_y), min(z - k, most_z), *dim, i, j, k, *words)
            for k, j, i in firsts
        ]


@dataclass(frozen=True)
class CubeGrid(Grid):
    cubes: Cubes

    @property
    def cube_units(self) -> int:
        return self.cubes.units

    @property
    def own_words(self) -> list[str]:
        return ["count_x", "count_y", "count_z"]

    def arrange(self, grid: Sequence[Int]) -> Arrangement:
        return grid, self.cubes.dim, grid

    def prologue(self) -> list[str]:
        sizes = zip("xyz", self.cubes.dim, strict=True)
        return [f"__builtin_assume(threadIdx.{axis} < {size});" for axis, size in sizes if size > 1]

    def position(self, op: Op) -> str:
        axis = "xyz"[op.attr]
        if op.code is ops.UNIT_POS:
            return f"threadIdx.{axis}" if self.cubes.dim[op.attr] > 1 else "0"
        wide = f"count_{axis}" if op.code is ops.CUBE_COUNT else _cube(axis, self.cubes.small)
        return f"(u32)({wide})" if self.cubes.small else wide


@dataclass(frozen=True)
class OverGrid(Grid):
    """The first of `axes` runs along x. The others, from the fastest, are flattened into rows along y."""

    axes: tuple[int, ...]
    small: bool
    coarsening: Coarsening
    processors: int

    @property
    def cube_units(self) -> int:
        return CUBE_UNITS

    @property
    def own_words(self) -> list[str]:
        extents = [f"extent_{axis}" for axis in range(len(self.axes))]
        divisors = [f"{word}_{axis}" for axis in self.axes[1:-1] for word in ("span", "inverse")]
        return ["columns", "rows", *extents, *divisors]

    def arrange(self, grid: Sequence[Int]) -> Arrangement:
        spans = self.coarsening.needed(grid)
        columns, *others = [spans[axis] for axis in self.axes] or [1]
        rows: Int = 1
        for span in others:
            rows *= span
        width, height = self._tile(columns, rows)
        tiles_down = div_ceil(rows, height)
        layers = div_ceil(tiles_down, self.max_counts[1])
        words = [columns, rows, *grid]
        for span in others[:-1]:  # `n * inverse >> 62` is `n // span` if both are below 2**31
            words += span, (1 << 62) // span + 1
        return (div_ceil(columns, width), div_ceil(tiles_down, layers), layers), (width, height, 1), words

    def _tile(self, columns: Int, rows: Int) -> tuple[Int, Int]:
        units = CUBE_UNITS
        while units > _LEAST_CUBE_UNITS and columns * rows < 2 * units * self.processors:
            units //= 2
        if len(self.axes) < 2:
            return units, 1
        if self.coarsening.spacing > 1 or columns < units // 2:
            widest = greatest(least(units, _RAGGED_TILE_WIDTH), units // rows)
            width = div_ceil(columns, div_ceil(columns, widest))
            return width, least(rows, units // width)
        height = least(rows, units // _TILE_WIDTH)
        return units // height // _TILE_WIDTH * _TILE_WIDTH, height

    def prologue(self) -> list[str]:
        T = "u32" if self.small else "u64"
        lines = [f"{T} column = ({T})({_cube('x', self.small)}) * blockDim.x + threadIdx.x;"]
        if len(self.axes) < 2:
            return [*lines, f"if (column >= ({T})columns) return;"]
        lines += [
            f"{T} tile = ({T})({_cube('z', self.small)}) * gridDim.y + blockIdx.y;",
            f"{T} row = tile * blockDim.y + threadIdx.y;",
            f"if (column >= ({T})columns || row >= ({T})rows) return;",
        ]
        for axis in self.axes[1:-1]:
            rest = f"__umul64hi((u64)row << 2, inverse_{axis})" if self.small else f"row / span_{axis}"
            lines += [
                f"{T} rest_{axis} = {rest}, position_{axis} = row - rest_{axis} * ({T})span_{axis};",
                f"row = rest_{axis};",
            ]
        return lines

    def position(self, op: Op) -> str:
        if op.code is ops.EXTENT:
            return f"(u32)extent_{op.attr}" if self.small else f"extent_{op.attr}"
        return {self.axes[-1]: "row", self.axes[0]: "column"}.get(op.attr, f"position_{op.attr}")


def _cube(axis: str, small: bool) -> str:
    """A cube's place among all launches. A small grid is never cut along x."""
    return "blockIdx.x" if small and axis == "x" else f"first_{axis} + blockIdx.{axis}"
