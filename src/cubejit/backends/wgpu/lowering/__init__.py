"""The passes that leave a program with only what WGSL has."""

from dataclasses import dataclass

from cubejit import passes
from cubejit.backends.cpp.unrolling import unroll_loops, write_out_short_loops
from cubejit.backends.wgpu.lowering.arithmetic import keep_meanings
from cubejit.backends.wgpu.lowering.convergence import converge, order_by_fences
from cubejit.backends.wgpu.lowering.launch import PARAMETERS, Grid, read_launch
from cubejit.backends.wgpu.lowering.loops import guard_loops
from cubejit.backends.wgpu.lowering.packing import pack
from cubejit.backends.wgpu.lowering.pairs import split_into_pairs
from cubejit.backends.wgpu.lowering.records import REPORT, write_records
from cubejit.backends.wgpu.lowering.refusals import refuse_lacking
from cubejit.backends.wgpu.lowering.variables import Variable, assign_variables
from cubejit.backends.wgpu.lowering.widening import widen
from cubejit.errors import LaunchError
from cubejit.ir import Buffer, Cubes, Op, Program, ops
from cubejit.ir.dtypes import u32
from cubejit.passes.coarsen import Coarsening, coarsen
from cubejit.passes.rewriting import ACCESSES
from cubejit.targets import Target


@dataclass(frozen=True)
class Shader:
    """A program on words, and how it is launched."""

    program: Program
    target: Target
    grid: Grid
    variables: dict[Buffer, Variable]  # of the buffers that are accessed
    arguments: dict[Buffer, int]  # for the global ones but the report: a place among the parameters
    sites: list[Op]

    @property
    def word_count(self) -> int:
        """How many 64-bit words a launch supplies."""
        return PARAMETERS + len(self.program.params) + self.grid.word_count


def lower(program: Program, target: Target) -> Shader:
    grid = _optimise(program, target)
    order_by_fences(program)
    refuse_lacking(program, target)
    read_launch(program, grid)
    converge(program, target)
    homes = assign_variables(program, target)
    in_words = pack(program, homes)
    if not target.has("long_loops"):
        guard_loops(program)
    sites = write_records(program)
    passes.simplify(program, hoist=False)  # after which only words are in vectors
    widen(program)
    keep_meanings(program, target)
    if not target.has("int64"):
        split_into_pairs(program)
    passes.simplify(program, hoist=False)

    variables = {in_words[buffer]: home.variable for buffer, home in homes.items()}
    variables[REPORT] = Variable(u32, is_atomic=True)
    used = {op.attr.buffer: variables[op.attr.buffer] for op in program.body.walk() if op.code in ACCESSES}
    places = {
        in_words[p]: place for place, p in enumerate(program.params) if isinstance(p, Buffer) and p in homes
    }
    _check_shared(program, target, used)
    return Shader(program, target, grid, used, {b: place for b, place in places.items() if b in used}, sites)


def _optimise(program: Program, target: Target) -> Grid:
    """Leaves a lowered program of scalars."""
    passes.lower(program, target)
    is_gpu = not target.has(
        "software"
    )  # code that keeps more loads in flight is only slower to compile there
    if isinstance(form := program.grid, Cubes):
        grid = Grid(form, tuple(range(form.axes)), Coarsening())
    else:
        write_out_short_loops(program)
        lane_axis = passes.lane_axis(program)
        axes = tuple(sorted(range(form.rank), key=lambda axis: abs(axis - lane_axis)))
        grid = Grid(form, axes, coarsen(program, target, axes) if is_gpu else Coarsening())
    passes.narrow(program)
    if is_gpu:
        unroll_loops(program)
    passes.scalarize(program)
    return grid


def _check_shared(program: Program, target: Target, variables: dict[Buffer, Variable]) -> None:
    shared = {variable for buffer, variable in variables.items() if buffer.space == "shared"}
    if (nbytes := sum(-(-variable.nbytes // 16) * 16 for variable in shared)) > target.shared_bytes:
        raise LaunchError(
            f"{program.name} needs {nbytes:,} bytes of shared memory per cube, with those through which its "
            f"units vote and shuffle, but {target.name} has {target.shared_bytes:,}. Make arrays smaller.",
            *[op.line for op in program.body.walk() if op.code is ops.SYNC_CUBE][-1:],
        )
