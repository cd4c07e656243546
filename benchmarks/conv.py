"""The convolutions on an NVIDIA GPU, beside eager PyTorch (cuDNN, which tries its own kernels first).

    python benchmarks/conv.py [table] [gradients] [networks] [-k WORD ...] [--dtype float32]

Every result is compared with PyTorch's. Several processes compile at once, and then take turns on the GPU.
"""

import argparse
import sys
from functools import partial
from typing import NamedTuple

import torch
from gpu_timing import compare
from timing import OURS

import cubejit as cj


class Layer(NamedTuple):
    images: int
    channels: int
    filters: int
    sizes: tuple
    taps: int
    stride: int = 1
    groups: int = 1
    padding: int | None = None  # by default half the filter
    dilation: int = 1
    first: bool = False  # whether the channels come first
    fused: bool = False
    name: str = ""

    def __str__(self):
        sizes, taps = ("x".join(map(str, each)) for each in (self.sizes, [self.taps] * len(self.sizes)))
        notes = [f"stride {self.stride}"] * (self.stride > 1) + [f"dilation {self.dilation}"] * (
            self.dilation > 1
        )
        notes += ["depthwise" if self.groups == self.channels else f"{self.groups} groups"] * (
            self.groups > 1
        )
        notes += ["bias + SiLU"] * self.fused + ["channels first"] * self.first
        sizes = f"{self.name} {self.images}, {self.channels} to {self.filters}, {sizes}".strip()
        return ", ".join([sizes, taps, *notes])


TABLE = [
    Layer(128, 3, 64, (224, 224), 7, 2),
    *(
        Layer(128, width, width, (size, size), 3)
        for width, size in ((64, 56), (128, 28), (256, 14), (512, 7))
    ),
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

NETWORKS = [
    Layer(1, 64, 64, (56, 56), 3, name="ResNet"),
    Layer(1, 512, 512, (7, 7), 3, first=True, name="ResNet"),
    Layer(64, 1024, 256, (14, 14), 1, name="ResNet"),
    Layer(64, 256, 512, (56, 56), 1, 2, name="ResNet"),
    Layer(64, 128, 512, (28, 28), 1, first=True, name="ResNet"),
    Layer(32, 256, 512, (14, 14), 3, 2, first=True, name="ResNet"),
    Layer(64, 512, 512, (14, 14), 3, groups=32, name="ResNeXt"),
    Layer(8, 2048, 256, (33, 33), 3, dilation=12, name="DeepLab"),
    Layer(32, 3, 64, (224, 224), 3, first=True, name="VGG"),
    Layer(32, 64, 128, (112, 112), 3, name="VGG"),
    Layer(32, 512, 512, (28, 28), 3, first=True, name="VGG"),
    Layer(128, 3, 32, (224, 224), 3, 2, name="MobileNet"),
    Layer(128, 96, 96, (112, 112), 3, 2, groups=96, name="MobileNet"),
    Layer(128, 672, 672, (14, 14), 5, groups=672, first=True, name="MobileNet"),
    Layer(128, 144, 24, (56, 56), 1, name="MobileNet"),
    Layer(64, 3, 96, (224, 224), 4, 4, padding=0, first=True, name="ConvNeXt"),
    Layer(64, 384, 384, (14, 14), 7, groups=384, name="ConvNeXt"),
    Layer(64, 192, 384, (28, 28), 2, 2, padding=0, name="ConvNeXt"),
    Layer(4, 1, 64, (572, 572), 3, padding=0, first=True, name="U-Net"),
    Layer(2, 1280, 1280, (16, 16), 3, name="U-Net"),
    Layer(2, 960, 320, (64, 64), 3, first=True, name="U-Net"),
    Layer(2, 128, 3, (512, 512), 3, name="U-Net"),
    Layer(64, 3, 768, (224, 224), 16, 16, padding=0, first=True, name="ViT"),
    Layer(32, 3, 1024, (336, 336), 14, 14, padding=0, name="ViT"),
    Layer(16, 80, 512, (3000,), 3, first=True, name="Whisper"),
    Layer(8, 1, 512, (160000,), 10, 5, padding=0, first=True, name="wav2vec"),
    Layer(8, 512, 512, (15999,), 3, 2, padding=0, name="wav2vec"),
    Layer(16, 128, 128, (8192,), 7, dilation=3, first=True, name="HiFi-GAN"),
    Layer(8, 128, 256, (8, 28, 28), 3, name="C3D"),
    Layer(2, 32, 32, (64, 64, 64), 3, first=True, name="3D U-Net"),
]

UNFUSED = list(dict.fromkeys(layer._replace(fused=False) for layer in TABLE))
PARTS = {
    "table": {"Forward": [(layer, "forward") for layer in TABLE]},
    "gradients": {
        f"Gradient of the {kind}": [(layer, kind) for layer in UNFUSED] for kind in ("input", "weight")
    },
    "networks": {"Layers of networks": [(layer, "forward") for layer in NETWORKS]},
}


def silu(x):
    return x / (1 + cj.exp(-x))


def rivals_for(layer, kind, dtype):
    def array(count, channels, sizes):
        x = torch.randn((count, *sizes, channels), device="cuda", dtype=dtype).movedim(-1, 1)
        return x.contiguous() if layer.first else x

    rank, span = len(layer.sizes), layer.dilation * (layer.taps - 1) + 1
    padding = span // 2 if layer.padding is None else layer.padding
    options = layer.stride, padding, layer.dilation, layer.groups
    x = array(layer.images, layer.channels, layer.sizes)
    w = array(layer.filters, layer.channels // layer.groups, [layer.taps] * rank)
    if kind == "forward":
        conv, bias = getattr(torch, f"conv{rank}d"), w.flatten(1)[:, 0].clone() if layer.fused else None
        finish = torch.nn.functional.silu if layer.fused else lambda y: y
        ours = partial(cj.ops.conv, x, w, bias, *options, epilogue=silu if layer.fused else None)
        return {OURS: ours, "PyTorch": lambda: finish(conv(x, w, bias, *options))}
    dy = array(
        layer.images, layer.filters, [(n + 2 * padding - span) // layer.stride + 1 for n in layer.sizes]
    )
    ours = (
        partial(cj.ops.conv_grad_input, x.shape, w)
        if kind == "input"
        else partial(cj.ops.conv_grad_weight, x, w.shape)
    )
    # What autograd calls: `torch.nn.grad` stands a broadcast array in for the operand that it lacks.
    per_axis, wanted = ([number] * rank for number in options[:3]), [kind == "input", kind == "weight", False]
    backward = partial(
        torch.ops.aten.convolution_backward,
        dy,
        x,
        w,
        None,
        *per_axis,
        False,
        [0] * rank,
        layer.groups,
        wanted,
    )
    return {OURS: partial(ours, dy, *options), "PyTorch": lambda: backward()[wanted.index(True)]}


def load_cudnn(dtype):
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    rivals_for(Layer(1, 8, 8, (8, 8), 3), "forward", dtype)["PyTorch"]().cpu()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument(
        "-k", nargs="+", default=[""], help="only the layers whose names have one of these words"
    )
    parser.add_argument("--dtype", default="bfloat16", type=partial(getattr, torch))
    args = parser.parse_args()
    tables = {
        title: {
            str(layer): partial(rivals_for, layer, kind, args.dtype)
            for layer, kind in rows
            if any(word in str(layer) for word in args.k)
        }
        for part in args.parts
        for title, rows in PARTS[part].items()
    }
    sys.exit(compare(tables, partial(load_cudnn, args.dtype)))


if __name__ == "__main__":
    main()
