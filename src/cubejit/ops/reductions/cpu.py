"""The kernels for CPUs. A cube's units are the lanes of a few registers, and one core runs the cube.

How the work is cut does not depend on the number of cores, so neither does the order of a sum.
"""

from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.parts.sizes import power_above
from cubejit.ops.parts.teams import Combine, State, chosen, combined, folded
from cubejit.ops.reductions.lattices import Fixed, Lattice, divisor, lattice
from cubejit.ops.reductions.problem import Axes, Problem, Stage

_CUBE_WORK = 1 << 16  # elements
_MANY_CUBES = 64
_FEWEST_PIECES, _MOST_PIECES = 16, 64  # in a part; the most bounds a sum's chain of roundings
_ROW_PIECE, _WALK = 2048, 64  # elements of a piece that a cube walks along, and that one unit does
_STREAMS = 4  # loads side by side
_COLUMNS, _WIDEST_CUBE = 8192, 64
_SHORT_ROW = 16
_NEAR = 4  # steps up to this make wide loads


@cj.struct(frozen=True)
class _Line:
    """The innermost of some axes, cut into pieces, which are numbered through all the axes."""

    size: int
    step: Any
    other: Any
    piece: int
    pieces: int
    per_line: Any  # None if there is one line
    lines: Lattice

    def at(self, piece: Any) -> tuple[Any, Any, Any]:
        """A piece's two offsets, and its length."""
        line, along = (0, piece) if self.per_line is None else divmod(piece, self.per_line)
        offset, other = self.lines.at(line)
        along *= self.piece
        return offset + self.step * along, other + self.other * along, cj.min(self.piece, self.size - along)


def _line(axes: Axes, piece: int, is_small: bool) -> _Line:
    (size, *steps), lines = axes.inner, axes.with_inner()
    step, other = (Fixed(n) if 0 < n <= _NEAR else n for n in steps)
    count = cj.div_ceil(size, piece)
    per_line = divisor(count, is_small) if lines.axes else None
    return _Line(size, step, other, piece, lines.size * count, per_line, lattice(lines, is_small))


@cj.struct(frozen=True)
class _Job:
    """A cube has `block` pieces of the results, and `share` of their elements: a part."""

    sources: tuple[Any, ...]
    sinks: tuple[Any, ...]
    kept: _Line
    reduced: _Line
    block: int
    share: int
    between: int
    stage: Stage
    is_one_piece: cj.Const[bool]  # whether the elements of a result are

    def own_results(self) -> range:
        first = cj.CUBE_POS_X * self.block
        return range(first, cj.min(first + self.block, self.kept.pieces))

    def own_elements(self) -> tuple[Any, Any]:
        first = cj.CUBE_POS_Y * self.share
        return first, cj.min(first + self.share, self.reduced.pieces)

    def load(self, offset: Any, number: Any, along: Any) -> State:
        loaded = [x[offset + self.reduced.step * along] for x in self.sources]
        return self.stage.lift(loaded, number + self.reduced.other * along)

    def store(self, place: Any, state: State) -> None:
        for sink, value in zip(self.sinks, self.stage.stored(state), strict=True):
            sink[place + cj.CUBE_POS_Y * self.between] = cj.cast(value, sink.dtype)


@dataclass(frozen=True)
class _Rows:
    """What `_along_rows` has in its registers."""

    repeats: int  # rows side by side
    depth: int  # loads from each
    columns: int = 1  # results whose elements alternate in a row


def run(problem: Problem) -> None:
    kept, reduced, units = problem.kept.inner, problem.reduced.inner, problem.target.plane_dim
    is_along = reduced.distance < kept.distance
    is_narrow = kept.step == 1 and reduced.step == kept.size <= _SHORT_ROW and reduced.size >= _WALK
    is_long = reduced.size > _SHORT_ROW and (is_along or kept.size < _NEAR)
    if is_narrow and problem.stage.operator.is_commutative:
        _launch(
            _along_rows, problem, units, kept.size, _ROW_PIECE // kept.size, _Rows(1, _STREAMS, kept.size)
        )
    elif is_long and problem.stage.operator.is_commutative:
        is_many = kept.size >= _STREAMS and reduced.size <= _ROW_PIECE // 2
        rows = _Rows(_STREAMS, 1) if is_many else _Rows(1, _STREAMS)
        width = cj.div_ceil(_CUBE_WORK, problem.reduced.size) * rows.repeats
        _launch(_along_rows, problem, units, width, _ROW_PIECE, rows)
    elif is_long and kept.size < _SHORT_ROW:
        _launch(_in_order, problem, units, 1, _ROW_PIECE)
    elif is_along:
        _launch(_across_columns, problem, _SHORT_ROW, _COLUMNS, _WALK, 0)
    else:
        units = min(_WIDEST_CUBE, max(8, power_above(kept.size)))
        piece = min(reduced.size, _STREAMS if 4 * kept.size >= _COLUMNS else 2 * _STREAMS)
        _launch(_across_columns, problem, units, _COLUMNS, piece, piece)


