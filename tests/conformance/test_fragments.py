"""`cj.mma` and its fragments, against NumPy's float64 on numbers whose sums are exact."""

import numpy as np
import pytest
from complaints import complaint
from products import GUARD, operand

import cubejit as cj


def plane_dim():
    return cj.device().target.plane_dim


@cj.func
def staged(x, turned=False, swizzle=None):
    """A copy in shared memory, with its columns contiguous if `turned`."""
    tile = cj.shared(x.shape[::-1] if turned else x.shape, x.dtype, swizzle=swizzle)
    tile = tile.T if turned else tile
    for i in range(cj.UNIT_POS, x.size, cj.CUBE_DIM):
        tile.flat[i] = x.flat[i]
    cj.sync_cube()
    return tile


@cj.kernel
def multiply(a, b, out, shape: cj.Const[tuple], source=lambda x: x):
    """out += a @ b, on as much of them as the shape covers."""
    fragments = []
    for role, x in ("a", source(a)), ("b", source(b)), ("acc", out):
        fragments.append(
            cj.mma.fragment(role, shape, cj.tf32 if x.dtype is cj.f32 and x is not out else x.dtype)
        )
        fragments[-1].load(x)
    cj.mma.execute(*fragments)
    fragments[-1].store(out)


@pytest.mark.parametrize(
    ("shape", "types"),
    [
        ((16, 16, 16), (cj.f16, cj.f16, cj.f16)),
        ((32, 24, 32), (cj.bf16, cj.bf16, cj.f32)),
        ((16, 16, 16), (cj.f32, cj.f32, cj.f32)),
        ((16, 8, 64), (cj.u8, cj.i8, cj.i32)),
        ((16, 8, 32), (cj.e4m3, cj.e5m2, cj.f32)),
        ((32, 16, 16), (cj.f64, cj.f64, cj.f64)),
    ],
    ids=str,
)
def test_products_are_added_in_place(device, shape, types):
    m, n, k = shape
    a, b, out = operand((m, k), types[0]), operand((k, n), types[1], "F"), operand((m, n), types[2], seed=1)
    expected = a.astype(np.float64) @ b.astype(np.float64) + out
    multiply[1, plane_dim()](*map(cj.static, (a, b, out)), shape)
    np.testing.assert_array_equal(out, expected)


def test_cubecl_product_of_a_wider_matrix(device):
    wide, out = np.full((16, 32), np.nan, np.float16), np.zeros((16, 16), np.float32)
    wide[:, :16] = np.arange(256).reshape(16, 16)
    b = (np.arange(256) % 8).astype(np.float16).reshape(16, 16).T
    for a in wide[:, :16].copy(), wide:
        out[:] = 0
        multiply[1, plane_dim()](a, b, out, (16, 16, 16))
        np.testing.assert_array_equal(out.T, np.tile(504 + 896 * np.arange(16), (16, 1)))


@pytest.mark.parametrize(
    ("k", "types", "expected"),
    [
        (16, (cj.f16, cj.f16, cj.f32), {(0, 0): 3720, (0, 7): 4560, (15, 7): 18720}),
        (32, (cj.i8, cj.u8, cj.i32), {(0, 0): 31248, (15, 7): 86080}),
    ],
    ids=str,
)
def test_cubecl_fragments_filled_by_hand(device, k, types, expected):
    @cj.kernel
    def kernel(out):
        a, b, acc = (
            cj.mma.fragment(role, (16, 8, k), t) for role, t in zip(("a", "b", "acc"), types, strict=True)
        )
        for f, weight in (a, 2), (b, 3):
            for e in range(len(f)):
                i, j = f.coords(e)
                f[e] = weight * i + j
        cj.mma.execute(a, b, acc)
        for e, value in enumerate(acc):
            out[acc.coords(e)] = value

    out = np.zeros((16, 8), types[2])
    kernel[1, plane_dim()](out)
    assert {place: out[place] for place in expected} == expected
    i, j = np.ogrid[:32, :32]
    np.testing.assert_array_equal(out, (2 * i + j)[:16, :k] @ (3 * i + j)[:k, :8])


