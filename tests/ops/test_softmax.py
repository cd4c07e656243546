import random

import numpy as np
import pytest
import torch
from norms import LAYOUTS, assert_close, check_softmax, check_softmax_grad, exact, normal, random_array

import cubejit as cj


@pytest.mark.parametrize("seed", range(6))
def test_random_shapes_axes_and_layouts(device, seed):
    rng = random.Random(f"softmax {device.name} {seed}")
    x = random_array(rng, device, 40_000)
    axis = rng.randrange(-x.ndim, x.ndim)
    if seed % 3:
        check_softmax(x, axis, rng.choice((None, *LAYOUTS)))
    else:
        check_softmax_grad(x, axis, rng.choice(LAYOUTS))


@pytest.mark.parametrize(("length", "axis"), [(40, 1), (5000, 0)])
def test_infinities_and_nan_are_as_in_pytorch(device, length, axis):
    x = normal((8, length), cj.f32)
    x[0, 1:] = x[1, : length - 3] = x[2] = -np.inf
    x[3, -1], x[4, 0], x[5], x[6, ::2] = np.inf, np.nan, -3e38, 3e38
    x[6, 1::2], x[7] = -3e38, x[7] + 1e6
    if device.name == "wgpu":  # it may lose NaN
        x[2:5] = 0
    x = x if axis else x.T.copy()
    check_softmax(x, axis)


def test_bf16_keeps_subnormal_results(hopper):
    x = np.array([0, -88, -90, -200, -np.inf], cj.bf16)
    assert cj.ops.softmax(x).tolist() == torch.softmax(exact(x), 0).bfloat16().tolist()


@pytest.mark.parametrize("shape", [(), (1,), (0,), (3, 0), (0, 3)])
def test_no_axes_and_no_elements(shape):
    x = np.full(shape, 5, np.float32)
    np.testing.assert_array_equal(cj.ops.softmax(x), np.ones_like(x), strict=True)


@pytest.mark.parametrize("place", [np.s_[:-1], np.s_[1:], np.s_[:0:-1]])
def test_out_may_overlap_the_input(device, place):
    memory = normal((10, 100), cj.f32)
    expected = torch.softmax(exact(memory[:-1]), 1)
    assert_close(cj.ops.softmax(memory[:-1], out=memory[place]), expected, cj.f32, 0.01)


@pytest.mark.parametrize(("given", "stored"), [(cj.bf16, cj.f32), (cj.f32, cj.f64), (cj.e5m2, cj.f16)])
def test_out_decides_the_precision(hopper, given, stored):
    x = normal((3, 64), given)
    got = cj.ops.softmax(x, out=np.empty(x.shape, stored))
    assert_close(got, torch.softmax(exact(x), 1), stored, 0.01)


def test_the_result_is_of_the_kind_and_order_of_the_input():
    x = torch.randn(4, 5, 6).permute(2, 0, 1)
    for _ in range(3):  # the last is replayed
        got = cj.ops.softmax(x.normal_(), 1)
        torch.testing.assert_close(got, x.softmax(1))
    assert got.stride() == x.stride()


def test_a_warm_call_follows_a_misaligned_address(hopper):
    """Where the vectors of such an array begin depends on more than its `alignment`."""
    memory = normal((700,), cj.f16)
    for start in 1, 1, 1, 3, 5, 7:
        check_softmax(memory[start:][: 33 * 21].reshape(33, 21), -1)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: cj.ops.softmax(x, 2), np.exceptions.AxisError, "axis 2 is out of bounds"),
        (lambda x: cj.ops.softmax(x, None), TypeError, "an axis is an integer"),
        (lambda x: cj.ops.softmax(x.astype(int)), TypeError, "x holds i64, but must hold floats"),
        (lambda x: cj.ops.softmax([1.0]), TypeError, "x is a list"),
        (lambda x: cj.ops.softmax(x, out=x.T), ValueError, r"out has the shape \(3, 2\)"),
        (lambda x: cj.ops.softmax(x, out=x.astype(int)), TypeError, "out holds i64"),
        (lambda x: cj.ops.softmax_grad(x[0], x), ValueError, r"grad_output has the shape \(3,\)"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words) as caught:
        call(np.ones((2, 3), np.float32))
    assert isinstance(caught.value, cj.LaunchError)
