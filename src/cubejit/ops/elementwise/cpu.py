"""On a CPU the compiler chooses the vectors, and turns tiles in registers.

Axes too short for a vector form a cell, all of which one unit takes.
"""

import math
from typing import Any

import numpy as np

import cubejit as cj
from cubejit.ops.axes import by_stride, merged
from cubejit.ops.elementwise.problem import Problem, innermost, results_by_output

_CELL = 16  # items, at most
_FEW_ITEMS = 1 << 12  # are not worth a kernel for their cell


def run(problem: Problem) -> None:
    shape, cell = problem.shape, _cell_axes(problem)
    order = [*(axis for axis in range(len(shape)) if axis not in cell), *cell]
    cells = problem.with_arrays([_Cells.of(x.transpose(order), len(cell)) for x in problem.arrays])
    grid = tuple(size for axis, size in enumerate(shape) if axis not in cell)
    _each.over(grid)(problem.function, cells.inputs, cells.outputs)


def _cell_axes(problem: Problem) -> list[int]:
    axes: list[int] = []
    if math.prod(problem.shape) > _FEW_ITEMS:
        for axis in dict.fromkeys(map(innermost, problem.arrays[::-1])):
            if math.prod(problem.shape[each] for each in (*axes, axis)) <= _CELL:
                axes.append(axis)
    return axes


@cj.struct(frozen=True)
class _Cells:
    x: Any  # without the axes that it is broadcast along
    axes: cj.Const[tuple[int, ...]]  # those of the grid that it has
    places: cj.Const[tuple[tuple[int, ...], ...]]  # of each of a cell's items, after those axes
    is_vector: cj.Const[bool]  # whether each cell is one

    @staticmethod
    def of(x: cj.Array, cell_rank: int) -> "_Cells":
        rank = x.ndim - cell_rank
        axes = tuple(axis for axis in range(rank) if x.steps[axis] or x.shape[axis] == 1)
        order = by_stride(x, range(rank, x.ndim))
        places = [tuple(place[axis - rank] for axis in order) for place in np.ndindex(x.shape[rank:])]
        x = x.transpose(*range(rank), *order)[*(slice(None) if axis in axes else 0 for axis in range(rank))]
        (rows,) = merged([x], len(axes))
        if rows.ndim != len(axes) + 1 or rows.steps[-1] != 1:
            return _Cells(x, axes, tuple(places), False)
        lanes = tuple((int(np.ravel_multi_index(place, x.shape[len(axes) :])),) for place in places)
        return _Cells(cj.vectorized(cj.static(rows, -1), len(places)), axes, lanes, True)

    def _corner(self) -> list[Any]:
        return [cj.position()[axis] for axis in self.axes]

    def read(self) -> list[Any]:
        if not self.is_vector:
            return [self.x[*self._corner(), *place] for place in self.places]
        cell = self.x[*self._corner(), 0]
        return [cell[lane] for (lane,) in self.places]

    def write(self, items: tuple[Any, ...]) -> None:
        if self.is_vector:
            by_lane = dict(zip(self.places, items, strict=True))
            self.x[*self._corner(), 0] = cj.vector(*[by_lane[place] for place in sorted(by_lane)])
        else:
            for place, item in zip(self.places, items, strict=True):
                self.x[*self._corner(), *place] = item


@cj.kernel(checked=False)
def _each(function: cj.Const[Any], inputs: tuple[Any, ...], outputs: tuple[_Cells, ...]) -> None:
    count = len(outputs[0].places)
    columns = [x.read() if isinstance(x, _Cells) else [x] * count for x in inputs]
    for out, items in zip(outputs, results_by_output(function, columns, count), strict=True):
        out.write(items)
