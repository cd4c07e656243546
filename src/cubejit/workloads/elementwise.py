"""`ops.contiguous` and `ops.map`."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

import cubejit as cj
from cubejit.workloads import CPU, HEADLINE, SMALL, Arrays, Case, Room, Row, dimensions, random_shape


@dataclass(frozen=True)
class Copy:
    shape: tuple[int, ...]
    order: tuple[int, ...] = (1, 0)
    dtype: cj.DType = cj.bf16

    def __str__(self) -> str:
        return f"contiguous {dimensions(self.shape)} from order {self.order}, {self.dtype}"

    def case(self, arrays: Arrays) -> Case:
        x = arrays.normal(self.shape, self.dtype, self.order)
        return Case((x,), cj.ops.contiguous, lambda torch, x: x.contiguous(), np.ascontiguousarray)


def _add(a: Any, b: Any) -> Any:
    return a + b


@dataclass(frozen=True)
class Sum:
    """Of an array in C order and another."""

    shape: tuple[int, ...]
    other: tuple[int, ...]
    order: tuple[int, ...] = ()
    dtype: cj.DType = cj.bf16

    def __str__(self) -> str:
        order = f" in order {self.order}" * bool(self.order)
        return f"map {dimensions(self.shape)} + {dimensions(self.other)}{order}, {self.dtype}"

    def case(self, arrays: Arrays) -> Case:
        inputs = arrays.normal(self.shape, self.dtype), arrays.normal(self.other, self.dtype, self.order)
        return Case(inputs, lambda a, b: cj.ops.map(_add, a, b), lambda torch, a, b: a + b, _add)


def _layouts(n: int, dtype: cj.DType) -> list[Row]:
    """Each has about `n * n` elements."""
    images, square = n * n // (3 * 224 * 224), (n, n)
    return [
        Copy((n - 1, n + 1), dtype=dtype),
        Copy(square, dtype=cj.i8),
        Copy((images, 224, 224, 3), (0, 3, 1, 2), dtype),
        Copy((images, 3, 224, 224), (0, 2, 3, 1), dtype),
        Copy((n * n // (64 * 3136), 56, 56, 64), (0, 3, 1, 2), dtype),
        Copy((n * n // (2048 * 49), 7, 7, 2048), (0, 3, 1, 2), dtype),
        Copy((n * n // 16, 4, 4), (0, 2, 1), dtype),
        Copy((n // 256, 16, n // 4, 64), (0, 2, 1, 3), dtype),
        Sum(square, square, dtype=dtype),
        Sum(square, square, (1, 0), dtype),
        Sum((n - 1, n + 1), (n + 1,), dtype=dtype),
        Sum((n * n // 3, 3), (3,), dtype=dtype),
    ]


TABLES: dict[str, Sequence[Row]] = {
    HEADLINE: [Copy((8192, 16384))],
    "layouts": _layouts(8192, cj.bf16),
    CPU: [Copy((2048, 4096), dtype=cj.f32)],
    "cpu-layouts": _layouts(2048, cj.f32),
    SMALL: [Copy((16, 16), dtype=cj.f32), Sum((100,), (100,), dtype=cj.f32)],
}


def random_row(rng: Random, room: Room) -> Row:
    shape, dtype = random_shape(rng, room, rng.randint(2, 4)), rng.choice(room.floats)
    axes = tuple(range(len(shape)))
    order = tuple(rng.sample(axes, len(axes)))
    if order != axes and rng.random() < 0.6:
        return Copy(shape, order, dtype)
    return Sum(shape, tuple(size if rng.random() < 0.7 else 1 for size in shape), order, dtype)
