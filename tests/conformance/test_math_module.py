"""The functions that only `math` and NumPy have, on run-time values."""

import math

import mpmath
import numpy as np
import pytest
from math_cases import Case, any_bits, evaluate, kept, pairs, special_values, ulp_errors

import cubejit as cj

both_floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the references overflow on purpose


def precisely(function, x):
    with mpmath.workprec(90):
        return np.array([np.longdouble(str(function(mpmath.mpf(float(item))))) for item in x])


def near_poles_and_far(dtype, count):
    rng, reach = np.random.default_rng(0), 45 if dtype is np.float32 else 190
    signs = rng.choice([-1, 1], count)
    x = [
        rng.uniform(-3, 3, count),
        rng.uniform(-reach, reach, count),
        signs * 2 ** rng.uniform(-149, 0, count),
        rng.integers(-reach, 0, count) + signs * 2 ** rng.uniform(-50, 0, count),
    ]
    x = np.concatenate(x, dtype=dtype)
    return kept(x[(x > 0) | (x != np.floor(x))])


@both_floats
@pytest.mark.parametrize("function", [np.log10, np.cbrt], ids=["log10", "cbrt"])
def test_log10_and_cbrt_are_within_four_ulp(device, function, dtype):
    (x,) = Case(function).arguments(dtype, 8000)
    assert ulp_errors(evaluate(function, x), Case(function).exact(x)).max() <= 4


@both_floats
def test_powers_of_ten_and_factorials_are_exact(device, dtype):
    n = np.arange(10, dtype=dtype)
    np.testing.assert_array_equal(evaluate(math.log10, np.array([10**k for k in range(10)], dtype)), n)
    np.testing.assert_array_equal(evaluate(math.gamma, n + 1), [math.factorial(k) for k in range(10)])


@both_floats
def test_erfc_is_within_four_ulp(device, dtype):
    x = np.concatenate([np.linspace(-6, 28, 300), np.linspace(-1, 2, 100)], dtype=dtype)
    assert ulp_errors(evaluate(math.erfc, x), precisely(mpmath.erfc, x)).max() <= 4


@both_floats
def test_gamma_is_within_four_ulp(device, dtype):
    x = near_poles_and_far(dtype, 100)
    assert ulp_errors(evaluate(math.gamma, x), precisely(mpmath.gamma, x)).max() <= 4


@both_floats
def test_lgamma_is_within_its_bound(device, dtype):
    x = np.concatenate([near_poles_and_far(dtype, 100), np.geomspace(10, 1e36, 50)], dtype=dtype)
    exact = precisely(lambda item: mpmath.loggamma(item).real, x)
    unit = np.spacing(np.maximum(np.abs(exact), np.where(x > 0, 1, 16)).astype(dtype))
    assert (np.abs(evaluate(math.lgamma, x) - exact) / unit).max() <= 4


@both_floats
def test_special_values_are_those_of_c99(device, dtype):
    inf, nan, greatest = math.inf, math.nan, np.finfo(dtype).max
    x = np.array([0, -0.0, 1, -1, -greatest, greatest, inf, -inf, nan], dtype)
    np.testing.assert_array_equal(evaluate(math.gamma, x), [inf, -inf, 1, nan, nan, inf, inf, nan, nan])
    np.testing.assert_array_equal(evaluate(math.lgamma, x), [inf, inf, 0, inf, inf, inf, inf, inf, nan])
    np.testing.assert_array_equal(evaluate(math.erfc, np.delete(x, [2, 3])), [1, 1, 2, 0, 0, 2, nan])
    far = evaluate(math.gamma, np.array([-1000.5, -1001.5], dtype))
    assert ulp_errors(far, np.array([-0.0, 0.0], np.longdouble)).max() == 0


