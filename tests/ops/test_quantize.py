"""`quantize`, `dequantize` and reading in kernels, against NumPy and ml_dtypes."""

import dataclasses
import pickle

import numpy as np
import pytest
import torch
from quantized import BITS, FLOATS, GREATEST, elements_of, numbers_of, random_weight, spread_scales

import cubejit as cj
from cubejit.ops import Quantized, dequantize, quantize

NF2 = np.array([0.3, -1, 0, 0.9], np.float32)


@pytest.fixture(params=["cpu", "sim"])
def either(request):
    """The kernels for CPUs and those for GPUs, where compiling for every device would take too long."""
    with cj.device(request.param) as device:
        yield device


@pytest.fixture
def simulator():
    with cj.device("sim"):
        yield


def extents_of(x, q):
    extents = np.abs(x.astype(np.float32))
    for axis, edge in enumerate(q.block):
        extents = np.maximum.reduceat(extents, np.arange(0, x.shape[axis], edge) if edge > 0 else [0], axis)
    return extents


def assert_nearest(x, q, device):
    greatest = GREATEST[q.format]
    exact = np.clip(x.astype(np.float32) / spread_scales(q), -greatest, greatest)
    nearest = exact.astype(FLOATS[q.format]).astype(np.float64) if q.format in FLOATS else np.round(exact)
    if device.name == "wgpu":  # whose arithmetic may break a tie the other way
        np.testing.assert_allclose(abs(numbers_of(q) - exact), abs(nearest - exact), atol=1e-6 * greatest)
    else:
        np.testing.assert_array_equal(numbers_of(q), nearest)


def laid_out(x, order):
    if order == "strided":
        return np.repeat(x, 2, -1)[::-1].copy()[::-1, ..., ::2]
    return np.asarray(x, order=order)


@pytest.mark.parametrize(
    ("format", "shape", "block", "axis", "order", "dtype", "scale_dtype"),
    [
        ("i4", (6, 256), 128, -1, "C", cj.bf16, cj.f32),
        ("i4", (5, 77), 32, -1, "strided", cj.f32, cj.f16),
        ("i4", (70, 9), 16, 0, "C", cj.f16, cj.bf16),
        ("i2", (4, 3, 21), 3, -1, "F", cj.f32, cj.f32),
        ("i2", (300, 6), (-1, 1), -1, "C", cj.f32, cj.f32),
        ("i8", (3, 1000), -1, -1, "C", cj.f64, cj.f32),
        ("i8", (301, 500), None, -1, "F", cj.f32, cj.f32),
        ("e4m3", (40, 50), (16, 24), -1, "C", cj.bf16, cj.f32),
        ("e5m2", (2, 9, 4), (1, 4, -1), 1, "C", cj.f32, cj.ue8m0),
        ("e2m1", (5, 96), 32, -1, "C", cj.bf16, cj.ue8m0),
        ("i4", (), None, -1, "C", cj.f32, cj.f32),
    ],
)
def test_scales_are_the_least_and_codes_the_nearest(
    either, format, shape, block, axis, order, dtype, scale_dtype
):
    check(either, format, shape, block, axis, order, dtype, scale_dtype)


def test_on_every_device(device):
    check(device, "i4", (6, 300), 128, -1, "C", cj.bf16, cj.f32)
    check(device, "e2m1", (150, 300), 16, -1, "C", cj.f32, cj.e4m3)


def check(device, format, shape, block, axis, order, dtype, scale_dtype):
    rng = np.random.default_rng(0)
    x = laid_out(np.asarray(rng.standard_normal(shape) * 3, dtype.dtype), order)
    q = quantize(x, format, block=block, axis=axis, scale_dtype=scale_dtype)
    assert (q.shape, q.dtype, type(q.values), q.scales.dtype) == (shape, dtype, np.ndarray, scale_dtype.dtype)
    needed = extents_of(x, q) / np.float32(GREATEST[format]) / (q.tensor_scale or 1)
    below = (q.scales.view(f"u{scale_dtype.size}") - 1).view(q.scales.dtype).astype(np.float32)
    assert np.all(below < needed * (1 + 1e-6))
    assert np.all(q.scales.astype(np.float32) >= needed * (1 - 1e-6))
    assert_nearest(x, q, device)
    np.testing.assert_array_equal(dequantize(q), elements_of(q).astype(np.float32).astype(x.dtype))


