"""How a GPU shares out a reduction. A rule decides, since the order of a sum must not depend on a timing."""

import math
from typing import Any

import cubejit as cj
from cubejit.ops.parts.sizes import VECTOR_BYTES, power_above, power_below
from cubejit.ops.reductions.gpu_kernel import Ends, Results, Tiling, Walk, reduce_tiles
from cubejit.ops.reductions.lattices import divisor, fixed_if_one, lattice
from cubejit.ops.reductions.loads import Loads
from cubejit.ops.reductions.problem import Axis, Problem

_LINE = 128  # bytes
_BYTES_IN_FLIGHT = 64  # for each unit
_MOST_HELD = 32  # elements of different results, which take a register each
_UNITS = 256
_RESIDENT = 2048  # units on a processor
_LARGE = 1 << 16  # elements for each processor
_FEW_TURNS = 4  # take no longer than a second launch
_MOST_TURNS = 16  # bounds a sum's chain of roundings, and the time that the last cubes run alone
_MOST_STREAMED = 256 << 20  # bytes; beyond, sparing the cache costs more than it saves


def run(problem: Problem) -> None:
    if _is_large(problem) and (factor := Loads.widest(problem, may_shift=True).widening_factor()):
        first, second = problem.deferring(factor)
        run(first)
        _launch(second)
    else:
        _launch(problem)


def _is_large(problem: Problem) -> bool:
    """Whether wide loads matter more than a short way to the result."""
    return problem.kept.size * problem.reduced.size > _LARGE * problem.target.processors


def _launch(problem: Problem) -> None:
    tiling, turns = plan(problem)
    loads, share = Loads(problem, tiling.lanes), turns * tiling.depth
    parts = cj.div_ceil(loads.slots, tiling.team * share)
    first, between, rest = problem.in_parts(parts) if parts > 1 else (problem, 0, None)
    results = _results(Loads(first, tiling.lanes), tiling, between)
    cubes = cj.div_ceil(results.count, results.width * tiling.rows * tiling.repeats)
    position = cj.i32 if first.is_small else cj.i64
    reduce_tiles[(cubes, parts), tiling.units](*_walks(loads), results, share, first.stage, tiling, position)
    if rest:
        _launch(rest)


