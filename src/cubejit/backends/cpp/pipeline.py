"""The passes between a trace and the printer."""

from cubejit import passes
from cubejit.backends.cpp.division import group_divisions, multiply_by_reciprocals, uses_wgmma
from cubejit.backends.cpp.grids import CubeGrid, Grid, OverGrid, Triple
from cubejit.backends.cpp.plane_positions import share_plane_positions
from cubejit.backends.cpp.unrolling import unroll_loops, write_out_short_loops
from cubejit.ir import Cubes, Program
from cubejit.passes.coarsen import coarsen
from cubejit.targets import Target


def prepare(program: Program, target: Target, max_counts: Triple) -> Grid:
    """Lowers a traced program for a GPU, in place, and says how its units become threads."""
    passes.lower(program, target)
    if not program.fast_math:
        multiply_by_reciprocals(program, target)
    grid: Grid
    if isinstance(program.grid, Cubes):
        x, y, z = (most - most % size for most, size in zip(max_counts, program.grid.cluster, strict=True))
        grid = CubeGrid((x, y, z), program.grid)
        share_plane_positions(program, target)
    else:
        write_out_short_loops(program)
        lane_axis = passes.lane_axis(program)
        axes = tuple(sorted(range(program.grid.rank), key=lambda axis: abs(axis - lane_axis)))
        grid = OverGrid(
            max_counts, axes, program.grid.small, coarsen(program, target, axes), target.processors
        )
    passes.narrow(program)
    if uses_wgmma(program) and not program.fast_math:
        group_divisions(program.body)
    unroll_loops(program)
    return grid
