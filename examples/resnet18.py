"""A pretrained ResNet-18, with each batch norm folded into its convolution and each ReLU fused.

It needs `pip install torch huggingface_hub safetensors`, and downloads 47 MB of weights once.
"""

import itertools

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.nn import functional

import cubejit as cj

EPSILON = 1e-5  # of the batch norms


def relu(x):
    return cj.max(x, 0)


@cj.kernel
def add_and_relu(x, shortcut):
    x[cj.position()] = relu(x[cj.position()] + shortcut[cj.position()])


class Plain:
    """The layers, in PyTorch."""

    def __init__(self, weights):
        self.weights = weights

    def norm(self, name):
        return [self.weights[f"{name}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")]

    def layer(self, x, conv, norm, stride, rectify):
        w = self.weights[f"{conv}.weight"]
        x = functional.conv2d(x, w, stride=stride, padding=w.shape[-1] // 2)
        x = functional.batch_norm(x, *self.norm(norm), eps=EPSILON)
        return x.relu() if rectify else x

    def join(self, x, shortcut):
        return (x + shortcut).relu()


class Fused(Plain):
    """The same layers in cubejit."""

    def __init__(self, weights):
        super().__init__(weights)
        self.folded = {}

    def layer(self, x, conv, norm, stride, rectify):
        if conv not in self.folded:
            mean, variance, gain, bias = self.norm(norm)
            scale = gain / (variance + EPSILON).sqrt()
            w = self.weights[f"{conv}.weight"] * scale[:, None, None, None]
            self.folded[conv] = w.contiguous(memory_format=torch.channels_last), bias - mean * scale
        w, bias = self.folded[conv]
        return cj.ops.conv(x, w, bias, stride, w.shape[-1] // 2, epilogue=relu if rectify else None)

    def join(self, x, shortcut):
        in_memory = [each.movedim(1, -1) for each in (x, shortcut)]
        add_and_relu.over(in_memory[0].shape)(*in_memory)
        return x


def logits(layers, x):
    x = functional.max_pool2d(layers.layer(x, "conv1", "bn1", 2, True), 3, 2, 1)
    for stage, block in itertools.product((1, 2, 3, 4), (0, 1)):
        at, stride = f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1
        shortcut = layers.layer(x, f"{at}.downsample.0", f"{at}.downsample.1", 2, False) if stride > 1 else x
        x = layers.layer(x, f"{at}.conv1", f"{at}.bn1", stride, True)
        x = layers.join(layers.layer(x, f"{at}.conv2", f"{at}.bn2", 1, False), shortcut)
    return functional.linear(x.mean((2, 3)), layers.weights["fc.weight"], layers.weights["fc.bias"])


def download():
    return hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")


def main(n=224):
    path, place = download(), "cuda" if torch.cuda.is_available() else "cpu"
    images = torch.randn(2, n, n, 3, generator=torch.Generator().manual_seed(0)).movedim(-1, 1)
    ours = logits(Fused(load_file(path, place)), images.to(place))

    exact = logits(Plain({name: x.double() for name, x in load_file(path).items()}), images.double())
    torch.testing.assert_close(ours.cpu().double(), exact, rtol=1e-4, atol=1e-4)
    print(
        f"ResNet-18 on {cj.device_of(ours).name} matches PyTorch; its classes are {ours.argmax(1).tolist()}."
    )


if __name__ == "__main__":
    main()
