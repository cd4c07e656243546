"""Division equals NumPy's, by each of the GPU's forms."""

import dataclasses
import math

import numpy as np
import pytest

import cubejit as cj
from cubejit import passes
from cubejit.backends.cpp.division import group_divisions, multiply_by_reciprocals
from cubejit.backends.sim import Simulator
from cubejit.ir import ops

DIVISORS = (math.sqrt(2), 3, 1.9999999, 255, 12345.678, 2**24 - 1)


@cj.kernel
def divide(x, out):
    for k, divisor in enumerate(DIVISORS):
        out[k, cj.ABSOLUTE_POS] = x[cj.ABSOLUTE_POS] / divisor


@pytest.mark.parametrize("features", [(), ("fast_f64",)])
def test_is_correctly_rounded(features):
    def lower(program, target):
        passes.lower(program, target)
        multiply_by_reciprocals(program, dataclasses.replace(target, features=frozenset(features)))
        assert all(op.code is not ops.DIV for op in program.body.walk())

    bits = np.random.default_rng(0).integers(0, 2**32, 200_000, np.uint32)
    edges = np.float32([0.0, -0.0, np.inf, -np.inf, np.nan, np.finfo(np.float32).max])
    x = np.concatenate([bits.view(np.float32), (bits & 0x87FFFFFF).view(np.float32), edges])
    out = np.empty((len(DIVISORS), len(x)), np.float32)
    with Simulator(passes=lower):
        divide.over(len(x))(x, out)
    with np.errstate(all="ignore"):
        expected = x / np.float32(DIVISORS)[:, None]
    np.testing.assert_array_equal(out, expected)
    np.testing.assert_array_equal(np.signbit(out[:, -6:-2]), np.signbit(expected[:, -6:-2]))


def quotients_match(divide_rows):
    bits = np.random.default_rng(1).integers(0, 2**32, (2, 11, 1 << 14), np.uint32)
    exponent = np.uint32(0x7F800000)  # shared by most columns, so that whole groups lie near each limit
    bits[..., 1000:] = bits[..., 1000:] & ~exponent | bits[:, :1, 1000:] & exponent
    a, b = bits.view(np.float32)
    divide_rows(a, b, out := np.empty_like(a))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(out, [*(a / b)[:8], *((a / b + np.float32(0.5)) / b)[8:]])


@cj.func
def divide_column(a, b, out):
    i = cj.ABSOLUTE_POS
    out[:, i] = [a[k, i] / b[k, i] if k < 8 else (a[k, i] / b[k, i] + 0.5) / b[k, i] for k in range(11)]


def test_grouped_divisions_are_correctly_rounded():
    def lower(program, target):
        passes.lower(program, target)
        group_divisions(program.body)
        assert any(op.code is ops.RECIPROCAL for op in program.body.walk())

    with Simulator(passes=lower):
        quotients_match(cj.kernel(divide_column)[128, 128])


@pytest.mark.gpu
def test_divisions_beside_wgmma_are_correctly_rounded():
    @cj.kernel
    def beside_wgmma(a, b, out):
        tile = cj.shared((64, 64), cj.f16, swizzle=128)
        cj.wgmma.execute(tile, tile, cj.wgmma.accumulator((64, 64)))
        cj.wgmma.commit()
        cj.wgmma.wait()
        divide_column(a, b, out)

    with cj.device("cuda") as gpu:
        if not gpu.target.has("wgmma"):
            pytest.skip("needs Hopper")
        quotients_match(beside_wgmma[128, 128])
