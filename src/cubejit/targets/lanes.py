"""Which lane of a plane holds which element of a matrix."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

Role = Literal["a", "b", "acc"]


@dataclass(frozen=True)
class LaneLayout:
    """NVIDIA's layout, which the portable version has too.

    A matrix is cut into blocks of 8 rows, each with 4 lanes to a row and `run` neighbours to a lane. Two by
    two, or for `b` one by two, blocks make the tile of one instruction. `b` is held transposed.
    """

    role: Role
    shape: tuple[int, int]
    run: int
    planes: int = 1  # that share it: each holds 16 of every `16 * planes` rows

    @property
    def tile(self) -> tuple[int, int]:
        """The rows and columns, as held, that one plane gives one instruction."""
        return {"a": (16, 8 * self.run), "b": (8, 8 * self.run), "acc": (16, 8)}[self.role]

    @property
    def held_shape(self) -> tuple[int, int]:
        return self.shape[::-1] if self.role == "b" else self.shape

    @cached_property
    def blocks(self) -> list[tuple[int, int]]:
        """Where each block begins, as held, in the order of a lane's elements."""
        (rows, columns), (height, width) = self.held_shape, self.tile
        tiles = itertools.product(range(0, rows, height * self.planes), range(0, columns, width))
        inside = list(itertools.product(range(0, width, 4 * self.run), range(0, height, 8)))
        return [(row + down, column + across) for row, column in tiles for across, down in inside]

    def __len__(self) -> int:
        return len(self.blocks) * self.run

    def lane_origin(self, lane: Any, plane: Any) -> tuple[Any, Any]:
        """What a lane adds to the beginning of each block, as held."""
        return (lane >> 2) + self.plane_rows(plane), (lane & 3) * self.run

    def plane_rows(self, plane: Any) -> Any:
        return plane % self.planes * 16 if self.planes > 1 else 0

    def as_seen(self, row: Any, column: Any) -> tuple[Any, Any]:
        """Turns a pair as held into the matrix's own order, and back."""
        return (column, row) if self.role == "b" else (row, column)
