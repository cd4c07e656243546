"""The inputs and results of CubeCL's runtime tests, with this language's meaning where the two differ."""

import enum
import math

import numpy as np
import pytest

import cubejit as cj

NAN, INF = math.nan, math.inf


def run_cases(tables, dtype):
    """One kernel applies each function to its rows of (*operands, expected), as scalars and as vectors."""

    @cj.kernel(checked=False)
    def apply(operands, out):
        i = cj.ABSOLUTE_POS
        for k, (function, rows) in enumerate(tables):
            scalars = [operands[k, i, n] for n in range(len(rows[0]) - 1)]
            out[k, i, 0] = out.dtype(function(*scalars))
            out[k, i, 1] = out.dtype(function(*(cj.Vector.fill(x, 2) for x in scalars))[1])

    # Short tables repeat their rows.
    cases = np.array([[(*row[:-1], 0)[:2] + row[-1:] for row in (rows * 8)[:8]] for _, rows in tables], dtype)
    out = np.zeros((len(tables), 8, 2), dtype)
    apply[1, 8](cases, out)
    return out, cases[:, :, [2, 2]]


def table(function, *rows):
    return [(function, rows)]


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint64"])
def test_integers(device, dtype):
    low, top, width = np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).bits
    e2, ff, x80, c1 = np.array([0xE2, 0xFF, 0x80, 0xC1]).astype(dtype).tolist()
    cases = [
        *table(cj.find_first_set, (e2, 2), (0, 0), (ff, 1), (x80, 8)),
        *table(cj.trailing_zeros, (e2, 1), (0, width), (0x28, 3), (ff, 0)),
        *table(cj.count_ones, (e2, 4), (x80, 1), (ff, 8), (c1, 3)),
        *table(cj.saturating_add, (top, 1, top), (top - 10, 9, top - 1), (20, top, top)),
        *table(lambda x: x // x, (7, 1), (ff, 1)),
    ]
    if low:
        cases += table(cj.saturating_add, (1, top, top), (low, -1, low), (-1, low, low), (30, -50, -20))
        cases += table(cj.fmod, (-7, 3, -1), (7, -3, 1)) + table(lambda a, b: a % b, (-7, 3, 2), (7, -3, -2))
    else:
        cases += table(cj.saturating_sub, (4, 6, 0), (top - 10, top, 0), (10, 8, 2))
    if width >= 32:
        cases += table(lambda a, b: a % b, (16777219, 2, 1))
    np.testing.assert_array_equal(*run_cases(cases, dtype))


def test_floats(device):
    comparisons = lambda a, b: (a < b) | (a <= b) | (a > b) | (a >= b) | (a == b)  # noqa: E731
    cases = [
        *table(cj.atan2, (0, 1, 0), (1, 0, 1.5707964), (-1, 0, -1.5707964), (-1, -1, -2.3561945)),
        *table(cj.expm1, *((x, math.expm1(x)) for x in (0, 1e-7, -1e-7, 10))),
        *table(comparisons, (1, NAN, 0), (NAN, 1, 0), (NAN, NAN, 0)),
        *table(cj.round, (0.5, 0), (1.5, 2), (2.5, 2), (-2.5, -2)),
    ]
    np.testing.assert_array_max_ulp(*run_cases(cases, np.float32), maxulp=2)


def test_powers_with_fast_math(device):
    @cj.kernel(fast_math=True)
    def power(base, exponent, out):
        i = cj.ABSOLUTE_POS
        out[:, i] = base[i] ** exponent[i], base[i] ** cj.i32(exponent[i])

    out = np.zeros((2, 4), np.float32)
    power.over(4)(np.float32([2, -3, 2, 81]), np.float32([3, 2, -1, 0.5]), out)
    np.testing.assert_allclose(out, [[8, 9, 0.5, 9], [8, 9, 0.5, 1]], rtol=1e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-2), (np.float32, 1e-4)])
def test_vector_functions(device, dtype, tolerance):
    @cj.kernel(checked=False)
    def measure(x, a, b, out):
        for k, lanes in enumerate([1, 2, 4]):
            for i, (v, p, q) in enumerate(zip(*(cj.vectorized(t, lanes) for t in (x, a, b)), strict=True)):
                out[k, :, i] = cj.magnitude(v), cj.dot(p, q), cj.normalize(v)[-1]

    out = np.zeros((3, 3, 4), dtype)
    measure[1, 1](*np.array([[-1, 0, 1, 5], [1, -3.1, -2.4, 15.1], [-1, 23.1, -1.4, 5.1]], dtype), out)
    expected = [
        [[1, 0, 1, 5], [-1, -71.61, 3.36, 77.01], [-1, NAN, 1, 1]],
        [[1, 5.099, 0, 0], [-72.61, 80.37, 0, 0], [0, 5 / 5.099, 0, 0]],
        [[5.196, 0, 0, 0], [7.76, 0, 0, 0], [5 / 5.196, 0, 0, 0]],
    ]
    np.testing.assert_allclose(out, expected, rtol=tolerance, atol=0)


