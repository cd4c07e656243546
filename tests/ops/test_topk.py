"""`topk` against PyTorch's stable sort, which has the same order of ties and NaNs."""

import numpy as np
import pytest
import torch

import cubejit as cj
from cubejit.ops.selection import inserting, merging, sieving


def check(x, k, axis=-1, largest=True):
    values, indices = cj.ops.topk(x, k, axis, largest)
    wide = torch.from_numpy(x.astype(np.float64 if cj.as_dtype(x.dtype).is_float else np.int64))
    expected = wide.sort(dim=axis, descending=largest, stable=True).indices.narrow(axis, 0, k).numpy()
    np.testing.assert_array_equal(indices, expected, strict=True)
    assert values.dtype == x.dtype
    assert values.tobytes() == np.take_along_axis(x, expected, axis).tobytes()


def numbers(shape, dtype, seed=0):
    """With many ties, both zeros, and NaNs of both signs."""
    rng = np.random.default_rng(seed)
    x = (rng.standard_normal(shape) * 20).round()
    if not dtype.is_float:
        return x.astype(np.int64).astype(dtype)
    x.flat[rng.integers(0, x.size, 4)] = np.nan, -np.nan, np.inf, -np.inf
    return x.astype(dtype)


@pytest.mark.parametrize(
    ("shape", "k", "axis", "dtype", "largest"),
    [((2, 20_011), 50, 1, cj.f32, True), ((3, 70, 9), 33, 1, cj.bf16, False)],
)
def test_every_device(device, shape, k, axis, dtype, largest):
    check(numbers(shape, dtype)[..., ::-1], k, axis, largest)


def test_a_unit_for_each_short_row(device, monkeypatch):
    monkeypatch.setattr(inserting, "_BUSY", 0)
    check(numbers((2, 19, 70), cj.f16), 5, 1)


@pytest.mark.parametrize("name", ["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_random_sizes_through_every_level_of_groups_and_runs(name, monkeypatch):
    monkeypatch.setattr(merging, "capacity", lambda target, packing: 512)
    rng = np.random.default_rng(0)
    for seed in range(14):
        length, dtype = (
            int(2 ** rng.uniform(2, 13)),
            (cj.f32, cj.f64, cj.i8, cj.i64, cj.f16, cj.e5m2, cj.bool_)[seed % 7],
        )
        x = numbers((rng.integers(1, 4), length), dtype, seed)
        with cj.device(name):
            check(x, int((length + 1) ** rng.random()), 1, largest=seed % 4 < 2)


@pytest.mark.parametrize("name", ["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_sample_that_misjudges_a_row_costs_only_time(name, monkeypatch):
    monkeypatch.setattr(merging, "capacity", lambda target, packing: 512)
    monkeypatch.setattr(sieving, "suits", lambda x, k, capacity: x.shape[-1] == 3001)
    x = np.random.default_rng(0).standard_normal((3, 3001), np.float32)
    x[1, ::17] += 10  # all that is sampled
    x[2, ::17] -= 10
    with cj.device(name):
        check(x, 600)


@pytest.mark.parametrize(("k", "largest"), [(7, True), (7, False), (3000, True), (20_003, True)])
def test_sorted_equal_and_mostly_nan_rows(k, largest):
    rising = np.arange(20_003, dtype=np.float32)
    check(np.stack([rising, -rising, rising * 0, np.where(rising % 4000, np.nan, rising)]), k, 1, largest)


def test_out_may_overlap_the_input():
    x = numbers((4, 30), cj.f32)
    expected, indices = torch.from_numpy(x).topk(5).values.numpy(), np.empty((4, 5), np.int32)
    assert cj.ops.topk(x, 5, out=(x[:, 3:8], indices))[1] is indices
    np.testing.assert_array_equal(x[:, 3:8], expected)


@pytest.mark.parametrize(("shape", "k"), [((3, 4), 0), ((0, 4), 2), ((3, 0), 0), ((), 1)])
def test_empty_results_and_scalars(shape, k):
    x = torch.ones(shape)
    torch.testing.assert_close(cj.ops.topk(x, k), tuple(x.topk(k)))


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"k": 301}, ValueError, "k is 301"),
        ({"k": -1}, ValueError, "k is -1"),
        ({"k": 1, "largest": None}, TypeError, "not True or False"),
        ({"k": 1.0}, TypeError, "not a float"),
        ({"k": 1, "axis": 1}, np.exceptions.AxisError, "out of bounds"),
        ({"k": 1, "out": (np.empty(1, int), np.empty(1, int))}, TypeError, "cannot be stored as i64"),
        ({"k": 1, "out": np.empty(1)}, TypeError, "a pair"),
        ({"k": 1, "out": (np.empty(1), np.empty(1, np.int8))}, TypeError, "cannot index 300"),
    ],
)
def test_refusals(arguments, error, text):
    with pytest.raises(error, match=text):
        cj.ops.topk(np.ones(300), **arguments)
