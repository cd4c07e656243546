"""A GPU's units take consecutive vectors of the result, and find each input's items for them."""

from typing import Any

import cubejit as cj
from cubejit.ops.elementwise.operands import Flat, apply
from cubejit.ops.elementwise.problem import Problem

_UNITS = 256
_VECTORS = 2  # for each unit


@cj.struct(frozen=True)
class Straight:
    function: cj.Const[Any]
    inputs: tuple[Any, ...]
    outputs: tuple[Flat, ...]
    size: int
    lanes: cj.Const[int]
    last_lanes: cj.Const[int]  # for what fills no cube
    pads: cj.Const[bool]  # whether an input has shorter rows
    units: int = _UNITS

    @staticmethod
    def of(problem: Problem) -> "Straight":
        def flat(x: Any) -> Any:
            if not isinstance(x, cj.Array):
                return x
            return Flat.of(x, problem.lanes, None if x.shape == problem.shape else problem.shape[-1])

        inputs, outputs = (tuple(map(flat, each)) for each in (problem.inputs, problem.outputs))
        pads = any(x.shape != problem.shape for x in problem.arrays)
        size, lanes = problem.outputs[0].size, problem.lanes
        return Straight(problem.function, inputs, outputs, size, lanes, 1 if size % lanes else lanes, pads)

    def cubes(self, units: int) -> int:
        full, rest = divmod(self.size, units * _VECTORS * self.lanes)
        return full + int(cj.div_ceil(rest, units * self.last_lanes))

    def run(self, cube: Any) -> None:
        """What fills no cube goes to further ones, in which a unit takes one vector or one item."""
        run = cj.CUBE_DIM * self.lanes
        full = self.size // (run * _VECTORS)
        if cube < full:
            first = cube * run * _VECTORS + cj.UNIT_POS * self.lanes
            self._compute([first + k * run for k in range(_VECTORS)], self.lanes)
        else:
            first = full * run * _VECTORS + ((cube - full) * cj.CUBE_DIM + cj.UNIT_POS) * self.last_lanes
            if first < self.size:
                self._compute([first], self.last_lanes)

    def _compute(self, firsts: list[Any], count: int) -> None:
        inputs, outputs = (
            [x.one_by_one() if isinstance(x, Flat) and count < self.lanes else x for x in each]
            for each in (self.inputs, self.outputs)
        )
        loaded = [
            [x.read(first, count, checked=self.pads) if isinstance(x, Flat) else [x] * count for x in inputs]
            for first in firsts
        ]
        for first, columns in zip(firsts, loaded, strict=True):
            apply(self.function, columns, outputs, first, count)