def test_vector_comparisons(device):
    @cj.kernel
    def compare(x, out):
        same = x[2]
        out[:] = x[0] > x[1], same == same, same < 0

    x, out = np.uint32([0, 1, 2**32 - 1, 42, 0, 2, 0, 10, 7, 0, 3, 0]), np.zeros((3, 4), np.uint8)
    compare[1, 1](cj.vectorized(x, 4), out)
    assert out.tolist() == [[0, 0, 1, 1], [1, 1, 1, 1], [0, 0, 0, 0]]


def test_minifloats(device):
    def code(dtype, saturate=False):
        return lambda x: cj.reinterpret(cj.cast(x, dtype, saturate=saturate), cj.u8)

    def rows(function, operands, results):
        return table(function, *zip(operands, results, strict=True))

    first, greatest = [-2.1, 1.8, 0.4, 1.2], np.finfo(np.float32).max
    cases = [
        *rows(code(cj.e4m3), [*first, -0.0, 2**-10, 3 * 2**-10], [0xC0, 0x3E, 0x2D, 0x3A, 0x80, 0, 2]),
        *rows(cj.e4m3, first, [-2, 1.75, 0.40625, 1.25]),
        *rows(code(cj.e3m2), first, [0x30, 0x0F, 0x06, 0x0D]),
        *rows(code(cj.ue8m0), [2, 1024, 57312, 2.0**127], [128, 137, 143, 254]),
        *rows(code(cj.e4m3, True), [448, 464, 480, greatest, INF, -INF], [0x7E] * 5 + [0xFE]),
        *rows(code(cj.e5m2, True), [57344, 61440, 65536, INF], [0x7B] * 4),
        *rows(lambda x: cj.isnan(cj.cast(x, cj.e4m3, saturate=True)), [NAN], [1]),
        *rows(lambda x: cj.e4m3(x > 0), [1, -1], [1, 0]),
        *rows(lambda x: cj.bool_(cj.e5m2(x)), [0.0, -0.0, 0.25], [0, 0, 1]),
        *rows(lambda x: cj.e4m3(x) == cj.e4m3(abs(x)), [NAN, -0.0], [0, 1]),
    ]
    np.testing.assert_array_equal(*run_cases(cases, np.float32))


def test_pairs_of_four_bit_floats(device):
    @cj.kernel
    def round_trip(x, codes):
        pairs = cj.e2m1x2(x[0])
        codes[:] = cj.reinterpret(pairs, cj.u8)
        x[0] = cj.f32(pairs)

    x, codes = np.float32([-2.1, 1.8, 0.4, 1.2]), np.zeros(2, np.uint8)
    round_trip[1, 1](cj.vectorized(x, 4), codes)
    assert (codes.tolist(), x.tolist()) == ([0x4C, 0x21], [-2, 2, 0.5, 1])


