"""Attention on Hopper: the copy engine feeds wgmma."""

from dataclasses import dataclass, replace

import cubejit as cj
from cubejit.ops.attending.hopper_kernel import HEIGHT, Tiling, attend
from cubejit.ops.attending.jobs import job_for
from cubejit.ops.attending.problem import Problem
from cubejit.ops.attending.schedule import Schedule, splits_to_fill
from cubejit.ops.parts import packing
from cubejit.ops.parts.warpgroups import GROUP
from cubejit.ops.parts.writers import route_for, staging_bytes

_KERNELS = {cluster: cj.kernel(attend, checked=False, cluster=cluster) for cluster in (1, 2)}


@dataclass(frozen=True)
class Hopper:
    tiling: Tiling
    splits: int = 1
    each: int = 1

    def run(self, problem: Problem) -> None:
        tiling = self.tiling
        tile = tiling.groups * HEIGHT, tiling.keys
        schedule = Schedule.of(
            problem, tile, self.splits, problem.target.processors * self.each, True, tiling.cluster
        )
        with packing.Copies() as copies:
            q, k, v = (copies.packed(packing.unbroadcast(x)) for x in (problem.q, problem.k, problem.v))
            mask = None if problem.mask is None else _packed_mask(problem.mask, copies)
        kernel = _KERNELS[tiling.cluster][int(schedule.takers) * tiling.cluster, GROUP * (tiling.groups + 1)]
        with job_for(problem, schedule) as job:
            kernel(replace(job, q=q, k=k, v=v, mask=mask), problem.padded_sizes, route_for(job.out), tiling)


def plan(problem: Problem) -> Hopper | None:
    target, mask = problem.target, problem.mask
    if not (target.has("wgmma") and problem.q.dtype.size == 2 and problem.out.ndim <= 5):
        return None
    size, value_size = problem.padded_sizes
    groups = 1 if problem.queries <= HEIGHT else 2
    for g, keys in ((groups, 128), (groups, 64), (1, 64), (1, 32)):
        tiling = Tiling(g, keys, q_in_registers=size + value_size <= 256, peel=True)
        if shared_bytes(problem, tiling) <= target.shared_bytes and keys + value_size <= 320:
            return Hopper(tiling, splits_to_fill(problem, g * HEIGHT, target.processors, 256))
    return None


def shared_bytes(problem: Problem, tiling: Tiling) -> int:
    size, value_size = problem.padded_sizes
    elements = tiling.q_stages * tiling.groups * HEIGHT * size + tiling.stages * tiling.keys * (
        size + value_size
    )
    masks = (
        0 if problem.mask is None else max(2, tiling.groups) * HEIGHT * tiling.keys * problem.mask.dtype.size
    )
    return 2 * elements + masks + staging_bytes(4 * tiling.groups) + 3072


def _packed_mask(mask: cj.Array, copies: packing.Copies) -> cj.Array:
    mask = packing.unbroadcast(mask)
    return copies.packed(mask if mask.steps[-2] else mask[..., :1, :]).broadcast_to(mask.shape)
