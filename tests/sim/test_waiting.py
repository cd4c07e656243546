"""Units that wait for each other: progress, ordering by atomics and fences, and deadlock."""

import numpy as np
import pytest

import cubejit as cj


def flags(n=1):
    return np.zeros(n, np.int32)


@cj.kernel
def hand_over(data, flag, producer, release, acquire, fence_before, fence_after, scope):
    """The consumer comes first in the program, so it has to be suspended."""
    if cj.ABSOLUTE_POS == 0:
        while cj.atomic.load(flag, 0, order=acquire, scope=scope) == 0:
            pass
        if fence_after:
            cj.fence(fence_after)
        data[1] = data[0]
    elif producer == cj.ABSOLUTE_POS:
        data[0] = 42
        if fence_before:
            cj.fence(fence_before)
        cj.atomic.store(flag, 0, 1, order=release, scope=scope)


OTHER_PLANE, OTHER_CUBE = 32, 64


@pytest.mark.parametrize(
    "how",
    [
        (OTHER_PLANE, "release", "acquire", None, None, "cube"),
        (OTHER_PLANE, "relaxed", "relaxed", "cube", "cube", "device"),
        (OTHER_CUBE, "release", "acquire", None, None, "device"),
        (OTHER_CUBE, "seq_cst", "seq_cst", None, None, "system"),
        (OTHER_CUBE, "relaxed", "relaxed", "device", "device", "device"),
        (OTHER_CUBE, "release", "relaxed", None, "device", "device"),
        (OTHER_CUBE, "relaxed", "acquire", "device", None, "device"),
    ],
)
def test_a_release_and_an_acquire_order_data(how):
    data = np.zeros(2)
    hand_over[2, 64](data, flags(), *how)
    assert data[1] == 42


@pytest.mark.parametrize(
    "how",
    [
        (OTHER_PLANE, "relaxed", "acquire", None, None, "device"),
        (OTHER_PLANE, "release", "relaxed", None, None, "device"),
        (OTHER_CUBE, "release", "acquire", None, None, "cube"),
        (OTHER_CUBE, "relaxed", "relaxed", "device", None, "device"),
        (OTHER_CUBE, "relaxed", "relaxed", "cube", "device", "device"),
        (OTHER_CUBE, "relaxed", "relaxed", "device", "cube", "device"),
    ],
)
def test_half_of_that_does_not(how):
    with pytest.raises(cj.RaceError):
        hand_over[2, 64](np.zeros(2), flags(), *how)


@pytest.mark.parametrize("producer", [1, 1000], ids=["in the same plane", "absent"])
def test_polling_that_cannot_end(producer):
    with pytest.raises(
        cj.DeadlockError, match=r"unit 0 of cube 0 can never leave(.|\n)*while cj.atomic.load"
    ):
        hand_over[2, 64](np.zeros(2), flags(), producer, "release", "acquire", None, None, "device")


def test_polling_without_an_atomic_is_a_race():
    @cj.kernel
    def wait(flag):
        if cj.PLANE_POS == 0:
            while flag[0] == 0:
                pass
        else:
            flag[0] = 1

    with pytest.raises(cj.RaceError):
        wait[1, 64](flags())


def test_counting_the_tries_hides_no_deadlock_but_a_limit_ends_the_wait():
    @cj.kernel
    def wait(flag, out, limit: cj.Const[int]):
        tries = 0
        while cj.atomic.load(flag, 0) == 0:
            tries += 1
            if limit and tries == limit:
                break
        out[0] = tries

    out = flags()
    wait[1, 1](flags(), out, 300)
    assert out[0] == 300
    with pytest.raises(cj.DeadlockError):
        wait[1, 1](flags(), out, 0)


def test_a_whole_cube_that_polls_through_barriers():
    @cj.kernel
    def wait(flag):
        seen = cj.shared(1, cj.i32)
        done = False
        while not done:
            if cj.UNIT_POS == 0:
                seen[0] = cj.atomic.load(flag, 0)
            cj.sync_cube()
            done = seen[0] >= cj.CUBE_POS
            cj.sync_cube()
        if cj.UNIT_POS == 0:
            cj.atomic.add(flag, 0, 1)

    flag = flags()
    wait[20, 64](flag)
    assert flag[0] == 20
    with pytest.raises(cj.DeadlockError):
        wait[20, 64](flags() - 1)


