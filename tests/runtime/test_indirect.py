"""The loop that serves a cube count in a GPU's memory, run by the simulator."""

import numpy as np
import pytest

import cubejit as cj
from cubejit.backends.sim import Simulator
from cubejit.errors import Line
from cubejit.runtime.indirect import loop_over_cubes


@cj.kernel
def reverse_rows(counts, x, out):
    if cj.CUBE_POS == 1:
        return
    tile = cj.shared(4, cj.i32)
    tile[cj.UNIT_POS] = x[cj.CUBE_POS_Z, cj.CUBE_POS_Y, cj.CUBE_POS_X, cj.UNIT_POS]
    cj.sync_cube()
    out[cj.ABSOLUTE_POS_X // 4 + cj.CUBE_COUNT_X * (cj.CUBE_POS // cj.CUBE_COUNT_X), cj.UNIT_POS] = tile[
        3 - cj.UNIT_POS
    ]


@pytest.fixture
def looping():
    with Simulator(
        passes=lambda program, target: loop_over_cubes(program, program.params[0], Line(__file__, 1))
    ):
        yield


@pytest.mark.parametrize("resident", [1, 5, 40])
def test_any_number_of_cubes_does_the_work(looping, resident):
    x, out = np.arange(96, dtype=np.int32).reshape(2, 3, 4, 4), np.zeros((24, 4), np.int32)
    reverse_rows[(resident, 1, 1), 4](cj.static(np.array([2, 3, 4], np.int32)[::-1]), x, out)
    expected = x.reshape(24, 4)[:, ::-1].copy()
    expected[1] = 0
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("counts", [[-1, -1, 1], [2**31 - 1] * 3])
def test_unfit_counts_run_nothing(looping, counts):
    out = np.zeros((1, 4), np.int32)
    with pytest.raises(cj.KernelError, match="cube_count holds"):
        reverse_rows[2, 4](cj.static(np.array(counts, np.int32)), np.ones((1, 1, 1, 4), np.int32), out)
    assert not out.any()
