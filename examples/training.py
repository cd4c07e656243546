"""Trains a small network whose layers are cubejit's, beside the same network in plain PyTorch.

It needs `pip install torch`. The task is to tell in which of four directions a noisy image is striped.
"""

import math

import torch
from torch.nn import functional

import cubejit as cj
from cubejit import ops

CLASSES, SIDE, BATCH = 4, 12, 32


@cj.kernel
def silu_kernel(x: cj.Tensor, out: cj.Tensor):
    at = cj.position()
    out[at] = x[at] / (1 + cj.exp(-x[at]))


@cj.kernel
def silu_slope_kernel(grad: cj.Tensor, x: cj.Tensor, out: cj.Tensor):
    at = cj.position()
    sigmoid = 1 / (1 + cj.exp(-x[at]))
    out[at] = grad[at] * sigmoid * (1 + x[at] * (1 - sigmoid))


def silu_forward(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    silu_kernel.over(x.shape)(x, out)
    return out


def silu_backward(grad: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    silu_slope_kernel.over(x.shape)(grad, x, out)
    return out


silu = cj.torch.op(silu_forward, fake=torch.empty_like, backward=silu_backward)


def our_loss(images, labels, filters, shift, gain, weight, bias):
    features = ops.mean(silu(ops.conv(images, filters, shift, padding="same")), (2, 3))
    chances = ops.softmax(ops.matmul(ops.layer_norm(features, gain), weight.T, bias=bias))
    return -ops.mean(chances.gather(1, labels[:, None]).log())


def plain_loss(images, labels, filters, shift, gain, weight, bias):
    features = functional.silu(functional.conv2d(images, filters, shift, padding="same")).mean((2, 3))
    logits = functional.linear(functional.layer_norm(features, gain.shape, gain), weight, bias)
    return functional.cross_entropy(logits, labels)


def stripes():
    labels = torch.randint(CLASSES, (BATCH,))
    angle, line = labels[:, None, None, None] * math.pi / CLASSES, torch.arange(SIDE)
    waves = (angle.cos() * line + angle.sin() * line[:, None] + 7 * torch.rand(BATCH, 1, 1, 1)).sin()
    return waves + torch.randn_like(waves) / 2, labels


def curve(loss_of, steps, place, dtype):
    """The loss at each step. Every run starts from the same numbers and sees the same images."""
    torch.manual_seed(0)
    start = (
        torch.randn(16, 1, 3, 3) / 3,
        torch.zeros(16),
        torch.ones(16),
        torch.randn(CLASSES, 16) / 4,
        torch.zeros(CLASSES),
    )
    parameters = [x.to(place, dtype).requires_grad_() for x in start]
    optimizer, losses = torch.optim.SGD(parameters, lr=0.03, momentum=0.8), []
    for _ in range(steps):
        images, labels = stripes()
        loss = loss_of(images.to(place, dtype), labels.to(place), *parameters)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses)


def main(steps=100):
    place = "cuda" if torch.cuda.is_available() else "cpu"
    ours, exact = curve(our_loss, steps, place, torch.float32), curve(plain_loss, steps, "cpu", torch.float64)
    torch.testing.assert_close(ours, exact, rtol=1e-3, atol=1e-5)
    print(f"On {place} the loss falls from {ours[0]:.3f} to {ours[-1]:.3f}; each step matches PyTorch.")


if __name__ == "__main__":
    main()
