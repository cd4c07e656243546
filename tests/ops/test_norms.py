import random

import numpy as np
import pytest
import torch
from norms import LAYOUTS, assert_close, check_norm, check_norm_grad, exact, normal, random_array

import cubejit as cj

NAMES = ("layer_norm", "rms_norm")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", NAMES)
def test_random_shapes_and_layouts(device, name, seed):
    rng = random.Random(f"{name} {device.name} {seed}")
    x = random_array(rng, device, 40_000)
    if seed:
        check_norm(name, x, rng.choice((None, *LAYOUTS)))
    else:
        check_norm_grad(name, x, rng.choice(LAYOUTS))


@pytest.mark.parametrize("length", [1000, 600_000])
def test_large_means_lose_nothing(device, length):
    x = normal((3, length), cj.f32)
    x[0] += 1e6
    x[1], x[2, 0] = 1e9 / 3, 1e4
    got = cj.ops.layer_norm(x)
    wide = x.astype(np.float64)
    expected = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    if device.name == "wgpu":  # a driver may regroup sums, as NVIDIA's does
        np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-3)
    else:
        assert_close(got, torch.tensor(expected), cj.f32)
        assert not got[1].any()


def test_gradients_with_a_large_mean(device):
    check_norm_grad("layer_norm", normal((5, 300), cj.f32) + np.float32(1e6))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("name", NAMES)
def test_defaults_infinities_and_nan_are_as_in_pytorch(name, dtype):
    x = torch.linspace(-1, 2, 20).reshape(5, 4).to(dtype) * (1e-8 if dtype is torch.float64 else 3e-4)
    x[1], x[2, 1], x[3, 2] = 0, -torch.inf, torch.nan
    expected = getattr(torch.nn.functional, name)(x, (4,))
    torch.testing.assert_close(getattr(cj.ops, name)(x), expected, equal_nan=True)


def test_a_bias_alone_and_of_another_type(hopper):
    x, dy, bias = normal((9, 64), cj.bf16), normal((9, 64), cj.bf16, seed=1), normal((64,), cj.f32)
    expected = torch.nn.functional.layer_norm(exact(x), (64,)) + exact(bias)
    assert_close(cj.ops.layer_norm(x, bias=bias), expected, cj.bf16)
    _, dweight, dbias = cj.ops.layer_norm_grad(dy, x, bias=bias)
    assert dweight is None
    assert_close(dbias, exact(dy).sum(0), cj.f32)


def test_gradients_of_parameters_can_be_left_out():
    x, weight = normal((3, 4), cj.f32), normal((4,), cj.f32)
    dx, dweight = cj.ops.rms_norm_grad(x[::-1], x, weight, parameters=False)
    assert dweight is None
    np.testing.assert_array_equal(dx, cj.ops.rms_norm_grad(x[::-1], x, weight)[0])


def test_out_may_hold_the_weight(device):
    x = normal((40, 100), cj.f32)
    expected = torch.nn.functional.rms_norm(exact(x), (100,), exact(x[0]))
    assert_close(cj.ops.rms_norm(x, x[0], out=x), expected, cj.f32)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_no_elements(shape):
    x, weight = np.ones(shape, np.float32), np.ones(shape[1], np.float32)
    assert cj.ops.layer_norm(x, weight).shape == shape
    dx, *others = cj.ops.layer_norm_grad(x, x, weight, weight)
    assert dx.shape == shape and [each.tolist() for each in others] == [[0] * shape[1]] * 2


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (
            lambda x: cj.ops.layer_norm(x, x),
            ValueError,
            r"weight has the shape \(2, 3\), but must have \(3,\)",
        ),
        (lambda x: cj.ops.layer_norm(x, (3,)), TypeError, "weight is a tuple"),
        (lambda x: cj.ops.layer_norm(x, bias=np.arange(3)), TypeError, "bias holds i64"),
        (lambda x: cj.ops.rms_norm(x[0, 0, ...]), ValueError, "x must have an axis"),
        (lambda x: cj.ops.rms_norm(x, eps="small"), TypeError, "eps is a str"),
        (lambda x: cj.ops.rms_norm(x, cj.device("cpu").zeros(3, cj.e2m1x2)), TypeError, "holds two numbers"),
        (lambda x: cj.ops.rms_norm_grad(x, x, parameters="no"), TypeError, "parameters is a str"),
        (lambda x: cj.ops.rms_norm_grad(x.T, x), ValueError, r"grad_output has the shape \(3, 2\)"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words) as caught:
        call(np.ones((2, 3), np.float32))
    assert isinstance(caught.value, cj.LaunchError)
