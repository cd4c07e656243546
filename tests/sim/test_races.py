"""Each kernel is correct as it stands, and races once its flag takes a barrier or a guard away."""

import numpy as np
import pytest

import cubejit as cj


def text_of(error):
    return [str(line).splitlines()[-1].strip() for line in error.lines]


@cj.kernel
def reverse_twice(x, first: cj.Const[bool], second: cj.Const[bool]):
    tile = cj.shared(cj.CUBE_DIM, x.dtype)
    i, u = cj.ABSOLUTE_POS, cj.UNIT_POS
    for _ in range(2):
        tile[u] = x[i] + 1
        if first:
            cj.sync_cube()
        x[i] = tile[cj.CUBE_DIM - 1 - u]
        if second:
            cj.sync_cube()


@pytest.mark.parametrize("units", [2, 32, 50, 256])
def test_barriers_order_shared_memory(units):
    x = np.arange(100 * units)
    reverse_twice[100, units](x, True, True)
    np.testing.assert_array_equal(x, np.arange(100 * units) + 2)


def test_a_read_after_a_write_names_both_lines_units_and_the_element():
    with pytest.raises(cj.RaceError) as caught:
        reverse_twice[3, 64](np.arange(192), False, True)
    assert "unit 63 of cube 0 writes tile[63] and unit 0 of cube 0 reads tile[63]" in caught.value.message
    assert text_of(caught.value) == ["tile[u] = x[i] + 1", "x[i] = tile[cj.CUBE_DIM - 1 - u]"]


def test_a_write_after_a_read():
    with pytest.raises(
        cj.RaceError, match=r"shared memory: unit 63 .* reads tile\[0\] and unit 0 .* writes"
    ) as caught:
        reverse_twice[3, 64](np.zeros(192), True, False)
    assert text_of(caught.value) == ["x[i] = tile[cj.CUBE_DIM - 1 - u]", "tile[u] = x[i] + 1"]


@pytest.mark.parametrize("writer", [0, 31, 63])
def test_a_writer_that_also_read_races_with_the_other_readers(writer):
    @cj.kernel
    def bump(x, out, barrier: cj.Const[bool]):
        out[cj.UNIT_POS] = x[0]
        if barrier:
            cj.sync_cube()
        if writer == cj.UNIT_POS:
            x[0] = 5

    bump[1, 64](np.zeros(1), np.zeros(64), True)
    with pytest.raises(cj.RaceError, match="global memory"):
        bump[1, 64](np.zeros(1), np.zeros(64), False)


@cj.kernel
def swap_with_lane(x, distance, active, barrier: cj.Const[bool]):
    tile = cj.shared(64, x.dtype)
    u = cj.UNIT_POS
    tile[u] = x[u]
    if active > cj.UNIT_POS_PLANE and barrier:
        cj.sync_plane()
    if cj.UNIT_POS_PLANE < 8:
        x[u] = tile[u ^ distance]


@pytest.mark.parametrize("active", [8, 32])
def test_sync_plane_orders_the_lanes_that_reach_it(active):
    x = np.arange(64)
    swap_with_lane[1, 64](x, 1, active, True)
    np.testing.assert_array_equal(x[32:36], [33, 32, 35, 34])


@pytest.mark.parametrize(("distance", "active", "barrier"), [(1, 32, False), (32, 32, True), (8, 8, True)])
def test_sync_plane_orders_no_others(distance, active, barrier):
    with pytest.raises(cj.RaceError):
        swap_with_lane[1, 64](np.arange(64), distance, active, barrier)


@pytest.mark.parametrize("cubes", [2, 40])
def test_a_barrier_does_not_order_cubes(cubes):
    @cj.kernel
    def pass_on(x, reader):
        if cj.ABSOLUTE_POS == 0:
            x[0] = 1
        cj.sync_cube()
        if reader == cj.CUBE_POS and cj.UNIT_POS == 0:
            x[1] = x[0]

    pass_on[cubes, 1024](np.zeros(2), 0)
    with pytest.raises(
        cj.RaceError, match=rf"unit 0 of cube 0 writes x\[0\] and unit 0 of cube {cubes - 1} reads"
    ):
        pass_on[cubes, 1024](np.zeros(2), cubes - 1)


@pytest.mark.parametrize("n", [2, 20_000])
def test_stores_to_one_place_race_unless_their_values_are_the_same(n):
    @cj.kernel
    def raise_flag(x, flag):
        i = cj.ABSOLUTE_POS
        if x[i]:
            flag[0] = x[i]

    x, flag = np.zeros(n, np.int32), np.zeros(1, np.int32)
    x[0] = x[-1] = 7
    raise_flag.over(n)(x, flag)
    assert flag[0] == 7
    x[-1] = 8
    with pytest.raises(cj.RaceError, match=r"writes flag\[0\].* writes flag\[0\]"):
        raise_flag.over(n)(x, flag)


def test_a_lost_update_is_a_race_though_all_store_the_same():
    @cj.kernel
    def count(total):
        total[0] += 1

    with pytest.raises(cj.RaceError):
        count.over(10)(np.zeros(1))


