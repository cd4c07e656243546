"""`ops.random`. The peers have other streams, so only the numbers' mean square is compared."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

import cubejit as cj
from cubejit.workloads import CPU, SMALL, Arrays, Case, Room, Row, random_size

_PEERS = {"uniform": ("rand_like", "random"), "normal": ("randn_like", "standard_normal")}


@dataclass(frozen=True)
class Draw:
    name: str
    size: int
    dtype: cj.DType = cj.f32

    def __str__(self) -> str:
        return f"{self.name} of {self.size}, {self.dtype}"

    def case(self, arrays: Arrays) -> Case:
        ours, seeds = getattr(cj.ops.random, self.name), itertools.count()
        of_torch, of_numpy = _PEERS[self.name]
        draw = getattr(np.random.default_rng(0), of_numpy)
        return Case(
            (arrays.normal((self.size,), self.dtype),),
            lambda x: ours(like=x, seed=next(seeds)),
            lambda torch, x: getattr(torch, of_torch)(x),
            (lambda x: draw(x.shape, x.dtype)) if self.dtype in (cj.f32, cj.f64) else None,
            nbytes=self.size * self.dtype.size,
            tolerance=0.02 + 10 / math.sqrt(self.size),
            compared=_mean_square,
        )


def _mean_square(x: Any) -> Any:
    return (x * x).mean()[None]


TABLES: dict[str, Sequence[Row]] = {
    "large": [Draw(name, 1 << 27, dtype) for name in _PEERS for dtype in (cj.f32, cj.bf16)],
    CPU: [Draw(name, 1 << 22) for name in _PEERS],
    SMALL: [Draw(name, 100) for name in _PEERS],
}


def random_row(rng: Random, room: Room) -> Row:
    size = random_size(rng, room.elements >> 8, room.elements)
    return Draw(rng.choice(list(_PEERS)), size, rng.choice(room.floats))
