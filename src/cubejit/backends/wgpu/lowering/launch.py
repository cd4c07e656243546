"""How a launch reaches a shader: the words that the host supplies, and the code that reads them.

Cubes are numbered in one row, which is folded into a dispatch's three axes. So is each cube's units.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from cubejit.backends.wgpu.lowering.expressions import WORD, Emitter, Expr, Replacement, expand, from_words
from cubejit.device.tape import Int, div_ceil
from cubejit.errors import LaunchError
from cubejit.ir import Cubes, DType, Op, Over, Parameter, Program, Region, Value, ops
from cubejit.ir.dtypes import i32, i64, u32, u64
from cubejit.passes.coarsen import Coarsening

# The places of 64-bit words. The first is zero; the program's parameters come first, and the grid's last.
KERNEL = 1  # the number under which the kernel reports
PARAMETERS = 2

_MOST_CUBES = 65535  # along an axis of a dispatch
_OVER_UNITS = 256


def supplied(out: Emitter, place: int, dtype: DType) -> Expr:
    return from_words([out.make(WORD, dtype=u32, attr=2 * place + half) for half in range(2)], dtype)


@dataclass(frozen=True)
class Grid:
    form: Cubes | Over
    axes: tuple[int, ...]  # the fastest first
    coarsening: Coarsening

    @property
    def units(self) -> int:
        return self.form.units if isinstance(self.form, Cubes) else _OVER_UNITS

    @property
    def word_count(self) -> int:
        return 1 + 2 * len(self.axes)

    def arrange(self, sizes: Sequence[Int]) -> tuple[list[Int], list[Int]]:
        """A dispatch's counts, and the words: how many cubes or threads work, the sizes and the spans."""
        sizes = sizes[: len(self.axes)]
        spans = self.coarsening.needed(sizes)
        total: Int = math.prod(spans)
        cubes = total if isinstance(self.form, Cubes) else div_ceil(total, self.units)
        rows = div_ceil(cubes, _MOST_CUBES)
        z = div_ceil(rows, _MOST_CUBES)
        if z > _MOST_CUBES:
            raise LaunchError(f"the launch has {cubes} cubes, but the most on wgpu is {_MOST_CUBES}**3")
        y = div_ceil(rows, z)
        return [div_ceil(cubes, y * z), y, z], [total, *sizes, *spans]


def read_launch(program: Program, grid: Grid) -> None:
    """Replaces parameters and positions. What remains is a grid of cubes that are rows of units."""
    work, form, first = program.body, grid.form, PARAMETERS + len(program.params)
    out = Emitter(Region(), work.ops[-1].line)
    count = u32 if form.small else u64
    total, *rest = (supplied(out, first + place, count) for place in range(grid.word_count))
    sizes, spans = rest[: len(grid.axes)], rest[len(grid.axes) :]
    x, y, z = (out.position(ops.CUBE_POS, axis).cast(count) for axis in range(3))
    width, height = (out.position(ops.CUBE_COUNT, axis).cast(count) for axis in range(2))
    unit, place = out.position(ops.UNIT_POS), (z * height + y) * width + x
    if isinstance(form, Over):
        place = place * grid.units + unit.cast(count)
    along = dict(zip(grid.axes, _unravel(place, [spans[axis] for axis in grid.axes]), strict=True))
    in_cube = _unravel(unit, [out.number(size) for size in form.dim]) if isinstance(form, Cubes) else []
    if isinstance(form, Cubes) and form.units == form.dim[0]:
        in_cube[0] = unit
    positions = {ops.UNIT_POS: in_cube, ops.CUBE_COUNT: sizes, ops.EXTENT: sizes}
    parameters = {
        param.value: _parameter(out, PARAMETERS + number, param)
        for number, param in enumerate(program.params)
        if isinstance(param, Parameter)
    }

    def position(inner: Emitter, op: Op, _: list[Expr]) -> Replacement:
        if op.code in (ops.CUBE_POS, ops.POSITION):
            return Expr(inner, along[op.attr].value).cast(i64)
        return Expr(inner, positions[op.code][op.attr].value).cast(i64) if op.code in positions else None

    for op in work.walk():
        op.args = [parameters.get(arg, arg) for arg in op.args]
    expand(program, position)
    with out.when(place < total):
        out.region.ops += work.ops[:-1]
    out.op(ops.YIELD)
    program.body, program.grid = out.region, Cubes((grid.units, 1, 1), form.small)


def _parameter(out: Emitter, place: int, param: Parameter) -> Value:
    is_short = param.bounds and i32.limits[0] <= param.bounds[0] and param.bounds[1] <= i32.limits[1]
    return supplied(out, place, i32 if is_short else param.value.dtype).cast(param.value.dtype).value


def _unravel(place: Expr, sizes: Sequence[Expr]) -> list[Expr]:
    found = []
    for size in sizes[:-1]:
        rest = place // size
        found.append(place - rest * size)
        place = rest
    return [*found, place][: len(sizes)]
