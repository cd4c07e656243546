"""Views, layouts, structs that stand in for tensors, and FastDivmod."""

import numpy as np
import pytest
from complaints import complaint
from numpy.lib.stride_tricks import sliding_window_view

import cubejit as cj


def counting(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.int32).reshape(shape)


def im2col(x, filter, stride, padding, dilation):
    padded = np.pad(x, [(0, 0), *((pad, pad) for pad in padding), (0, 0)])
    axes = range(1, len(filter) + 1)
    reach = [(taps - 1) * spacing + 1 for taps, spacing in zip(filter, dilation, strict=True)]
    windows = np.moveaxis(sliding_window_view(padded, reach, axes), len(filter) + 1, -1)
    taken = windows[:, *(slice(None, None, step) for step in (*stride, *dilation))]
    return taken.reshape(-1, np.prod(filter) * x.shape[-1])


def swizzled(x):
    offsets = np.arange(64)
    return x[offsets ^ offsets // 8 % 4 * 2].reshape(8, 8)


# The array's shape, the layout for an array, and what NumPy makes of it.
LAYOUTS = {
    "permuted": ((2, 3, 4), lambda x: cj.PermutedLayout(x.shape, (1, 2, 0)), lambda x: x.transpose(1, 2, 0)),
    "tiled": (
        (5, 7),
        lambda x: cj.TiledLayout(x.shape, (2, 3)),
        lambda x: np.pad(x, [(0, 1), (0, 2)]).reshape(3, 2, 3, 3).swapaxes(1, 2),
    ),
    "swizzled": ((64,), lambda x: cj.SwizzledLayout((8, 8), cj.Swizzle(2, 1, 2)), swizzled),
    "im2col 1-d": (
        (2, 9, 3),
        lambda x: cj.Im2colLayout(x.shape, (3,), stride=2),
        lambda x: im2col(x, (3,), (2,), (0,), (1,)),
    ),
    "im2col 2-d": (
        (2, 6, 7, 3),
        lambda x: cj.Im2colLayout(x.shape, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 3)),
        lambda x: im2col(x, (3, 2), (2, 1), (1, 2), (1, 3)),
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_provided_layouts_made_on_the_host_and_in_a_kernel(device, name):
    shape, layout_of, reference = LAYOUTS[name]

    @cj.kernel
    def read(x, passed, out):
        for k, view in enumerate([passed, cj.View(x, layout_of(x))]):
            assert view.shape == out[k].shape
            out[k][cj.position()] = view.read_checked(cj.position())

    x = counting(*shape)
    expected, passed = reference(x), cj.View(x, layout_of(x))
    out = np.full((2, *expected.shape), -1, np.int32)
    assert passed.shape == expected.shape
    read.over(passed.shape)(x, passed, out)
    np.testing.assert_array_equal(out, [expected, expected])


def test_a_permuted_view_costs_what_indexing_does():
    @cj.kernel
    def by_hand(x, out):
        i, j = cj.position()
        out[i, j] = x[j, i]

    @cj.kernel
    def by_view(x, out):
        i, j = cj.position()
        out[i, j] = cj.View(x, cj.PermutedLayout(x.shape, (1, 0)))[i, j]

    arrays = counting(8, 8), counting(8, 8)
    hand, view = (k.over((8, 8)).compile(*arrays, target="cpu").ir for k in (by_hand, by_view))
    assert view.count("\n") <= hand.count("\n")


@cj.struct
class Ring:
    shape: tuple
    first: int

    def source(self, pos):
        place = pos + self.first
        if place >= self.shape[0]:
            return place - self.shape[0]
        return place

    def is_in_bounds(self, pos):
        return True


@cj.struct
class LowerTriangle:
    side: int

    @property
    def shape(self):
        return self.side, self.side

    def source(self, pos):
        row, column = pos
        return row * (row + 1) // 2 + column

    def is_in_bounds(self, pos):
        return pos[1] <= pos[0]


@cj.struct
class Indirect:
    places: cj.Tensor

    @property
    def shape(self):
        return self.places.shape

    def source(self, pos):
        return self.places[pos]

    def is_in_bounds(self, pos):
        return self.places[pos] >= 0


def test_views_chain_slice_and_store(device):
    @cj.kernel
    def unpack(packed, places, dense, sums):
        i, j = cj.position()
        ring = cj.View(packed, Ring((len(packed),), 4))
        triangle = cj.View(cj.View(ring, Indirect(places)), LowerTriangle(4))
        dense[i, j] = triangle.read_masked((i - 1, j - 1), -1)
        if j == 0 and i < 3:
            sums[i] = sum(triangle[i, : i + 1]), triangle.T[0, ::-1][i + 1], triangle.flat[i * 5]

    @cj.kernel
    def pack(view):
        i, j = cj.position()
        view[1:].write_checked((i, j), -(i * 10 + j))

    packed, places = counting(10), np.array([3, 1, 4, 0, 5, 9, 2, -1, 8, 7])
    dense, sums = np.zeros((6, 6), np.int32), np.zeros((3, 3), np.int32)
    unpack.over((6, 6))(packed, places, dense, sums)
    expected = np.full((4, 4), -1)
    expected[np.tril_indices(4)] = np.where(places < 0, -1, np.roll(packed, -4)[places])
    np.testing.assert_array_equal(dense, np.pad(expected, 1, constant_values=-1))
    np.testing.assert_array_equal(
        sums.T, [np.tril(expected).sum(1)[:3], expected[2::-1, 0], expected.diagonal()[:3]]
    )
    pack.over((6, 6))(cj.View(packed, LowerTriangle(4)))
    assert packed.tolist() == [1, 0, -1, -10, -11, -12, -20, -21, -22, -23]


def test_views_of_vectors_and_of_shared_memory(device):
    @cj.kernel
    def rotate(view, out):
        assert view.vector_size == 2 and view.dtype == cj.i32
        i = cj.UNIT_POS
        staged = cj.View(
            cj.vectorized(cj.shared(16, cj.i32), 2), cj.SwizzledLayout((8,), cj.Swizzle(1, 0, 2))
        )
        staged[i] = view.read_masked(i, cj.vector(-1, -2))
        cj.sync_cube()
        out[i] = staged.unchecked[7 - i]

    x, out = counting(12), np.zeros((8, 2), np.int32)
    rotate[1, 8](cj.View(cj.vectorized(x, 2), Ring((6,), 1)), out)
    np.testing.assert_array_equal(out[::-1], [*np.roll(x, -2).reshape(6, 2), [-1, -2], [-1, -2]])


@cj.struct
class Scaled:
    """Fuses a scale into loads and stores."""

    data: cj.Tensor
    scale: int

    @property
    def shape(self):
        return self.data.shape

    def __getitem__(self, pos):
        return self.data[pos] * self.scale

    def __setitem__(self, pos, value):
        self.data[pos] = value // self.scale


def test_a_struct_stands_in_for_a_tensor(device):
    @cj.kernel
    def use(scaled, pairs, target, out):
        i = cj.ABSOLUTE_POS
        ring = cj.View(scaled, Ring((5,), 2))
        pair = cj.View(pairs, Ring((2,), 1)).read_checked(i)
        out[i] = len(scaled), sum(scaled), max(scaled), ring.read_masked(i, -1), ring.read_checked(9), *pair
        cj.View(target, Ring((5,), 1)).write_checked(i, i * 6)

    x, target, out = counting(5), np.zeros(5, np.int32), np.zeros((6, 7), np.int32)
    use.over(6)(Scaled(x, 10), Scaled(cj.vectorized(counting(4), 2), 2), Scaled(target, 3), out)
    np.testing.assert_array_equal(out[:, :3], [[5, 150, 50]] * 6)
    assert out.T[3:].tolist() == [[30, 40, 50, 10, 20, -1], [0] * 6, [6, 2, 0, 0, 0, 0], [8, 4, 0, 0, 0, 0]]
    assert target.tolist() == [8, 0, 2, 4, 6]


@pytest.mark.parametrize(
    ("wrap", "name"), [(lambda x: x, "`view.tensor`"), (lambda x: Scaled(x, 1), "a Scaled")]
)
def test_each_level_of_a_view_is_checked(device, wrap, name):
    @cj.kernel
    def poke(view, i, j):
        view[i, j] = view[i, j] - 9

    around = np.zeros(12, np.int32)
    for i, j, text in [
        (4, 0, "Index (4, 0) is out of bounds for a view with shape (4, 4)."),
        (1, 2, "Index (1, 2) is out of bounds for the layout LowerTriangle."),
        (3, 3, f"Index 9 is out of bounds for {name} with shape (9,)."),
    ]:
        with complaint(cj.BoundsError, text, at="view[i, j]"):
            poke[1, 1](cj.View(wrap(around[:9]), LowerTriangle(4)), i, j)
        assert not around.any()


def test_fast_divmod_is_exact(device):
    @cj.kernel
    def divide(passed, divisors, n, out):
        k, i = cj.position()
        out[0, k, i] = cj.FastDivmod(divisors[k]).divmod(n[k, i])
        out[1, k, i] = divmod(n[k, i], passed)
        out[2, k, i] = int(n[k, i]) // cj.FastDivmod(7), (cj.vector(0, n[k, i]) % passed)[1]

    rng, top = np.random.default_rng(0), 2**32 - 1
    edges = sorted({min(max(2**k + step, 1), top) for k in range(33) for step in (-1, 0, 1)})
    divisors = np.array([*edges, 641, *rng.integers(1, 2 ** rng.integers(1, 33, 100))])[:, None]
    near = [top // divisors * divisors - 1, top // divisors * divisors, divisors - 1, divisors]
    n = np.hstack(
        [*near, np.tile([0, *edges], (len(divisors), 1)), rng.integers(0, top, (len(divisors), 64))]
    )
    out = np.zeros((3, *n.shape, 2), np.uint32)
    for d in (1, 5, 2**31 + 1, top):
        divide.over(n.shape)(cj.FastDivmod(d), divisors[:, 0], n.astype(np.uint32), out)
        expected = [divmod(n, divisors), divmod(n, d), (n // 7, n % d)]
        np.testing.assert_array_equal(out, np.moveaxis(expected, 1, -1))
    assert divmod(3_000_000_001, cj.FastDivmod(5)) == (600_000_000, 1)


def test_fast_divmod_reports_what_is_no_u32(device):
    @cj.kernel
    def divide(n, d, out):
        out[0] = n // cj.FastDivmod(d)

    for n, d, text in [
        (-1, 3, "and -1 is not one"),
        (2**32, 3, "divides a u32"),
        (1, 0, "4294967295, not 0"),
    ]:
        with complaint(cj.KernelError, text, at="cj.FastDivmod(d)"):
            divide[1, 1](np.int64(n), d, np.zeros(1))


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda x: cj.FastDivmod(0), "a divisor from 1 to 4294967295, not 0"),
        (lambda x: cj.FastDivmod(2**32), "a divisor from 1"),
        (lambda x: cj.FastDivmod(2.5), "needs an integer"),
        (lambda x: cj.PermutedLayout(x.shape, (0, 1, 1)), "not an order of 3 axes"),
        (lambda x: cj.TiledLayout(x.shape, (2, 0, 2)), "3 positive sizes"),
        (lambda x: cj.SwizzledLayout((3,), cj.Swizzle(1, 0, 1)), "a multiple of 2 items"),
        (lambda x: cj.Swizzle(3, 4, 2), "not a permutation"),
        (lambda x: cj.Im2colLayout(x.shape, (3, 3)), "one for each spatial axis"),
        (lambda x: cj.Im2colLayout(x.shape, (1,), stride=0), "at least 1"),
        (lambda x: cj.Im2colLayout((1, 2, 1), (3,)), "does not fit"),
        (lambda x: cj.Im2colLayout((2**20, 2**20, 1), (1,)), "more than 2**32 rows"),
        (lambda x: cj.View(x, (2, 2)), "a tuple of 2 has no `shape`"),
        (lambda x: cj.View(x, x), "has no `source`"),
    ],
)
def test_mistakes_on_the_host_and_in_a_kernel(mistake, advice):
    @cj.kernel
    def run(x):
        mistake(x)

    with pytest.raises(cj.Error) as caught:
        mistake(counting(2, 2, 2))
    assert advice in caught.value.message
    with complaint(cj.CompileError, advice, at="lambda x"):
        run[1, 1](counting(2, 2, 2))


def test_a_view_transposes_in_any_order(device):
    @cj.kernel
    def copy(view, out):
        out[cj.position()] = view.transpose(1, 2, 0)[cj.position()]

    x = np.arange(24).reshape(2, 3, 4)
    expected = x.transpose(0, 2, 1).transpose(1, 2, 0)
    out = np.zeros(expected.shape, x.dtype)
    copy.over(out.shape)(cj.View(x, cj.PermutedLayout(x.shape, (0, 2, 1))), out)
    np.testing.assert_array_equal(out, expected)
