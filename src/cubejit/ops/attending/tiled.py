"""Attention on any GPU: a cube copies blocks of keys and values to shared memory, and each plane has a few
queries. The values arrive while the keys are multiplied, and the next keys while the values are.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import cubejit as cj
from cubejit.ops.attending.jobs import Job, job_for
from cubejit.ops.attending.planes import sweep
from cubejit.ops.attending.problem import Problem
from cubejit.ops.attending.schedule import Schedule, splits_to_fill, steps
from cubejit.ops.attending.tiled_planes import ACROSS, STEP, ByArithmetic, OnMatrixUnits
from cubejit.ops.parts.sizes import VECTOR_BYTES, power_above
from cubejit.ops.products.registers import vector_width

_LEAST_PART = 128  # of the keys
_SHUFFLE_BYTES = 8  # of shared memory for each unit, on a device whose planes talk through it
_ENOUGH_PLANES = 8  # in a processor
_SUM_BYTES = {OnMatrixUnits: 768, ByArithmetic: 576}  # of scores and sums, that a unit's registers hold


@dataclass(frozen=True)
class Tiled:
    planes: int
    height: int  # queries of a plane
    keys: int  # in a block
    splits: int = 1

    def run(self, problem: Problem) -> None:
        tile = self.planes * self.height, self.keys
        schedule = Schedule.of(problem, tile, self.splits, self.resident(problem), False)
        q, k, v = (cj.vectorized(x, vector_width(x)) for x in (problem.q, problem.k, problem.v))
        kernel = _attend[int(schedule.takers), self.planes * problem.target.plane_dim]
        with job_for(problem, schedule) as job:
            kernel(replace(job, q=q, k=k, v=v), _form(problem), self.height, self.keys)

    def shared_bytes(self, problem: Problem) -> int:
        form, queries = _form(problem), self.planes * self.height
        padding = VECTOR_BYTES // form.dtype.size
        elements = (queries + self.keys) * (form.size + padding) + self.keys * (form.value_size + padding)
        elements += queries * (self.keys + ACROSS) * (form.way is ByArithmetic)
        return elements * form.dtype.size + self.planes * problem.target.plane_dim * _SHUFFLE_BYTES

    def effort(self, problem: Problem) -> float:
        """An estimate from an H100's timings, in one plane's work on a query and a key."""
        longest, busiest = steps(problem, (self.planes * self.height, self.keys), self.splits)
        cubes = self.resident(problem) // problem.target.processors
        # Beside its products, a plane reads the tiles and copies its share of them.
        reading = 16 if _form(problem).way is OnMatrixUnits else 3
        step = (self.keys + 16) * (self.height + reading * (1 + 4 / self.planes))
        # Four planes run at once, but one alone cannot hide its waits.
        crowded, alone = busiest * self.planes / 4, max(longest, busiest / cubes) * 1.4
        return step * math.sqrt(math.hypot(crowded**2, alone**2)) * (1 + 0.03 * (self.splits > 1))

    def resident(self, problem: Problem) -> int:
        """The cubes that run at once."""
        target = problem.target
        return (
            min(_ENOUGH_PLANES // self.planes, target.shared_bytes // self.shared_bytes(problem))
            * target.processors
        )


@dataclass(frozen=True)
class _Form:
    way: Any
    dtype: cj.DType  # of the tiles
    size: int  # padded
    value_size: int


def _form(problem: Problem) -> _Form:
    dtype = problem.q.dtype
    on_units = dtype.size == 2 and (problem.target.has(f"mma.{dtype}") or problem.target.matrix_units)
    if on_units:
        return _Form(OnMatrixUnits, dtype, *problem.padded_sizes)
    return _Form(ByArithmetic, problem.sum_type, *problem.padded_sizes)


def plan(problem: Problem) -> Tiled | None:
    if problem.target.vector_bytes:  # a CPU
        return None
    ways = [
        replace(way, splits=splits_to_fill(problem, way.planes * way.height, resident, _LEAST_PART))
        for way in dict.fromkeys(_ways(problem))
        if (resident := way.resident(problem))
    ]
    return min(ways, key=lambda way: way.effort(problem), default=None)


def _ways(problem: Problem) -> Iterator[Tiled]:
    """Those that the registers hold, with no more planes than the queries need."""
    form, target = _form(problem), problem.target
    lowest = STEP if form.way is OnMatrixUnits else target.plane_dim // ACROSS
    most_sums = _SUM_BYTES[form.way] * target.plane_dim // problem.sum_type.size
    for height, keys, most in itertools.product((32, 16, 8, 4), (64, 32, 16), (4, 8, 1)):
        planes = min(most, power_above(cj.div_ceil(problem.queries, height)))
        fits = height == lowest or (height > lowest and height * (form.value_size + keys) <= most_sums)
        if fits and planes * target.plane_dim <= target.max_cube_units:
            yield Tiled(planes, height, keys)


@cj.kernel(checked=False)
def _attend(job: Job, form: cj.Const[_Form], height: cj.Const[int], block: cj.Const[int]) -> None:
    def tile(rows: int, columns: int) -> Any:
        """The padding spreads the rows over the banks."""
        return cj.shared((rows, columns + VECTOR_BYTES // form.dtype.size), form.dtype)[:, :columns]

    task, plane = job.schedule[0], form.way(height, block, form.value_size, job.scoring.rate.dtype)
    queries, keys = tile(job.schedule.height, form.size), tile(block, form.size)
    values = tile(block, form.value_size)

    def multiply_keys(left: Any) -> None:
        _await_copies()
        _start_copy(job.v[*task.batch], left, values)
        plane.multiply_keys(queries, keys)
        _await_copies()
        if left + block < task.last:
            _start_copy(job.k[*task.batch], left + block, keys)

    _start_copy(job.q[*task.batch], task.top, queries)
    _start_copy(job.k[*task.batch], task.first, keys)
    sweep(job, task, plane.scores, plane.sums, multiply_keys, lambda _: plane.add_values(values))


@cj.func
def _start_copy(matrix: cj.Tensor, top: Any, tile: cj.Tensor) -> None:
    """Outside the matrix there are zeros."""
    source, vectors = matrix[top:], cj.vectorized(tile, matrix.vector_size)
    across = math.gcd(vectors.shape[1], cj.CUBE_DIM)
    row, column = divmod(cj.UNIT_POS, across)
    downs = range(0, len(tile), cj.CUBE_DIM // across)
    for down in cj.unroll(downs) if vectors.size <= 16 * cj.CUBE_DIM else downs:
        for along in cj.unroll(range(0, vectors.shape[1], across)):
            place = row + down, column + along
            if place[0] >= len(tile):
                continue
            if tile.dtype is matrix.dtype:
                cj.copy_async(source, vectors, place, place)
            else:
                vectors[place] = cj.cast(source.read_checked(place), tile.dtype)


def _await_copies() -> None:
    cj.commit_copies()
    cj.wait_copies()
    cj.sync_cube()
