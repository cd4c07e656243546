"""The ranges of positions. A flat position is below the grid's size, which intervals alone cannot show."""

from __future__ import annotations

from typing import NamedTuple

from cubejit.ir import Cubes, Op, Over, Value, ops
from cubejit.ir.dtypes import i64
from cubejit.passes.intervals import Range
from cubejit.passes.rewriting import number_of


class _Product(NamedTuple):
    """A positive number times the grid's extents along some axes."""

    factor: int
    axes: frozenset[int] = frozenset()

    def times(self, other: _Product) -> _Product:
        return _Product(self.factor * other.factor, self.axes | other.axes)


class _Share(NamedTuple):
    """A number from 0 to `whole - spare`. With no spare, it is the whole."""

    whole: _Product
    spare: _Product | None = None


class Positions:
    def __init__(self, grid: Cubes | Over) -> None:
        self._dim = grid.dim if isinstance(grid, Cubes) else ()
        units = (1 << (31 if grid.small else 63)) - 1
        self._size = units // grid.units if isinstance(grid, Cubes) else units
        self._shares: dict[Value, _Share] = {}

    def range_of(self, op: Op) -> Range | None:
        """The range of a position, or of a sum or product that flattens some; otherwise None."""
        if (share := self._share(op)) is None:
            return None
        whole, spare = share
        greatest = whole.factor * (self._size if whole.axes else 1) - (spare.factor if spare else 0)
        if greatest > i64.limits[1]:
            return None
        self._shares[op.result] = share
        return Range(0 if spare else whole.factor, greatest)

    def _share(self, op: Op) -> _Share | None:
        code = op.code
        if code is ops.UNIT_POS:
            return _Share(_Product(self._dim[op.attr]), _Product(1))
        if code in (ops.CUBE_POS, ops.POSITION):
            return _Share(_Product(1, frozenset([op.attr])), _Product(1))
        if code in (ops.CUBE_COUNT, ops.EXTENT):
            return _Share(_Product(1, frozenset([op.attr])))
        if code not in (ops.ADD, ops.MUL) or not (first := self._shares.get(op.args[0])):
            return None
        number = number_of(op.args[1]) or 0
        if not (second := _Share(_Product(number)) if number > 0 else self._shares.get(op.args[1])):
            return None
        for a, b in (first, second), (second, first):
            if code is ops.MUL and not b.spare and a.whole.axes.isdisjoint(b.whole.axes):
                return _Share(a.whole.times(b.whole), a.spare and a.spare.times(b.whole))
            if code is ops.ADD and a.spare and b.spare and _at_most(b.whole, a.spare):
                return _Share(a.whole, b.spare)
        return None


def _at_most(a: _Product, b: _Product) -> bool:
    return a.factor <= b.factor and a.axes <= b.axes
