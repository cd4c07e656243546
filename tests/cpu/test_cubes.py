"""Gangs that wait for each other."""

import numpy as np
import pytest

import cubejit as cj


@pytest.mark.parametrize("units", [1, 16, 256, 1024])
def test_tree_reduction(cpu, units):
    @cj.kernel
    def total(x, out):
        sums, unit = cj.shared(units, cj.i32), cj.UNIT_POS
        sums[unit] = own = x[cj.ABSOLUTE_POS]
        cj.sync_cube()
        half = units // 2
        while half:
            if unit < half:
                sums[unit] += sums[unit + half]
            cj.sync_cube()
            half //= 2
        out[cj.ABSOLUTE_POS] = sums[0] - own

    x = np.random.default_rng(0).integers(0, 1000, (5, units), np.int32)
    out = np.zeros_like(x)
    total[5, units](x.reshape(-1), out.reshape(-1))
    np.testing.assert_array_equal(out, x.sum(1, keepdims=True) - x)


@pytest.mark.parametrize("dim", [(100, 1, 1), (10, 10, 1), (3, 5, 7), (1, 70, 2), (48, 2, 2)])
@pytest.mark.parametrize("uses_planes", [False, True])
def test_values_survive_barriers_in_loops_and_branches(threaded, dim, uses_planes):
    units = dim[0] * dim[1] * dim[2]

    @cj.kernel
    def rotate(turns, out):
        ring = cj.shared(units, cj.i64)
        unit = cj.UNIT_POS_X + dim[0] * (cj.UNIT_POS_Y + dim[1] * cj.UNIT_POS_Z)
        held, seen = unit, 0
        for turn in range(turns):
            if turn % 3 != cj.CUBE_POS:
                ring[unit] = held
                cj.sync_cube()
                seen += held
                held = ring[(unit + 1) % units]
                cj.sync_cube()
        if uses_planes:
            cj.sync_plane()
        out[cj.CUBE_POS, unit] = 1000 * seen + held

    out = np.zeros((2, units), np.int64)
    rotate[2, dim](6, out)
    held = (np.arange(units) + np.arange(5)[:, None]) % units
    np.testing.assert_array_equal(out, [1000 * held[:4].sum(0) + held[4]] * 2)


@pytest.mark.parametrize("takers", [1, 64, 128, 255])
def test_a_missed_barrier_names_its_line(threaded, takers):
    @cj.kernel
    def split(flags):
        if flags[cj.UNIT_POS]:
            cj.sync_cube()  # some
        elif flags[0] == 2:
            cj.sync_cube()  # some

    for mark in 1, 2:
        with pytest.raises(cj.DeadlockError, match="# some"):
            split[100, 256](mark * (np.arange(256) < takers))
    split[100, 256](np.ones(256, int))


def test_cubes_do_not_wait_for_one_that_has_deadlocked(threaded):
    @cj.kernel
    def chain(done, flags):
        if cj.CUBE_POS > 0:
            while cj.atomic.load(done, cj.CUBE_POS - 1) == 0:
                pass
        if flags[cj.UNIT_POS]:
            cj.sync_cube()
        cj.atomic.store(done, cj.CUBE_POS, 1)

    with pytest.raises(cj.DeadlockError):
        chain[8, 64](np.zeros(8, np.int32), np.arange(64) < 5)


def test_planes_and_cubes_poll_each_other(cpu):
    @cj.kernel
    def relay(totals):
        turn = cj.shared(1, cj.i32)
        if cj.UNIT_POS == 0:
            turn[0] = 0
        cj.sync_cube()
        if cj.UNIT_POS_PLANE == 0:  # the last plane goes first, once the cube before is done
            while cj.atomic.load(totals, cj.CUBE_POS, order="acquire") == 0:
                pass
            while cj.atomic.load(turn, 0) != 3 - cj.PLANE_POS:
                pass
            cj.atomic.add(turn, 0, 1)
        cj.sync_cube()
        if cj.UNIT_POS == 0:
            cj.atomic.store(totals, cj.CUBE_POS + 1, totals[cj.CUBE_POS] + turn[0], order="release")

    totals = np.zeros(21, np.int32)
    totals[0] = 1
    relay[20, 128](totals)
    np.testing.assert_array_equal(totals, 1 + 4 * np.arange(21))