@pytest.mark.parametrize("format", BITS)
def test_given_scales_round_ties_to_even_and_saturate(either, format):
    codes = np.arange(1 << BITS[format], dtype=np.uint8)
    numbers = codes.view(FLOATS[format]).astype(np.float32) if format in FLOATS else np.arange(-130, 130)
    numbers = np.unique(numbers[np.isfinite(numbers)])
    ties = np.concatenate([numbers, (numbers[1:] + numbers[:-1]) / 2]).astype(np.float32)
    scales = np.array([0.25, 3, -0.1], np.float32)
    x = np.stack([np.concatenate([ties, np.nextafter(ties, 0), [1e30, -1e30]]) * s for s in scales])
    q = quantize(x.astype(np.float32), format, block=-1, scales=scales)
    assert q.scales.tolist() == scales[:, None].tolist()
    assert_nearest(x, q, either)


@pytest.mark.parametrize("scale", [0.3, np.array([0.3])])
def test_one_given_scale_is_rounded_up_and_kept(either, scale):
    x = np.random.default_rng(4).standard_normal((5, 41)).astype(np.float32)
    q = quantize(x, "i4", axis=0, scales=scale, scale_dtype=cj.ue8m0, tensor_scale=0.25)
    assert (q.scales.astype(np.float32).tolist(), q.tensor_scale) == ([[0.5]], 0.25)
    assert_nearest(x, q, either)


def test_full_range_uses_the_least_integer(simulator):
    x = np.array([[-16, 3, 7], [-1, 14, 3]], np.float32)
    q = quantize(x, "i4", block=-1, full_range=True)
    assert numbers_of(q).tolist() == [[-8, 2, 4], [0, 7, 2]]
    np.testing.assert_allclose(q.scales, 2, rtol=1e-6)
    assert numbers_of(quantize(x, "i2", scales=1, full_range=True)).tolist() == [[-2, 1, 1], [-1, 1, 1]]


def test_a_table_gives_its_nearest_entry(either):
    x = np.random.default_rng(1).standard_normal((3, 50)).astype(np.float32)
    q = quantize(x, "i2", block=20, table=NF2)
    np.testing.assert_allclose(q.scales, extents_of(x, q), rtol=1e-6)
    nearest = NF2[abs((x / spread_scales(q))[..., None] - NF2).argmin(-1)]
    np.testing.assert_array_equal(dequantize(q), nearest * spread_scales(q))


@pytest.mark.parametrize(("format", "scale_dtype", "block"), [("i4", cj.f32, 4), ("e2m1", cj.ue8m0, 3)])
def test_special_values_stay_in_their_blocks(device, format, scale_dtype, block):
    x = np.ones((5, 2 * block), np.float32)
    x[0, :block], x[1, 0], x[2, 1], x[3, :block] = 0, np.nan, -np.inf, 1e-44
    q = quantize(x, format, block=block, scale_dtype=scale_dtype)
    assert np.isnan(q.scales.astype(np.float32)).nonzero()[0].tolist() == [1, 2]
    y = dequantize(q)
    assert not y[[0, 3], :block].any()
    assert np.isnan(y[1:3, :block]).all() or device.name == "wgpu"
    np.testing.assert_allclose(y[:, block:], 1, rtol=2e-3)


def test_special_values_with_given_scales(hopper):
    x = np.array([np.nan, np.inf, -np.inf, 3e38, 1, -0.0], np.float32)
    assert dequantize(quantize(x, "i4", scales=0.5)).tolist() == [0, 3.5, -3.5, 3.5, 1, 0]
    small = dequantize(quantize(x, "e4m3", scales=0.5))
    np.testing.assert_array_equal(small, [np.nan, 224, -224, 224, 1, 0])
    assert np.signbit(small[-1])
    assert not dequantize(quantize(x[3:], "e4m3", scales=0.0)).any()


@pytest.mark.parametrize(
    ("dtype", "scale_dtype"), [(cj.f16, cj.bf16), (cj.f16, cj.ue8m0), (cj.f32, cj.f32), (cj.bf16, cj.e4m3)]
)
def test_the_greatest_numbers_stay_finite(simulator, dtype, scale_dtype):
    greatest = float(torch.finfo(getattr(torch, dtype.host_name)).max)
    x = np.array([greatest, -greatest, 0], dtype.dtype)
    for format in "i8", "e2m1":
        y = dequantize(quantize(x, format, scale_dtype=scale_dtype)).astype(np.float64)
        np.testing.assert_allclose(y, x.astype(np.float64), rtol=0.26 if scale_dtype is cj.ue8m0 else 0.08)


