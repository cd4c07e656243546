"""`ops.attention` against PyTorch in float64, with poison around every array."""

import dataclasses
from unittest import mock

import numpy as np
import pytest
import torch
from products import GUARD, operand

import cubejit as cj
from cubejit.ops.attending import api, choice
from cubejit.ops.attending.hopper import Hopper
from cubejit.ops.attending.hopper_kernel import Tiling
from cubejit.ops.attending.problem import Problem
from cubejit.ops.attending.solo import Solo
from cubejit.ops.attending.thin import Thin
from cubejit.ops.attending.tiled import Tiled
from cubejit.ops.parts import packing

TOLERANCES = {"float16": 3e-3, "bfloat16": 2e-2, "float32": 1e-5, "float64": 1e-13}
LAYOUTS = ("C", "F", "padded", "odd", "stepped", "reversed")


def inputs(heads, queries, keys, size, dtype=cj.f32, layout="padded", kv_heads=None, value_size=None):
    shapes = (
        (heads, queries, size),
        (kv_heads or heads, keys, size),
        (kv_heads or heads, keys, value_size or size),
    )
    return [operand(shape, dtype, layout, seed) for seed, shape in enumerate(shapes)]


def expected(q, k, v, mask=None, causal=False, scale=None):
    def tensor(x):
        return torch.from_numpy(x.astype(np.float64).copy())

    if mask is None or mask.dtype == bool:
        mask = np.where(True if mask is None else mask, 0.0, -np.inf)
    allowed = np.tri(q.shape[-2], k.shape[-2], dtype=bool) | (not causal)
    q, k, v, mask = map(tensor, (q, k, v, np.where(allowed, mask.astype(np.float64), -np.inf)))
    groups = min(q.ndim, k.ndim, v.ndim) > 2 and q.shape[-3] > 1
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        function = torch.nn.functional.scaled_dot_product_attention
        return function(q, k, v, mask, scale=scale, enable_gqa=groups).numpy()


def check(q, k, v, mask=None, way=None, out_layout="padded", **options):
    """On the current device, by `way` or else by the library's choice."""
    right = expected(q, k, v, mask, **options)
    out = operand(right.shape, q.dtype, out_layout, poison=GUARD)
    with mock.patch.object(choice, "run", way.run if way else choice.run):
        cj.host_function(writes="out")(api.attention.__wrapped__)(q, k, v, mask, out=out, **options)
    np.testing.assert_allclose(out.astype(np.float64), right, 0, TOLERANCES[q.dtype.name], equal_nan=False)
    out[...] = GUARD
    assert (out.base == GUARD).all(), "it wrote outside its result"


