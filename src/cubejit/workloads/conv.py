"""The convolutions, beside cuDNN and oneDNN."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import cubejit as cj
from cubejit.workloads import CPU, HEADLINE, SMALL, Arrays, Case, Room, Row, random_size

LEGEND = "batch, channels, size, filter; bf16 unless said"


def _silu(x: Any) -> Any:
    return x / (1 + cj.exp(-x))


@dataclass(frozen=True)
class Layer:
    images: int
    channels: int
    filters: int
    sizes: tuple[int, ...]
    taps: int
    stride: int = 1
    groups: int = 1
    same: bool = True  # whether it is padded by half the filter
    dilation: int = 1
    first: bool = False  # whether the channels come first
    fused: bool = False
    dtype: cj.DType = cj.bf16
    gradient: str = ""  # of the "input" or the "weight"
    network: str = ""

    def __str__(self) -> str:
        sizes, taps = ("x".join(map(str, each)) for each in (self.sizes, [self.taps] * len(self.sizes)))
        notes = {
            f"stride {self.stride}": self.stride > 1,
            f"dilation {self.dilation}": self.dilation > 1,
            "depthwise" if self.groups == self.channels else f"{self.groups} groups": self.groups > 1,
            "bias + SiLU": self.fused,
            "channels first": self.first,
            f"{self.dtype}": self.dtype is not cj.bf16,
            f"{self.gradient} gradient": self.gradient,
        }
        start = f"{self.network} {self.images}, {self.channels} to {self.filters}".strip()
        return ", ".join([start, sizes, taps, *(note for note, holds in notes.items() if holds)])

    @property
    def padding(self) -> int:
        return (self.dilation * (self.taps - 1) + 1) // 2 * self.same

    @property
    def result_sizes(self) -> list[int]:
        reach = self.dilation * (self.taps - 1) + 1 - 2 * self.padding
        return [(size - reach) // self.stride + 1 for size in self.sizes]

    @property
    def flops(self) -> int:
        products = math.prod(size * self.taps for size in self.result_sizes) * self.channels // self.groups
        return 2 * self.images * self.filters * products

    @property
    def nbytes(self) -> int:
        """A filter that is smaller than its stride skips a part of the input."""
        touched = math.prod(
            size if self.gradient == "input" else min(size, results * self.taps)
            for size, results in zip(self.sizes, self.result_sizes, strict=True)
        )
        image = self.channels * touched + self.filters * math.prod(self.result_sizes)
        weights = self.filters * (self.channels // self.groups * self.taps ** len(self.sizes) + self.fused)
        return int(self.images * image + weights) * self.dtype.size

    @property
    def tolerance(self) -> float | None:
        return 1e-3 if self.dtype is cj.f32 else None  # cuDNN's Winograd and FFT kernels are less exact

    def case(self, arrays: Arrays) -> Case:
        rank, options = len(self.sizes), (self.stride, self.padding, self.dilation, self.groups)
        order = () if self.first else (0, *range(2, rank + 2), 1)
        x = arrays.normal((self.images, self.channels, *self.sizes), self.dtype, order)
        w = arrays.normal(
            (self.filters, self.channels // self.groups, *[self.taps] * rank), self.dtype, order
        )
        if self.gradient:
            dy = arrays.normal((self.images, self.filters, *self.result_sizes), self.dtype, order)
            return self._gradient(x, w, dy, options)

        def peer(torch: Any, x: Any, w: Any, bias: Any = None) -> Any:
            y = getattr(torch, f"conv{rank}d")(x, w, bias, *options)
            return torch.nn.functional.silu(y) if self.fused else y

        epilogue = _silu if self.fused else None
        return Case(
            (x, w, arrays.normal((self.filters,), self.dtype)) if self.fused else (x, w),
            lambda x, w, bias=None: cj.ops.conv(x, w, bias, *options, epilogue=epilogue),
            peer,
            flops=self.flops,
            nbytes=self.nbytes,
            tolerance=self.tolerance,
        )

    def _gradient(self, x: Any, w: Any, dy: Any, options: tuple[int, int, int, int]) -> Case:
        wanted = [self.gradient == "input", self.gradient == "weight", False]
        strides, paddings, dilations, zeros = ([number] * len(self.sizes) for number in (*options[:3], 0))

        def ours(x: Any, w: Any, dy: Any) -> Any:
            if self.gradient == "input":
                return cj.ops.conv_grad_input(x.shape, w, dy, *options)
            return cj.ops.conv_grad_weight(x, w.shape, dy, *options)

        # What autograd calls: `torch.nn.grad` stands a broadcast array in for the operand that it lacks.
        def peer(torch: Any, x: Any, w: Any, dy: Any) -> Any:
            return torch.ops.aten.convolution_backward(
                dy, x, w, None, strides, paddings, dilations, False, zeros, self.groups, wanted
            )[wanted.index(True)]

        return Case((x, w, dy), ours, peer, flops=self.flops, nbytes=self.nbytes, tolerance=self.tolerance)


_HEADLINE = [
    Layer(128, 3, 64, (224, 224), 7, 2),
    *(Layer(128, width, width, (3584 // width,) * 2, 3) for width in (64, 128, 256, 512)),
    Layer(128, 128, 128, (56, 56), 3, 2),
    Layer(16, 320, 320, (64, 64), 3),
    Layer(128, 64, 64, (56, 56), 3, fused=True),
    Layer(128, 64, 256, (56, 56), 1, fused=True),
    Layer(128, 64, 64, (56, 56), 3, first=True),
    Layer(128, 144, 144, (56, 56), 3, groups=144),
    Layer(128, 96, 96, (56, 56), 7, groups=96),
    Layer(128, 128, 128, (56, 56), 3, groups=32),
    Layer(4, 64, 64, (32, 64, 64), 3),
    Layer(4, 64, 64, (32, 64, 64), 3, groups=64),
]

_NETWORKS = [
    Layer(1, 64, 64, (56, 56), 3, network="ResNet"),
    Layer(1, 512, 512, (7, 7), 3, first=True, network="ResNet"),
    Layer(64, 1024, 256, (14, 14), 1, network="ResNet"),
    Layer(64, 256, 512, (56, 56), 1, 2, network="ResNet"),
    Layer(64, 128, 512, (28, 28), 1, first=True, network="ResNet"),
    Layer(32, 256, 512, (14, 14), 3, 2, first=True, network="ResNet"),
    Layer(64, 512, 512, (14, 14), 3, groups=32, network="ResNeXt"),
    Layer(8, 2048, 256, (33, 33), 3, dilation=12, network="DeepLab"),
    Layer(32, 3, 64, (224, 224), 3, first=True, network="VGG"),
    Layer(32, 64, 128, (112, 112), 3, network="VGG"),
    Layer(32, 512, 512, (28, 28), 3, first=True, network="VGG"),
    Layer(128, 3, 32, (224, 224), 3, 2, network="MobileNet"),
    Layer(128, 96, 96, (112, 112), 3, 2, groups=96, network="MobileNet"),
    Layer(128, 672, 672, (14, 14), 5, groups=672, first=True, network="MobileNet"),
    Layer(128, 144, 24, (56, 56), 1, network="MobileNet"),
    Layer(64, 3, 96, (224, 224), 4, 4, same=False, first=True, network="ConvNeXt"),
    Layer(64, 384, 384, (14, 14), 7, groups=384, network="ConvNeXt"),
    Layer(64, 192, 384, (28, 28), 2, 2, same=False, network="ConvNeXt"),
    Layer(4, 1, 64, (572, 572), 3, same=False, first=True, network="U-Net"),
    Layer(2, 1280, 1280, (16, 16), 3, network="U-Net"),
    Layer(2, 960, 320, (64, 64), 3, first=True, network="U-Net"),
    Layer(2, 128, 3, (512, 512), 3, network="U-Net"),
    Layer(64, 3, 768, (224, 224), 16, 16, same=False, first=True, network="ViT"),
    Layer(32, 3, 1024, (336, 336), 14, 14, same=False, network="ViT"),
    Layer(16, 80, 512, (3000,), 3, first=True, network="Whisper"),
    Layer(8, 1, 512, (160000,), 10, 5, same=False, first=True, network="wav2vec"),
    Layer(8, 512, 512, (15999,), 3, 2, same=False, network="wav2vec"),
    Layer(16, 128, 128, (8192,), 7, dilation=3, first=True, network="HiFi-GAN"),
    Layer(8, 128, 256, (8, 28, 28), 3, network="C3D"),
    Layer(2, 32, 32, (64, 64, 64), 3, first=True, network="3D U-Net"),
]

_RESNET18 = [
    Layer(8, 3, 64, (224, 224), 7, 2),
    *(Layer(8, width, width, (3584 // width,) * 2, 3) for width in (64, 128, 256, 512)),
    *(
        Layer(8, width, 2 * width, (3584 // width,) * 2, taps, 2)
        for width in (64, 128, 256)
        for taps in (3, 1)
    ),
]

_DEPTHWISE = [
    Layer(8, 32, 32, (112, 112), 3, groups=32),
    Layer(8, 96, 96, (112, 112), 3, 2, groups=96),
    Layer(8, 144, 144, (56, 56), 3, groups=144),
    Layer(8, 96, 96, (56, 56), 7, groups=96),
    Layer(8, 384, 384, (14, 14), 3, groups=384),
    Layer(8, 960, 960, (7, 7), 5, groups=960),
]


def _changed(layers: Sequence[Layer], **changes: Any) -> list[Layer]:
    return list(dict.fromkeys(dataclasses.replace(layer, **changes) for layer in layers))


_CPU = [
    layer for first in (False, True) for layer in _changed(_RESNET18 + _DEPTHWISE, dtype=cj.f32, first=first)
]

TABLES: dict[str, Sequence[Row]] = {
    HEADLINE: _HEADLINE,
    "input-gradients": _changed(_HEADLINE, fused=False, gradient="input"),
    "weight-gradients": _changed(_HEADLINE, fused=False, gradient="weight"),
    "networks": _NETWORKS,
    CPU: _CPU,
    "cpu-weight-gradients": _changed(_CPU, gradient="weight"),
    SMALL: [Layer(1, 8, 8, (8, 8), 3, dtype=cj.f32)],
}


def random_row(rng: Random, room: Room) -> Row:
    while True:
        channels, filters = (random_size(rng, 3, 1024, rng.choice((1, 8, 32))) for _ in range(2))
        is_depthwise = rng.random() < 0.2
        layer = Layer(
            random_size(rng, 1, 256),
            channels,
            channels if is_depthwise else filters,
            (random_size(rng, 7, 256),) * rng.choice((1, 2, 2, 2, 3)),
            rng.choice((1, 3, 3, 3, 5, 7)),
            rng.choice((1, 1, 2)),
            channels if is_depthwise else 1,
            first=rng.random() < 0.4,
            dtype=rng.choice(room.floats),
        )
        elements = layer.images * max(layer.channels, layer.filters) * math.prod(layer.sizes)
        if layer.flops <= room.flops and room.elements >> 8 <= elements <= room.elements:
            return layer
