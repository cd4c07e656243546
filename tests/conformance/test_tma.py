"""The copy engine."""

import numpy as np
import pytest
from boxes import LOADS, Tiled, array_for, load
from complaints import complaint

import cubejit as cj


@pytest.mark.parametrize("name", LOADS)
def test_loads(hopper, name):
    case = LOADS[name]
    boxes, _ = load(case)
    np.testing.assert_array_equal(boxes, [case.expected(array_for(case), place) for place in case.places])


@pytest.mark.parametrize(
    "name", ["1-d", "2-d", "3-d", "4-d", "5-d", "strided", "swizzle 32", "swizzle 64", "swizzle 128"]
)
def test_stores_leave_out_what_is_past_the_end(hopper, name):
    @cj.kernel
    def store(values, map, place):
        tile = cj.shared_for(map)
        for i in range(cj.UNIT_POS, tile.size, cj.CUBE_DIM):
            tile.flat[i] = values.flat[i]
        cj.tma.fence()
        cj.sync_cube()
        if cj.UNIT_POS == 0:
            cj.tma.store(tile, map, place)
            cj.tma.commit()
            cj.tma.wait()

    case = LOADS[name]
    place, steps = tuple(map(abs, case.places[1])), [*np.broadcast_to(case.stride, len(case.shape) - 1), 1]
    around = np.zeros((3, *case.shape), case.dtype)
    target = case.map(around[1])
    values = array_for(Tiled(target.box, case.dtype, (), []))
    store[1, 64](values, target, place)
    expected = np.zeros_like(around)
    part = expected[1][tuple(map(slice, place, np.add(place, case.box), steps))]
    part[...] = values[tuple(map(slice, part.shape))]
    np.testing.assert_array_equal(around, expected)


@pytest.mark.parametrize("dtype", ["float16", "float32", "int32"])
def test_stores_that_add(hopper, dtype):
    @cj.kernel
    def add_up(x, out):
        source, total = cj.TensorMap.tiled(x, (1, 4, 16)), cj.TensorMap.tiled(out, (4, 16))
        tile, bar = cj.shared_for(source), cj.Barrier(1)
        cj.tma.prefetch(source)
        bar.arrive_and_expect_tx(source.box_bytes)
        bar.tma_load(source, tile, (cj.CUBE_POS, 0, 0))
        bar.wait_parity(0)
        cj.tma.store(tile[0], total, (0, 0), add=True)
        cj.tma.commit()
        cj.tma.wait(read=True)

    x, out = np.arange(5 * 64).astype(dtype).reshape(5, 4, 16), np.ones((4, 16), dtype)
    add_up[5, 1](x, out)
    np.testing.assert_array_equal(out, x.sum(0) + 1)


def test_cubecl_store(hopper):
    @cj.kernel
    def store(map):
        tile = cj.shared((16, 32), cj.f32, align=128)
        tile.flat[cj.UNIT_POS] = cj.UNIT_POS
        cj.tma.fence()
        cj.sync_cube()
        if cj.UNIT_POS == 0:
            cj.tma.store(cj.vectorized(tile, 4), map, (16, 8))
            cj.tma.commit()
            cj.tma.wait()

    out = np.zeros((64, 64), np.float32)
    store[1, (32, 16)](cj.TensorMap.tiled(out, (16, 32)))
    np.testing.assert_array_equal(out, np.pad(np.arange(512).reshape(16, 32), [(16, 32), (8, 24)]))


@cj.struct
class TileNumbers:
    shape: tuple

    def source(self, pos):
        return pos[0] * 4, pos[1] * 8

    def is_in_bounds(self, pos):
        return True