def assert_exact(got, expected):
    assert got.dtype == expected.dtype
    assert ulp_errors(got, expected.astype(np.longdouble)).max() == 0


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats_come_apart_and_together_exactly(device, dtype):
    rng = np.random.default_rng(0)
    x = kept(np.concatenate([any_bits(rng, dtype, 4000), special_values(dtype)]))
    n = rng.integers(-3, 3, len(x), endpoint=True) * rng.integers(np.finfo(dtype).maxexp, size=len(x))
    n[::50] *= 2**40
    assert_exact(evaluate(lambda v: np.frexp(v)[0], x), np.frexp(x)[0])
    exponents = evaluate(lambda v: math.frexp(v)[1], x, dtype=np.int64)
    np.testing.assert_array_equal(exponents, [math.frexp(v)[1] for v in x])
    assert_exact(evaluate(math.ldexp, x, n), np.ldexp(x.astype(np.longdouble), n).astype(dtype))


@both_floats
def test_neighbours(device, dtype):
    x, y = Case(None, pairs).arguments(dtype, 2000)
    assert_exact(evaluate(math.nextafter, x, y), np.nextafter(x, y))
    assert_exact(evaluate(np.spacing, x), np.spacing(x))


def test_ulp_is_pythons(device):
    x = special_values(np.float64)
    assert_exact(evaluate(math.ulp, x), np.array(list(map(math.ulp, x))))


@both_floats
def test_remainder_is_pythons(device, dtype):
    x, y = Case(None, pairs).arguments(dtype, 2000)
    expected = [
        math.nan if b == 0 or math.isinf(a) else math.remainder(a, b) for a, b in zip(x, y, strict=True)
    ]
    assert_exact(evaluate(math.remainder, x, y), np.array(expected, dtype))


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64, np.uint64])
def test_isqrt_around_squares(device, dtype):
    greatest = int(np.iinfo(dtype).max)
    roots = [*range(1, 15), *range(math.isqrt(greatest) - 10, math.isqrt(greatest) + 1)]
    n = [greatest, *(root * root + step for root in roots for step in (-1, 0, 1))]
    np.testing.assert_array_equal(evaluate(math.isqrt, np.array(n, dtype)), list(map(math.isqrt, n)))


def test_isqrt_of_a_negative_number_fails(device):
    with pytest.raises(cj.KernelError, match="not negative"):
        evaluate(math.isqrt, np.array([4, -1]))


def test_fsum_rounds_once(device):
    rng = np.random.default_rng(0)
    rows = rng.choice([-3, -1, 0, 1, 3], (300, 6)) * 2.0 ** rng.choice(
        [200, 0, -52, -53, -54, -150], (300, 6)
    )
    rows[0, 0] = math.inf
    expected = list(map(math.fsum, rows))
    if device.target.local_bytes > 20_000:  # a run-time length needs room for every exponent
        np.testing.assert_array_equal(evaluate(math.fsum, rows), expected)
    np.testing.assert_array_equal(evaluate(lambda *terms: math.fsum(t for t in terms), *rows.T), expected)


def test_dist_does_not_overflow(device):
    a, b, c = np.random.default_rng(0).normal(size=(3, 50)) * 1e300
    expected = [math.dist(p, q) for p, q in zip(np.c_[a, b, c], np.c_[b, c, 0 * a], strict=True)]
    got = evaluate(lambda a, b, c: math.dist((a, b, c), (b, c, 0)), a, b, c)
    np.testing.assert_allclose(got, expected, rtol=1e-15)


@pytest.mark.parametrize("function", [np.logaddexp, np.logaddexp2, np.float_power], ids=repr)
def test_ufuncs_of_two_floats(device, function):
    x, y = Case(None, pairs).arguments(np.float32, 2000)
    expected = function(x, y)
    rtol = 4 * np.finfo(expected.dtype).eps
    np.testing.assert_allclose(evaluate(function, x, y, dtype=expected.dtype), expected, rtol, atol=rtol)


def test_positions_and_vectors_are_operands_too(device):
    def both(x):
        return math.gamma(cj.ABSOLUTE_POS + 1) + cj.vector_sum(np.log10(cj.vector(x, x * 10)))

    np.testing.assert_allclose(evaluate(both, np.full(4, 100, np.float32)), [6, 6, 7, 11])
