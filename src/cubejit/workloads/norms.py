"""`ops.softmax`, the norms and their gradients."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

import cubejit as cj
from cubejit.workloads import CPU, HEADLINE, SMALL, Arrays, Case, Room, Row, dimensions, random_shape

_EPS = 1e-5


def _described(shape: Sequence[int], dtype: cj.DType, order: Sequence[int]) -> str:
    return f"{dimensions(shape)}, {dtype}" + f", order {''.join(map(str, order))}" * bool(order)


@dataclass(frozen=True)
class Softmax:
    shape: tuple[int, ...]
    axis: int
    dtype: cj.DType = cj.bf16
    order: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"softmax over axis {self.axis} of {_described(self.shape, self.dtype, self.order)}"

    def case(self, arrays: Arrays) -> Case:
        def with_numpy(x: Any) -> Any:
            powers = x - x.max(self.axis, keepdims=True)
            np.exp(powers, out=powers)
            return np.divide(powers, powers.sum(self.axis, keepdims=True), out=powers)

        return Case(
            (arrays.normal(self.shape, self.dtype, self.order),),
            lambda x: cj.ops.softmax(x, self.axis),
            lambda torch, x: torch.softmax(x, self.axis),
            with_numpy if self.dtype.size >= 4 else None,
        )


@dataclass(frozen=True)
class Norm:
    name: str
    shape: tuple[int, ...]
    dtype: cj.DType = cj.bf16
    order: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{self.name} of {_described(self.shape, self.dtype, self.order)}"

    def case(self, arrays: Arrays) -> Case:
        is_centered, row, ours = self.name == "layer_norm", self.shape[-1:], getattr(cj.ops, self.name)

        def with_numpy(x: Any, weight: Any, *bias: Any) -> Any:
            x = x - x.mean(-1, keepdims=True) if is_centered else x
            y = x / np.sqrt(np.vecdot(x, x)[..., None] / x.shape[-1] + _EPS)
            y *= weight
            return np.add(y, bias[0], out=y) if bias else y

        weights = [arrays.normal(row, self.dtype) for _ in range(1 + is_centered)]
        return Case(
            (arrays.normal(self.shape, self.dtype, self.order), *weights),
            lambda x, *weights: ours(x, *weights, _EPS),
            lambda torch, x, *weights: getattr(torch.nn.functional, self.name)(x, row, *weights, _EPS),
            with_numpy if self.dtype.size >= 4 else None,
        )


@dataclass(frozen=True)
class SoftmaxGradient:
    shape: tuple[int, ...]
    dtype: cj.DType = cj.bf16

    def __str__(self) -> str:
        return f"softmax_grad of {_described(self.shape, self.dtype, ())}"

    def case(self, arrays: Arrays) -> Case:
        return Case(
            (arrays.normal(self.shape, self.dtype), cj.ops.softmax(arrays.normal(self.shape, self.dtype))),
            cj.ops.softmax_grad,
            lambda torch, dy, y: torch.ops.aten._softmax_backward_data(dy, y, -1, y.dtype),
        )


@dataclass(frozen=True)
class LayerNormGradient:
    shape: tuple[int, ...]
    dtype: cj.DType = cj.bf16

    def __str__(self) -> str:
        return f"layer_norm_grad of {_described(self.shape, self.dtype, ())}"

    def case(self, arrays: Arrays) -> Case:
        row = self.shape[-1:]
        saved: list[Any] = []

        def with_torch(torch: Any, dy: Any, x: Any, *weights: Any) -> Any:
            if not saved:  # by its forward pass
                saved.extend(torch.native_layer_norm(x, row, *weights, _EPS)[1:])
            return torch.ops.aten.native_layer_norm_backward(dy, x, row, *saved, *weights, [True] * 3)

        inputs = (arrays.normal(shape, self.dtype) for shape in (self.shape, self.shape, row, row))
        return Case(tuple(inputs), cj.ops.layer_norm_grad, with_torch)


TABLES: dict[str, Sequence[Row]] = {
    HEADLINE: [
        Softmax((32768, 4096), 1),
        Softmax((1024, 131072), 1),
        Softmax((4096, 32768), 0),
        Norm("layer_norm", (32768, 4096)),
        Norm("rms_norm", (1 << 20, 128)),
    ],
    "awkward": [
        *(Softmax(shape, 1) for shape in ((1 << 24, 3), (1 << 20, 77), (2048, 50257), (64, 1_000_000))),
        *(Softmax(shape, 1) for shape in ((1, 50257), (3, 1_000_001), (64, 1000, 1024), (1 << 21, 10, 3))),
        *(Softmax(shape, 0) for shape in ((4097, 16385), (1 << 24, 3), (3, 1 << 24))),
        *(Norm("layer_norm", shape) for shape in ((1 << 24, 3), (65536, 1001), (64, 1_000_000), (512, 768))),
        Norm("layer_norm", (64, 56, 56, 192), order=(0, 3, 1, 2)),
    ],
    "gradients": [
        *(SoftmaxGradient(shape) for shape in ((16384, 4096), (1024, 50257))),
        *(LayerNormGradient(shape) for shape in ((16384, 4096), (65536, 768), (2048, 768))),
    ],
    CPU: [
        Softmax((4096, 4096), 1, cj.f32),
        Softmax((128, 131072), 1, cj.f32),
        Softmax((4096, 4096), 0, cj.f32),
        Norm("layer_norm", (4096, 4096), cj.f32),
        Norm("rms_norm", (131072, 128), cj.f32),
    ],
    SMALL: [
        Softmax((8, 64), 1, cj.f32),
        *(Norm(name, (8, 64), cj.f32) for name in ("layer_norm", "rms_norm")),
    ],
}


def random_row(rng: Random, room: Room) -> Row:
    rank, dtype = rng.choice((2, 2, 3)), rng.choice(room.floats)
    shape, order = random_shape(rng, room, rank), tuple(rng.sample(range(rank), rank)) * (rng.random() < 0.3)
    name = rng.choice(("softmax", "softmax", "layer_norm", "rms_norm"))
    if name == "softmax":
        return Softmax(shape, rng.randrange(rank), dtype, order)
    return Norm(name, shape, dtype, order)