def test_planes(device):
    @cj.kernel
    def operate(out, elected):
        i = cj.UNIT_POS
        v = 10 if i == 4 else i % 5
        out[:3, i] = cj.plane.sum(i), cj.plane.inclusive_sum(i), cj.plane.exclusive_sum(i)
        out[3:, i] = (
            *cj.plane.ballot(i < 8),
            cj.plane.all(v < 5),
            cj.plane.any(v > 5),
            cj.plane.shuffle_up(i, 2),
        )
        if cj.plane.elect():
            elected[0] += 1

    out, elected = np.zeros((10, 32), np.int32), np.zeros(1, np.int32)
    operate[1, 32](out, elected)
    expected = [
        [496, i * (i + 1) // 2, i * (i - 1) // 2, 0xFF, 0, 0, 0, 0, 1, i - 2 * (i > 1)] for i in range(32)
    ]
    assert (out.T.tolist(), elected[0]) == (expected, 1)


@pytest.mark.parametrize("dtype", [np.uint32, np.float32])
def test_atomics(device, dtype):
    @cj.kernel
    def update(cells):
        cells[0] = cj.atomic.load(cells, 1)
        for k, name in enumerate(["store", "swap", "add", "sub", "min", "max"], 1):
            getattr(cj.atomic, name)(cells, k, 5)

    cells = np.array([0, *[12] * 6], dtype)
    update[1, 1](cells)
    assert cells.tolist() == [12, 5, 5, 17, 7, 5, 12]


def test_a_uniform_load_bounds_a_loop_with_a_barrier(device):
    @cj.kernel
    def total(out):
        count = cj.shared((), cj.u32)
        if cj.UNIT_POS == 0:
            count[()] = 1023
        cj.sync_cube()
        for k in range(count[()]):
            out[cj.UNIT_POS] += k
        cj.sync_cube()

    out = np.zeros(40, np.uint32)
    total[1, 40](out)
    assert (out == 522753).all()


def test_metadata(device):
    @cj.kernel
    def describe(out, *arrays):
        out[:] = [(x.size, x.ndim, x.buffer_len) for x in arrays]

    memory, out = np.zeros(256, np.uint32), np.zeros((6, 3), np.int64)
    repeated = [np.broadcast_to(memory[0], shape) for shape in [(2, 3, 4, 5), (9, 8, 7), (10, 11)]]
    spread = np.lib.stride_tricks.as_strided(memory, (2, 2, 2, 2), (4 * 42, 4 * 16, 4 * 4, 4))
    describe[1, 1](out, *repeated, spread, cj.vectorized(memory[:32], 4), cj.vectorized(memory[64:-64], 2))
    assert out.tolist() == [[120, 4, 1], [504, 3, 1], [110, 2, 1], [16, 4, 64], [8, 1, 8], [64, 1, 64]]


def test_launches(device):
    @cj.kernel
    def add(a, b, out):
        i = cj.ABSOLUTE_POS
        out.flat[i] = a.flat[i] + b[i]

    a, b, out = np.arange(8, dtype=np.float32), np.arange(3, 11, dtype=np.float32), np.zeros(8, np.float32)
    arrays = [cj.vectorized(x, 2) for x in (a.reshape(2, 2, 2), b, out.reshape(2, 4))]
    add[(0, 0, 0), 32](*arrays)
    add[device.array(np.zeros(3, np.int32)), 32](*(device.array(x) for x in (a, b, out)))
    assert not out.any()
    with pytest.raises(cj.BoundsError):
        add[1, 32](*arrays)
    assert out.tolist() == list(range(3, 18, 2))
    add[1, 1](a, np.float32([5]), a)
    assert a[0] == 5


class Tag(enum.IntEnum):
    NOTHING = 0
    POINT = 1


@cj.struct
class Tagged:
    tag: int
    x: int


@cj.func
def raise_flag(flag):
    flag[()] = 1
    return True


def test_language(device):
    @cj.kernel
    def run(x, out, flag, yes, some, none, tagged):
        _ = yes or raise_flag(flag), not yes and raise_flag(flag)
        out[2, :2] = len(x[2:4]), sum(x[2:4])
        x[2:3][0] = 15
        out[2, 2:4] = [999 if option is None else option for option in (some, none)]
        match tagged.tag:
            case Tag.POINT:
                out[2, 4] = tagged.x
        for i in range(20):
            if i > 3:
                break
            out[0, i] = 1
        for i in range(20):
            if i > 3:
                cj.terminate()
            out[1, i] = 1
        out[1, 0] = 5

    x, out, flag = np.arange(5, dtype=np.float32), np.zeros((3, 5), np.float32), np.array(0)
    run[1, 1](x, out, flag, True, 3.5, None, Tagged(int(Tag.POINT), 5))
    assert out.tolist() == [[1, 1, 1, 1, 0], [1, 1, 1, 1, 0], [2, 5, 3.5, 999, 5]]
    assert (x.tolist(), flag) == ([0, 1, 15, 3, 4], 0)


@pytest.mark.parametrize("lanes", [1, 2, 4])
def test_reinterpreted_arrays(device, lanes):
    @cj.kernel(checked=False)
    def through(raw, halves, written, parts):
        staged = cj.vectorized(cj.shared(4, cj.i8, align=4), lanes)
        cj.reinterpret(staged, cj.f16)[:] = cj.reinterpret(raw, cj.f16)
        halves[:] = cj.reinterpret(staged, cj.f16)
        cj.reinterpret(written, cj.f16)[:] = 1.0, -8.5
        bits = cj.reinterpret(halves, cj.i8)
        assert bits.vector_size == 1 and bits.nbytes == 4
        parts[:] = bits

    raw, halves, (written, parts) = (
        np.int8([0, 60, 64, -56]),
        np.zeros(2, np.float16),
        np.zeros((2, 4), np.int8),
    )
    through[1, 1](cj.vectorized(raw, lanes), halves, cj.vectorized(written, lanes), parts)
    assert halves.tolist() == [1.0, -8.5]
    assert written.tolist() == parts.tolist() == raw.tolist()


def test_a_copy_between_ranks(device):
    @cj.kernel
    def copy(x, out):
        out.flat[cj.ABSOLUTE_POS] = x.flat[cj.ABSOLUTE_POS]

    x = np.lib.stride_tricks.as_strided(np.arange(1, 9, dtype=np.float32), (1, 2, 4, 1), (32, 4, 8, 8))
    out = np.zeros((1, 2, 4), np.float32)
    copy.over(8)(x, out)
    assert out.ravel().tolist() == [1, 3, 5, 7, 2, 4, 6, 8]


def test_fast_divmod_and_swizzle(device):
    @cj.kernel
    def apply(x, five):
        i = cj.ABSOLUTE_POS
        x[i] = x[i] // five if i == 0 else cj.Swizzle(3, 4, 3)(x[i])

    x = np.uint32([3_000_000_000, 0, 128, 144, 896, 1024])
    apply.over(6)(x, cj.FastDivmod(5))
    assert x.tolist() == [600_000_000, 0, 144, 128, 1008, 1024]