def test_cubecl_product_through_shared_memory(device):
    i, j = np.ogrid[:16, :16]
    a, b, out = (2 * i + j).astype(cj.bf16), (3 * i + j)[:, :8].astype(cj.bf16), np.zeros((16, 8), np.float32)
    multiply[1, plane_dim()](cj.static(a), cj.static(b), out, (16, 8, 16), staged)
    assert (out[0, 0], out[0, 7], out[15, 7]) == (3720, 4560, 18720)


def moved(x, out, size, source, target):
    """`out` once the window of `x` that begins at `source` is written to it at `target`."""
    expected = out.copy()
    for offset in np.ndindex(size):
        here, there = np.add(source, offset), np.add(target, offset)
        if ((there >= 0) & (there < out.shape)).all():
            expected[*there] = x[*here] if ((here >= 0) & (here < x.shape)).all() else 0
    return expected


PLACES = [((0, 0), (8, 16)), ((8, 16), (0, 0)), ((3, 1), (1, 3)), ((-5, 20), (2, 2)), ((2, 2), (30, -7))]


@pytest.mark.parametrize(
    ("role", "dtype", "layout"),
    [
        ("acc", cj.f32, "padded"),
        ("acc", cj.i8, "odd"),
        ("a", cj.i8, "padded"),
        ("a", cj.f16, "reversed"),
        ("b", cj.bf16, "F"),
    ],
)
def test_any_strides_with_zeros_and_no_store_outside(device, role, dtype, layout):
    shape = (16, 16, 32 // min(dtype.size, 2))

    @cj.kernel
    def kernel(x, out, source, target):
        f = cj.mma.fragment(role, shape, dtype)
        f.load(x, source)
        f.store(out, target)

    size = {"a": shape[::2], "b": shape[:0:-1], "acc": shape[:2]}[role]
    for source, target in [*PLACES, ((2**40, 0), (0, 0)), ((0, 0), (0, 2**32))]:
        x, out = operand((37, 49), dtype, layout), operand((37, 49), dtype, layout, 1, GUARD)
        expected = moved(x, out, size, source, target)
        kernel[1, plane_dim()](x, out, source, target)
        np.testing.assert_array_equal(out.astype(float), expected.astype(float))
        out[...] = GUARD
        assert (out.base.astype(float) == GUARD).all()


@pytest.mark.parametrize(
    ("role", "shape", "dtype", "turned", "swizzle"),
    [
        ("a", (16, 8, 32), cj.f16, False, 128),
        ("a", (32, 8, 16), cj.bf16, True, None),
        ("b", (16, 24, 16), cj.f16, False, cj.Swizzle(3, 4, 4)),
        ("b", (16, 8, 32), cj.u8, True, 64),
        ("acc", (32, 24, 16), cj.f16, False, 32),
        ("acc", (16, 16, 8), cj.f32, False, 128),
        ("acc", (16, 8, 16), cj.f16, False, cj.Swizzle(2, 1, 3)),
    ],
    ids=str,
)
def test_through_shared_memory(device, role, shape, dtype, turned, swizzle):
    @cj.kernel
    def kernel(x, out, source, target):
        f, tile = cj.mma.fragment(role, shape, dtype), staged(out, turned, swizzle)
        f.load(staged(x, turned, swizzle), source)
        f[:] = [cj.cast(value, cj.f32).astype(dtype) for value in f]
        f.store(tile, target)
        cj.sync_cube()
        for i in range(cj.UNIT_POS, out.size, cj.CUBE_DIM):
            out.flat[i] = tile.flat[i]

    size = {"a": shape[::2], "b": shape[:0:-1], "acc": shape[:2]}[role]
    for source, target in [((16, 8), (16, 32)), *PLACES]:
        x, out = operand((48, 64), dtype), operand((48, 64), dtype, seed=1)
        expected = moved(x, out, size, source, target)
        kernel[1, plane_dim()](cj.static(x), cj.static(out), source, target)
        np.testing.assert_array_equal(out.astype(float), expected.astype(float))


@pytest.mark.parametrize("turned", [False, True])
def test_coords_agree_with_loads_and_stores_of_shared_memory(device, turned):
    @cj.kernel
    def kernel(x, loaded, stored):
        tile, b = staged(x, turned, 64), cj.mma.fragment("b", (16, 32, 32), cj.f16)
        b.load(tile)
        for e in range(len(b)):
            loaded[b.coords(e)] = b[e]
        cj.sync_cube()
        b.store(tile.T)
        cj.sync_cube()
        if cj.UNIT_POS < len(tile):
            stored[cj.UNIT_POS] = tile[cj.UNIT_POS]

    x = np.arange(1024, dtype=np.float16).reshape(32, 32)
    loaded, stored = np.zeros_like(x), np.zeros_like(x)
    kernel[1, plane_dim()](cj.static(x), loaded, stored)
    np.testing.assert_array_equal([loaded, stored.T], [x, x])


@cj.struct
class Hilbert:
    shape: tuple

    def __getitem__(self, position):
        return 720720 // (sum(position) + 1)


@cj.struct
class Doubling:
    shape: tuple
    out: cj.Tensor

    def __setitem__(self, position, value):
        self.out[position] = 2 * value

    def __getitem__(self, position):
        return self.out[position] // 2


def test_views_and_stand_ins(device):
    @cj.kernel
    def kernel(x, out):
        f, g = (cj.mma.fragment("acc", (16, 16, 16), cj.i32) for _ in range(2))
        f.load(Hilbert((7, 9)))
        f.store(cj.View(out[0], cj.PermutedLayout(out[0].shape, (1, 0))))
        g.load(cj.View(x, cj.PermutedLayout(x.shape, (1, 0))), (-1, 0))
        g.store(Doubling((5, 12), out[1]))

    x, out, expected = operand((10, 13), np.int32), np.ones((2, 12, 14), np.int32), np.ones((2, 12, 14))
    kernel[1, plane_dim()](x, out)
    expected[0], expected[1, :5, :12] = 0, 0
    expected[0, :9, :7], expected[1, 1:5, :10] = 720720 // (sum(np.ogrid[:9, :7]) + 1), 2 * x.T[:4]
    np.testing.assert_array_equal(out, expected)


def test_planes_chain_products_in_a_loop(device):
    @cj.kernel
    def kernel(x, w, out, changed):
        a, b, acc = (cj.mma.fragment(role, (16, 16, 16), cj.f16) for role in ("a", "b", "acc"))
        total, row = acc.cast(cj.f32), cj.PLANE_POS * 16
        total.fill(0.5)
        if row < x.shape[0]:
            for k in range(0, x.shape[1], 16):
                a.load(x, (row, k))
                b.load(w, (k, 0))
                cj.mma.execute(a, b, acc)
            acc[-1], acc[:2] = -acc[-1], 0
            changed[cj.UNIT_POS] = [16 * (row + i) + j for i, j in map(acc.coords, (-1, 0, 1))]
            b.load(w)
            cj.mma.execute(acc, b, total)
            total.store(out, (row, 0))

    x, w, out = operand((20, 40), cj.f16), np.sign(operand((40, 16), cj.f16)), np.zeros((20, 16), np.float32)
    changed = np.zeros((2 * plane_dim(), 3), np.int64)
    kernel[1, 3 * plane_dim()](x, w, out, changed)
    first = np.pad(x.astype(np.float64) @ w, [(0, 12), (0, 0)])
    assert len(np.unique(changed)) == changed.size
    first.flat[changed[:, 0]] *= -1
    first.flat[changed[:, 1:]] = 0
    np.testing.assert_array_equal(out, first[:20] @ w[:16] + 0.5)


def test_a_product_that_some_lanes_miss_is_reported(device):
    @cj.kernel
    def kernel(out, lanes):
        a, b, acc = (cj.mma.fragment(role, (16, 8, 16), cj.f16) for role in ("a", "b", "acc"))
        if lanes > cj.UNIT_POS:
            cj.mma.execute(a, b, acc)
        acc.store(out)

    with complaint(cj.KernelError, "Every lane of a plane must reach", at="mma.execute"):
        kernel[1, plane_dim()](np.zeros((16, 8), np.float16), 20)


def test_a_load_that_lanes_disagree_on_is_reported(hopper):
    @cj.kernel
    def kernel(x, lanes, step):
        a, tile = cj.mma.fragment("a", (16, 8, 16), cj.f16), staged(x)
        if lanes > cj.UNIT_POS:
            a.load(tile, (cj.UNIT_POS * step, 0))
        a.store(x)

    for lanes, step in (20, 0), (32, 1):
        with complaint(cj.KernelError, "at the same place", at="a.load"):
            kernel[1, plane_dim()](cj.static(np.zeros((64, 16), np.float16)), lanes, step)


def test_a_stray_element_is_reported(device):
    @cj.kernel
    def kernel(out, e):
        out[cj.UNIT_POS] = cj.mma.fragment("a", (16, 8, 16), cj.f16)[e]

    count = 256 // plane_dim()
    with complaint(
        cj.BoundsError, f"Index 8 is out of bounds for a fragment with {count} elements", at="[e]"
    ):
        kernel[1, plane_dim()](np.zeros(plane_dim(), np.float16), 8)


def test_the_simulator_reports_an_unchecked_fragment_that_sticks_out():
    @cj.kernel
    def kernel(x):
        cj.mma.fragment("acc", (16, 8, 16), cj.f32).store(x.unchecked)

    with cj.device("sim"), complaint(cj.BoundsError, "leaves an array with shape (15, 8)", at="unchecked"):
        kernel[1, plane_dim()](np.zeros((15, 8), np.float32))


def new(role="a", dtype=cj.f16, shape=(16, 16, 16)):
    return cj.mma.fragment(role, shape, dtype)


@pytest.mark.parametrize(
    ("mistake", "text"),
    [
        (lambda: new("c"), "must be one of 'a', 'b', 'acc'"),
        (lambda: new(shape=(16, 16)), "is (m, n, k), not a tuple of 2"),
        (lambda: new(shape=(cj.UNIT_POS, 16, 16)), "known at compile time"),
        (lambda: new(shape=(8, 16, 16)), "made of tiles of (16, 16), and (8, 16) is not"),
        (lambda: new("b", cj.i8), "made of tiles of (32, 8)"),
        (lambda: new(dtype=cj.f32), "never rounded to tf32 unasked"),
        (lambda: new().cast(cj.f32), "loading converts"),
        (lambda: new()[8], "with 8 elements in a lane"),
        (lambda: new().__setitem__(slice(None), [1, 2]), "2 values cannot fill 8"),
        (lambda: new().fill(cj.vector(1.0, 2.0)), "are scalars"),
        (lambda: new("acc", cj.i32).fill(0.5), "would lose its value"),
        (lambda: new().load(cj.local(256, cj.f16)), "two axes"),
        (lambda: new().load(new()), "two axes"),
        (lambda: new().load(cj.vectorized(cj.local((16, 16), cj.f16), 2)), "array of scalars"),
        (lambda: cj.mma.execute(new("b"), new(), new("acc")), "not <mma fragment 'b', 16 x 16 of f16>"),
        (lambda: cj.mma.execute(new(), new("b", cj.bf16), new("acc")), "cannot multiply f16 by bf16"),
        (lambda: cj.mma.execute(new(), new("b"), new("acc", cj.i32)), "summed in f32, not in i32"),
        (
            lambda: cj.mma.execute(new(), new("b", shape=(16, 8, 16)), new("acc")),
            "cannot be added to (16, 16)",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(mistake, text):
    with pytest.raises(cj.CompileError) as caught:
        cj.kernel(lambda mistake: mistake())[1, plane_dim()](mistake)
    assert text in caught.value.message


def test_fragments_need_whole_pplane_dim():
    with pytest.raises(cj.CompileError, match="this cube has only 16"):
        cj.kernel(lambda: new().fill(1))[1, 16]()


@pytest.mark.parametrize(
    ("arch", "instructions"),
    [(75, ["ldmatrix"]), (80, ["ldmatrix", "mma.sync"]), (90, ["ldmatrix", "mma.sync", "stmatrix"])],
)
def test_each_gpu_uses_what_it_has(arch, instructions):
    @cj.kernel
    def kernel(x, out):
        a, b, acc, tile = new(), new("b"), new("acc", cj.f32), staged(x)
        a.load(tile)
        b.load(tile)
        cj.mma.execute(a, b, acc)
        acc.store(out)
        acc.cast(cj.f16).store(tile)

    arrays = [cj.static(cj.device("cpu").zeros((16, 16), dtype)) for dtype in (cj.f16, cj.f32)]
    source = kernel[1, plane_dim()].compile(*arrays, target=f"cuda:sm_{arch}").source
    assert [name for name in ("ldmatrix", "mma.sync", "stmatrix") if name in source] == instructions
    assert source.count("*(Packet<f32, 2>*)&global") == 4
