"""Division by a constant equals NumPy's, by either of the GPU's forms."""

import dataclasses
import math

import numpy as np
import pytest

import cubejit as cj
from cubejit import passes
from cubejit.backends.cpp.division import multiply_by_reciprocals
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
