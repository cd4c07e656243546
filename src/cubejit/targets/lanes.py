"""Which lane of a plane holds which element of a matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from cubejit.ir import DType

Role = Literal["a", "b", "acc"]
Pair = tuple[Any, Any]  # a row and a column

STRIP = 16  # the rows, and the columns, of a product on AMD's matrix units


@dataclass(frozen=True)
class LaneLayout:
    """NVIDIA's layout, which targets without matrix units have too.

    A matrix is cut into blocks of 8 rows, each with 4 lanes to a row and `run` neighbours to a lane. A few
    blocks, column by column, make the tile of one instruction, and tiles follow row by row. `b` is held
    transposed, and but for `shape`, every pair here is as held.
    """

    role: Role
    shape: tuple[int, int]
    run: int
    planes: int = 1  # that share it: each holds 16 of every `16 * planes` rows
    height: int = 8  # of a block

    @property
    def tile(self) -> tuple[int, int]:
        """What one instruction takes."""
        return 8 if self.role == "b" else 16 * self.planes, 8 if self.role == "acc" else 8 * self.run

    def __len__(self) -> int:
        """The number of elements in a lane."""
        return self.shape[0] * self.shape[1] // (32 * self.planes)

    def block(self, number: Any) -> Pair:
        """Where the block of a lane's run with this number begins."""
        height, columns = self.tile[0], self.turned(*self.shape)[1]
        rest, down = divmod(number, 1 if self.role == "b" else 2)
        row, column = divmod(rest * (4 * self.run), columns)
        return row * height + 8 * down, column

    def element(self, e: Any) -> Pair:
        """Where the first lane's element `e` is."""
        number, along = divmod(e, self.run)
        row, column = self.block(number)
        return row, column + along

    def lane_origin(self, lane: Any, plane: Any) -> Pair:
        """What another lane adds to that."""
        return (lane >> 2) + self.plane_rows(plane), (lane & 3) * self.run

    def plane_rows(self, plane: Any) -> Any:
        return plane % self.planes * 16 if self.planes > 1 else 0

    def turned(self, row: Any, column: Any) -> Pair:
        """Turns a pair as held into the matrix's own order, and back."""
        return (column, row) if self.role == "b" else (row, column)


@dataclass(frozen=True)
class StripLayout(LaneLayout):
    """AMD's layout. `b` is held transposed here too.

    A matrix is cut into strips of `height` rows, and a plane into groups of as many lanes. A lane has one
    row of each strip, along which the groups take `run` neighbours in turn.
    """

    groups: int = 1

    def __len__(self) -> int:
        return self.shape[0] * self.shape[1] // (self.height * self.groups)

    def block(self, number: Any) -> Pair:
        strip, column = divmod(number * (self.groups * self.run), self.turned(*self.shape)[1])
        return strip * self.height, column

    def lane_origin(self, lane: Any, plane: Any) -> Pair:
        return lane % self.height, lane // self.height * self.run


@dataclass(frozen=True)
class MatrixUnit:
    """One of AMD's instructions, D = A @ B + C, whose A, transposed B and transposed D are a strip each."""

    instruction: str
    types: tuple[DType, DType]  # of A and B
    depth: int
    run: int  # of A and B
    sum_run: int  # of C and D
    whole_rows: bool = False  # whether every group must be given all of its rows of A and B


def in_strips(layout: LaneLayout, size: int, plane_dim: int, units: Sequence[MatrixUnit]) -> StripLayout:
    """The same fragment, of elements of `size` bytes, on a target with these units.

    Each element has one lane, and a cast keeps it there. If n is no multiple of 16, which no unit takes,
    the blocks are half as large along n.
    """
    role, (_, columns), height = layout.role, layout.shape, STRIP
    if role == "acc":
        run = min(units[0].sum_run, (8 if columns % STRIP else STRIP) * STRIP // plane_dim)
    elif role == "b" and columns % STRIP:
        run, height = layout.run, 8
    else:
        run = next((unit.run for unit in units if unit.types[0].size == size), layout.run)
    return StripLayout(role, layout.shape, run, height=height, groups=plane_dim // height)