def test_a_scale_that_its_type_cannot_hold_is_nan(simulator):
    x = np.array([1e9, 1], np.float32)
    assert np.isnan(dequantize(quantize(x, "i8", scale_dtype=cj.f16))).all()
    np.testing.assert_allclose(dequantize(quantize(x, scale_dtype=cj.f16, tensor_scale="auto")), x, atol=1e7)


def test_the_layout_on_known_words(simulator):
    words = np.array([0xFEDCBA98, 0x76543210], np.uint32).view(np.uint8)
    one, whole = np.array([3.4], np.float32), np.arange(-8, 8, dtype=np.float32)
    np.testing.assert_array_equal(dequantize(Quantized(words, one, (16,), "i4")), whole * one)
    halves = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
    np.testing.assert_array_equal(
        dequantize(Quantized(words, one, (16,), "e2m1")), np.r_[-halves, halves] * one
    )
    large, small = np.array([2**18, 2**19], np.float32), np.array(2**-20, np.float32)
    levels = Quantized(words, large, (16,), "i4", 8, dtype=cj.f16, tensor_scale=small)
    np.testing.assert_array_equal(dequantize(levels), whole * np.repeat([0.25, 0.5], 8))
    looked_up = Quantized(words, one, (16,), "i4", table=whole**3)
    np.testing.assert_array_equal(dequantize(looked_up), np.roll(whole**3, 8) * one)


@cj.kernel
def read_items(w, out, turned, edge):
    i, j = cj.position()
    out[i, j] = w[i, j]
    turned[j, i] = w.T[j][i]
    edge[i, j] = w.read_masked((i + 1, j), -1) + w[:, 1:].read_checked((i, j))


@cj.kernel
def read_vectors(w, out):
    vectors = cj.vectorized(w, out.vector_size) if isinstance(w, Quantized) else w
    assert vectors.vector_size == out.vector_size
    out[cj.position()] = vectors[cj.position()]


