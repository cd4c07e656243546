"""Shared and local arrays, barriers, reuse and swizzles."""

import numpy as np
import pytest
from complaints import complaint

import cubejit as cj


@pytest.mark.parametrize("swizzle", [None, 32, 128, cj.Swizzle(5, 2, 5)], ids=str)
def test_transpose_through_a_tile(device, swizzle):
    @cj.kernel
    def transpose(x, out):
        tile = cj.shared((32, 32), x.dtype, swizzle=swizzle)
        top, left, lane = cj.CUBE_POS_Y * 32, cj.CUBE_POS_X * 32, cj.UNIT_POS_X
        for row in range(cj.UNIT_POS_Y, 32, cj.CUBE_DIM_Y):
            tile[row, lane] = x.read_checked((top + row, left + lane))
        cj.sync_cube()
        for row in range(cj.UNIT_POS_Y, 32, cj.CUBE_DIM_Y):
            out.write_checked((left + row, top + lane), tile.T[row, lane])

    x, out = np.arange(45 * 70, dtype=np.float32).reshape(45, 70), np.zeros((70, 45), np.float32)
    transpose[(3, 2), (32, 3)](x, out)
    np.testing.assert_array_equal(out, x.T)


def test_vectors_in_a_swizzled_tile(device):
    @cj.kernel
    def through(x, out):
        tile, i = cj.shared((8, 64), cj.f16, swizzle=128), cj.UNIT_POS
        row, column = divmod(i, 4)
        cj.vectorized(tile, 16)[row, column] = cj.vectorized(x, 16)[row, column]
        cj.sync_cube()
        out[0, i] = tile.flat[i * 16 : i * 16 + 8]
        out[1, i] = cj.vectorized(tile[row], 8)[column]
        out[2, i] = cj.vectorized(tile[:, 6:38], 8)[row, column]
        out[3, i] = cj.vectorized(tile.T, 8)[i, 0]

    x, out = np.arange(512, dtype=np.float16).reshape(8, 64), np.zeros((4, 32, 8), np.float16)
    through[1, 32](x, out)
    expected = [x.reshape(32, 16)[:, :8], x[:, :32].reshape(32, 8), x[:, 6:38].reshape(32, 8), x.T[:32]]
    np.testing.assert_array_equal(out, expected)


def test_a_swizzle_keeps_vectors_whole():
    @cj.kernel
    def through(x):
        tile = cj.vectorized(cj.shared((32, 32), cj.f32, swizzle=128), 4)
        tile[cj.UNIT_POS, 3] = x[cj.UNIT_POS]
        cj.sync_cube()
        x[cj.UNIT_POS] = tile[31 - cj.UNIT_POS][3]

    ir = through[1, 32].compile(cj.vectorized(np.zeros(128, np.float32), 4), target="cuda:sm_90").ir
    assert ir.count("f32x4 = load") == ir.count(" load ") == ir.count("store ") == 2


def test_each_cube_has_its_own_arrays_of_any_type(device):
    types = [cj.bool_, cj.u8, cj.f64, cj.i16, cj.bf16, cj.i64, np.float32, int]

    @cj.kernel
    def exchange(out):
        i = cj.UNIT_POS
        single, nothing = cj.shared((), cj.i32), cj.shared((0, 3), cj.f32)
        arrays = [cj.shared(cj.CUBE_DIM, dtype, align=1 << k) for k, dtype in enumerate(types)]
        if i == 0:
            single[()] = cj.CUBE_POS + nothing.size
        for array in arrays:
            array[i] = array.dtype(i + cj.CUBE_POS)
        cj.sync_cube()
        out[cj.CUBE_POS, i] = [single[()], *(int(array[cj.CUBE_DIM - 1 - i]) for array in arrays)]

    out = np.zeros((5, 37, 9), np.int64)
    exchange[5, 37](out)
    cube, unit = np.indices((5, 37))
    value = cube + 36 - unit
    np.testing.assert_array_equal(out, np.stack([cube, value > 0, *[value] * 7], axis=-1))


@cj.kernel
def in_stages(out, length: cj.Const[int], frees: cj.Const[bool]):
    kept, i = cj.shared(64, cj.i32), cj.UNIT_POS
    kept[i] = value = i
    for _ in cj.unroll(range(3)):
        stage = cj.shared(length, cj.i32)
        stage[length - 1 - i] = value * 2
        cj.sync_cube()
        value = stage[length - 64 + i] + 1
        cj.sync_cube()
        if frees:
            stage.free()
    out[i] = value + kept[63 - i] * 1000


