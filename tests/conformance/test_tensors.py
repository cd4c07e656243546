"""Tensors index, slice and describe themselves as NumPy arrays do, with any strides."""

import itertools
import random

import numpy as np
import pytest
from complaints import complaint

import cubejit as cj


def counting(*shape):
    return np.arange(1, np.prod(shape, dtype=int) + 1, dtype=np.int32).reshape(shape)


STRIDED = {
    "dense": counting(3, 4, 5),
    "fortran": np.asfortranarray(counting(3, 4, 5)),
    "gaps and reversal": counting(7, 9, 11)[5::-2, 1::2, :0:-2],
    "broadcast": np.broadcast_to(counting(3, 1, 5), (3, 4, 5)),
}


def random_key(rng, shape):
    def bound():
        return rng.choice([None, None, *range(-7, 8)])

    keys = [
        rng.randrange(-size, size)
        if size and rng.random() < 0.25
        else slice(bound(), bound(), rng.choice([None, None, 1, 2, 3, -1, -2]))
        for size in shape
    ]
    if keys and rng.random() < 0.4:
        start = rng.randrange(len(keys))
        keys[start : rng.randint(start, len(keys))] = [...]
    if rng.random() < 0.2:
        keys.insert(rng.randint(0, len(keys)), None)
    return tuple(keys)


def random_chain(rng, sample):
    """Steps that leave a non-empty array more often than not."""
    while True:
        steps, part = [], sample
        for _ in range(rng.randint(1, 3)):
            steps.append("T" if rng.random() < 0.25 else random_key(rng, part.shape))
            part = follow(part, steps[-1:])
            if not part.ndim:
                break
        if part.ndim and (part.size or rng.random() < 0.1):
            return steps


def follow(x, steps):
    for step in steps:
        x = x.T if step == "T" else x[step]
    return x


@pytest.mark.parametrize("kind", [*STRIDED, "static", "view"])
def test_random_subscripts_take_what_numpy_takes(device, kind):
    x = STRIDED.get(kind, STRIDED["dense"])
    rng = random.Random(kind)
    chains = [random_chain(rng, x) for _ in range(10)]

    @cj.kernel
    def gather(x, items, shapes):
        i = cj.ABSOLUTE_POS
        for n, steps in enumerate(chains):
            part = follow(x, steps)
            items[n, i] = part.flat.read_masked(i, -1)
            if i == 0:
                shapes[n, : part.ndim] = part.shape

    items, shapes = np.zeros((len(chains), 64), np.int32), np.zeros((len(chains), 6), np.int32)
    given = {"static": cj.static(x), "view": cj.View(x, cj.PermutedLayout(x.shape, (0, 1, 2)))}.get(kind, x)
    gather[1, 64](given, items, shapes)
    for steps, found, shape in zip(chains, items, shapes, strict=True):
        part = follow(x, steps)
        assert tuple(shape[: part.ndim]) == part.shape, steps
        assert found.tolist() == [*part.flat, *[-1] * (64 - part.size)], steps


def test_run_time_slices_clip(device):
    @cj.kernel
    def take(x, limits, out):
        n = cj.ABSOLUTE_POS
        start, stop, step = limits[n, 0], limits[n, 1], limits[n, 2]
        for row, part in enumerate([x[start:stop:step], x[start::step], x[:stop:step], x[start:stop]]):
            for k, item in enumerate(part):
                out[n, row, k] = item

    x = counting(6)
    limits = np.array(list(itertools.product([0, 1, 5, 6, 99], [0, 2, 5, 6, 2**40], [1, 2, 7, -1, -4])))
    out = np.zeros((len(limits), 4, 6), np.int32)
    take.over(len(limits))(x, limits, out)
    for (start, stop, step), rows in zip(limits, out, strict=True):
        parts = [x[start:stop:step], x[start::step], x[:stop:step], x[start:stop]]
        assert [row[row > 0].tolist() for row in rows] == [part.tolist() for part in parts]


def test_only_python_ints_count_from_the_end(device):
    @cj.kernel
    def ends(x, minus_two, out):
        known_to_the_compiler = cj.UNIT_POS_Y - 2
        out[:4] = x[-2], x[np.int64(-2)], len(x[-2:]), len(x[:-2])
        out[8] = len(x[: cj.u64(minus_two)])
        out[4:8] = len(x[minus_two:]), len(x[:minus_two]), len(x[known_to_the_compiler:]), x.is_in_bounds(-2)

    out = np.zeros(9, np.int32)
    ends[1, 1](counting(5), -2, out)
    assert out.tolist() == [4, 4, 2, 3, 5, 0, 5, 0, 5]