def test_a_map_has_metadata_and_can_be_viewed_or_transposed(hopper):
    @cj.kernel
    def fetch(map, column_major, out, facts):
        view, turned = cj.View(map, TileNumbers((3, 2))), cj.TensorMap.tiled(column_major.T, (4, 8))
        tiles, bar = cj.shared_for(map, 2), cj.Barrier(1)
        bar.arrive_and_expect_tx(tiles.nbytes)
        bar.tma_load(view, tiles[0], (2, 1))
        bar.tma_load(turned, tiles[1], (1, 4))
        bar.wait_parity(0)
        out[...] = tiles
        facts[:6] = *map.shape, map.ndim, map.size, len(map), map.stride(0)
        facts[6:] = map.buffer_len, map.coordinate(35, 0), map.tensor[1, 2], view[1, 1]

    x = np.arange(12 * 16, dtype=np.int32).reshape(12, 16)
    out, facts, map = np.zeros((2, 4, 8), np.int32), np.zeros(10, np.int32), cj.TensorMap.tiled(x, (4, 8))
    fetch[1, 1](map, x.T, out, facts)
    np.testing.assert_array_equal(out, [x[8:, 8:], x[1:5, 4:12]])
    assert facts.tolist() == [12, 16, 2, 192, 12, 16, 192, 2, 18, 72]
    assert (map.shape, map.dtype, map.box, map.box_bytes) == ((12, 16), cj.i32, (4, 8), 128)


@cj.kernel
def misplace(tiled, windows, mistake, n):
    tiles, bar = cj.shared_for(tiled, 2), cj.Barrier(1)
    match mistake:
        case 0:
            bar.tma_load(tiled, tiles[0], (0, n))
        case 1:
            bar.tma_load(tiled, tiles.flat[n:], (0, 0))
        case 2:
            cj.tma.store(tiles[0], tiled, (n, 0))
        case 3:
            bar.tma_load_im2col(windows, tiles[0], (0, n, 0), 0)
        case 4:
            bar.tma_load_im2col(windows, tiles[0], (0, 0, 0), n)
        case 5:
            bar.tma_load(tiled, tiles[0], (0, 0), multicast=n)


def test_a_copy_that_would_fault_is_dropped_and_reported(hopper):
    x = np.zeros((8, 8), np.float32)
    maps = cj.TensorMap.tiled(x, (4, 8)), cj.TensorMap.im2col(np.zeros((1, 8, 8), np.float32), -1, -1, 8, 4)
    for mistake, n, text, line in [
        (0, 1, "a multiple of 16 bytes along the last axis, not at element 1", "(0, n)"),
        (0, 2**32, "fit an i32, unlike 4294967296", "(0, n)"),
        (1, 4, "240 bytes from byte 16 on", "tiles.flat[n:]"),
        (1, 64, "A box of 128 bytes must fit", "tiles.flat[n:]"),
        (2, -1, "a negative coordinate", "cj.tma.store"),
        (3, 7, "lies from -1 to 6, and this one is at 7", "(0, n, 0)"),
        (4, -1, "A filter offset is 0 to 65535, not -1", "(0, 0, 0), n"),
        (5, 2, "2 is not a mask of ranks in a cluster of 1", "multicast"),
    ]:
        with complaint(cj.KernelError, text, at=line):
            misplace[1, 1](*maps, mistake, n)
            hopper.sync()


def zeros(*shape):
    return np.zeros(shape, np.float32)


