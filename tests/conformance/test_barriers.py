"""Barriers and the copies that a unit makes for itself. They run on every device."""

import numpy as np
import pytest
from complaints import complaint

import cubejit as cj


@pytest.mark.parametrize("checked", [True, False])
def test_phases_follow_each_other(device, checked):
    @cj.kernel(checked=checked)
    def rotate(x):
        slots, i = cj.shared(cj.CUBE_DIM, x.dtype), cj.UNIT_POS
        bar, value = cj.Barrier(cj.CUBE_DIM), x[cj.ABSOLUTE_POS]
        for _ in range(5):
            slots[i] = value
            token = bar.arrive()
            source = (i + 37) % cj.CUBE_DIM
            bar.wait(token)
            value = slots[source] + 1
            bar.arrive_and_wait()
        x[cj.ABSOLUTE_POS] = value

    x = np.arange(300)
    rotate[3, 100](x)
    np.testing.assert_array_equal(x, np.roll(np.arange(300).reshape(3, 100), -5 * 37, 1).ravel() + 5)


def test_a_ring_between_a_producer_and_consumers(device):
    @cj.kernel
    def column_sums(x, out):
        tiles = cj.shared((3, 64), x.dtype)
        full, empty = cj.Barrier(1, count=3), cj.Barrier(64, count=3)
        total = 0
        for k in range(len(x)):
            turn, stage = divmod(k, len(full))
            if cj.UNIT_POS == 64:
                empty[stage].wait_parity(turn + 1)
                full[stage].arrive_and_expect_tx(tiles[stage].nbytes)
                full[stage].memcpy_async_tx(x[k, cj.CUBE_POS], tiles[stage])
            elif cj.UNIT_POS < 64:
                full[stage].wait_parity(turn)
                total = total * 3 + tiles[stage, cj.UNIT_POS]
                empty[stage].arrive()
        out[cj.CUBE_POS].write_checked(cj.UNIT_POS, total)

    x, out = np.random.default_rng(0).integers(0, 9, (11, 2, 64), np.int32), np.zeros((2, 64), np.int32)
    column_sums[2, 96](x, out)
    np.testing.assert_array_equal(out, np.tensordot(3 ** np.arange(11)[::-1], x, 1))


