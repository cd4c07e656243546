"""Each way in which a gang reaches memory, on arrays that end at a page which may not be touched."""

import ctypes
import mmap

import numpy as np
import pytest

import cubejit as cj

protect = ctypes.CDLL(None).mprotect
protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def fenced(values, side="end"):
    """A copy whose last byte, or first, is next to a forbidden page."""
    pages = -(-values.nbytes // mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), np.uint8)
    for page in (0, pages + 1):
        assert protect(memory.ctypes.data + page * mmap.PAGESIZE, mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE if side == "start" else (pages + 1) * mmap.PAGESIZE - values.nbytes
    copy = memory[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(1).integers(1, 100, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
def test_neighbouring_reversed_strided_and_wrapped_reads(cpu, dtype):
    @cj.kernel
    def read(x, out):
        i, n = cj.ABSOLUTE_POS, len(x)
        out[0, i] = x.read_checked(i + 3) + x.read_checked(i - 3)
        out[1, n - 1 - i] = x[i]
        out[2, i] = x.read_checked(2 * i)
        out[3, i] = x[(i + 70) % n]
        out[4, i] = x[min(i + 1, n - 1)] + x[i // 64]

    for n, side in (1, "end"), (37, "start"), (300, "end"), (300, "start"):
        x, out, i = fenced(numbers(n, dtype=dtype), side), fenced(np.zeros((5, n), dtype), side), np.arange(n)
        read.over(n)(x, out)
        padded = np.concatenate([x, np.zeros(n + 3, dtype)])
        expected = [padded[i + 3] + padded[i - 3], x[::-1], padded[2 * i], x[(i + 70) % n]]
        np.testing.assert_array_equal(out, [*expected, x[np.minimum(i + 1, n - 1)] + x[i // 64]])


@pytest.mark.parametrize("dtype", [np.int16, np.float32, np.float64])
def test_units_that_walk_along_their_rows(cpu, dtype):
    @cj.kernel
    def running_sums(x, lengths, out):
        i = cj.ABSOLUTE_POS
        total = x.dtype(0)
        for j in range(lengths[i]):
            total += x[i, j]
            if x[i, j] != 7:
                out[i, j] += total

    for shape in (1, 1), (70, 5), (67, 50):
        for lengths in np.full(shape[0], shape[1]), numbers(shape[0], dtype=int) % (shape[1] + 1):
            x, out = fenced(numbers(*shape, dtype=dtype)), fenced(np.ones(shape, dtype))
            running_sums.over(len(x))(x, lengths, out)
            written = (np.arange(shape[1]) < lengths[:, None]) & (x != 7)
            np.testing.assert_array_equal(out, 1 + np.where(written, x.cumsum(1), 0))


def test_a_walk_sees_what_its_unit_wrote(threaded):
    @cj.kernel
    def prefix_sums(x):
        i = cj.ABSOLUTE_POS
        for j in range(1, x.shape[1]):
            x[i, j] += x[i, j - 1]
        for j in range(x.shape[1]):
            x[i, j] *= 2
        for j in range(x.shape[1]):
            x[i, j] += 1

    x = numbers(40, 37)
    expected = 2 * x.cumsum(1) + 1
    prefix_sums.over(len(x))(x)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_transposing_reads_and_writes(cpu, dtype):
    @cj.kernel
    def transpose(x, y, first, second):
        n, i, j = cj.position()
        first[n, i, j] = x[n, j, i] + y[n, i, j]
        second[n, j, i] = y[n, i, j]

    for rows, columns in (3, 2), (70, 45), (33, 130), (700, 3):
        x, y = fenced(numbers(2, columns, rows, dtype=dtype)), fenced(numbers(2, rows, columns, dtype=dtype))
        first, second = fenced(0 * y), fenced(0 * x)
        transpose.over(y.shape)(x, y, first, second)
        np.testing.assert_array_equal(first, x.mT + y)
        np.testing.assert_array_equal(second, y.mT)


@pytest.mark.parametrize("shape", [(5000, 1), (2001, 3), (40, 37, 5)])
def test_short_rows(cpu, shape):
    @cj.kernel
    def combine(x, padded, last, out):
        position = cj.position()
        out[position] = x[position] + padded[position] * last[position[-1]] + cj.ABSOLUTE_POS

    x, last, out = fenced(numbers(*shape)), numbers(shape[-1]), fenced(np.zeros(shape, np.float32))
    padded = numbers(*shape[:-1], shape[-1] + 1)[..., :-1]
    combine.over(shape)(x, padded, last, out)
    np.testing.assert_array_equal(out, x + padded * last + np.arange(x.size).reshape(shape))
    with pytest.raises(cj.BoundsError):
        combine.over((shape[0] + 1, *shape[1:]))(x, padded, last, out)


@pytest.mark.parametrize("lanes", [3, 4])
def test_vectors_in_global_shared_and_local_memory(cpu, lanes):
    @cj.kernel
    def mirror(x, out):
        tile, own = cj.shared(50 * lanes, cj.f32), cj.local(2 * lanes, cj.f32)
        tile, own, unit = cj.vectorized(tile, lanes), cj.vectorized(own, lanes), cj.UNIT_POS
        tile[unit] = x[cj.ABSOLUTE_POS]
        own[unit % 2] = 2 * tile[unit]
        cj.sync_cube()
        if unit % 3:
            out[cj.ABSOLUTE_POS] = tile[49 - unit] + own[unit % 2] + x[0][1]

    x, out = fenced(numbers(2, 50, lanes)), fenced(np.zeros((2, 50, lanes), np.float32))
    mirror[2, 50](*(cj.vectorized(array.reshape(-1), lanes) for array in (x, out)))
    expected = (x[:, ::-1] + 2 * x + x[0, 0, 1]) * (np.arange(50) % 3 != 0)[:, None]
    np.testing.assert_array_equal(out, expected)


def test_large_local_arrays_stay_off_the_stack(threaded):
    @cj.kernel
    def last_of_many(out):
        own = cj.local(100_000, cj.i32)
        for k in range(len(own)):
            own[k] = k + cj.ABSOLUTE_POS
        out[cj.ABSOLUTE_POS] = own[len(own) - 1 - cj.ABSOLUTE_POS]

    out = np.zeros(70, np.int32)
    last_of_many.over(70)(out)
    assert (out == 99_999).all()


def test_more_than_two_billion_units(threaded):
    @cj.kernel
    def mark(out):
        if cj.ABSOLUTE_POS >= 2**31 - 2:
            out[cj.ABSOLUTE_POS - (2**31 - 2)] = cj.ABSOLUTE_POS

    out = np.zeros(6, np.int64)
    mark.over(2**31 + 3)(out)
    assert out.tolist() == [*range(2**31 - 2, 2**31 + 3), 0]


@pytest.mark.parametrize("shape", [(513,), (3, 700), (2_100_000,)])
def test_long_rows_at_any_distance_from_a_cache_line(cpu, shape):
    @cj.kernel
    def count(x, out):
        out[cj.position()] += x[cj.position()] + cj.position()[-1] // 4

    for start in 0, 1, 4, 15:
        x, memory = fenced(numbers(*shape, dtype=np.int32)), np.zeros(np.prod(shape) + 32, np.int32)
        out = memory[start : start + x.size].reshape(shape)
        count.over(shape)(x, out)
        assert np.array_equal(out, x + np.arange(shape[-1]) // 4)
        assert np.count_nonzero(memory) == x.size


def test_a_walk_never_touches_an_empty_array(threaded):
    @cj.kernel
    def row_sums(x, out):
        for j in range(x.shape[1]):
            out[cj.ABSOLUTE_POS] += x.read_checked((cj.ABSOLUTE_POS, j))

    memory, out = fenced(numbers(1024)), np.zeros(50, np.float32)
    row_sums.over(50)(np.lib.stride_tricks.as_strided(memory[-1:], (0, 100), (400, 4)), out)
    assert not out.any()


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_reads_that_overlap(cpu, dtype):
    @cj.kernel
    def smooth(x, out):
        i = cj.ABSOLUTE_POS
        out[i] = x[i + 2] + 2 * x[i] + 3 * x[i + 1] + 5 * x[i + 3] + 7 * x[i + 4]

    x, out = fenced(numbers(404, dtype=dtype)), np.zeros(400, dtype)
    smooth.over(400)(x, out)
    np.testing.assert_array_equal(out, x[2:-2] + 2 * x[:-4] + 3 * x[1:-3] + 5 * x[3:-1] + 7 * x[4:])
