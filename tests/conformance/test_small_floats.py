"""Casts to and from the storage floats, against ml_dtypes and the formats' definitions."""

import functools

import ml_dtypes
import numpy as np
import pytest
from math_cases import any_bits, evaluate, special_values

import cubejit as cj
from cubejit.backends.sim import Simulator

SIGNED = [cj.f16, cj.bf16, cj.e4m3, cj.e5m2, cj.e2m3, cj.e3m2, cj.e2m1]
signed_types = pytest.mark.parametrize("dtype", SIGNED, ids=repr)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the references overflow on purpose


def every_code(dtype):
    return np.arange(1 << ml_dtypes.finfo(dtype.dtype).bits, dtype=f"u{dtype.size}").view(dtype.dtype)


def steps(dtype):
    """The type's magnitudes in the order of their codes, then the first one that it cannot hold."""
    values = every_code(dtype).astype(np.float64)
    values = values[np.isfinite(values) & ~np.signbit(values)]
    return np.append(values, 2 * values[-1] - values[-2])


def around(values):
    """Each value and its two neighbours, with both signs."""
    near = np.concatenate([values, np.nextafter(values, 0), np.nextafter(values, np.inf)])
    return np.concatenate([near, -near])


@functools.cache
def hard_inputs(dtype):
    """Every f16, the type's own values, the ties between them, and bits at random."""
    values = steps(dtype)
    boundaries = np.concatenate([values, (values[1:] + values[:-1]) / 2], dtype=np.float32)
    random = any_bits(np.random.default_rng(0), np.float32, 10_000)
    nans = np.array([0x7F800001, 0x7FFFFFFF, 0xFF800001, 0xFFFFFFFF], np.uint32).view(np.float32)
    return np.concatenate([every_code(cj.f16), around(boundaries), random, nans, special_values(np.float32)])


def assert_same_bits(got, expected):
    """Hardware picks the sign and payload of a NaN, so any NaN stands for another."""
    nan = np.isnan(expected.astype(np.float32))
    np.testing.assert_array_equal(np.isnan(got.astype(np.float32)), nan)
    bits = f"u{expected.itemsize}"
    np.testing.assert_array_equal(got.view(bits)[~nan], expected.view(bits)[~nan])


@pytest.mark.parametrize("dtype", [*SIGNED, cj.ue8m0], ids=repr)
@pytest.mark.parametrize("wide", [cj.f32, cj.f64], ids=repr)
def test_every_code_widens_exactly(device, dtype, wide):
    codes = every_code(dtype)
    assert_same_bits(evaluate(wide, codes, dtype=wide.dtype), codes.astype(wide.dtype))


@signed_types
def test_f32_rounds_to_nearest_even(device, dtype):
    x = hard_inputs(dtype)
    assert_same_bits(evaluate(dtype, x, dtype=dtype.dtype), x.astype(dtype.dtype))


@signed_types
def test_a_device_with_no_conversions_of_its_own(dtype):
    x, codes = hard_inputs(dtype), every_code(dtype)
    with Simulator(fallbacks=True):
        assert_same_bits(evaluate(dtype, x, dtype=dtype.dtype), x.astype(dtype.dtype))
        assert_same_bits(evaluate(cj.f32, codes, dtype=np.float32), codes.astype(np.float32))


@pytest.mark.parametrize("dtype", SIGNED[1:], ids=repr)
def test_every_f16_rounds_once(device, dtype):
    x = every_code(cj.f16)
    x = x[~np.isnan(x)]
    assert_same_bits(evaluate(dtype, x, dtype=dtype.dtype), x.astype(np.float32).astype(dtype.dtype))


@signed_types
def test_f64_rounds_once(device, dtype):
    values = steps(dtype)[:-1]
    ties = (values[1:] + values[:-1]) / 2
    x = np.concatenate([np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    expected = np.concatenate([values[:-1], values[1:]])
    got = evaluate(dtype, np.concatenate([x, -x]), dtype=dtype.dtype)
    assert_same_bits(got, np.concatenate([expected, -expected]).astype(dtype.dtype))


@signed_types
def test_a_saturating_cast_stops_at_the_greatest_value(device, dtype):
    x, greatest = hard_inputs(dtype), np.float32(steps(dtype)[-2])
    got = evaluate(lambda value: cj.cast(value, dtype, saturate=True), x, dtype=dtype.dtype)
    assert_same_bits(got, np.where(np.abs(x) > greatest, np.copysign(greatest, x), x).astype(dtype.dtype))


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_ue8m0_rounds_ties_up_and_has_no_zero(device, source, saturate):
    ties = np.ldexp(source(1.5), np.arange(-127, 128))
    x = np.concatenate([around(ties), every_code(cj.f16), special_values(source)])
    codes = np.searchsorted(ties, x, side="right")
    expected = np.where(x > 0, np.minimum(codes, 254 if saturate else 255), 255)
    got = evaluate(lambda value: cj.cast(value, cj.ue8m0, saturate=saturate), x, dtype=cj.ue8m0.dtype)
    np.testing.assert_array_equal(got.view(np.uint8), expected)


@pytest.mark.parametrize("saturate", [False, True])
def test_tf32_keeps_eleven_bits_and_rounds_ties_away(device, saturate):
    ties = np.ldexp(np.arange(1024, 2048)[:, None] + 0.5, [-136, -10, 117]).ravel()
    x = np.concatenate([around(ties.astype(np.float32)), hard_inputs(cj.e4m3)])
    unit = np.ldexp(1.0, np.maximum(np.frexp(x)[1], -125) - 11)
    magnitude = np.floor(np.abs(x) / unit + 0.5) * unit
    expected = np.copysign(np.minimum(magnitude, 2047 * 2.0**117 if saturate else np.inf), x)
    got = evaluate(lambda value: cj.f32(cj.cast(value, cj.tf32, saturate=saturate)), x)
    assert_same_bits(got, expected.astype(np.float32))


def test_flex32_keeps_every_bit(device):
    x = hard_inputs(cj.e4m3)
    assert_same_bits(evaluate(lambda value: cj.f32(cj.flex32(value)), x), x)
