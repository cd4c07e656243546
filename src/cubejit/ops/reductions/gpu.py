"""How a GPU shares out a reduction. A rule decides, since the order of a sum must not depend on a timing."""

import math

import cubejit as cj
from cubejit.ops.reductions.gpu_kernel import Ends, Results, Tiling, Walk, reduce_tiles
from cubejit.ops.reductions.lattices import divisor, fixed_if_one, lattice
from cubejit.ops.reductions.problem import Axis, Problem

_WIDEST_LOAD = 16  # bytes
_LINE = 128
_UNITS = 256
_RESIDENT = 2048  # units on a processor
_RAGGED_VECTORS = 16  # from this length on, a row's loose ends cost less than narrow loads
_MOST_TURNS = 16  # bounds a sum's chain of roundings, and the time that the last cubes run alone
_TURNS_FOR_A_LAUNCH = 4  # that take as long as a second launch


def run(problem: Problem) -> None:
    launch(problem, *plan(problem))


def plan(problem: Problem) -> tuple[Tiling, int]:
    """The tiling, and how many turns a unit takes at most."""
    target, is_across = problem.target, problem.columns > 1
    lanes = widest_lanes(problem)
    nbytes = lanes * sum(x.dtype.size for x in problem.sources)
    loads = 4 if nbytes >= 16 else 8 if nbytes >= 4 or (is_across and lanes > 1) else 16
    slots = _slots(problem, lanes)
    results, inner = (n // lanes if is_across else n for n in (problem.kept.size, problem.columns))
    resident = target.processors * _RESIDENT
    columns = min(_power_above(inner), max(target.plane_dim, _LINE // nbytes))

    # A team grows until a plane's loads are neighbours, the device is full and the walk is short.
    most_units = min(target.max_cube_units, _power_below(target.shared_bytes // _state_bytes(problem, lanes)))
    team = 1
    while team * loads < slots and (
        columns * team < target.plane_dim or results * team < resident or slots > team * loads * _MOST_TURNS
    ):
        team *= 2
    if columns * team > _UNITS and slots <= _TURNS_FOR_A_LAUNCH * loads * most_units * nbytes // _LINE:
        columns = min(columns, max(most_units // team, _LINE // nbytes))
    fits = slots * columns <= most_units * loads * (
        _MOST_TURNS
        if 2 * results * team >= resident and columns * team <= most_units
        else _TURNS_FOR_A_LAUNCH
    )
    team = min(team, (most_units if fits else min(_UNITS, most_units)) // columns)
    units = max(min(_UNITS, most_units), columns * team)
    if team == 1:
        columns = 1

    depth = min(loads, _power_above(cj.div_ceil(slots, team)))
    turns = cj.div_ceil(slots, team * depth)
    repeats = loads // depth if results * team >= resident * loads // depth else 1
    if turns > _TURNS_FOR_A_LAUNCH and not fits:
        parts = max(cj.div_ceil(turns, _MOST_TURNS), cj.div_ceil(2 * resident, results * team))
        turns = cj.div_ceil(turns, parts)
    return Tiling(units, columns, team, lanes, is_across, depth, repeats, turns > 1), turns


def widest_lanes(problem: Problem) -> int:
    kept, reduced, is_across = problem.kept, problem.reduced, problem.columns > 1
    inner = kept.inner if is_across else reduced.inner
    widest = min(_WIDEST_LOAD // max(x.dtype.size for x in problem.sources), 8 if is_across else 16)
    if inner.step != 1:
        return 1
    if not is_across and problem.stage.operator.is_commutative and inner.size >= _RAGGED_VECTORS * widest:
        return widest
    return math.gcd(widest, _aligned_lanes(problem))


def launch(problem: Problem, tiling: Tiling, turns: int) -> None:
    share = turns * tiling.depth
    parts = cj.div_ceil(_slots(problem, tiling.lanes), tiling.team * share)
    first, between, rest = problem.in_parts(parts) if parts > 1 else (problem, 0, None)
    results = _results(first, tiling, between)
    cubes = cj.div_ceil(results.count, results.width * tiling.rows * tiling.repeats)
    reduce_tiles[(cubes, parts), tiling.units](
        *_walks(first, tiling), results, share, first.stage, tiling, cj.i32 if first.is_small else cj.i64
    )
    if rest:
        run(rest)


def _aligned_lanes(problem: Problem) -> int:
    """The most for which the elements are whole aligned vectors along the innermost axis."""
    if any(x.alignment < _WIDEST_LOAD for x in problem.sources):
        return 1
    vectors, others = (problem.kept, problem.reduced)[:: 1 if problem.columns > 1 else -1]
    steps = (axis.step for axis in vectors.axes[:-1] + others.axes)
    return math.gcd(problem.kept.start, vectors.inner.size, *steps)


def _vectors_in_row(problem: Problem, lanes: int) -> int:
    size = problem.reduced.inner.size
    if problem.columns > 1:
        return size
    return (size - lanes + 1 if _aligned_lanes(problem) % lanes else size) // lanes


def _slots(problem: Problem, lanes: int) -> int:
    return problem.reduced.size // problem.reduced.inner.size * _vectors_in_row(problem, lanes)


def _walks(problem: Problem, tiling: Tiling) -> tuple[Walk, Ends | None]:
    lanes, (size, step, number_step) = tiling.lanes, problem.reduced.inner
    rows, in_row = problem.reduced.with_inner(), _vectors_in_row(problem, lanes)
    is_ragged, source = _aligned_lanes(problem) % lanes > 0, problem.sources[0]
    lead = -(source.address // source.dtype.size) % lanes if is_ragged else 0

    def per_row(slots: int) -> object:
        return divisor(slots, problem.is_small) if rows.axes else None

    walk = Walk(
        rows.size * in_row,
        tuple(cj.vectorized(x[lead:][: (len(x) - lead) // lanes * lanes], lanes) for x in problem.sources),
        lattice(rows, problem.is_small),
        per_row(in_row),
        step // lanes if tiling.is_across else fixed_if_one(step),
        fixed_if_one(number_step),
        lead if is_ragged else None,
    )
    loose = size - in_row * lanes
    return walk, Ends(rows.size * loose, problem.sources, per_row(loose), size - loose) if is_ragged else None


def _results(problem: Problem, tiling: Tiling, between: int) -> Results:
    lanes, (size, step, other) = tiling.results, problem.kept.inner
    kept = problem.kept.with_inner(Axis(size // lanes, step * lanes, other * lanes))
    offsets = (between, kept.other_start, *(axis.other for axis in kept.axes))
    is_vector = lanes > 1 and other == 1 and math.gcd(*offsets) % lanes == 0
    width = min(tiling.columns, problem.columns // lanes)
    places = lattice(kept, problem.is_small)
    sinks = tuple(cj.vectorized(x, lanes) if is_vector else x for x in problem.sinks)
    return Results(kept.size, width, places, sinks, other, between)


def _state_bytes(problem: Problem, lanes: int) -> int:
    """That a unit puts in shared memory, and as much to spare."""
    return 2 * (lanes if problem.columns > 1 else 1) * sum(t.size for t in problem.stage.operator.types)


def _power_above(n: int) -> int:
    return 1 << (n - 1).bit_length()


def _power_below(n: int) -> int:
    return 1 << n.bit_length() - 1
