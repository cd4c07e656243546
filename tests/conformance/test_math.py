"""The math functions, against NumPy in higher precision."""

import math
import operator

import ml_dtypes
import numpy as np
import pytest
from math_cases import CASES, as_flushed, elementwise, erf, evaluate, flushes, ulp_errors

import cubejit as cj

both_floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def assert_identical(got, expected):
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got) & ~np.isnan(got), np.signbit(expected) & ~np.isnan(got))


@both_floats
@pytest.mark.parametrize("name", CASES)
def test_within_four_ulp_over_the_whole_range(device, name, dtype):
    operands = CASES[name].arguments(dtype, 8000)
    got, exact = evaluate(getattr(cj, name), *operands), CASES[name].exact(*operands)
    errors = ulp_errors(got, exact)
    worst = errors.argmax()
    assert errors[worst] <= 4, (
        f"{name}{tuple(x[worst] for x in operands)} is {got[worst]}, not {exact[worst]}"
    )

    # A zero, an infinity or a one that a zero, an infinity or a one leads to is exact.
    plain = np.all([np.isin(np.abs(x), [0, 1, np.inf]) for x in (*operands, exact)], axis=0)
    assert_identical(got[plain], exact[plain])


def test_the_reference_for_erf():
    x = np.linspace(-7, 7, 141)
    np.testing.assert_allclose(erf(x.astype(np.longdouble)), list(map(math.erf, x)), rtol=3e-16)


@both_floats
@pytest.mark.parametrize(
    ("function", "reference"),
    [(cj.fmod, np.fmod), (operator.mod, np.remainder), (operator.floordiv, np.floor_divide)],
    ids=["fmod", "%", "//"],
)
def test_remainders_and_quotients_are_numpys(device, function, reference, dtype):
    x, y = CASES["fmod"].arguments(dtype, 4000)
    with np.errstate(all="ignore"):
        assert_identical(evaluate(function, x, y), reference(x, y))


@both_floats
@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "erf"])
def test_bounded_functions_stay_within_one(device, name, dtype):
    x = np.concatenate([np.linspace(-20, 20, 4001), np.arange(4000) * np.pi / 2], dtype=dtype)
    assert np.abs(evaluate(getattr(cj, name), x)).max() == 1


@both_floats
def test_powers_of_two_are_exact(device, dtype):
    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant * (not flushes(dtype)), info.maxexp)
    powers = np.ldexp(dtype(1), exponents)
    np.testing.assert_array_equal(evaluate(cj.exp2, exponents.astype(dtype)), powers)
    np.testing.assert_array_equal(evaluate(cj.log2, powers), exponents)


@both_floats
def test_small_whole_powers_are_exact_on_the_cpu(dtype):
    table = [(b, k, b**k) for b in range(-300, 300) for k in range(20) if abs(b**k) < 2**24]
    base, exponent, power = np.array(table, dtype).T
    np.testing.assert_array_equal(evaluate(cj.pow, base, exponent), power)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("name", ["sin", "exp", "log", "erf", "sqrt", "pow"])
def test_half_floats_keep_their_type(device, name, dtype):
    with np.errstate(all="ignore"):
        operands = [x.astype(dtype) for x in CASES[name].arguments(np.float32, 2000)]
        expected = CASES[name].exact(*operands).astype(dtype).astype(np.float32)
        got = evaluate(getattr(cj, name), *operands, dtype=np.float32)
        np.testing.assert_array_equal(got, got.astype(dtype).astype(np.float32))
    info = ml_dtypes.finfo(dtype)
    np.testing.assert_allclose(
        got, as_flushed(got, expected), rtol=float(info.eps), atol=float(info.smallest_subnormal)
    )


def test_lanes_of_a_vector_take_their_own_paths(device):
    x = np.array([1, 1e30, -3, 2e9, 1e-3, 7, -4e15, 0], np.float32)
    out = np.empty_like(x)
    elementwise.over(2)(lambda v: cj.sin(v) + cj.fmod(v, 3), cj.vectorized(out, 4), [cj.vectorized(x, 4)])
    np.testing.assert_allclose(out, np.sin(x.astype(float)) + np.fmod(x, 3), atol=1e-6)


@both_floats
def test_fast_math_stays_close_on_everyday_arguments(device, dtype):
    @cj.kernel(fast_math=True)
    def every_function(x: cj.Tensor, out: cj.Tensor):
        i = cj.ABSOLUTE_POS
        for row, name in enumerate(CASES):
            out[row, i] = getattr(cj, name)(*operands_of(name, x[i]))

    def operands_of(name, x):
        return (x + 1, x * 7) if name in binary else (x + 1 if name == "acosh" else x,)

    binary = ("atan2", "pow", "hypot", "rhypot", "fmod")
    x = np.arange(1, 128, dtype=dtype) / 128
    out = np.empty((len(CASES), len(x)), dtype)
    every_function.over(len(x))(x, out)
    for got, (name, case) in zip(out, CASES.items(), strict=True):
        np.testing.assert_allclose(got, case.exact(*operands_of(name, x)), rtol=2e-3, atol=1e-5, err_msg=name)
