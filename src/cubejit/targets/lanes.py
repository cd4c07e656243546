"""Which lane of a plane holds which element of a matrix."""

from dataclasses import dataclass
from typing import Any, Literal

Role = Literal["a", "b", "acc"]
Pair = tuple[Any, Any]  # a row and a column


@dataclass(frozen=True)
class LaneLayout:
    """NVIDIA's layout, which the portable version has too.

    A matrix is cut into blocks of 8 rows, each with 4 lanes to a row and `run` neighbours to a lane. A few
    blocks, column by column, make the tile of one instruction, and tiles follow row by row. `b` is held
    transposed, and but for `shape`, every pair here is as held.
    """

    role: Role
    shape: tuple[int, int]
    run: int
    planes: int = 1  # that share it: each holds 16 of every `16 * planes` rows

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
