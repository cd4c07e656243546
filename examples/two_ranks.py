"""Estimates pi on several ranks: `torchrun --nproc-per-node 2 examples/two_ranks.py`.

Rank 0 sends the others a kernel and a struct. Each sums its share of an integral, and all-reduces the sum.
They compile into one cache folder. With a GPU for each rank they talk through NCCL, and else through gloo.
"""

import math
import os
from typing import Any

import torch
from torch import distributed

import cubejit as cj


@cj.struct
class Midpoints:
    """Those of `count` equal parts of [0, 1]."""

    count: int

    def __getitem__(self, i):
        return (i + 0.5) / self.count


@cj.kernel
def areas(points: Midpoints, first: int, step: int, out: cj.Tensor):
    i = cj.ABSOLUTE_POS
    out[i] = 4 / (1 + points[first + step * i] ** 2) / points.count


def main(n=1_000_003):
    has_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    place = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if has_gpus else torch.device("cpu")
    distributed.init_process_group("nccl" if has_gpus else "gloo", device_id=place if has_gpus else None)
    rank, ranks = distributed.get_rank(), distributed.get_world_size()

    job: list[Any] = [areas, Midpoints(n)] if rank == 0 else [None, None]
    distributed.broadcast_object_list(job, device=place)
    kernel, points = job
    share = torch.empty(len(range(rank, points.count, ranks)), dtype=torch.float64, device=place)
    kernel.over(len(share))(points, rank, ranks, share)
    total = cj.ops.sum(share)
    distributed.all_reduce(total)

    assert math.isclose(total.item(), math.pi, rel_tol=1e-10), total
    print(
        f"Rank {rank} of {ranks}, through {distributed.get_backend()}: {total.item():.10f} matches pi.\n",
        end="",
    )
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
