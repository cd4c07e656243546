import ml_dtypes
import numpy as np
import pytest

import cubejit as cj


@pytest.mark.parametrize("bins", [1, 200, 70_000])
def test_accumulations_in_and_beyond_a_threads_copy(threaded, bins):
    @cj.kernel
    def accumulate(index, value, sums, least, bits, count):
        i = cj.ABSOLUTE_POS
        cj.atomic.add(sums, index[i], value[i])
        cj.atomic.sub(sums, index[i], 1)
        cj.atomic.min(least, index[i], value[i])
        cj.atomic.xor(bits, index[i], i)
        if value[i] > 0:
            cj.atomic.add(count, 0, 1)

    random, n = np.random.default_rng(0), 300_001
    index, value = random.integers(0, bins, n), random.integers(-9, 9, n).astype(np.float32)
    arrays = [
        np.full(bins, 5, np.float32),
        np.full(bins, 5, np.float32)[::-1],
        np.full(bins, 5),
        np.array([5]),
    ]
    sums, least, bits, count = (array.copy() for array in arrays)
    accumulate.over(n)(index, value, *arrays)
    np.add.at(sums, index, value - 1)
    np.minimum.at(least, index, value)
    np.bitwise_xor.at(bits, index, np.arange(n))
    for got, expected in zip(arrays, (sums, least, bits, count + (value > 0).sum()), strict=True):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_sums_round_as_numpy_does(cpu, dtype):
    @cj.kernel
    def add(x, y):
        cj.atomic.add(x, cj.ABSOLUTE_POS, y[cj.ABSOLUTE_POS])

    codes = np.tile(np.arange(1 << 16, dtype=np.uint16), 3)
    near = (
        codes
        ^ np.random.default_rng(0).integers(0, [[1 << 16], [1 << 11], [4]], (3, 1 << 16), np.uint16).ravel()
    )
    x, y = codes.view(dtype), near.view(dtype)
    with np.errstate(all="ignore"):
        expected = x + y
        add.over(len(x))(x, y)
        np.testing.assert_array_equal(x.astype(np.float32), expected.astype(np.float32))
