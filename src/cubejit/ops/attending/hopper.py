"""Attention on Hopper: choosing the tiles for its kernel, and launching it."""

import math
from dataclasses import dataclass, replace
from typing import Any

import cubejit as cj
from cubejit.ops.attending.hopper_kernel import HEIGHT, REGISTERS, STAGES, Tiling, attend, mask_tile
from cubejit.ops.attending.jobs import job_for
from cubejit.ops.attending.problem import Problem
from cubejit.ops.attending.schedule import Schedule, splits_to_fill, steps
from cubejit.ops.parts import packing
from cubejit.ops.parts.warpgroups import GROUP
from cubejit.ops.parts.writers import route_for, staging_bytes
from cubejit.ops.products.registers import with_registers

_OVERHEAD_BYTES = 3072  # the barriers, the alignment of what follows them, and the driver's share
_SPARE_REGISTERS = 32  # of a unit, beside its fragments
_NARROW = 160  # the widest values that the assembler takes in a kernel that starts with 128 registers
_LEAST_PART = 256  # of the keys


@dataclass(frozen=True)
class Hopper:
    tiling: Tiling
    splits: int = 1

    def run(self, problem: Problem) -> None:
        tiling = self.tiling
        tile = tiling.groups * HEIGHT, tiling.keys
        schedule = Schedule.of(problem, tile, self.splits, _resident(problem, tiling), stays=True)
        with packing.Copies() as copies:
            q, k, v = (copies.packed(packing.unbroadcast(x)) for x in (problem.q, problem.k, problem.v))
            mask: Any = None if problem.mask is None else copies.packed(_distinct(problem.mask))
        if mask is not None and mask.shape[-2] == 1:
            mask = cj.static(mask, mask.ndim - 2)
        kernel = with_registers(attend, _first_registers(problem, tiling.groups))
        with job_for(problem, schedule) as job:
            kernel[int(schedule.takers), GROUP * (tiling.groups + 1)](
                replace(job, q=q, k=k, v=v, mask=mask), problem.padded_sizes, route_for(job.out), tiling
            )

    def nanoseconds(self, problem: Problem) -> float:
        """An estimate from an H100's timings, of the busiest processor."""
        tiling, width, processors = self.tiling, sum(problem.padded_sizes), problem.target.processors
        each = _resident(problem, tiling) // processors
        longest, busiest = steps(problem, (tiling.groups * HEIGHT, tiling.keys), self.splits)
        # A warpgroup's step, when others fill its gaps and when none do.
        shared = (tiling.keys + 24) * max(2.3 + width / 165, width / 60) * (1.25 if tiling.groups == 1 else 1)
        alone = (tiling.keys + 24) * (6.2 + width / 100)
        joining = 2500 if self.splits > 1 else 0
        return max(busiest * tiling.groups * shared, max(longest, busiest / each) * alone) + joining


def plan(problem: Problem) -> Hopper | None:
    mask = problem.mask
    if not (problem.target.has("wgmma") and problem.q.dtype.size == 2 and problem.out.ndim <= 5):
        return None
    if max(problem.queries, problem.keys) <= HEIGHT // 2:  # its tiles would be mostly empty
        return None
    if mask is not None and _repeats_itself(_distinct(mask)):
        return None
    tilings = filter(None, (_tiling(problem, groups, keys) for groups in REGISTERS for keys in (128, 64, 32)))
    ways = [
        Hopper(each, splits_to_fill(problem, each.groups * HEIGHT, _resident(problem, each), _LEAST_PART))
        for each in tilings
    ]
    return min(ways, key=lambda way: way.nanoseconds(problem))


def _tiling(problem: Problem, groups: int, keys: int) -> Tiling | None:
    """If there is room, a task's queries move to registers or have two stages, so the next can arrive."""
    size, value_size = problem.padded_sizes
    spare = REGISTERS[groups][1] - _SPARE_REGISTERS - (2 * value_size + 3 * keys) // 4
    if spare < (0 if problem.mask is None else keys // 8) or (groups == 3 and value_size > _NARROW):
        return None
    tilings = [Tiling(groups, keys, q_in_registers=True)] * (spare >= size // 4 + 8)
    tilings += [Tiling(groups, keys, q_stages=2), Tiling(groups, keys)]
    fitting = (each for each in tilings if _shared_bytes(problem, each) <= problem.target.shared_bytes)
    return next(fitting, None)


def _first_registers(problem: Problem, groups: int) -> int:
    """Of a unit, before the warpgroups trade them."""
    return 128 if groups != 2 and problem.value_size <= _NARROW else 168


def _shared_bytes(problem: Problem, tiling: Tiling) -> int:
    size, value_size = problem.padded_sizes
    queries = tiling.q_stages * tiling.groups * HEIGHT * size
    operands = (queries + STAGES * tiling.keys * (size + value_size)) * problem.q.dtype.size
    if problem.mask is not None:
        tile = mask_tile(_distinct(problem.mask), tiling)
        operands += tiling.mask_stages * math.prod(tile) * problem.mask.dtype.size
    return operands + staging_bytes(4 * tiling.groups) + _OVERHEAD_BYTES


def _resident(problem: Problem, tiling: Tiling) -> int:
    """The cubes that run at once."""
    is_small = tiling.groups == 1 and problem.value_size <= _NARROW
    two_fit = is_small and 2 * _shared_bytes(problem, tiling) <= problem.target.shared_bytes
    return problem.target.processors * (1 + two_fit)


def _distinct(mask: cj.Array) -> cj.Array:
    """With one row, if all queries share it."""
    return packing.unbroadcast(mask if mask.steps[-2] else mask[..., :1, :])


def _repeats_itself(mask: cj.Array) -> bool:
    """As one column for all keys does, or a band made by strides. A copy would be quadratic in memory."""
    reaches = [(size - 1) * abs(step) for size, step in zip(mask.shape, mask.steps, strict=True)]
    return mask.size > 1 + sum(reaches)