def test_manual_init_and_counted_arrivals(device):
    @cj.kernel
    def gather(x, out):
        tile, ring, i = cj.shared(12, x.dtype), cj.Barrier(count=2), cj.UNIT_POS
        first, second = ring
        if i == 0:
            first.init(len(out) // 16)
            second.init(2)
        cj.sync_cube()
        if i == 0:
            first.expect_tx(16)
            first.memcpy_async_tx(x[4:8], tile[:4])
            first.arrive(3)
        if i == 32:
            tile[8:] = -1
            first.arrive()
            second.arrive_and_expect_tx(16, arrivals=2)
            second.memcpy_async_tx(x[:4], tile[4:8])
        for bar in ring:
            bar.wait_parity(False)
        out[i] = tile[i % 12]

    out = np.zeros(64, np.float32)
    gather[1, 64](np.arange(8, dtype=np.float32), out)
    np.testing.assert_array_equal(out, np.resize([4, 5, 6, 7, 0, 1, 2, 3, -1, -1, -1, -1], 64))


def test_a_barrier_made_in_a_loop(device):
    @cj.kernel
    def totals(x, out):
        tiles = cj.shared((4, 64), x.dtype)
        for k in range(len(x)):
            bar = cj.Barrier(cj.CUBE_DIM)
            bar.memcpy_async_cooperative(x[k], tiles[k])
            bar.arrive_and_wait()
            out[cj.UNIT_POS] += tiles[k, 63 - cj.UNIT_POS]

    x, out = np.arange(256, dtype=np.int32).reshape(4, 64), np.zeros(64, np.int32)
    totals[1, 64](x, out)
    np.testing.assert_array_equal(out, x.sum(0)[::-1])


@pytest.mark.parametrize(
    "barriers",
    [
        lambda: [cj.Barrier(scope="unit")] * 2,
        lambda: list(cj.Barrier(count=2, scope="unit")),
        lambda: [cj.Barrier(2)] * 2,
        lambda: [cj.Barrier(2), cj.Barrier(2)],
    ],
    ids=["own", "own ring", "one shared", "two shared"],
)
def test_cubecl_dot_products_of_halves(device, barriers):
    @cj.kernel
    def dot(a, b, out):
        left, right, own = cj.shared(4, a.dtype), cj.shared(4, a.dtype), cj.UNIT_POS * 2
        first, second = barriers()
        first.memcpy_async(a[own : own + 2], left[own : own + 2])
        second.memcpy_async(b[own : own + 2], right[own : own + 2])
        first.arrive_and_wait()
        if second is not first:
            second.arrive_and_wait()
        out[cj.UNIT_POS] = left[own] * right[own] + left[own + 1] * right[own + 1]

    out = np.zeros(2, np.float32)
    dot[1, 2](np.arange(4, dtype=np.float32), np.arange(4, dtype=np.float32), out)
    assert out.tolist() == [1, 13]


@pytest.mark.parametrize(("dtype", "swizzle"), [("float16", 128), ("uint8", None), ("float64", 64)])
def test_cooperative_copies_of_any_alignment(device, dtype, swizzle):
    @cj.kernel
    def window(x, left, width, out):
        tile, bar = cj.shared((8, 64), x.dtype, swizzle=swizzle), cj.Barrier(cj.CUBE_DIM)
        bar.memcpy_async_cooperative(x[1:9, left : left + width], tile)
        bar.arrive_and_wait()
        for column in range(cj.UNIT_POS, width, cj.CUBE_DIM):
            out[:, column] = tile[:, column]

    x = (np.arange(800) % 251).astype(dtype).reshape(10, 80)
    for source, left, width in [(x, 16, 64), (x, 3, 64), (x, 16, 21), (x[:, ::-1], 0, 64)]:
        out = np.zeros((8, width), dtype)
        window[1, 40](source, left, width, out)
        np.testing.assert_array_equal(out, source[1:9, left : left + width])


def test_aligned_scalars_are_copied_sixteen_bytes_at_a_time():
    @cj.kernel
    def stage(x):
        cj.Barrier(cj.CUBE_DIM).memcpy_async_cooperative(x[cj.CUBE_POS], cj.shared(512, x.dtype))

    ir = stage[2, 64].compile(cj.static(np.zeros((2, 512), np.float16)), target="cuda:sm_80").ir
    assert "'nbytes': 16" in ir and " load " not in ir


def test_copy_async_fills_with_zeros_and_waits_by_group(device):
    @cj.kernel
    def stage(x, out):
        tiles, i = cj.shared((3, 32, 4), x.dtype), cj.UNIT_POS
        bar = cj.Barrier(cj.CUBE_DIM)
        cj.copy_async(x[4 * i :], tiles[0, i])
        cj.commit_copies()
        cj.copy_async(cj.vectorized(x[1:101], 4), cj.vectorized(tiles[1], 4), i - 2, (i, 0))
        cj.commit_copies()
        cj.wait_copies(1)
        out[0, i] = tiles[0, i]
        cj.wait_copies()
        out[1, i] = tiles[1, i]
        if i == 5:
            cj.copy_async(x, tiles[2])
            bar.commit_copy_async()
        bar.arrive_and_wait()
        out[2, i] = tiles[2, i]

    x, out = np.arange(1, 103, dtype=np.int32), np.full((3, 32, 4), -1, np.int32)
    stage[1, 32](x, out)
    padded = np.pad(x, (0, 26))
    np.testing.assert_array_equal(out.reshape(3, -1), [padded, np.pad(x[1:101], (8, 20)), padded])


@cj.kernel
def misuse(x, mistake, n):
    tile, ring = cj.shared(8, x.dtype), cj.Barrier(1, count=2)
    match mistake:
        case 0:
            ring[n].arrive()
        case 1:
            ring[0].arrive(n)
        case 2:
            ring[0].memcpy_async_tx(x[n : n + 4], tile)
        case 3:
            ring[0].memcpy_async(x[:n], tile)
            ring[0].arrive_and_wait()


@pytest.mark.parametrize(
    ("mistake", "n", "text", "line"),
    [
        (0, 2, "A ring of 2 barriers has no number 2.", "ring[n]"),
        (1, 0, "A barrier counts 1 to 1048575 arrivals, not 0.", "arrive(n)"),
        (2, 1, "A bulk copy of 16 bytes, from byte 4", "memcpy_async_tx"),
        (3, 9, "A copy of shape (9,) does not fit", "memcpy_async("),
    ],
)
def test_broken_rules_are_reported(device, mistake, n, text, line):
    with complaint(cj.KernelError, text, at=line):
        misuse[1, 1](np.zeros(16, np.float32), mistake, n)
        device.sync()


@pytest.mark.parametrize(("name", "checked"), [("cpu", True), ("cpu", False), ("sim", True)])
def test_a_missing_arrival_is_a_deadlock(name, checked):
    @cj.kernel(checked=checked)
    def short_of_one():
        cj.Barrier(cj.CUBE_DIM + 1).arrive_and_wait()

    with cj.device(name), complaint(cj.DeadlockError, "", at="arrive_and_wait"):
        short_of_one[1, 32]()


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda x, s: cj.Barrier(0), "counts 1 to 1048575 arrivals, not 0"),
        (lambda x, s: cj.Barrier(1, count=0), "at least 1"),
        (lambda x, s: cj.Barrier(1, count=len(x)), "must be known at compile time"),
        (lambda x, s: cj.Barrier(1, scope="plane"), "'cube', 'unit'"),
        (lambda x, s: cj.Barrier(1)[0], "Make a ring"),
        (lambda x, s: cj.Barrier(1, count=2).arrive(), "Pick one"),
        (lambda x, s: cj.Barrier(1).wait(0), "use wait_parity"),
        (lambda x, s: cj.Barrier(1).expect_tx(2**20), "0 to 1048575 bytes"),
        (lambda x, s: cj.Barrier(1).memcpy_async(s, x), "must be a tensor in global memory"),
        (lambda x, s: cj.Barrier(1).memcpy_async_tx(x[::2], s), "needs contiguous arrays"),
        (lambda x, s: cj.copy_async(x, cj.shared(4, cj.i32)), "cannot convert f32 to i32"),
        (lambda x, s: cj.copy_async(x, cj.shared((4, 4), cj.f32).T), "needs both contiguous"),
        (lambda x, s: cj.remote(cj.Barrier(1), 0).wait_parity(0), "can only arrive"),
    ],
)
def test_mistakes_name_the_line(mistake, advice):
    @cj.kernel
    def run(x):
        mistake(x, cj.shared(8, cj.f32))

    with complaint(cj.CompileError, advice, at="lambda x, s"):
        run[1, 1](np.zeros(8, np.float32))


@pytest.mark.parametrize(("dtype", "length"), [(np.int8, 8), (np.float16, 7), (np.float32, 6)])
def test_a_copy_to_rows_that_no_vector_divides(device, dtype, length):
    @cj.kernel
    def copy(x, out):
        row, bar = cj.shared(length, x.dtype), cj.Barrier(1)
        bar.memcpy_async(x, row)
        bar.arrive_and_wait()
        out[:] = row

    x, out = np.arange(length, dtype=dtype), np.zeros(length, dtype)
    copy[1, 1](x, out)
    np.testing.assert_array_equal(out, x)
