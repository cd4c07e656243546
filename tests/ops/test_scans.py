"""`cumsum` and `scan` against NumPy and the recurrence itself: every way, then edge cases and refusals."""

import dataclasses

import numpy as np
import pytest
import torch
from strided import laid_out, random_layout, random_shape, seeds

import cubejit as cj
from cubejit.ops.scans import choice, tiled
from cubejit.ops.scans.serial import Serial


def compose(first, second):
    """Of the maps `y -> a * y + b`: associative on wrapping integers, and not commutative."""
    return first[0] * second[0], first[1] * second[0] + second[1]


def check_recurrence(shape, axis):
    a, b = (np.random.default_rng(k).integers(2**32, size=shape, dtype=np.uint32) | 1 for k in range(2))
    a, b, product, y = (np.moveaxis(x, axis, 0) for x in (a, b, *cj.ops.scan(compose, (a, b), axis)))
    np.testing.assert_array_equal(product, np.cumprod(a, 0, np.uint32))
    np.testing.assert_array_equal(y, np.concatenate([b[:1], y[:-1] * a[1:] + b[1:]]))


def test_random_sums(device):
    for rng in seeds(device, 2):
        shape = random_shape(rng, 100, 100_000)
        x = random_layout(rng, shape, rng.choice([np.float32, np.float32, np.int16, np.uint8, np.bool_]))
        axis = rng.choice([None, *range(-len(shape), len(shape))])
        np.testing.assert_array_equal(cj.ops.cumsum(x, axis), np.cumsum(x, axis), strict=True)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((20_001,), 0),
        ((1500, 7), 1),
        ((5001, 3), 0),
        ((3, 301, 43), 1),
        ((2, 301, 131), 1),
        ((2, 13, 140), 1),
    ],
)
@pytest.mark.parametrize("name", ["cpu", "sim"])
def test_the_order_of_operands_is_kept(name, shape, axis):
    with cj.device(name):
        check_recurrence(shape, axis)


@pytest.mark.parametrize("shape", [(5001, 3), (601, 32)])
def test_both_kinds_of_tile_on_every_device(device, shape):
    check_recurrence(shape, 0)


def small_tiles(polls):
    def way(problem):
        usual = tiled.Tiled.of(problem)
        return tiled.Tiled(usual.scan, dataclasses.replace(usual.tiling, along=3, planes=2, radix=2), polls)

    return way


@pytest.mark.parametrize("polls", [True, False])
@pytest.mark.parametrize(("shape", "axis"), [((3, 3001), 1), ((2, 170, 32), 1)])
def test_many_levels_of_records(hopper, monkeypatch, shape, axis, polls):
    monkeypatch.setattr(choice, "way", small_tiles(polls))
    check_recurrence(shape, axis)


def test_bits_depend_neither_on_timing_nor_on_the_launches(hopper, monkeypatch):
    x = np.random.default_rng(0).standard_normal(20_000, np.float32)
    found = []
    for polls in (True, False):
        monkeypatch.setattr(choice, "way", small_tiles(polls))
        found.append(cj.ops.cumsum(x))
    assert found[0].tobytes() == found[1].tobytes()


def test_a_long_serial_walk(hopper, monkeypatch):
    monkeypatch.setattr(choice, "way", Serial.of)
    check_recurrence((2, 75, 12), 1)


@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_long_sums_are_accurate_and_repeat(name):
    device, size = cj.device(name), 1 << 21
    x = np.random.default_rng(0).random(size, np.float32)
    on_device = device.array(x)
    first, *others = (cj.ops.cumsum(on_device).numpy() for _ in range(4))
    np.testing.assert_allclose(first, np.cumsum(x, dtype=np.float64), rtol=2e-6)
    assert all((other == first).all() for other in others)


def test_graphs_and_streams(device):
    x = device.array(np.ones(20_000, np.float32))
    with cj.Graph() as graph:
        sums = cj.ops.cumsum(x)
    for value in (2, 3):
        cj.ops.map(lambda value: value, value, out=x)
        graph.replay()
        assert (sums.numpy() == value * np.arange(1, 20_001)).all()
    found = []
    for stream in [cj.Stream(), cj.Stream()] * 2:
        with stream:
            found.append(cj.ops.cumsum(x))
    assert all((each.numpy() == sums.numpy()).all() for each in found)


@pytest.mark.gpu
def test_crowded_streams_of_a_gpu():
    x = torch.randn(1 << 24, device="cuda")
    expected, streams, found = cj.ops.cumsum(x), [torch.cuda.Stream() for _ in range(8)], []
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = cj.ops.cumsum(x)
    torch.cuda.synchronize()
    for stream in streams * 2:
        graph.replay()
        with torch.cuda.stream(stream):
            found.append(cj.ops.cumsum(x))
    torch.cuda.synchronize()
    assert all(torch.equal(each, expected) for each in (*found, replayed))


