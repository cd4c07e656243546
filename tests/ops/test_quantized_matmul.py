"""`matmul` with a quantised weight, against NumPy in float64."""

import numpy as np
import pytest
import torch
from products import operand
from quantized import BITS, elements_of, random_weight
from strided import seeds

import cubejit as cj
from cubejit.ops import matmul, quantize
from cubejit.ops.products.quantized import choice, tiled

ROUNDING = {cj.bf16: 2**-8, cj.f16: 2**-11, cj.f32: 1e-6, cj.f64: 1e-6}


@pytest.fixture
def gpu_or_simulator():
    """Unlike `hopper`, it compiles nothing where there is no GPU."""
    try:
        device = cj.device("cuda")
    except cj.LaunchError:
        device = cj.device("sim")
    with device:
        yield


def check(m, n, k, format, block, axis, dtype, scale_dtype=cj.f32, layout="C", **more):
    rng = np.random.default_rng(m * n * k)
    w = random_weight(rng, (k, n), format, block, axis, scale_dtype, **more)
    a = operand((m, k), dtype, layout)
    a[...] = rng.standard_normal((m, k))
    bias = rng.standard_normal(n).astype(np.float32)
    result = matmul(a, w, bias=bias, epilogue=lambda x: 2 * x, out_dtype=cj.f32)
    a, w = a.astype(np.float64), elements_of(w)
    # Each weight may be rounded to the type of `a`.
    bound = 4 * ROUNDING[dtype] * np.sqrt(a**2 @ w**2) + 1e-6 * (abs(a) @ abs(w) + abs(bias))
    assert (abs(result / 2 - (a @ w + bias)) <= bound).all()


@pytest.mark.parametrize(
    "case",
    [
        (1, 40, 512, "i4", 128, 0, cj.bf16),
        (3, 21, 261, "e2m1", 16, 0, cj.f32),
        (2, 35, 600, "i8", (64, 8), 1, cj.f16),
        (20, 37, 70, "i4", 16, 1, cj.f32),
    ],
    ids=str,
)
def test_on_every_device(device, case):
    check(*case)


def test_random_shapes_and_layouts(device):
    for rng in seeds(device, 1):
        m, n, k, block = (int(2 ** rng.uniform(0, most)) for most in (6, 7, 9, 7))
        dtype, layout = (cj.f16, cj.bf16)[rng.integers(2)], rng.choice(["F", "padded", "odd", "reversed"])
        check(m, n, k, str(rng.choice(list(BITS))), block, int(rng.integers(2)), dtype, layout=layout)


@pytest.mark.parametrize("dtype", [cj.bf16, cj.f16], ids=str)
@pytest.mark.parametrize("format", BITS)
def test_every_code_is_exact_on_matrix_units(gpu_or_simulator, format, dtype):
    codes = np.resize(np.arange(256, dtype=np.uint8), (64, 2 * BITS[format]))
    w = cj.ops.Quantized(codes, np.ones((1, 1), np.float32), (16, 64), format, axis=0)
    a = np.eye(16, dtype=dtype.dtype)
    with np.errstate(invalid="ignore"):
        expected = np.einsum("ik,kj->ij", a.astype(np.float64), elements_of(w))
    np.testing.assert_array_equal(matmul(a, w, out_dtype=cj.f32), expected)


@pytest.mark.parametrize(
    "case",
    [
        (16, 70, 1408, "i4", 64, 0, cj.f16),
        (2, 17, 200, "i4", 32, 0, cj.bf16, cj.bf16),
        (27, 16, 130, "i8", 10, 0, cj.bf16),
        (7, 130, 600, "i2", 128, 1, cj.bf16),
        (20, 33, 50, "e5m2", (16, 1), 1, cj.f16),
        (1, 16, 8200, "e2m1", 32, 0, cj.bf16, cj.ue8m0),
        (260, 130, 300, "e4m3", 48, 0, cj.f16),
        (9, 30, 77, "i4", 32, 1, cj.f32),
        (9, 7610, 32, "i4", -1, 0, cj.bf16),
        (13, 3, 9, "i2", 3, 0, cj.f32),
        (6, 3, 9, "i2", 3, 0, cj.f32),
        (5, 30, 77, "i4", 32, 1, cj.f32),
        (32, 64, 512, "e5m2", -1, 0, cj.f32),
        (42, 70, 600, "e4m3", 32, 1, cj.bf16),
        (60, 67, 40, "i4", 6, 1, cj.f16),
        (20, 33, 50, "i2", 8, 1, cj.bf16),
        (14, 20, 4100, "i8", 64, 0, cj.bf16),
        (70, 67, 20, "i4", 5, 1, cj.bf16),
        (70, 9, 65, "i2", 32, 0, cj.f32),
    ],
    ids=str,
)
def test_on_a_gpu(gpu_or_simulator, case):
    check(*case)


