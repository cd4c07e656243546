"""`ops.cumsum`."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

import cubejit as cj
from cubejit.workloads import CPU, HEADLINE, SMALL, Arrays, Case, Room, Row, dimensions, random_shape


@dataclass(frozen=True)
class Cumsum:
    shape: tuple[int, ...]
    axis: int = 0
    dtype: cj.DType = cj.f32

    def __str__(self) -> str:
        return f"cumsum over axis {self.axis} of {dimensions(self.shape)}, {self.dtype}"

    def case(self, arrays: Arrays) -> Case:
        return Case(
            (arrays.normal(self.shape, self.dtype),),
            lambda x: cj.ops.cumsum(x, self.axis),
            lambda torch, x: torch.cumsum(x, self.axis),
            lambda x: np.cumsum(x, self.axis),
            # On a GPU, PyTorch rounds its running sums to 16 bits.
            tolerance=None if self.dtype.is_storage else 1e-3,
            is_checked_in_f32=self.dtype.is_storage,
        )


TABLES: dict[str, Sequence[Row]] = {
    HEADLINE: [Cumsum((1 << 27,)), Cumsum((131072, 1024))],
    "layouts": [
        Cumsum((1 << 27,), dtype=cj.bf16),
        Cumsum((1 << 25,), dtype=cj.i32),
        Cumsum((1 << 22, 7), 1),
        Cumsum((8191, 4099), 1),
        Cumsum((1_000_001, 3)),
        Cumsum((20001, 1001)),
        Cumsum((256, 500, 256), 1),
        Cumsum((100_000, 50, 6), 1),
        Cumsum((3, 10_000_000)),
    ],
    CPU: [Cumsum((1 << 24,)), Cumsum((16384, 1024))],
    SMALL: [Cumsum((100,)), Cumsum((16, 16))],
}


def random_row(rng: Random, room: Room) -> Row:
    while True:
        shape = random_shape(rng, room, rng.randint(1, 3))
        axis = rng.randrange(len(shape))
        if axis == len(shape) - 1 or shape[axis] <= 1 << 17:  # PyTorch takes seconds over a longer column
            return Cumsum(shape, axis, rng.choice(room.floats))
