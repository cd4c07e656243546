"""What gradients and graphs cost on small tensors: python benchmarks/autograd.py [cpu | cuda]."""

import sys
from functools import partial

import torch
from torch.nn import functional

import cubejit as cj
from cubejit.benchmarking.clocks import best_times, duration


@cj.kernel
def increment(x):
    x[cj.ABSOLUTE_POS] += 1


def show(label, rivals):
    print(f"{label}:", ", ".join(f"{name} {duration(time)}" for name, time in best_times(rivals).items()))


def both_ways(function, inputs, gradient):
    return torch.autograd.grad(function(*inputs), inputs, gradient)


def main(place="cpu"):
    x = torch.randn(64, 64, device=place, dtype=torch.float16 if place == "cuda" else torch.float32)
    for name, other, theirs in [
        ("matmul", x, torch.matmul),
        ("layer_norm", x[0], lambda x, weight: functional.layer_norm(x, [64], weight)),
    ]:
        functions = {"cubejit": getattr(cj.ops, name), "PyTorch": theirs}
        leaves = [each.clone().requires_grad_() for each in (x, other)]
        show(name, {who: partial(f, x, other) for who, f in functions.items()})
        show(f"{name}, recorded", {who: partial(f, *leaves) for who, f in functions.items()})
        show(f"{name}, and back", {who: partial(both_ways, f, leaves, x) for who, f in functions.items()})

    def launches(row=x[0]):
        for _ in range(100):
            increment.over(64)(row)

    with cj.Graph() as graph:
        launches()
    one_by_one, replayed = (duration(cj.bench(work, place)) for work in (launches, graph.replay))
    print(f"100 launches on the device's clock: {one_by_one}, and as a graph {replayed}")


if __name__ == "__main__":
    main(*sys.argv[1:])
