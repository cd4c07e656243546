"""Seeded arrays in every kind of layout."""

import math

import numpy as np

SIZES = (1, 2, 3, 5, 8, 16, 24, 49, 64, 80, 129, 256, 1000, 5001)


def random_shape(rng, least, most):
    while True:
        shape = tuple(int(size) for size in rng.choice(SIZES, rng.integers(1, 5)))
        if least <= math.prod(shape) <= most:
            return shape


def laid_out(shape, dtype, order=None, seed=0):
    """Small whole numbers, whose sums are exact. `order` lists the axes from the outermost in memory."""
    order = range(len(shape)) if order is None else order
    stored = np.random.default_rng(seed).integers(0, 100, [shape[axis] for axis in order])
    return stored.astype(dtype).transpose(np.argsort(order))


def random_layout(rng, shape, dtype):
    """Permuted, and at times stepped, reversed, or misaligned by a margin."""
    kind = rng.integers(4)
    steps = [int(rng.choice([1, 1, -1, 2])) if kind == 0 else 1 for _ in shape]
    margins = [int(rng.integers(2)) * (kind == 1) for _ in shape]
    sizes = [size * abs(step) + margin for size, step, margin in zip(shape, steps, margins, strict=True)]
    order = rng.permutation(len(shape)) if rng.random() < 0.7 else None
    whole = laid_out(sizes, dtype, order, rng.integers(99))
    return whole[
        tuple(slice(margin or None, None, step) for margin, step in zip(margins, steps, strict=True))
    ]


def seeds(device, count):
    """Each kind of device gets its own, so that together they cover more."""
    first = sum(device.name.encode()) * 100
    return [np.random.default_rng(first + k) for k in range(count * (3 if device.name == "sim" else 1))]