def test_an_atomic_races_with_a_plain_access():
    @cj.kernel
    def count(out, barrier: cj.Const[bool]):
        total = cj.shared(1, cj.i32)
        if cj.UNIT_POS == 0:
            total[0] = 0
        cj.sync_cube()
        cj.atomic.add(total, 0, 1)
        if barrier:
            cj.sync_cube()
        out[cj.UNIT_POS] = total[0]

    out = np.zeros(64, np.int32)
    count[1, 64](out, True)
    assert (out == 64).all()
    with pytest.raises(cj.RaceError, match=r"atomically updates total\[0\] and .* reads total\[0\]"):
        count[1, 64](out, False)


def test_atomics_of_cube_scope_race_across_cubes():
    @cj.kernel
    def count(total, stride):
        cj.atomic.add(total, cj.CUBE_POS * stride, 1, scope="cube")

    total = np.zeros(3, np.int32)
    count[3, 40](total, 1)
    assert (total == 40).all()
    with pytest.raises(cj.RaceError, match="device scope"):
        count[3, 40](total, 0)


@cj.kernel
def copy(source, target):
    i = cj.ABSOLUTE_POS
    target[i] = source[i] + 1


def test_overlapping_arguments():
    x = np.zeros(101, np.int32)
    copy.over(101)(x, x)
    copy.over(50)(x[:-1:2], x[1::2])
    with pytest.raises(
        cj.RaceError, match=r"reads source\[1\] and .* writes target\[0\] \(the same memory\)"
    ):
        copy.over(100)(x[:-1], x[1:])


def test_overlapping_arguments_of_different_types():
    words = np.zeros(16, np.uint32)
    copy.over(16)(words.view(np.uint8)[1::4], words)
    with pytest.raises(cj.RaceError):
        copy.over(16)(words.view(np.uint8), words)


def test_vectors_race_by_element():
    @cj.kernel
    def mix(x, out, lane):
        i = cj.ABSOLUTE_POS
        vectors = cj.vectorized(x, 4)
        vectors[i] = vectors[i] + 1
        out[i] = x[(4 * i + lane) % len(x)]

    mix[1, 8](np.zeros(32), np.zeros(8), 3)
    with pytest.raises(cj.RaceError, match=r"unit 1 of cube 0 writes x\[4\]"):
        mix[1, 8](np.zeros(32), np.zeros(8), 4)


def test_shared_bytes_reused_after_free():
    @cj.kernel
    def reuse(x, barrier: cj.Const[bool]):
        u = cj.UNIT_POS
        old = cj.shared(64, cj.i32)
        old[u] = u
        cj.sync_cube()
        mirrored = old[63 - u]
        old.free()
        if barrier:
            cj.sync_cube()
        new = cj.shared(64, cj.f32)
        new[u] = mirrored
        x[u] = new[u]

    x = np.zeros(64, np.float32)
    reuse[1, 64](x, True)
    np.testing.assert_array_equal(x, np.arange(64)[::-1])
    with pytest.raises(
        cj.RaceError, match=r"reads old\[0\] and .* writes new\[0\] \(bytes reused after free"
    ):
        reuse[1, 64](x, False)


@pytest.mark.parametrize("with_graph", [False, True])
def test_a_store_races_with_the_read_of_an_update_that_gives_the_same(with_graph):
    @cj.kernel
    def update_and_store(x):
        if with_graph:
            cj.fence()
        if cj.UNIT_POS == 0:
            x[0] += 1
        if cj.UNIT_POS == 40:
            x[0] = 1

    with pytest.raises(cj.RaceError, match=r"unit 0 of cube 0 reads x\[0\] and unit 40 of cube 0 writes"):
        update_and_store[1, 64](np.zeros(1))


@pytest.mark.parametrize("silent", [None, 1, 17, 30])
def test_every_reader_must_arrive_before_the_write(silent):
    @cj.kernel
    def refill(x, out):
        bar = cj.Barrier(32 if silent is None else 31)
        if cj.PLANE_POS == 0:
            out[cj.UNIT_POS] = x[0]
            if silent is None or silent != cj.UNIT_POS:
                bar.arrive()
        else:
            bar.wait_parity(0)
            x[0] = 2

    if silent is None:
        refill[1, 33](np.ones(1), np.zeros(32))
    else:
        with pytest.raises(cj.RaceError, match=f"unit {silent} of cube 0 reads"):
            refill[1, 33](np.ones(1), np.zeros(32))


def test_barriers_and_cube_operations_keep_clear_of_a_freed_array():
    @cj.kernel
    def total(x):
        tile = cj.shared(cj.CUBE_DIM, x.dtype)
        tile[cj.UNIT_POS] = x[cj.UNIT_POS]
        cj.sync_cube()
        mirrored = tile[::-1][cj.UNIT_POS]
        tile.free()
        cj.Barrier(scope="unit").arrive_and_wait()
        x[cj.UNIT_POS] = cj.cube.sum(mirrored)

    x = np.arange(128)
    total[1, 128](x)
    assert (x == 127 * 64).all()
