"""Where a unit is."""

import numpy as np
import pytest
from complaints import complaint

import cubejit as cj
from cubejit import CUBE_DIM, PLANE_DIM, UNIT_POS


@pytest.mark.parametrize(("count", "dim"), [((2, 3, 2), (5, 4, 3)), ((1, 1, 3), (1, 48, 1)), ((3,), (33,))])
def test_every_position(device, count, dim):
    names = [
        name + suffix
        for name in ("ABSOLUTE_POS", "UNIT_POS", "CUBE_POS", "CUBE_DIM", "CUBE_COUNT")
        for suffix in ("", "_X", "_Y", "_Z")
    ] + ["PLANE_POS", "UNIT_POS_PLANE", "PLANE_DIM"]

    @cj.kernel
    def record(out):
        out[cj.ABSOLUTE_POS_Z, cj.ABSOLUTE_POS_Y, cj.ABSOLUTE_POS_X] = [getattr(cj, name) for name in names]

    counts, dims = (np.array([*sizes, 1, 1][:3]) for sizes in (count, dim))
    out = np.zeros((*(counts * dims)[::-1], len(names)), np.int64)
    record[count, dim](out)
    width = device.target.plane_dim
    for place in np.ndindex(out.shape[:3]):
        absolute = np.array(place[::-1])
        expected = []
        for xyz, sizes in [(absolute, counts * dims), (absolute % dims, dims), (absolute // dims, counts)]:
            expected += [np.ravel_multi_index(xyz, sizes, order="F"), *xyz]
        expected += [dims.prod(), *dims, counts.prod(), *counts, *divmod(expected[4], width), width]
        assert out[place].tolist() == expected


def test_over_follows_the_shape(device):
    @cj.kernel
    def record(out):
        out[cj.position()] = (*cj.position(), cj.ABSOLUTE_POS)

    out = np.zeros((3, 5, 7, 4), np.int64)
    record.over((3, 5, 7))(out)
    expected = [*np.indices((3, 5, 7)), np.arange(105).reshape(3, 5, 7)]
    np.testing.assert_array_equal(out, np.stack(expected, axis=-1))


def test_sizes_are_compile_time_numbers_however_imported(device):
    @cj.kernel
    def record(x, out):
        assert type(cj.CUBE_DIM_X) is type(cj.PLANE_DIM) is int
        assert cj.is_const(CUBE_DIM) and not cj.is_const(UNIT_POS)
        planes = cj.shared(CUBE_DIM // PLANE_DIM, cj.i32)
        out[UNIT_POS] = len(planes), x[-CUBE_DIM], len(x[1 - PLANE_DIM :]), cj.target().plane_dim

    out = np.zeros((64, 4), np.int64)
    record[1, 64](np.arange(100), out)
    width = device.target.plane_dim
    np.testing.assert_array_equal(out, [[64 // width, 36, width - 1, width]] * 64)


def test_a_position_first_read_in_a_branch_or_loop(device):
    @cj.kernel
    def record(out, n):
        total = 0
        for _ in range(n):
            if n > 1:
                total += cj.UNIT_POS_PLANE * 0.5
        if n > 5:
            return
        out[cj.ABSOLUTE_POS] = total + cj.UNIT_POS_PLANE

    out = np.zeros(80, np.float32)
    record[2, 40](out, 4)
    np.testing.assert_array_equal(out, np.arange(80) % 40 % device.target.plane_dim * 3)


def test_a_grid_over_the_hardware_limit_runs(device):
    @cj.kernel
    def record(out):
        out[cj.CUBE_POS_Y] = cj.CUBE_POS + cj.CUBE_COUNT_Y

    out = np.zeros(70_000, np.int32)
    record[(1, 70_000), 1](out)
    np.testing.assert_array_equal(out, np.arange(70_000, 140_000))


@pytest.mark.parametrize(
    "use",
    [
        lambda x: cj.UNIT_POS + 1,
        lambda x: x[cj.CUBE_POS],
        lambda x: cj.CUBE_DIM,
        lambda x: cj.PLANE_DIM,
        lambda x: cj.shared(4, cj.f32),
        lambda x: cj.sync_cube(),
        lambda x: cj.plane.sum(x[0]),
        lambda x: cj.cube.max(x[0]),
    ],
)
def test_over_has_no_cubes(use):
    @cj.kernel
    def run(x):
        use(x)

    with complaint(cj.CompileError, "Launch it as kernel[cube_count, cube_dim]", at="lambda x"):
        run.over(4)(np.zeros(4))


def test_position_needs_over():
    @cj.kernel
    def run(x):
        x[cj.position()] = 1

    with complaint(cj.CompileError, "needs a launch by `kernel.over(shape)`", at="cj.position()"):
        run[1, 4](np.zeros(4))
    with pytest.raises(cj.CompileError, match="only inside a kernel"):
        cj.ABSOLUTE_POS + 1
