"""Vectors, and tensors seen as vectors."""

import numpy as np
import pytest
from complaints import complaint

import cubejit as cj


@pytest.mark.parametrize(
    ("dtype", "lanes"), [(np.float32, 4), (np.float16, 8), (np.int8, 16), (np.float64, 3), (np.int32, 1)]
)
def test_vectors_of_aligned_misaligned_and_strided_data(device, dtype, lanes):
    @cj.kernel
    def combine(aligned, shifted, strided, out):
        assert aligned.vector_size == lanes and type(aligned.vector_size) is int
        i, j = cj.position()
        in_kernel = cj.vectorized(aligned, 1)[i, j * lanes][0] * cj.vectorized(strided, lanes)[i, j]
        out[i, j] = aligned[i, j] + shifted[i, j] * 2 - in_kernel

    data = np.random.default_rng(0).integers(-5, 5, (3, 10 * lanes)).astype(dtype)
    aligned, shifted, strided = data[:, : 5 * lanes].copy(), data[:, 1 : 5 * lanes + 1], data[::-1, ::2]
    around = np.zeros((3, 5 * lanes + 2), dtype)
    first, second, out = (cj.vectorized(x, lanes) for x in (aligned, shifted, around[:, 1:-1]))
    combine.over((3, 5))(first, second, strided, out)
    expected = aligned + shifted * 2 - aligned[:, ::lanes].repeat(lanes, 1) * strided
    np.testing.assert_array_equal(around, np.pad(expected, [(0, 0), (1, 1)]))


def test_accesses_are_as_wide_as_alignment_allows():
    @cj.kernel
    def copy(x, out):
        out[cj.UNIT_POS] = x[cj.UNIT_POS]

    x, out = np.zeros(132, np.float32), cj.vectorized(np.zeros(128, np.float32), 4)
    for start, align in [(0, 16), (1, 4)]:
        ir = copy[1, 32].compile(cj.vectorized(x[start:][:128], 4), out, target="cuda:sm_90").ir
        assert f"load @x.0 {align} " in ir


def test_metadata_counts_vectors(device):
    @cj.kernel
    def describe(x, out):
        regrouped = cj.vectorized(x, 2)
        out[:] = (*x.shape, x.size, x.nbytes, x.stride(0), x.stride(1), regrouped.shape[1], x.T.flat[1][3])

    out = np.zeros(8, np.int64)
    describe[1, 1](cj.vectorized(np.arange(24, dtype=np.int16).reshape(3, 8), 4), out)
    assert out.tolist() == [3, 2, 6, 48, 8, 4, 4, 11]


def test_operators_act_on_each_lane(device):
    @cj.kernel
    def apply(x, y, out, flags):
        i = cj.ABSOLUTE_POS
        a, b = x[i], y[i]
        mask = (a < b) & ~(a == 0) | (b >= 3)
        flags[i] = mask
        out[0, i] = cj.select(mask, a, -b)
        out[1, i] = 10 - cj.i32(a * 1.5) // 2
        out[2, i] = cj.max(a, b[0]) + cj.Vector.fill(i, len(a))
        out[3, i] = cj.vector(*a[2:], b[-1], 7)
        out[4, i] = any(mask) + 2 * all(mask) + 4 * cj.vector_sum(mask)
        out[5, i] = cj.dot(a, b)

    x, y = np.random.default_rng(0).integers(-4, 5, (2, 21, 4)).astype(np.float32)
    out, flags = np.zeros((6, 84), np.float32), np.zeros(84, bool)
    apply.over(21)(*(cj.vectorized(array, 4) for array in (x.ravel(), y.ravel(), out, flags)))
    mask = (x < y) & (x != 0) | (y >= 3)
    expected = [
        np.where(mask, x, -y),
        10 - (x * 1.5).astype(int) // 2,
        np.maximum(x, y[:, :1]) + np.arange(21)[:, None],
        np.c_[x[:, 2:], y[:, -1], np.full(21, 7)],
        (mask.any(1) + 2 * mask.all(1) + 4 * mask.sum(1)).repeat(4),
        (x * y).sum(1).repeat(4),
    ]
    np.testing.assert_array_equal(flags, mask.ravel())
    np.testing.assert_array_equal(out, [each.ravel() for each in expected])