@pytest.mark.parametrize("kind", ["dense", "gaps and reversal"])
def test_metadata(device, kind):
    @cj.kernel
    def describe(x, out):
        assert x.dtype == cj.i32 and x.dtype == np.int32 and x.vector_size == 1
        out[0, :] = x.ndim, x.size, len(x)
        out[1] = x.shape
        out[2] = x.stride(0), x.stride(1), x.stride(-1)
        for axis in range(x.ndim):
            out[3, axis] = x.stride(axis) * x.shape[axis]
        out[4] = x.nbytes, x[1].nbytes, x.buffer_len
        out[5] = x.transpose(1, 2, 0).shape

    x, out = STRIDED[kind], np.zeros((6, 3), np.int64)
    describe[1, 1](x, out)
    strides, (low, high) = np.array(x.strides) // 4, np.lib.array_utils.byte_bounds(x)
    rows = [[3, 60, 3], x.shape, strides, strides * x.shape, [240, 80, (high - low) // 4], [4, 5, 3]]
    np.testing.assert_array_equal(out, rows)


def test_coordinates_of_an_offset(device):
    @cj.kernel
    def locate(x, out):
        i = cj.ABSOLUTE_POS
        out[i] = [x.coordinate(i, axis) for axis in (0, 1, -1)]

    out = np.zeros((60, 3), np.int64)
    locate.over(60)(STRIDED["fortran"], out)
    np.testing.assert_array_equal(out.T, np.unravel_index(np.arange(60), (3, 4, 5), order="F"))


def test_stores_through_parts(device):
    def edit(x, y, scalar):
        x[0] = 7
        x[1, ::2, 1:3] = y[:2, :2]
        x[2].T[1:] = y[3, :4]
        x[2, 0, ::-1][:2] = (-1, -2)
        x[1, 1] = y[2, 4:]
        x[1][3][-1] += 100
        x[0, :2, :2] = [[1, 2], [3, 4]]
        x.flat[17] = scalar[()]
        x.T.flat[3] *= 2
        x[:, 3, 2:2] = 9
        scalar[...] = 5

    def arguments():
        return counting(6, 4, 10)[::2, :, ::-2], -counting(4, 5), np.array(42, np.int32)

    found, expected = arguments(), arguments()
    cj.kernel(edit)[1, 1](*found)
    edit(*expected)
    np.testing.assert_array_equal(found[0].base, expected[0].base)
    assert found[2] == 5


def test_parts_are_values_in_control_flow(device):
    @cj.kernel
    def walk(x, out):
        i = cj.ABSOLUTE_POS
        line = x[i] if i % 2 else x[:, i]
        while len(line) > 1:
            out[i] += line[0]
            line = line[1::2]
        for row in x[:i]:
            out[i] += sum(row) * 1000

    x, found, expected = counting(7, 7), np.zeros(7, np.int32), []
    walk.over(7)(x, found)
    for i in range(7):
        line = x[i] if i % 2 else x[:, i]
        expected.append(line[0] + line[1] + x[:i].sum() * 1000)
    assert found.tolist() == expected


def test_a_transposed_view_keeps_its_logical_order(device):
    @cj.kernel
    def copy(x, out):
        out.flat[cj.ABSOLUTE_POS] = x.flat[cj.ABSOLUTE_POS]

    x, out = counting(3, 5).T, np.zeros((5, 3), np.int32)
    copy.over(15)(x, out)
    np.testing.assert_array_equal(out, x)


def test_assigning_between_arguments_that_overlap_is_refused():
    @cj.kernel
    def copy(out, x):
        out[:] = x

    a = counting(8)
    copy[1, 1](a[:4], a[4:])
    with complaint(cj.CompileError, "may overlap", at="out[:] = x"):
        copy[1, 1](a[1:], a[:-1])
    assert a.tolist() == [5, 6, 7, 8] * 2


def assign(part, value):
    part[...] = value


MISTAKES = [
    (lambda x, y, i: x[i, i, i], "the array is 2-D, and 3 were given"),
    (lambda x, y, i: x[..., ...], "only one `...`"),
    (lambda x, y, i: x[i / 2], "An index must be an integer"),
    (lambda x, y, i: x[i > 0], "An index must be an integer"),
    (lambda x, y, i: x[y], "To gather items, index once for each"),
    (lambda x, y, i: x[[0, 1]], "To gather items"),
    (lambda x, y, i: x[::0], "must not be zero"),
    (lambda x, y, i: x[i] + 1, "Read one item, as in x[i]"),
    (lambda x, y, i: i * x, "Read one item, as in x[i, j]"),
    (lambda x, y, i: x[i] == 0, "Read one item"),
    (lambda x, y, i: i != y, "Read one item"),
    (lambda x, y, i: not x, "no truth value"),
    (lambda x, y, i: [*x], "cj.static(x)"),
    (lambda x, y, i: x.stride(2), "Axis 2 is out of range for `x`"),
    (lambda x, y, i: x.transpose(0, 0), "not an order of 2 axes"),
    (lambda x, y, i: x.read_checked(i), "needs an index for each axis here, not 1"),
    (lambda x, y, i: x.write_checked((i, i), 0.5), "Write the cast: cj.i32(x)"),
    (lambda x, y, i: x.free(), "Only shared memory can be freed"),
]


@pytest.mark.parametrize(("mistake", "advice"), MISTAKES)
def test_mistakes_name_the_line(mistake, advice):
    @cj.kernel
    def run(x, y):
        mistake(x, y, cj.ABSOLUTE_POS)

    with complaint(cj.CompileError, advice, at="lambda x, y, i"):
        run.over(1)(counting(2, 2), counting(2))


@pytest.mark.parametrize(
    ("sides", "error", "advice"),
    [
        (lambda x, y: (x[0], x[1]), cj.CompileError, "may overlap"),
        (lambda x, y: (y, x), cj.CompileError, "A 2-D value cannot fill a 1-D part"),
        (lambda x, y: (y, "ab"), cj.CompileError, "cannot be given 'ab'"),
        (lambda x, y: (cj.local(3, int), (1, 2)), cj.CompileError, "2 items cannot fill a part of length 3"),
        (lambda x, y: (x[0], y), cj.KernelError, "3 items cannot fill a part of length 2"),
    ],
)
def test_unfit_assignments(sides, error, advice):
    @cj.kernel
    def run(x, y):
        assign(*sides(x, y))

    with complaint(error, advice, at="part[...] = value"):
        run.over(1)(counting(2, 2), counting(3))
