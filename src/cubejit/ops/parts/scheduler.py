"""Which cube computes which tile of a result, and in what order."""

from typing import Any, NamedTuple

import cubejit as cj

_GROUP_ROWS = 2048  # tiles that run together form a block about this tall, which the cache then serves


class Tile(NamedTuple):
    batch: tuple[Any, ...]
    row: Any
    column: Any


def unravel(flat: Any, shape: Any) -> tuple[Any, ...]:
    """The position with this index in C order."""
    position = []
    for size in shape[:0:-1]:
        flat, along = divmod(flat, size)
        position.append(along)
    return (flat, *position[::-1]) if shape else ()


@cj.struct(init=False)
class TileScheduler:
    """Deals the tiles of a (*batch, m, n) result to the cubes in turn. There are fewer than 2**31.

    The cubes of a cluster get neighbouring tiles, one below the other, or side by side if `across`.
    """

    tile: cj.Const[tuple[int, int]]
    cluster: cj.Const[tuple[int, int]]
    batch: tuple[Any, ...]
    rows: Any
    columns: Any

    def __init__(self, shape: tuple[Any, ...], tile: tuple[int, int], across: bool = False) -> None:
        self.tile, self.cluster = tile, (1, cj.cluster_size()) if across else (cj.cluster_size(), 1)
        self.batch = tuple(map(cj.u32, shape[:-2]))
        self.rows = cj.u32(cj.div_ceil(shape[-2], tile[0] * self.cluster[0]))
        self.columns = cj.u32(cj.div_ceil(shape[-1], tile[1] * self.cluster[1]))

    def turns(self) -> Any:
        """The numbers of this cube's tiles, for a `for` statement."""
        count = self.rows * self.columns
        for size in self.batch:
            count *= size
        return range(cj.CUBE_POS // cj.cluster_size(), cj.i32(count), cj.CUBE_COUNT // cj.cluster_size())

    def __getitem__(self, turn: Any) -> Tile:
        batch, number = divmod(cj.u32(turn), self.rows * self.columns) if self.batch else (0, cj.u32(turn))
        tallest = max(1, _GROUP_ROWS // (self.tile[0] * self.cluster[0]))
        group, number = divmod(number, tallest * self.columns)
        column, row = divmod(number, cj.min(tallest, self.rows - group * tallest))
        # Every other group runs backwards, and so begins with the columns that the last has just used.
        column = cj.select(group & 1, self.columns - 1 - column, column)
        down, across = divmod(cj.cluster_rank(), self.cluster[1])
        return Tile(
            tuple(map(cj.i32, unravel(batch, self.batch))),
            cj.i32(((group * tallest + row) * self.cluster[0] + down) * self.tile[0]),
            cj.i32((column * self.cluster[1] + across) * self.tile[1]),
        )