@pytest.mark.parametrize(
    ("make", "rule"),
    [
        (lambda: cj.TensorMap.tiled(zeros(*[4] * 6), [4] * 6), "1 to 5 axes, and the array has 6"),
        (lambda: cj.TensorMap.tiled(zeros(8, 8), (8,)), "a side for each of the array's 2 axes"),
        (lambda: cj.TensorMap.tiled(zeros(8, 8), (257, 8)), "1 to 256, and the box is (257, 8)"),
        (lambda: cj.TensorMap.tiled(zeros(8, 8), (8, 3)), "a multiple of 16 bytes, and 3 x 4 is 12"),
        (lambda: cj.TensorMap.tiled(zeros(8, 8), (8, 16), 32), "the swizzle's 32 bytes, and it has 64"),
        (lambda: cj.TensorMap.tiled(zeros(8, 8), (8, 4), 16), "32, 64 or 128 bytes, not 16"),
        (lambda: cj.TensorMap.tiled(zeros(8, 8), (8, 4), stride=9), "strides are 1 to 8"),
        (lambda: cj.TensorMap.tiled(zeros(8, 8), (8, 4), stride=(1, 2)), "each axis but the last"),
        (lambda: cj.TensorMap.tiled(zeros(8, 8)[:, 1:], (8, 4)), "it starts 4 past one"),
        (lambda: cj.TensorMap.tiled(zeros(8, 8).T, (8, 4)), "its stride is 8 elements"),
        (lambda: cj.TensorMap.tiled(zeros(8, 6), (8, 4)), "axis 0 has 24"),
        (lambda: cj.TensorMap.tiled(zeros(8, 8)[::-1], (8, 4)), "axis 0 has -32"),
        (lambda: cj.TensorMap.tiled(zeros(8, 8)[:0], (8, 4)), "the shape is (0, 8)"),
        (lambda: cj.TensorMap.tiled(np.zeros(8, np.int32), 4, nan_fill=True), "not i32"),
        (lambda: cj.TensorMap.im2col(zeros(8, 8), 0, 0, 8, 8), "3 to 5 axes, and the array has 2"),
        (lambda: cj.TensorMap.im2col(zeros(1, 4, 4, 8), (0,), 0, 8, 8), "each of the 2 spatial axes"),
        (lambda: cj.TensorMap.im2col(zeros(1, 4, 4, 4, 8), -17, 0, 8, 8), "from -16 to 15"),
        (lambda: cj.TensorMap.im2col(zeros(1, 4, 8), 0, 0, 8, 1025), "not 1025 and 8"),
        (lambda: cj.TensorMap.im2col(zeros(1, 4, 8), 0, -4, 8, 8), "no window origin"),
    ],
)
def test_a_map_that_breaks_a_rule_is_refused_on_the_host(make, rule):
    with pytest.raises(cj.LaunchError) as caught:
        make()
    assert rule in caught.value.message


def test_a_map_made_in_a_kernel_is_checked_at_each_launch(hopper):
    @cj.kernel
    def prefetch(x):
        cj.tma.prefetch(cj.TensorMap.tiled(x, (4, 4)))

    x = hopper.array(zeros(8, 8))
    prefetch[1, 1](x)
    with pytest.raises(cj.LaunchError, match=r"the shape is \(0, 8\)"):
        prefetch[1, 1](x[:0])
    with pytest.raises(cj.LaunchError, match="starts 4 past one"):
        prefetch[1, 1](x[:, 1:])


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda m, s: cj.TensorMap.tiled(m.tensor[1:], (4, 8)), "Slice it before the launch"),
        (lambda m, s: cj.TensorMap.tiled(s, (4, 8)), "must be a tensor in global memory"),
        (lambda m, s: cj.TensorMap.tiled(m.tensor, (4, 3)), "3 x 4 is 12"),
        (lambda m, s: cj.shared_for(m.tensor), "needs a cj.TensorMap"),
        (lambda m, s: cj.tma.store(s, m.tensor, (0, 0)), "needs a cj.TensorMap"),
        (lambda m, s: cj.tma.store(cj.shared((4, 8), cj.f32), m, (0, 0)), "cj.shared_for(map)"),
        (lambda m, s: cj.tma.store(s.T, m, (0, 0)), "a contiguous part"),
        (lambda m, s: cj.tma.store(s[1:], m, (0, 0)), "A box of 128 bytes must fit"),
        (lambda m, s: cj.tma.store(s, m, 0), "an index for each axis"),
        (lambda m, s: [s.free(), cj.tma.store(s, m, (0, 0))], "after its free()"),
        (lambda m, s: cj.tma.wait(-1), "at least 0"),
        (lambda m, s: cj.Barrier(1).tma_load_im2col(m, s, (0, 0), 0), "an im2col map"),
    ],
)
def test_mistakes_name_the_line(mistake, advice):
    @cj.kernel
    def run(map):
        mistake(map, cj.shared_for(map))

    with complaint(cj.CompileError, advice, at="lambda m, s"):
        run[1, 1].compile(cj.TensorMap.tiled(zeros(8, 8), (4, 8)), target="cuda:sm_90")


@pytest.mark.parametrize("target", ["cpu", "cuda:sm_80"])
def test_a_target_without_a_copy_engine_says_so(target):
    @cj.kernel
    def run(map):
        cj.Barrier(1).tma_load(map, cj.shared_for(map), 0)

    with complaint(cj.CompileError, f"{target} lacks the feature 'tma'", at="tma_load"):
        run[1, 1].compile(cj.TensorMap.tiled(zeros(8), 8), target=target)