@pytest.mark.parametrize(
    "case", [(9, 64, 256, "i4", 128, 0), (3, 70, 90, "e4m3", 32, 1), (40, 70, 600, "i4", 32, 0)], ids=str
)
def test_on_matrix_units(hopper, case):
    check(*case, cj.bf16)


def test_two_levels_of_scales_and_a_table(gpu_or_simulator):
    table = np.linspace(-1, 2, 16, dtype=np.float32) ** 3
    check(2, 20, 100, "i4", 16, 0, cj.bf16, cj.e4m3, tensor_scale=np.array(0.3, np.float32), table=table)


@pytest.mark.parametrize(
    "case",
    [
        (5, 9, 200, "i4", 32, 0, cj.f64),
        (2, 2100, 30, "i4", 5, 1, cj.f32),
        (300, 8, 16, "e4m3", -1, 0, cj.f32),
    ],
    ids=str,
)
def test_on_the_cpu(case):
    check(*case)


@pytest.mark.parametrize("worth_a_launch", [1, 1 << 22])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((8,), (8, 5)),
        ((2, 3, 8), (8, 5)),
        ((3, 8), (8,)),
        ((4, 1, 3, 8), (2, 8, 5)),
        ((8,), (2, 8, 5)),
        ((3, 0), (0, 5)),
    ],
)
def test_numpys_shapes(gpu_or_simulator, left, right, worth_a_launch, monkeypatch):
    monkeypatch.setattr(choice, "_WORTH_A_LAUNCH", worth_a_launch)
    rng = np.random.default_rng(0)
    a, w = rng.standard_normal(left[::-1], np.float32).T, random_weight(rng, right, "i8", 2)
    expected = a @ elements_of(w)
    bias, out = rng.standard_normal(expected.shape, np.float32), np.empty(expected.shape[::-1], np.float32).T
    assert matmul(a, w, bias=bias, scale_b=2, out=out) is out
    np.testing.assert_allclose(out, 2 * expected + bias, atol=1e-5)


def test_a_linear_layer_in_place_and_a_quantised_left_operand():
    x, weight = torch.randn(2, 3, 64, generator=torch.Generator().manual_seed(0))[0], torch.eye(64).flip(0)
    q, expected = quantize(weight, "i4", block=32), x.flip(1)
    torch.testing.assert_close(matmul(quantize(x, "i8"), q.T), expected, atol=0.02, rtol=0)
    torch.testing.assert_close(matmul(x, q.T, out=x), expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_spoilt_block_spoils_only_its_own_sums(gpu_or_simulator, axis):
    w = np.ones((100, 40), np.float32)
    w[99, 39] = np.inf
    q = quantize(w, "i4", block=32, axis=axis)
    result = matmul(np.ones((2, 100), np.float16), q)
    np.testing.assert_allclose(result, np.ones((2, 100)) @ elements_of(q), rtol=1e-3)


def test_mistakes_are_refused():
    q = quantize(np.ones((4, 6), np.float32))
    with pytest.raises(ValueError, match="summed axis"):
        matmul(np.ones((2, 6), np.float32), q)
    with pytest.raises(TypeError, match="type of a"):
        matmul(np.ones((2, 4), np.int8), q)


def test_tf32_keeps_the_matrix_units(gpu_or_simulator, monkeypatch):
    monkeypatch.delattr(tiled, "run")
    a, w = np.eye(20, dtype=np.float32), random_weight(np.random.default_rng(0), (20, 8), "i4", 4)
    np.testing.assert_allclose(matmul(a, w, tf32=True), elements_of(w), rtol=2**-10)