@cj.kernel
def scan(x, out, status, sums, order):
    """Decoupled look-back. A cube's status is 1 once its own sum is out, and 2 once its prefix is."""
    i, cube = cj.ABSOLUTE_POS, cj.CUBE_POS
    before = cj.shared(1, x.dtype)
    within, total = cj.cube.exclusive_sum(x[i]), cj.cube.sum(x[i])
    if cj.UNIT_POS == 0:
        sums[cube, 0] = total
        cj.atomic.store(status, cube, 1, order=order)
        prefix, other = x.dtype(0), cube - 1
        while other >= 0:
            state = cj.atomic.load(status, other, order="acquire")
            if state:
                prefix += sums[other, state - 1]
                other = other - 1 if state == 1 else -1
        sums[cube, 1] = prefix + total
        cj.atomic.store(status, cube, 2, order=order)
        before[0] = prefix
    cj.sync_cube()
    out[i] = before[0] + within + x[i]


def test_a_look_back_scan_over_several_batches():
    cubes = 300
    x = np.random.default_rng(0).integers(0, 100, 64 * cubes, np.int32)
    out, sums = np.empty_like(x), np.zeros((cubes, 2), np.int32)
    scan[cubes, 64](x, out, flags(cubes), sums, "release")
    np.testing.assert_array_equal(out, x.cumsum())
    with pytest.raises(cj.RaceError, match=r"writes sums\["):
        scan[cubes, 64](x, out, flags(cubes), sums, "relaxed")


@pytest.mark.parametrize("cubes", [3, 300])
def test_ordering_is_transitive_through_barriers_and_a_counter(cubes):
    @cj.kernel
    def last_cube_sums(parts, count, out, barrier: cj.Const[bool]):
        is_last = cj.shared(1, cj.bool_)
        parts[cj.CUBE_POS, cj.UNIT_POS] = 1
        if barrier:
            cj.sync_cube()
        if cj.UNIT_POS == 0:
            cj.fence("device")
            is_last[0] = cj.atomic.add(count, 0, 1) == cj.CUBE_COUNT - 1
            cj.fence("device")
        cj.sync_cube()
        if is_last[0]:
            for row in parts:
                out[cj.UNIT_POS] += row[cj.UNIT_POS]
            count[0] = 0

    parts, count, out = np.zeros((cubes, 64)), flags(), np.zeros(64)
    last_cube_sums[cubes, 64](parts, count, out, True)
    assert (out == cubes).all()
    assert count[0] == 0
    with pytest.raises(cj.RaceError, match="parts"):
        last_cube_sums[cubes, 64](parts, count, out, False)


def test_a_lock():
    @cj.kernel
    def count(lock, total, order):
        if cj.UNIT_POS_PLANE == 0:
            while cj.atomic.compare_exchange(lock, 0, 0, 1, order="acquire") != 0:
                pass
            total[0] += 1
            cj.atomic.store(lock, 0, 0, order=order)

    total = np.zeros(1)
    count[30, 128](flags(), total, "release")
    assert total[0] == 120
    with pytest.raises(cj.RaceError):
        count[30, 128](flags(), total, "relaxed")


def test_the_cubes_that_a_gpu_holds_at_once_may_wait_for_each_other(sim):
    @cj.kernel
    def rotate(x, arrived):
        i = cj.ABSOLUTE_POS
        value = x[(i + cj.CUBE_DIM) % len(x)]
        cj.sync_cube()
        if cj.UNIT_POS == 0:
            cj.atomic.add(arrived, 0, 1, order="release")
            while cj.atomic.load(arrived, 0, order="acquire") < cj.CUBE_COUNT:
                pass
        cj.sync_cube()
        x[i] = value

    cubes = sim.target.processors
    x = np.arange(cubes * 128)
    rotate[cubes, 128](x, flags())
    np.testing.assert_array_equal(x, np.roll(np.arange(cubes * 128), -128))
    with pytest.raises(cj.DeadlockError):
        rotate[5000, 128](np.arange(5000 * 128), flags())


@pytest.mark.parametrize("present", [5, 32])
def test_a_barrier_that_some_units_miss(present):
    @cj.kernel
    def meet(limits):
        if limits[cj.CUBE_POS] <= cj.UNIT_POS:
            return
        cj.sync_cube()

    meet[2, 64](np.array([64, 0]))
    with pytest.raises(cj.DeadlockError, match=rf"{present} of 64 units .* unit {present} of cube 1 never"):
        meet[2, 64](np.array([64, present]))