def holes(*shape):
    """A boolean mask whose second row is all False, and whose third begins with many."""
    mask = np.random.default_rng(shape).random(shape) < 0.7
    mask[..., 1:2, :] = mask[..., 2:3, : shape[-1] * 2 // 3] = False
    return mask


def bias(shape, dtype):
    """Rises along the keys, so that the peak keeps moving."""
    values = np.random.default_rng(shape).standard_normal(shape) + np.arange(shape[-1]) / 8
    return np.where(holes(*shape), values, -np.inf).astype(dtype)


@pytest.fixture
def two_processors(monkeypatch):
    """So that each cube has several tasks."""
    few = property(lambda problem: dataclasses.replace(problem.out.device.target, processors=2))
    monkeypatch.setattr(Problem, "target", few)


def test_causal_heads_in_groups(device):
    check(*inputs(4, 70, 75, 24, cj.f16, kv_heads=2, value_size=40), causal=True)


def test_a_mask_on_a_few_queries_with_many_keys(device):
    check(*inputs(2, 3, 530, 7, cj.f32, "odd"), holes(3, 530), scale=-0.4, out_layout="stepped")


def test_the_last_resort_runs_anywhere(device):
    check(*inputs(1, 20, 100, 5, cj.bf16), bias((20, 100), np.float32), Solo(32, 4))


@pytest.mark.parametrize(
    ("way", "sizes", "options"),
    [
        (Tiled(4, 32, 64), (1, 140, 140, 48, cj.f16, "F"), {"causal": True, "mask": holes(140, 140)}),
        (Tiled(2, 8, 16), (2, 19, 40, 33, cj.f64, "reversed"), {"mask": bias((2, 1, 40), np.float16)}),
        (Thin(3, splits=2), (2, 5, 70, 40, cj.f32), {}),
        (Solo(8, 6, splits=10), (1, 3, 900, 2, cj.f32), {}),
    ],
    ids=["matrix units", "arithmetic", "thin", "many parts"],
)
def test_tiles_without_races(way, sizes, options):
    with cj.device("sim:sm_80"):
        check(*inputs(*sizes), way=way, **options)


@pytest.mark.parametrize(
    ("way", "sizes", "options"),
    [
        (Hopper(Tiling(2, 128, q_in_registers=True)), (2, 150, 140, 128), {}),
        (Hopper(Tiling(2, 64)), (3, 260, 140, 24), {"causal": True, "mask": holes(260, 140)}),
        (Hopper(Tiling(3, 64, q_stages=2)), (1, 200, 150, 64), {"mask": bias((200, 150), np.float32)}),
        (Hopper(Tiling(1, 64), splits=3), (2, 5, 330, 80), {"mask": bias((1, 330), np.float16), "scale": 0}),
        (Hopper(Tiling(2, 32)), (2, 140, 75, 16), {"mask": holes(2, 1, 75)}),
        (Hopper(Tiling(1, 64)), (1, 70, 70, 256), {"causal": True}),
    ],
    ids=["plain", "causal", "bias", "split", "padding", "wide"],
)
@pytest.mark.usefixtures("two_processors")
def test_hopper(hopper, way, sizes, options):
    check(*inputs(*sizes, cj.f16), way=way, **options)


def test_hopper_copies_what_the_copy_engine_cannot_read(hopper):
    check(
        *inputs(4, 66, 131, 37, cj.bf16, "odd", kv_heads=2, value_size=9), holes(4, 66, 131), out_layout="F"
    )


def test_a_mask_made_by_strides_is_not_copied():
    band = np.lib.stride_tricks.sliding_window_view(np.linspace(-3, 3, 109, dtype=np.float32), 70)[::-1]
    with cj.device("sim"), mock.patch.object(packing.Copies, "copied", side_effect=AssertionError):
        check(*inputs(1, 40, 70, 8, cj.f16), band)


@pytest.mark.parametrize("seed", range(8))
def test_random_forms(seed):
    rng = np.random.default_rng(seed)
    queries, keys = (int(2 ** rng.uniform(0, 8)) for _ in range(2))
    groups, heads = rng.integers(1, 4, 2)
    sizes = {"size": int(rng.integers(1, 257)), "value_size": int(rng.integers(1, 257)), "kv_heads": groups}
    dtype, layouts = (cj.f16, cj.bf16, cj.f32, cj.f64)[seed % 4], rng.choice(LAYOUTS, 2)
    shape = [size if rng.random() < 0.7 else 1 for size in (groups * heads, queries, keys)]
    mask = (None, holes(*shape), bias(shape, dtype))[seed % 3]
    arrays = inputs(groups * heads, queries, keys, dtype=dtype, layout=layouts[0], **sizes)
    check(*arrays, mask, causal=rng.random() < 0.4, out_layout=layouts[1])


@pytest.mark.parametrize(
    "shapes",
    [
        ((5, 8), (9, 8), (9, 8), (9,)),
        ((2, 1, 3, 5, 8), (4, 3, 9, 8), (1, 9, 8), (2, 1, 1, 5, 9)),
        ((6, 5, 8), (2, 9, 8), (3, 9, 8), (5, 9)),
        ((2, 1, 5, 8), (2, 3, 9, 8), (2, 3, 9, 8), ()),
    ],
    ids=["no heads", "many axes", "unlike groups", "one head of queries"],
)
def test_broadcasting(shapes):
    *arrays, mask = (np.random.default_rng(n).standard_normal(shape) for n, shape in enumerate(shapes))
    check(*arrays, np.asarray(mask))


@pytest.mark.parametrize("scale", [0.0, 1e-30, -3.0, 3e5, 1e12])
@pytest.mark.parametrize("name", ["cpu", "sim"])
def test_any_scale(name, scale):
    q, k, v = inputs(1, 9, 150, 8, cj.f16)
    with cj.device(name):
        check(q * 64, k * 64, v, holes(9, 150), scale=scale)


@pytest.mark.parametrize("name", ["cpu", "sim"])
def test_the_most_negative_float_as_a_mask(name):
    """It leaves keys out unless a row has nothing else, and then they weigh the same."""
    mask = np.zeros((9, 300), np.float32)
    mask[:, :128] = mask[4] = np.finfo(np.float32).min
    with cj.device(name):
        check(*inputs(1, 9, 300, 8, cj.f16), mask)


def test_nan_spoils_only_the_rows_that_see_it():
    q, k, v = inputs(1, 9, 20, 8)
    k[0, 5, 0] = np.nan
    result = cj.ops.attention(q, k, v, causal=True)
    assert np.isnan(result[0, 5:]).all()
    np.testing.assert_allclose(result[:, :5], expected(q[:, :5], k[:, :5], v[:, :5], causal=True), atol=1e-5)


def test_out_may_be_an_input():
    q, k, v = inputs(2, 130, 130, 8)
    right = expected(q, k, v)
    assert cj.ops.attention(q, k, v, out=k) is k
    np.testing.assert_allclose(k, right, atol=1e-5)


def test_the_result_has_the_kind_and_the_layout_of_q():
    q, k, v = torch.randn(3, 2, 9, 4, 8, generator=torch.manual_seed(0)).transpose(2, 3)
    results = [cj.ops.attention(q, k, v) for _ in range(3)]
    assert results[0].transpose(1, 2).is_contiguous() and torch.equal(results[0], results[2])
    torch.testing.assert_close(results[0], torch.nn.functional.scaled_dot_product_attention(q, k, v))


def test_empty_axes():
    q, k, v = inputs(2, 5, 9, 8)
    assert cj.ops.attention(q[:, :0], k, v).shape == (2, 0, 8)
    assert cj.ops.attention(q[:0], k[:0], v[:0]).shape == (0, 5, 8)
    np.testing.assert_array_equal(cj.ops.attention(q, k[:, :0], v[:, :0]), np.zeros((2, 5, 8)))
    uniform = np.broadcast_to(v.mean(1, keepdims=True), q.shape)
    np.testing.assert_allclose(cj.ops.attention(q[..., :0], k[..., :0], v), uniform, atol=1e-6)


@pytest.mark.parametrize(
    ("change", "error", "text"),
    [
        ({"q": [1.0]}, TypeError, "q is a list"),
        ({"k": np.ones((4, 9, 8))}, TypeError, "same type"),
        ({"q": np.ones(8, "f")}, ValueError, "at least the axes"),
        ({"k": np.ones((4, 9, 7), "f")}, ValueError, "same last axis"),
        ({"v": np.ones((4, 10, 8), "f")}, ValueError, "same length"),
        ({"v": np.ones((4, 9, 257), "f")}, ValueError, "at most 256"),
        ({"k": np.ones((3, 9, 8), "f")}, ValueError, "must divide"),
        ({"mask": np.ones((5, 9), int)}, TypeError, "mask holds i64"),
        ({"mask": np.ones((9, 5), bool)}, ValueError, "does not broadcast"),
        ({"causal": np.tri(5, 9, dtype=bool)}, TypeError, "not True or False"),
        ({"causal": "lower_right"}, TypeError, "causal is a str"),
        ({"scale": "1"}, TypeError, "scale is a str"),
        ({"out": np.ones((4, 5, 8), int)}, TypeError, "out holds i64"),
        ({"out": np.ones((5, 8), "f")}, ValueError, "out has the shape"),
    ],
)
def test_refusals(change, error, text):
    with pytest.raises(error, match=text):
        cj.ops.attention(**dict(zip("qkv", inputs(4, 5, 9, 8), strict=True)) | change)