@pytest.mark.parametrize(("format", "block", "axis"), [("i4", 5, 1), ("e4m3", (2, 4), 0)])
def test_a_kernel_reads_it_like_a_tensor(device, format, block, axis):
    q = random_weight(np.random.default_rng(2), (7, 12), format, block, axis)
    expected = elements_of(q).astype(np.float32)
    out, turned, edge = np.empty_like(expected), np.empty((12, 7), np.float32), np.empty_like(expected)
    read_items.over(q.shape)(q, out, turned, edge)
    np.testing.assert_array_equal([out, turned.T], [expected, expected])
    below, right = (
        np.pad(expected[1:], ((0, 1), (0, 0)), constant_values=-1),
        np.pad(expected[:, 1:], ((0, 0), (0, 1))),
    )
    np.testing.assert_allclose(edge, below + right, atol=1e-6)
    for w, lanes in (q, 3), (cj.vectorized(q, 4), 4):
        out[:] = 0
        read_vectors.over((7, 12 // lanes))(w, cj.vectorized(out, lanes))
        np.testing.assert_array_equal(out, expected)


def test_stray_reads_are_reported():
    q, out = quantize(np.ones((2, 5), np.float32), "i4"), np.zeros((2, 6), np.float32)
    with pytest.raises(cj.BoundsError, match=r"\(2, 5\)"):
        read_items.over((2, 6))(q, out, out.T.copy(), out.copy())
    with pytest.raises(cj.KernelError, match="do not divide"):
        read_vectors.over((2, 1))(q, cj.vectorized(out, 2))
    with pytest.raises(TypeError, match="dequantize"):
        q[0, 0]


@pytest.mark.parametrize("make", [np.array, torch.tensor, cj.device("cpu").array])
def test_it_has_the_callers_arrays_and_survives_storage(make):
    rng = np.random.default_rng(3)
    for _ in range(4):  # the last are replays
        host = rng.standard_normal((2, 9, 6)).astype(np.float32)
        q = quantize(x := make(host), "i4", block=4, axis=1)
        y = dequantize(q)
        assert type(q.values) is type(q.scales) is type(y) is type(x)
        np.testing.assert_allclose(np.asarray(y), host, atol=abs(host).max() / 14)
    stored = [np.ascontiguousarray(array) for array in (q.values, q.scales)]
    pickled = q if isinstance(x, cj.Array) else pickle.loads(pickle.dumps(q))  # no cj.Array can be
    for copy in pickled, Quantized(*stored, (2, 9, 6), "i4", 4, 1), q.mT.mT:
        np.testing.assert_array_equal(np.asarray(dequantize(copy)), np.asarray(y))
    np.testing.assert_array_equal(np.asarray(dequantize(q.mT)), np.asarray(y).swapaxes(1, 2))
    across = quantize(x, "i2", block=(1, 2, 3), axis=0)
    np.testing.assert_array_equal(
        np.asarray(dequantize(across.mT)), np.asarray(dequantize(across)).swapaxes(1, 2)
    )


def test_out_may_overlap_the_input():
    x = np.linspace(-1, 1, 256, dtype=np.float32).reshape(4, 64)
    expected = quantize(x, "i8", block=8)
    out = dataclasses.replace(expected, values=x.view(np.int8)[::-1, :64], scales=x[:, -8:])
    assert quantize(x, "i8", block=8, out=out) is out
    assert dequantize(out, out=x) is x
    np.testing.assert_array_equal(x, dequantize(expected))


def test_filling_a_result_again_spares_the_table_that_it_was_made_with():
    x, shared = np.linspace(-1, 1, 32, dtype=np.float32), NF2.copy()
    q, other = (quantize(x, "i2", table=shared) for _ in range(2))
    expected = dequantize(other)
    quantize(x, "i2", table=shared**3, out=q)
    assert shared.tolist() == other.table.tolist() == NF2.tolist()
    quantize(x, "i2", table=other.table[::-1], out=other)
    np.testing.assert_array_equal(dequantize(other), expected)


def test_empty_tensors():
    for shape, block in ((0, 5), 2), ((3, 0), -1), ((0,), None):
        q = quantize(np.empty(shape, np.float32), "i4", block=block)
        assert dequantize(q).shape == shape
        assert (q.scales == 1).all()


ONES = np.ones((4, 6), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: quantize(ONES, "i3"), TypeError, "one of i8, i4"),
        (lambda: quantize(ONES.astype(int)), TypeError, "type of x"),
        (lambda: quantize(ONES, block=0), ValueError, "positive"),
        (lambda: quantize(ONES, block=(2,)), ValueError, "each axis"),
        (lambda: quantize(ONES, block=2.0), TypeError, "integer"),
        (lambda: quantize(ONES, axis=2), np.exceptions.AxisError, "axis 2"),
        (lambda: quantize(ONES, block=2, scales=ONES[:3, :4]), ValueError, r"need \(4, 3\)"),
        (lambda: quantize(ONES, scale_dtype=cj.i8), TypeError, "scale_dtype"),
        (lambda: quantize(ONES, "e2m1", full_range=True), TypeError, "full_range"),
        (lambda: quantize(ONES, "i4", table=NF2), ValueError, r"needs \(16,\)"),
        (lambda: quantize(ONES, "i4", out=quantize(ONES)), ValueError, "format of out"),
        (lambda: quantize(ONES, out=quantize(ONES.astype(np.float16))), ValueError, "dtype of out is f16"),
        (lambda: quantize(ONES, scale_dtype=cj.f16, out=quantize(ONES)), ValueError, "scales of out is f32"),
        (lambda: quantize(ONES, "i2", out=quantize(ONES, "i2", table=NF2)), ValueError, "table of out"),
        (lambda: quantize(ONES, full_range="no"), TypeError, "full_range is a str"),
        (lambda: dequantize(ONES), TypeError, "Quantized"),
        (lambda: dequantize(quantize(ONES), out=ONES.T), ValueError, "out has the shape"),
        (lambda: dataclasses.replace(quantize(ONES), format="i4"), TypeError, "type of values"),
        (lambda: dataclasses.replace(quantize(ONES), block=2), ValueError, "scales has the shape"),
    ],
)
def test_mistakes_are_refused(call, error, text):
    with pytest.raises(error, match=text):
        call()
