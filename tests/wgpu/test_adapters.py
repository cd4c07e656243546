"""Adapters other than the one at hand: it runs what they would get."""

import dataclasses
import functools

import ml_dtypes
import numpy as np
import pytest
from complaints import complaint
from conformance import test_numbers, test_planes
from fuzz import trials
from math_cases import CASES, evaluate, flushes, ulp_errors

import cubejit as cj
from cubejit.backends.wgpu.device import WgpuDevice


@functools.cache
def imitation(real, features, plane_dim=32):
    features = frozenset(features) | real.target.features & {"long_loops"}
    return WgpuDevice(real.gpu, dataclasses.replace(real.target, features=features, plane_dim=plane_dim))


@pytest.fixture
def plain(webgpu):
    """A GPU with no optional feature."""
    with imitation(webgpu, ()) as device:
        yield device
        device.sync()


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.int32])
def test_integers_keep_their_meaning_without_int64(plain, dtype):
    test_numbers.test_integer_operators(plain, dtype)
    test_numbers.test_integer_functions(plain, dtype)


def test_index_does_not_wrap_without_int64(plain):
    x = np.arange(-20_000, 20_000, 997, np.int32)
    found = evaluate(lambda a: (int(a) * 10**14 + 5) // 1_000_003, x, dtype=np.int64)
    assert found.tolist() == [(a * 10**14 + 5) // 1_000_003 for a in x.tolist()]


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_casts_of_64_bit_integers_without_int64(plain, dtype):
    rng = np.random.default_rng(0)
    x = np.frombuffer(rng.bytes(8000), dtype) >> rng.integers(0, 64, 1000).astype(dtype)
    x[:3] = 2**60 + 2**36, 2**60 + 2**36 + 1, 0
    np.testing.assert_array_equal(evaluate(cj.f32, x, dtype=np.float32), x.astype(np.float32))
    floats, (low, high) = (
        x.astype(np.float32) * np.float32(-1.7) ** rng.integers(0, 3, 1000),
        cj.as_dtype(dtype).limits,
    )
    found = evaluate(cj.as_dtype(dtype), floats.astype(np.float32), dtype=dtype)
    assert found.tolist() == [min(max(int(v), low), high) for v in floats.astype(np.float32).tolist()]


def test_an_integer_rounds_once_to_bf16_without_f64(plain):
    x = np.int32([2**24 + 2**16 + 1, -(2**24 + 2**16 + 1), 2**24 + 2**16, 2**31 - 1, -(2**31), 7])
    found = evaluate(cj.bf16, x, dtype=ml_dtypes.bfloat16).astype(np.float64)
    assert found.tolist() == [2**24 + 2**17, -(2**24 + 2**17), 2**24, 2**31, -(2**31), 7]


@pytest.mark.parametrize("name", ["exp", "sin", "log", "tanh", "pow", "sqrt", "recip"])
def test_math_where_fma_division_and_roots_are_not_exact(plain, name):
    rng = np.random.default_rng(0)
    operands = [rng.uniform(0.01, 20, 2000).astype(np.float32) for _ in range(1 + (name == "pow"))]
    operands[0][:3] = 100, 49, 1
    operands[-1][0] = 80 if name == "exp" else 2 if name == "pow" else 100
    assert ulp_errors(evaluate(getattr(cj, name), *operands), CASES[name].exact(*operands)).max() <= 4


def test_random_programs_after_the_passes_for_a_gpu(webgpu):
    if flushes(cj.f32):
        pytest.skip(
            "the programs meet subnormal numbers, and this adapter lacks the feature 'subnormals.f32'"
        )
    device = imitation(webgpu, ("f64", "int64"))
    for seed in range(48, 52):
        program, wanted = trials.generate(seed)
        assert trials.find_fault(program, wanted, {"sim": cj.device("sim"), "wgpu": device}) is None


@pytest.mark.parametrize(
    ("needs", "feature"),
    [
        (lambda x, n: cj.f32(cj.exp(cj.f64(x[0]))), "f64"),
        (lambda x, n: cj.atomic.add(n, 0, 1), "atomic64"),
        (lambda x, n: cj.fence() or 0, "fence"),
        (lambda x, n: cj.atomic.add(x, 0, 1, order="release"), "fence"),
    ],
)
def test_what_cannot_be_had_is_refused_by_name(needs, feature):
    @cj.kernel
    def run(x, n):
        x[0] = needs(x, n)

    with complaint(cj.CompileError, f"lacks the feature {feature!r}", at="lambda x, n"):
        run[1, 1].compile(np.zeros(1, np.float32), np.zeros(1, np.int64), target="wgpu")


@pytest.mark.parametrize(("width", "kernel"), [(8, "in_a_loop"), (4, "in_both_arms")])
def test_planes_on_subgroups(webgpu, width, kernel):
    """Mesa's subgroups have 8 lanes, so here planes have 8, or 4 to put two into each."""
    if "subgroup" not in webgpu.gpu.features:
        pytest.skip("the adapter has no subgroups")
    x, turn = test_planes.samples("float32", 70), np.random.default_rng(1).integers(0, 4, 70)
    found = test_planes.blank(x)
    with imitation(webgpu, ("int64", "subgroups"), width):
        getattr(test_planes, kernel)[1, 70](x, turn, *found)
        each = [test_planes.expected_of(x, turn == k) for k in (range(4) if kernel == "in_a_loop" else [2])]
    test_planes.assert_same(found, [sum(parts) for parts in zip(*each, strict=True)])