@pytest.mark.gpu
def test_more_items_than_a_u32_counts():
    x = torch.ones((), dtype=torch.uint8, device="cuda").expand(3, 2**31 - 1)
    sums = cj.ops.cumsum(x, 1, np.uint8)
    assert sums[:, -300:].tolist() == [[k % 256 for k in range(2**31 - 300, 2**31)]] * 3


def test_a_nan_spoils_only_what_follows_it():
    x = np.ones((3, 5000), np.float32)
    x[0, 4000], x[1, 100], x[1, 4500], x[2] = np.nan, np.inf, -np.inf, -0.0
    for name in ("cpu", "sim"):
        with cj.device(name), np.errstate(invalid="ignore"):
            sums = cj.ops.cumsum(x, 1)
            np.testing.assert_array_equal(sums, np.cumsum(x, 1))
            assert np.signbit(sums[2]).all()


@pytest.mark.parametrize("dtype", [cj.bool_, cj.f16, cj.f64])
def test_an_operator_with_branches_on_any_type(hopper, dtype):
    @cj.func
    def latest(earlier, later):
        return later if later else earlier

    x = np.where(np.random.default_rng(0).random(20_000) < 1e-3, laid_out((20_000,), int), 0).astype(dtype)
    x[:9000] = 0
    expected = x[np.maximum.accumulate(np.where(x != 0, np.arange(len(x)), 0))]
    np.testing.assert_array_equal(cj.ops.scan(latest, x), expected, strict=True)


def test_types():
    halves = np.ones(5000, np.float16)
    assert cj.ops.cumsum(halves)[-1] == 5000 and cj.ops.cumsum(halves).dtype == np.float16
    x = np.array([200, 100, 0], np.uint8)
    for dtype in (None, np.uint8, np.int32, float, bool):
        np.testing.assert_array_equal(cj.ops.cumsum(x, dtype=dtype), np.cumsum(x, dtype=dtype), strict=True)
    assert cj.ops.cumsum(x, out=np.empty(3, np.float32)).tolist() == [200, 300, 300]
    assert cj.ops.cumsum(np.array([1, 1e-9], np.float32), out=np.empty(2))[1] > 1
    assert cj.ops.cumsum(torch.ones(3, dtype=torch.bfloat16), 0).dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("x", "dtype", "stored"),
    [
        (np.int64([2**40 + 1, -(2**40)]), None, np.float32),
        (np.int64([2**62, 2**62]), None, np.float64),
        (np.int16([2049, -2048]), None, np.float16),
        (np.int16([200, 200]), None, np.int8),
        (np.float32([2049, -2048]), None, np.float16),
        (np.float32([2049, -2048]), np.float16, np.float16),
        (np.int32([2049, -2048]), np.float16, np.float32),
    ],
)
def test_only_dtype_narrows_the_items_and_out_only_the_sums(hopper, x, dtype, stored):
    got, expected = (module.cumsum(x, 0, dtype, np.empty(2, stored)) for module in (cj.ops, np))
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize(
    ("shape", "axis"), [((0,), 0), ((3, 0), 1), ((0, 3), None), ((), None), ((), 0), ((4, 1), 1)]
)
def test_empty_axes_and_none(shape, axis):
    x = np.ones(shape, np.int32)
    np.testing.assert_array_equal(cj.ops.cumsum(x, axis), np.cumsum(x, axis), strict=True)


@pytest.mark.parametrize("view", [lambda x: x, np.transpose, np.flip])
def test_out_may_overlap_the_input(hopper, view):
    x = laid_out((272, 272), np.float32)
    expected = np.cumsum(view(x), 1)
    assert cj.ops.cumsum(view(x), 1, out=x) is x
    np.testing.assert_array_equal(x, expected)


X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: cj.ops.cumsum(X, 2), np.exceptions.AxisError, "out of bounds"),
        (lambda: cj.ops.cumsum(X, (0, 1)), TypeError, "an axis is an integer"),
        (lambda: cj.ops.cumsum([1, 2]), TypeError, "not an array"),
        (lambda: cj.ops.cumsum(cj.device("cpu").zeros(4, cj.e2m1x2)), TypeError, "two numbers"),
        (lambda: cj.ops.cumsum(X, out=X.copy()), ValueError, "out has the shape"),
        (lambda: cj.ops.cumsum(X, 0, out=X.astype(int)), TypeError, "cannot be stored as i64"),
        (lambda: cj.ops.scan(lambda a, b: a / b, X.astype(int)), TypeError, "cannot be stored as i64"),
        (lambda: cj.ops.scan(compose, (X, X.T)), ValueError, "different shapes"),
        (lambda: cj.ops.scan(lambda a, b: a[0], (X, X)), TypeError, "gives 1 numbers"),
    ],
)
def test_refusals(call, error, text):
    with pytest.raises(error, match=text):
        call()
