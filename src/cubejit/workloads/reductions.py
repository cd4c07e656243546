"""The reductions and `ops.topk`, beside PyTorch's and NumPy's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

import cubejit as cj
from cubejit.workloads import (
    CPU,
    HEADLINE,
    SMALL,
    Arrays,
    Case,
    Room,
    Row,
    dimensions,
    random_shape,
    random_size,
)

_IN_TORCH = {"min": "amin", "max": "amax"}


@dataclass(frozen=True)
class Reduction:
    name: str
    shape: tuple[int, ...]
    axis: int | tuple[int, ...] | None = None
    dtype: cj.DType = cj.bf16
    order: tuple[int, ...] = ()
    skipped: int = 0  # elements before each row, which misalign it

    def __str__(self) -> str:
        over = "" if self.axis is None else f" over axis {self.axis}"
        layout = f", order {self.order}" * bool(self.order) + f", sliced by {self.skipped}" * bool(
            self.skipped
        )
        return f"{self.name}{over} of {dimensions(self.shape)}, {self.dtype}{layout}"

    def case(self, arrays: Arrays) -> Case:
        whole = arrays.normal((*self.shape[:-1], self.skipped + self.shape[-1]), self.dtype, self.order)
        return Case(
            (whole[..., self.skipped :],),
            lambda x: getattr(cj.ops, self.name)(x, self.axis),
            lambda torch, x: getattr(torch, _IN_TORCH.get(self.name, self.name))(x, self.axis),
            lambda x: getattr(np, self.name)(x, self.axis),
            tolerance=1e-3 if self.dtype is cj.f32 and self.name in ("sum", "mean") else None,
        )


@dataclass(frozen=True)
class Top:
    k: int
    shape: tuple[int, ...]
    axis: int = 1
    dtype: cj.DType = cj.f32

    def __str__(self) -> str:
        return f"top {self.k} over axis {self.axis} of {dimensions(self.shape)}, {self.dtype}"

    def case(self, arrays: Arrays) -> Case:
        return Case(
            (arrays.normal(self.shape, self.dtype),),
            lambda x: cj.ops.topk(x, self.k, self.axis),
            lambda torch, x: tuple(torch.topk(x, self.k, self.axis)),
            self._in_numpy,
            compared=lambda result: result[0],  # the peers break ties as they like
        )

    def _in_numpy(self, x: Any) -> tuple[Any, Any]:
        length = x.shape[self.axis]
        found = np.argpartition(x, -self.k, self.axis).take(range(length - self.k, length), self.axis)
        order = np.flip(np.take_along_axis(x, found, self.axis).argsort(self.axis), self.axis)
        indices = np.take_along_axis(found, order, self.axis)
        return np.take_along_axis(x, indices, self.axis), indices


TABLES: Mapping[str, Sequence[Row]] = {
    HEADLINE: [
        Reduction("sum", (1 << 27,), None, cj.f32),
        Reduction("sum", (16384, 8192), 0),
        Reduction("sum", (1 << 24, 8), 1),
        Reduction("argmax", (1024, 131072), 1),
        Top(50, (256, 131072)),
    ],
    CPU: [
        Reduction("sum", (1 << 24,), None, cj.f32),
        Reduction("sum", (2048, 8192), 0, cj.f32),
        Reduction("sum", (1 << 21, 8), 1, cj.f32),
        Reduction("argmax", (128, 131072), 1, cj.f32),
        Top(50, (64, 131072)),
    ],
    SMALL: [
        Reduction("sum", (1024,), None, cj.f32),
        Reduction("mean", (32, 64), 0, cj.f32),
        Reduction("argmax", (32, 64), 1, cj.f32),
        Top(5, (4, 100)),
    ],
}


def random_row(rng: Random, room: Room) -> Row:
    rank = rng.choice((1, 2, 2, 2, 3, 3, 4))
    shape, dtype = random_shape(rng, room, rank), rng.choice(room.floats)
    name, axis = rng.choice(("sum", "sum", "mean", "max", "argmax", "topk")), rng.randrange(rank)
    if name == "topk":
        return Top(random_size(rng, 1, min(shape[axis], 4096)), shape, axis, dtype)
    axes = tuple(sorted(rng.sample(range(rank), rng.randint(1, rank))))
    order = tuple(rng.sample(range(rank), rank)) if rng.random() < 0.3 else ()
    over = axis if name == "argmax" or rng.random() < 0.6 else axes
    return Reduction(name, shape, over, dtype, order, rng.choice((0, 0, 0, 1, 8)))