def test_freed_memory_is_reused(device):
    out, i = np.zeros(64, np.int32), np.arange(64)
    room = min(device.target.shared_bytes, 232_448)  # an H100's, for which the CPU may stand in
    in_stages[1, 64](out, room // 5, True)
    np.testing.assert_array_equal(out, (63 - i) * 1008 + 7)


def test_too_much_shared_memory_is_refused(device):
    length = device.target.shared_bytes // 8
    with complaint(cj.LaunchError, "free() those", at="stage = cj.shared"):
        in_stages[1, 64].compile(np.zeros(64, np.int32), length, False, target=device.target.name)


def test_a_scan_with_barriers_in_a_loop(device):
    @cj.kernel
    def scan(x):
        both, i = cj.shared((2, cj.CUBE_DIM), x.dtype), cj.UNIT_POS
        old, new = both
        old[i] = x[cj.ABSOLUTE_POS]
        for k in range(7):
            cj.sync_cube()
            new[i] = old[i] + old.read_checked(i - (1 << k))
            old, new = new, old
        x[cj.ABSOLUTE_POS] = old[i]

    x = np.random.default_rng(0).integers(-99, 99, 300)
    expected = x.reshape(3, 100).cumsum(1)
    scan[3, 100](x)
    np.testing.assert_array_equal(x, expected.ravel())


def test_sync_plane_in_a_branch(device):
    @cj.kernel
    def swap(out):
        slots, i = cj.shared(64, cj.i32), cj.UNIT_POS
        if i % 2:
            slots[i] = i
            cj.sync_plane()
            out[i] = slots[i ^ 2]

    out, i = np.zeros(64, np.int32), np.arange(64)
    swap[1, 64](out)
    np.testing.assert_array_equal(out, (i ^ 2) * (i % 2))


def test_a_barrier_that_every_unit_reaches_before_a_continue(device):
    @cj.kernel
    def rounds(out):
        slots, i = cj.shared((4, 64), cj.i32), cj.UNIT_POS
        for k in range(4):
            slots[k, i] = i + k
            cj.sync_cube()
            if (i + k) % 3 == 0:
                continue
            out[i] += slots[k, 63 - i]

    out = np.zeros(64, np.int32)
    rounds[1, 64](out)
    assert out.tolist() == [sum(63 - i + k for k in range(4) if (i + k) % 3) for i in range(64)]


def test_no_barrier_is_added_to_a_divergent_branch(device):
    @cj.kernel
    def odd_units(out):
        slots, i = cj.shared(64, cj.i32), cj.UNIT_POS
        slots[i] = i
        cj.sync_cube()
        if i % 2:
            slots[i - 1] = slots[i] * 10
        cj.sync_cube()
        out[i] = slots[i]

    out = np.zeros(64, np.int32)
    odd_units[1, 64](out)
    assert out.tolist() == [i if i % 2 else (i + 1) * 10 for i in range(64)]


@pytest.mark.parametrize("name", ["cpu", "sim"])
def test_a_barrier_that_some_units_miss(name):
    @cj.kernel
    def provably(x):
        if cj.UNIT_POS < 5:
            cj.sync_cube()

    @cj.kernel
    def by_the_data(x):
        if x[cj.UNIT_POS] > 0:
            cj.sync_cube()

    with cj.device(name):
        with pytest.raises((cj.CompileError, cj.DeadlockError) if name == "sim" else cj.CompileError):
            provably[1, 64](np.ones(64))
        by_the_data[1, 64](np.ones(64))
        with complaint(cj.DeadlockError, "sync_cube", at="cj.sync_cube()"):
            by_the_data[1, 64](np.arange(64.0))


def test_local_arrays_are_private(device):
    @cj.kernel
    def sort_rows(x, counts):
        i = cj.ABSOLUTE_POS
        row, tally, last = cj.local(8, x.dtype), cj.local((2, 2), cj.u8), cj.local((), cj.i32)
        tally[...] = 0
        for k, item in enumerate(x[i]):
            tally[item & 1, item >> 1 & 1] += 1
            while k > 0 and row[k - 1] > item:
                row[k] = row[k - 1]
                k -= 1
            row[k] = last[()] = item
        x[i] = row
        counts[i] = (*cj.vectorized(tally.flat, 4)[0], last[()])

    x, counts = np.random.default_rng(1).integers(0, 99, (77, 8), np.int32), np.zeros((77, 5), np.int32)
    expected = np.sort(x), [[*np.bincount((row & 1) * 2 + (row >> 1 & 1), minlength=4), row[-1]] for row in x]
    sort_rows.over(77)(x, counts)
    np.testing.assert_array_equal(x, expected[0])
    np.testing.assert_array_equal(counts, expected[1])


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda n: cj.shared(n, cj.f32), "Make it a cj.Const parameter"),
        (lambda n: cj.local((2, n), cj.f32), "Make it a cj.Const parameter"),
        (lambda n: cj.shared(cj.f32, 8), "a shape of integers and then a type"),
        (lambda n: cj.shared(-1, cj.f32), "negative size"),
        (lambda n: cj.shared(8, "text"), "Use one such as cj.f32"),
        (lambda n: cj.shared(8, cj.f32, align=24), "a power of two"),
        (lambda n: cj.shared(64, cj.f32, swizzle=16), "32, 64 or 128 bytes"),
        (lambda n: cj.shared(9, cj.f32, swizzle=32), "needs a multiple of them, not 36"),
        (lambda n: cj.shared(64, cj.f64, swizzle=cj.Swizzle(2, 2, 2))[n], "would split elements"),
        (lambda n: [(s := cj.shared(8, cj.f32)).free(), s[n]], "after its free()"),
        (lambda n: cj.shared((), cj.f32) + 1, "as in x[()]"),
        (lambda n: cj.fence("block"), "must be one of 'cube'"),
    ],
)
def test_mistakes_name_the_line(mistake, advice):
    @cj.kernel
    def run(n):
        mistake(n)

    with complaint(cj.CompileError, advice, at="lambda n"):
        run[1, 1](4)


@pytest.mark.parametrize("name", ["cpu", "sim"])
def test_planes_must_reach_a_barrier_in_the_same_iteration(name):
    @cj.kernel
    def staggered(turns):
        for turn in range(2):
            if turns[cj.PLANE_POS] == turn:
                cj.sync_cube()

    with cj.device(name), complaint(cj.DeadlockError, "sync_cube()", at="cj.sync_cube()"):
        staggered[1, 64](np.arange(2))


def test_a_cube_of_one_plane_must_reach_a_cube_operation_whole(device):
    @cj.kernel
    def partial_sum(x):
        if x[cj.UNIT_POS] > 3:
            x[cj.UNIT_POS] = cj.cube.sum(1)

    with complaint(cj.DeadlockError, "Only some units", at="cj.cube.sum"):
        partial_sum[1, 20](np.arange(20))