def _launch(kernel: cj.Kernel, problem: Problem, units: int, width: int, piece: int, *form: Any) -> None:
    reduced = _line(problem.reduced, piece, problem.is_small)
    width = min(width, problem.kept.inner.size)
    work = width * min(piece, reduced.size)  # of a piece of each
    blocks = cj.div_ceil(problem.kept.size, width)
    share = max(cj.div_ceil(_CUBE_WORK, work), _FEWEST_PIECES, reduced.pieces * blocks // _MANY_CUBES)
    parts = cj.div_ceil(reduced.pieces, min(share, _MOST_PIECES))
    share = cj.div_ceil(reduced.pieces, parts)
    first, between, rest = problem.in_parts(parts) if parts > 1 else (problem, 0, None)
    kept, block = _line(first.kept, width, first.is_small), cj.div_ceil(_CUBE_WORK, work * share)
    job = _Job(
        first.sources, first.sinks, kept, reduced, block, share, between, first.stage, reduced.pieces == 1
    )
    kernel[(cj.div_ceil(kept.pieces, block), parts), units](job, *form)
    if rest:
        run(rest)


@cj.kernel(checked=False)
def _along_rows(job: _Job, rows: cj.Const[_Rows]) -> None:
    operator, unit, spacing = job.stage.operator, cj.UNIT_POS, power_above(rows.columns)
    team = cj.CUBE_DIM // spacing
    for results in job.own_results():
        start, place, count = job.kept.at(results)
        for top in range(0, count, rows.repeats * rows.columns):
            own = [cj.min(top + k, count - 1) for k in cj.unroll(range(rows.repeats))]
            totals = [operator.identity()] * rows.repeats
            for piece in [0] if job.is_one_piece else range(*job.own_elements()):
                offset, number, length = job.reduced.at(piece)
                offsets = [start + offset + job.kept.step * result for result in own]
                totals = list(
                    map(job.stage.extend, totals, _walked(job, offsets, number, length, rows, team))
                )
            total = _interleaved(operator.combine, totals)
            if spacing > rows.columns:
                source = unit // spacing * rows.columns + unit % spacing
                total = tuple(cj.plane.shuffle(part, source) for part in total)
            (total,) = combined(operator.combine, [total], team // rows.repeats, spacing * rows.repeats)
            if unit < cj.min(count - top, rows.columns * rows.repeats):
                job.store(place + job.kept.other * (top + unit), total)


def _interleaved(combine: Combine, states: list[State]) -> State:
    """One state in place of several: unit `n` gets a share of state `n % len(states)`."""
    if not (half := len(states) // 2):
        return states[0]
    low, high = _interleaved(combine, states[:half]), _interleaved(combine, states[half:])
    is_high = cj.UNIT_POS & half != 0
    sent = tuple(cj.plane.shuffle_xor(part, half) for part in chosen(is_high, low, high))
    return combine(chosen(is_high, high, low), sent)


@cj.func
def _walked(job: _Job, offsets: list[Any], number: Any, length: Any, rows: _Rows, team: int) -> list[State]:
    """Each load goes `team` steps along a row. Units past those hold what nobody uses."""
    stage, unit = job.stage, cj.UNIT_POS

    def load(offset: Any, first: Any) -> State:
        along = first + unit // rows.columns
        place = job.reduced.step * along if rows.columns == 1 else first * rows.columns + unit
        return stage.lift([x[offset + place] for x in job.sources], number + job.reduced.other * along)

    states, turn = [stage.operator.identity()] * len(offsets), rows.depth * team
    spare = cj.div_ceil(cj.CUBE_DIM, rows.columns) - team
    whole = cj.max(length - spare, 0) // turn * turn
    for first in range(0, whole, turn):
        firsts = [first + k * team for k in cj.unroll(range(rows.depth))]
        met = [folded(stage.extend, [load(offset, at) for at in firsts]) for offset in offsets]
        states = list(map(stage.extend, states, met))
    for k in cj.unroll(range(cj.div_ceil(turn + spare, team))):
        if unit < (length - whole - k * team) * rows.columns:
            states = list(map(stage.extend, states, [load(offset, whole + k * team) for offset in offsets]))
    return states


@cj.kernel(checked=False)
def _in_order(job: _Job) -> None:
    """For an operator that is not commutative: each unit walks along its own stretch of a piece."""
    combine, identity = job.stage.operator.combine, job.stage.operator.identity()
    for result in job.own_results():
        (start, place, _), total = job.kept.at(result), identity
        for piece in range(*job.own_elements()):
            offset, number, length = job.reduced.at(piece)
            state, stretch = identity, cj.div_ceil(length, cj.CUBE_DIM)
            for step in range(stretch):
                if (along := cj.UNIT_POS * stretch + step) < length:
                    state = combine(state, job.load(start + offset, number, along))
            total = combine(total, *combined(combine, [state], cj.CUBE_DIM))
        if cj.UNIT_POS == 0:
            job.store(place, total)


@cj.kernel(checked=False)
def _across_columns(job: _Job, depth: cj.Const[int]) -> None:
    """A few rows at a time are read side by side, and added to totals that a near cache holds.

    A piece of `depth` elements is unrolled.
    """
    stage, identity = job.stage, job.stage.operator.identity()
    totals = [] if job.is_one_piece else [cj.shared(_COLUMNS, part.dtype, align=64) for part in identity]
    first, last = job.own_elements()
    for results in job.own_results():
        start, place, count = job.kept.at(results)
        for piece in [0] if job.is_one_piece else range(first, last):
            offset, number, length = job.reduced.at(piece)
            for left in range(0, count, cj.CUBE_DIM):
                if (column := left + cj.UNIT_POS) < count:
                    own = start + offset + job.kept.step * column
                    state = identity
                    if totals and piece > first:
                        state = tuple(array[column] for array in totals)
                    if depth and (job.is_one_piece or length == depth):
                        met = folded(
                            stage.extend, [job.load(own, number, k) for k in cj.unroll(range(depth))]
                        )
                    else:
                        met = identity
                        for along in range(length):
                            met = stage.extend(met, job.load(own, number, along))
                    state = stage.extend(state, met)
                    if not totals or piece == last - 1:
                        job.store(place + job.kept.other * column, state)
                    else:
                        for array, part in zip(totals, state, strict=True):
                            array[column] = part