def test_lanes_change_in_control_flow(device):
    def edit(v, i):
        v[i % 4] = 50
        if i > 2:
            v[0] += v[(i + 1) % 4]
        for k in range(i % 3):
            v[k + 1] *= 2
        v[2:] = v[:2] + 1
        if i == 4:
            v[1:] = v[-1]
        return v

    helper = cj.func(edit)

    @cj.kernel
    def run(x, out):
        out[cj.ABSOLUTE_POS] = helper(x[cj.ABSOLUTE_POS], cj.ABSOLUTE_POS)

    x, out = np.arange(32, dtype=np.int32), np.zeros((8, 4), np.int32)
    run.over(8)(cj.vectorized(x, 4), out)
    np.testing.assert_array_equal(x, np.arange(32), "a vector that was read is a copy")
    np.testing.assert_array_equal(out, [edit(row, i) for i, row in enumerate(x.reshape(8, 4))])


def test_a_lane_is_stored_in_place(device):
    @cj.kernel
    def poke(x):
        i, lane = cj.position()
        if (i + lane) % 2:
            x[i][lane] += 10

    x = np.arange(12, dtype=np.int32)
    poke.over((3, 4))(cj.vectorized(x, 4))
    np.testing.assert_array_equal(x, np.arange(12) + np.indices((3, 4)).sum(0).ravel() % 2 * 10)


def test_a_length_that_the_lanes_do_not_divide(device):
    @cj.kernel
    def first(x):
        cj.vectorized(x, 4)[0] = 1

    with pytest.raises(cj.LaunchError, match="vectors of 4"):
        first[1, 1](cj.vectorized(np.zeros(6), 4))
    with complaint(cj.KernelError, "length 6, which vectors of 4 do not divide", at="cj.vectorized"):
        first[1, 1](np.zeros(6))
    with complaint(cj.CompileError, "length 6, which vectors of 4 do not divide", at="cj.vectorized"):
        first[1, 1](cj.static(np.zeros(6)))


def test_a_stray_lane_is_reported(device):
    @cj.kernel
    def pick(x, k):
        x[0] = cj.vector(1, 2, 3)[k]

    with complaint(cj.BoundsError, "Index 3 is out of range", at="[k]"):
        pick[1, 1](np.zeros(1), 3)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda x, v: v[4], "Lane 4 is out of range for a vector of 4"),
        (lambda x, v: v.__setitem__(-5, 0), "Lane -5 is out of range"),
        (lambda x, v: v[1.5], "An index must be an integer"),
        (lambda x, v: v + v[:2], "Vectors of 2 and 4 lanes cannot be combined"),
        (lambda x, v: cj.vector(v, v), "write cj.vector(*a, *b)"),
        (lambda x, v: cj.Vector.fill(0, 65), "1 to 64 lanes"),
        (lambda x, v: not v > 0, "Use any(v), all(v) or cj.select"),
        (lambda x, v: x.write_checked(0, v), "see cj.vectorized"),
        (lambda x, v: cj.vectorized(x, 2).write_checked(0, v), "are vectors of 2"),
        (lambda x, v: cj.vectorized(v, 2), "takes a tensor"),
        (lambda x, v: cj.vectorized(cj.vectorized(x, 2)[::2], 4), "cannot be regrouped"),
    ],
)
def test_mistakes_name_the_line(mistake, advice):
    @cj.kernel
    def run(x):
        mistake(x, cj.vectorized(x, 4)[0])

    with complaint(cj.CompileError, advice, at="lambda x, v"):
        run[1, 1](np.zeros(8))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_lanes_of_one_vector_of_three_for_all_units(device, dtype):
    @cj.kernel
    def move(points, shift):
        point, by = points[cj.ABSOLUTE_POS], shift[0]
        points[cj.ABSOLUTE_POS] = cj.vector(point[0] + by[0], point[1] + by[1], point[2] + by[2])

    points, shift = np.arange(900, dtype=dtype), np.array([1, 20, 300], dtype)
    move.over(300)(cj.vectorized(points, 3), cj.vectorized(shift, 3))
    assert (points == np.arange(900) + np.tile(shift, 300)).all()