def plan(problem: Problem) -> tuple[Tiling, int]:
    """The tiling, and how many turns a unit takes at most. A longer walk is cut into parts."""
    resident = problem.target.processors * _RESIDENT
    loads = Loads.widest(problem, may_shift=_is_large(problem))
    results = loads.vectors(problem.kept.size)
    in_flight = min(max(_BYTES_IN_FLIGHT // loads.nbytes, 4), 16 if loads.lanes == 1 else 8)
    if loads.is_across:
        in_flight = min(in_flight, _MOST_HELD // loads.lanes)
    units, columns, team = _cube(loads, in_flight, resident)

    depth = min(in_flight, cj.div_ceil(loads.slots, team))
    turns, repeats = cj.div_ceil(loads.slots, team * depth), 1
    if turns > _FEW_TURNS:
        cubes = cj.div_ceil(results * columns * team, _width(loads, columns) * units)
        turns = _turns_in_part(loads, turns, resident // (cubes * units))
    loops = loads.slots > team * depth
    if not (loops or loads.is_shifted) and team * columns <= problem.target.plane_dim:
        wanted = in_flight * (2 if loads.lanes == 1 else 1) // depth
        repeats = power_below(max(1, min(wanted, results * team // resident)))
    return Tiling(units, columns, team, loads.lanes, loads.is_across, depth, repeats, loops), turns


def _turns_in_part(loads: Loads, turns: int, room: int) -> int:
    """Short parts even out the processors' work, but each stores its states. `room` parts fill the device."""
    if loads.is_across and loads.lanes > 2:
        # Registers leave room for half as many. Rather than a nearly empty second wave, there are several.
        in_one_wave = cj.div_ceil(turns, room // 2) if room > 1 else math.inf
        wanted = in_one_wave if in_one_wave <= _MOST_TURNS else _FEW_TURNS * (1 + loads.is_shifted)
    else:
        most = 2 if loads.is_across else 1 if loads.nbytes >= VECTOR_BYTES else _FEW_TURNS
        wanted = max(1, min(turns // max(room, 1), most))
    parts = math.ceil(turns / wanted)
    return -(-turns // parts)


def _width(loads: Loads, columns: int) -> int:
    """How many of a cube's columns have results. Shifted loads take one more, unless lines end there."""
    between = loads.vectors(loads.problem.columns)
    return between if between <= columns else columns - loads.is_shifted


def _cube(loads: Loads, in_flight: int, resident: int) -> tuple[int, int, int]:
    """A tiling's units, columns and team."""
    problem, target = loads.problem, loads.problem.target
    results, turns = loads.vectors(problem.kept.size), cj.div_ceil(loads.slots, in_flight)
    state_bytes = sum(t.size for t in problem.stage.operator.types) * (loads.lanes if loads.is_across else 1)
    most_units = min(target.max_cube_units, power_below(target.shared_bytes // (2 * state_bytes)))
    units, team = min(_UNITS, most_units), power_above(turns)
    columns = min(power_above(loads.vectors(problem.columns)), target.plane_dim, units // loads.least_team)
    if team > _UNITS and not loads.is_ragged:  # taller cubes have fewer states to store
        columns = min(columns, max(2 * _LINE // loads.nbytes, 1))
    if loads.is_across and results >= resident:  # there is no hurry, and a team has many states to combine
        team = max(team // _FEW_TURNS, min(team, target.plane_dim // columns))
    elif not loads.is_across and 2 * loads.nbytes >= VECTOR_BYTES:  # a team reads whole lines
        team = max(team, min(power_below(loads.slots), _LINE // VECTOR_BYTES))
    if columns * team > units and results < target.processors * columns:
        # Large, narrow cubes may spare a small problem its second launch.
        narrow = min(columns, max(_LINE // loads.nbytes, most_units // team))
        if turns * narrow <= most_units * _FEW_TURNS:
            units, columns = min(most_units, narrow * team), narrow
    team = min(max(team, loads.least_team), units // columns)
    return units, columns if team > 1 or loads.is_shifted else 1, team


def _walks(loads: Loads) -> tuple[Walk, Ends | None]:
    problem, lanes, lead = loads.problem, loads.lanes, loads.lead
    (size, step, number_step), rows = problem.reduced.inner, problem.reduced.with_inner()

    def per_row(slots: int) -> Any:
        return divisor(slots, problem.is_small) if rows.axes else None

    walk = Walk(
        loads.slots,
        tuple(cj.vectorized(x[lead:][: (len(x) - lead) // lanes * lanes], lanes) for x in problem.sources),
        lattice(rows, problem.is_small),
        per_row(loads.in_row),
        fixed_if_one(step),
        fixed_if_one(number_step),
        lead if loads.is_ragged else None,
        problem.kept.size * problem.reduced.size * loads.nbytes <= _MOST_STREAMED * lanes,
    )
    skipped = loads.in_row * (1 if loads.is_across else lanes)
    loose = size - skipped
    return walk, Ends(rows.size * loose, problem.sources, per_row(loose), skipped) if loose else None


def _results(loads: Loads, tiling: Tiling, between: int) -> Results:
    problem, lanes = loads.problem, tiling.results
    size, step, other = problem.kept.inner
    kept = problem.kept.with_inner(Axis(loads.vectors(size), step * lanes, other * lanes))
    offsets = (between, size, kept.other_start, *(axis.other for axis in kept.axes))
    is_vector = lanes > 1 and other == 1 and math.gcd(*offsets) % lanes == 0
    sinks = tuple(cj.vectorized(x, lanes) if is_vector else x for x in problem.sinks)
    width, line = _width(loads, tiling.columns), size if loads.is_shifted else None
    return Results(kept.size, width, lattice(kept, problem.is_small), sinks, other, between, line)
