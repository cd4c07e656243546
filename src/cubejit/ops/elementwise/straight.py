"""A GPU's units take consecutive vectors of the result, and find each input's items for them."""

import dataclasses
from typing import Any

import cubejit as cj
from cubejit.ops.axes import merged
from cubejit.ops.elementwise.operands import Operand, divisors, position
from cubejit.ops.elementwise.problem import Problem, results

UNITS = 256
VECTORS = 2  # for each unit


@cj.struct(frozen=True)
class Flat(Operand):
    """Numbers the items in C order."""

    shape: tuple[Any, ...]
    repeats: cj.Const[bool]  # whether the last axis has the stride 0

    @staticmethod
    def of(x: cj.Array, shape: tuple[int, ...], lanes: int) -> "Flat":
        """`x` has that shape, or shorter rows."""
        if x.shape == shape:
            (x,) = merged([x])
            x = x if x.ndim else x[None]
            shape = x.shape
        else:
            (x,) = merged([x], stop=-1)
            shape = (*x.shape[:-1], shape[-1])
        is_whole = x.shape[-1] == shape[-1]
        fits = (x.ndim == 1 and is_whole) or x.shape[-1] % lanes == 0
        return Flat(x, lanes if fits else 1, divisors(shape), is_whole and x.steps[-1] == 0)

    def place(self, number: Any) -> tuple[Any, ...]:
        *outer, along = position(number, self.shape)
        return *outer, along // self.width

    def read(self, first: Any, count: int, checked: bool) -> list[Any]:
        if not self.repeats:
            return Operand.read(self, first, count, checked)
        places = [position(first + k, self.shape) for k in range(0, count, self.width)]
        return [item for place in places for item in [self.x[*place[:-1], 0]] * self.width]


@cj.struct(frozen=True)
class Straight:
    function: cj.Const[Any]
    inputs: tuple[Any, ...]
    outputs: tuple[Flat, ...]
    size: int
    lanes: cj.Const[int]
    vectors: cj.Const[int]
    pads: cj.Const[bool]  # whether an input has shorter rows

    @staticmethod
    def of(problem: Problem) -> "Straight":
        def flat(x: Any) -> Any:
            return Flat.of(x, problem.shape, problem.lanes) if isinstance(x, cj.Array) else x

        inputs, outputs = (tuple(map(flat, each)) for each in (problem.inputs, problem.outputs))
        pads = any(x.shape != problem.shape for x in problem.arrays)
        size = problem.outputs[0].size
        return Straight(problem.function, inputs, outputs, size, problem.lanes, VECTORS, pads)

    def units(self) -> int:
        return UNITS

    def cubes(self, units: int) -> int:
        full, rest = divmod(self.size, units * self.vectors * self.lanes)
        return full + -(-rest // units)

    def run(self, cube: Any) -> None:
        """What fills no cube with vectors goes to further cubes, an item to a unit."""
        run = cj.CUBE_DIM * self.lanes
        full = self.size // (run * self.vectors)
        if cube < full:
            first = cube * run * self.vectors + cj.UNIT_POS * self.lanes
            self._compute([first + k * run for k in range(self.vectors)], self.lanes)
        elif (item := full * run * self.vectors + (cube - full) * cj.CUBE_DIM + cj.UNIT_POS) < self.size:
            self._compute([item], 1)

    def _compute(self, firsts: list[Any], count: int) -> None:
        inputs, outputs = ([_narrowed(x, count) for x in each] for each in (self.inputs, self.outputs))
        loaded = [
            [x.read(first, count, self.pads) if isinstance(x, Flat) else [x] * count for x in inputs]
            for first in firsts
        ]
        for first, columns in zip(firsts, loaded, strict=True):
            rows = [results(self.function, [column[k] for column in columns]) for k in range(count)]
            for out, items in zip(outputs, zip(*rows, strict=True), strict=True):
                out.write(first, items)


def _narrowed(x: Any, count: int) -> Any:
    return dataclasses.replace(x, width=min(x.width, count)) if isinstance(x, Flat) else x
