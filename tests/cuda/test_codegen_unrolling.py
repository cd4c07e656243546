"""Loops give the same results with several turns in flight: simulated, and on a GPU."""

import numpy as np
import pytest

import cubejit as cj
from cubejit.backends.cpp import prepare
from cubejit.backends.sim import Simulator
from cubejit.ir.verifier import verify
from cubejit.passes.coarsen import RARE

UNITS = 8


def unrolled(program, target):
    prepare(program, target, (1, 1, 1))
    verify(program)
    assert any(op.attr is RARE for op in program.body.walk())


SIMULATOR = Simulator(passes=unrolled)


@pytest.fixture(params=["sim", pytest.param("cuda", marks=pytest.mark.gpu)], autouse=True)
def unrolling_device(request):
    with SIMULATOR if request.param == "sim" else cj.device("cuda"):
        yield


@cj.kernel
def fold(x, stop: int, out):
    state, last = 0, -1
    for i in range(cj.UNIT_POS, stop, UNITS):
        state, last = (state * 3 + x[i]) % 1009, i
    out[cj.UNIT_POS] = state * 1000 + last


@pytest.mark.parametrize("length", [0, 5, 29, 32, 33, 64, 100])
def test_turns_keep_their_order_and_number(length):
    x, out = np.arange(length) * 7, np.zeros(UNITS, np.int64)
    fold[1, UNITS](x, length, out)
    for unit in range(UNITS):
        state, last = 0, -1
        for last in range(unit, length, UNITS):
            state = (state * 3 + x[last]) % 1009
        assert out[unit] == state * 1000 + last


def test_a_stray_turn_is_reported():
    with pytest.raises(cj.BoundsError, match=r"\b50\b"):
        fold[1, UNITS](np.arange(50), 51, np.zeros(UNITS, np.int64))


@pytest.mark.parametrize("same_array", [False, True])
def test_a_turn_sees_what_the_one_before_it_stored(same_array):
    @cj.kernel
    def running_sum(x, out):
        for i in range(1, len(x)):
            out[i] += x[i - 1]

    x = np.arange(23)
    running_sum[1, 1](x, out := x if same_array else x.copy())
    np.testing.assert_array_equal(out, np.arange(23).cumsum() if same_array else np.r_[0, x[1:] + x[:-1]])


def test_a_known_number_of_turns_with_a_check_on_data():
    @cj.kernel
    def pick(x, places, out):
        total = 0
        for k in range(3):
            total += x[places[cj.UNIT_POS, k]]
        out[cj.UNIT_POS] = total

    x, places, out = np.arange(9) ** 2, np.arange(3 * UNITS).reshape(UNITS, 3) % 9, np.zeros(UNITS, np.int64)
    pick[1, UNITS](x, places, out)
    np.testing.assert_array_equal(out, x[places].sum(axis=1))
    places[5, 1] = 77
    with pytest.raises(cj.BoundsError, match=r"\b77\b"):
        pick[1, UNITS](x, places, out)
