"""The ranges of positions. A flat position is below the grid's size, which intervals alone cannot show."""

from typing import NamedTuple

from cubejit.ir import Cubes, Op, Over, Value, ops
from cubejit.passes.intervals import Range

POSITIONS = frozenset({ops.UNIT_POS, ops.CUBE_POS, ops.CUBE_COUNT, ops.POSITION, ops.EXTENT})


class _Share(NamedTuple):
    """A number from 0 to the product of the extents of `axes`, less the product of those of `spare`."""

    axes: frozenset[int]
    spare: frozenset[int] | None  # None: it is the product itself


class Positions:
    def __init__(self, grid: Cubes | Over) -> None:
        self.dim = grid.dim if isinstance(grid, Cubes) else ()
        units = (1 << (31 if grid.small else 63)) - 1
        self.size = units // grid.units if isinstance(grid, Cubes) else units
        self.shares: dict[Value, _Share] = {}

    def range_of(self, op: Op) -> Range | None:
        """The range of a position, or of a sum or product that flattens some; otherwise None."""
        if op.code is ops.UNIT_POS:
            return Range(0, self.dim[op.attr] - 1)
        if (share := self._share(op)) is None:
            return None
        self.shares[op.result] = share
        return Range(1, self.size) if share.spare is None else Range(0, self.size - 1)

    def _share(self, op: Op) -> _Share | None:
        if op.code in POSITIONS:
            return _Share(
                frozenset([op.attr]), None if op.code in (ops.CUBE_COUNT, ops.EXTENT) else frozenset()
            )
        if op.code not in (ops.ADD, ops.MUL) or not all(arg in self.shares for arg in op.args):
            return None
        first, second = (self.shares[arg] for arg in op.args)
        for a, b in (first, second), (second, first):
            if op.code is ops.MUL and b.spare is None and a.axes.isdisjoint(b.axes):
                return _Share(a.axes | b.axes, None if a.spare is None else a.spare | b.axes)
            if op.code is ops.ADD and a.spare is not None and b.spare is not None and b.axes <= a.spare:
                return _Share(a.axes, b.spare)
        return None
