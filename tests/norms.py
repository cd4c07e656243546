"""Checks softmax, the norms and their gradients against PyTorch in float64."""

import math

import numpy as np
import torch
from products import GUARD, operand

import cubejit as cj

LAYOUTS = ("C", "C", "C", "F", "padded", "odd", "stepped", "reversed")
_ROUNDING = {1: 2**-3, 2: 2**-8, 4: 2e-6, 8: 1e-14}  # by the size of the type


def normal(shape, dtype, layout="C", seed=0):
    """In the middle of NaNs."""
    x = operand(shape, dtype, layout)
    x[...] = np.random.default_rng([seed, *shape]).normal(0.5, 2, shape)
    return x


def exact(x):
    return torch.tensor(np.array(x, np.float64), requires_grad=True)


def assert_close(got, expected, dtype, scale=1.0):
    """Within one rounding to `dtype`, and the errors of arithmetic on numbers of this scale."""
    expected, size = expected.detach().numpy(), np.dtype(dtype).itemsize
    assert got.dtype == np.dtype(dtype)
    np.testing.assert_allclose(
        got.astype(np.float64),
        expected,
        rtol=1.05 * _ROUNDING[size],
        atol=scale * _ROUNDING[max(size, 4)] + (2**-24 if got.dtype == np.float16 else 0),
        strict=True,
    )


def written(function, like, layout):
    """What `function(out)` writes, once it is known to have written nothing else."""
    out = operand(like.shape, like.dtype, layout, poison=GUARD)
    assert function(out) is out
    result, out[...] = out.copy(), GUARD
    assert (out.base == GUARD).all()
    return result


def check_softmax(x, axis, out_layout=None):
    def softmax(out=None):
        return cj.ops.softmax(x, axis, out=out)

    got = written(softmax, x, out_layout) if out_layout else softmax()
    assert_close(got, torch.softmax(exact(x), axis), x.dtype, scale=1 / x.shape[axis])


def check_softmax_grad(x, axis, layout="C"):
    y, dy = np.empty_like(x), normal(x.shape, x.dtype, layout, seed=1)
    y[...] = torch.softmax(exact(x), axis).detach().numpy()
    expected = torch.ops.aten._softmax_backward_data(exact(dy), exact(y), axis, torch.float64)
    assert_close(cj.ops.softmax_grad(dy, y, axis), expected, x.dtype, scale=4)


def _norm(name, x, layout):
    weights = [normal(x.shape[-1:], x.dtype, layout, seed) for seed in range(2, 3 + (name == "layer_norm"))]
    leaves = [exact(each) for each in (x, *weights)]
    return weights, leaves, getattr(torch.nn.functional, name)(leaves[0], x.shape[-1:], *leaves[1:], 0.01)


def check_norm(name, x, out_layout=None):
    weights, _, expected = _norm(name, x, out_layout or "C")

    def norm(out=None):
        return getattr(cj.ops, name)(x, *weights, 0.01, out=out)

    assert_close(written(norm, x, out_layout) if out_layout else norm(), expected, x.dtype, scale=8)


def check_norm_grad(name, x, layout="C"):
    (weights, leaves, y), dy = _norm(name, x, layout), normal(x.shape, x.dtype, layout, seed=1)
    found = getattr(cj.ops, f"{name}_grad")(dy, x, *weights, 0.01)
    scales = 200, *[8 * math.sqrt(x.size / x.shape[-1])] * len(weights)
    for got, expected, scale in zip(found, torch.autograd.grad(y, leaves, exact(dy)), scales, strict=True):
        assert_close(got, expected, x.dtype, scale)


def random_array(rng, device, most):
    """Of a random shape, type and layout."""
    types = [cj.f16, cj.bf16, cj.f32, cj.f32] + [cj.f64] * device.target.has("f64")
    shape = [most]
    while math.prod(shape) >= most:
        shape = [int(2 ** rng.uniform(0, 14)) * rng.choice((1, 1, 8)) for _ in range(rng.randint(1, 4))]
    x = normal(shape, rng.choice(types), rng.choice(LAYOUTS))
    if rng.random() < 0.1:
        x = np.broadcast_to(x[..., None], (*shape, 3))
    return x.transpose(rng.sample(range(x.ndim), x.ndim)) if rng.random() < 0.3 else x