def test_planes_at_different_barriers():
    @cj.kernel
    def meet(sides):
        if sides[cj.PLANE_POS]:
            cj.sync_cube()
        else:
            cj.sync_cube()

    meet[1, 64](np.array([1, 1]))
    with pytest.raises(cj.DeadlockError, match="32 of 64 units") as caught:
        meet[1, 64](np.array([1, 0]))
    assert len(set(caught.value.lines)) == 2


def test_planes_that_fall_out_of_step_keep_their_values():
    @cj.kernel
    def uneven(trips, out):
        u = cj.UNIT_POS
        for step in range(3):
            tile = cj.shared(96, cj.i64)
            total = step
            for k in range(trips[u]):
                total += k
            tile[u] = cj.plane.sum(total)
            cj.sync_cube()
            out[u] += tile[95 - u]
            cj.sync_cube()

    trips, out = np.random.default_rng(1).integers(0, 10, 96), np.zeros(96, np.int64)
    trips[[3, 70]] = 700, 300
    uneven[1, 96](trips, out)
    per_plane = (3 * (trips * (trips - 1) // 2) + 3).reshape(3, 32).sum(axis=1)
    np.testing.assert_array_equal(out, per_plane.repeat(32)[::-1])


def test_a_missed_barrier_is_blamed_before_the_cubes_that_wait_for_it():
    @cj.kernel
    def chain(flag, limits):
        while cj.atomic.load(flag, 0) < cj.CUBE_POS:
            pass
        if limits[cj.CUBE_POS] > cj.UNIT_POS:
            cj.sync_cube()
        cj.atomic.max(flag, 0, cj.CUBE_POS + 1)

    chain[2, 32](flags(), np.array([32, 32]))
    with pytest.raises(cj.DeadlockError, match="31 of 32 units"):
        chain[2, 32](flags(), np.array([31, 32]))


@pytest.mark.parametrize("fault", [None, "no release", "no barrier", "no acquire"])
def test_a_barrier_lets_one_unit_signal_for_the_fences_of_all(fault):
    @cj.kernel
    def last_cube_sums(parts, count, out):
        is_last = cj.shared((), cj.bool_)
        parts[cj.ABSOLUTE_POS] = 1
        if fault != "no release" or cj.UNIT_POS != 7:
            cj.fence()
        if fault != "no barrier":
            cj.sync_cube()
        if cj.UNIT_POS == 0:
            is_last[()] = cj.atomic.add(count, 0, 1) == cj.CUBE_COUNT - 1
        cj.sync_cube()
        if is_last[()]:
            if fault != "no acquire":
                cj.fence()
            out[cj.UNIT_POS] = sum(parts[cj.UNIT_POS :: cj.CUBE_DIM])

    out = flags(40)
    if fault:
        with pytest.raises(cj.RaceError, match="also an acquire"):
            last_cube_sums[5, 40](flags(200), flags(), out)
    else:
        last_cube_sums[5, 40](flags(200), flags(), out)
        assert (out == 5).all()


def test_a_search_that_leaves_its_array_is_stopped():
    @cj.kernel
    def find(x):
        i = 0
        while x[i] != 7:
            i += 1

    with pytest.raises(cj.BoundsError, match="Index 5"):
        find[1, 1](flags(5))


def test_a_lane_that_its_own_plane_holds_back_is_named():
    @cj.kernel
    def wait_for_lane_zero():
        bar = cj.Barrier(1)
        if cj.UNIT_POS != 0:
            bar.wait_parity(0)
        else:
            bar.arrive()

    with pytest.raises(cj.DeadlockError, match="unit 0 of cube 0 is to arrive, it cannot"):
        wait_for_lane_zero[1, 32]()


def test_a_deadlock_points_to_the_wait_whose_parity_never_flips():
    @cj.kernel
    def ping_pong():
        full, empty = cj.Barrier(1), cj.Barrier(1)
        if cj.UNIT_POS == 0:
            for turn in range(4):
                full.arrive()
                empty.wait_parity(turn)
        elif cj.UNIT_POS == 32:
            for _ in range(4):
                full.wait_parity(0)
                empty.arrive()

    with pytest.raises(cj.DeadlockError, match=r"unit 32 of cube 0 passed the wait .* twice .* of full"):
        ping_pong[1, 64]()
