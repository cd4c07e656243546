"""Grids and arguments, on every device. Launches are repeated, since the third is a native replay."""

from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

import cubejit as cj

WARM = 3


@cj.kernel
def copy2d(x, out):
    i, j = cj.position()
    out[i, j] = x[i, j]


@cj.kernel
def add(a, b, out):
    i = cj.ABSOLUTE_POS
    out[i] = a[i] + b[i]


@cj.kernel
def number_cubes(out):
    out[cj.CUBE_POS_Z, cj.CUBE_POS_Y, cj.CUBE_POS_X, cj.UNIT_POS] = cj.CUBE_POS + 1


def unaligned(values):
    record = np.zeros(values.shape, [("pad", np.uint8), ("value", values.dtype)])
    record["value"] = values
    return record["value"]


VIEWS = {
    "transposed": lambda x: x[:5, :3].T,
    "reversed": lambda x: x[5:2:-1, 7:2:-1],
    "stepped": lambda x: x[::2, 1::2][:3, :5],
    "unaligned": lambda x: unaligned(x[:3, :5]),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_strided_arrays_keep_their_logical_order(device, view):
    for step in range(WARM):
        x = view(np.arange(120, dtype=np.float32).reshape(10, 12) + step)
        out = view(np.zeros((10, 12), np.float32))
        copy2d.over((3, 5))(x, out)
        np.testing.assert_array_equal(out, x)


def test_a_broadcast_array_can_be_read(device):
    x, out = np.broadcast_to(np.arange(5, dtype=np.float32), (3, 5)), np.zeros((3, 5), np.float32)
    copy2d.over((3, 5))(x, out)
    np.testing.assert_array_equal(out, x)


def test_bytes_between_written_elements_are_kept(device):
    whole = np.arange(20, dtype=np.float32)
    add.over(10)(whole[::2], whole[::2], whole[1::2])
    assert whole.tolist() == [value for n in range(0, 20, 2) for value in (n, 2 * n)]


def test_overlapping_arguments_see_each_others_writes(device):
    @cj.kernel
    def relay(a, b, out):
        before = b[0]
        a[1] = 7
        out[0] = b[0] - before

    for _ in range(WARM):
        x, out = np.ones(4, np.int32), np.ones(1, np.int32)
        relay.over(1)(x, np.ones(3, np.int32), out)
        assert out[0] == 0
    x = np.ones(5, np.int32)
    relay.over(1)(x[:4], x[1:], out)
    assert out[0] == 6
    x = np.ones(8, np.int32)
    relay.over(1)(x[3:], x[4:], out)
    assert out[0] == 6


def test_sizes_change_from_launch_to_launch(device):
    for n in (4, 5, 1, 333, 64, 7, 1000):
        a, out = np.arange(n, dtype=np.float32), np.zeros(n + 1, np.float32)
        add.over(n)(a, a, out)
        np.testing.assert_array_equal(out, [*2 * a, 0])


def test_an_empty_launch_does_nothing(device):
    copy2d.over((0, 4))(np.zeros((0, 4), np.float32), np.zeros((0, 4), np.float32))
    out = np.zeros((1, 1, 1, 1), np.int32)
    number_cubes[(3, 0), 1](out)
    assert not out.any()


def test_empty_and_zero_dimensional_arguments(device):
    @cj.kernel
    def count(x, scale, out):
        out[()] = (x.size + 1) * scale[()]

    out = np.zeros((), np.int64)
    count.over(1)(np.zeros((0, 3), np.float32), np.array(5), out)
    assert out == 5


def test_a_grid_over_the_hardware_limit_runs(device):
    out = np.zeros((1, 70_000, 1, 1), np.int32)
    number_cubes[(1, 70_000), 1](out)
    np.testing.assert_array_equal(out.ravel(), np.arange(70_000) + 1)


def test_the_cube_count_may_be_a_device_array(device):
    for counts in ((3, 2, 2), (2, 3, 1), (1, 0, 1), (5, 1, 4), (7,)):
        shape = (*counts, 1, 1)[2::-1]
        out = device.zeros((*shape, 2), cj.i32)
        number_cubes[device.array(np.array(counts, np.int32)), 2](out)
        np.testing.assert_array_equal(out.numpy().ravel(), np.repeat(np.arange(out.size // 2) + 1, 2))


def test_a_negative_count_in_an_array_is_an_error(device):
    out = device.zeros((1, 1, 1, 1), cj.i32)
    with pytest.raises(cj.Error, match=r"cube_count.*-2"):
        number_cubes[device.array(np.array([-2], np.int32)), 1](out)
        device.sync()


def test_every_scalar_type_arrives_whole(device):
    @cj.kernel
    def store(values, outs):
        for value, out in zip(values, outs, strict=True):
            out[0] = value

    integers = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
    floats = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, ml_dtypes.float8_e4m3fn]
    for end in ("min", "max", "min", "max"):
        values = [kind(getattr(np.iinfo(kind), end)) for kind in integers] + [np.bool_(end == "max")]
        values += [getattr(ml_dtypes.finfo(kind), end) for kind in floats]
        outs = [np.zeros(1, value.dtype) for value in values]
        store.over(1)(values, outs)
        assert [out.tobytes() for out in outs] == [value.tobytes() for value in values]


def test_annotations_and_python_numbers(device):
    @cj.kernel
    def store(out, half: cj.f16, single: cj.f32, whole, fraction, flag=True):
        for place, value in enumerate((half, single, whole, fraction, flag)):
            out[place] = cj.f64(value)

    out = np.zeros(5)
    for whole in (3, -4, 5, 2**40, -(2**63), 6):
        store.over(1)(out, 0.1, 0.1, fraction=0.1, whole=whole)
        assert out.tolist() == [float(np.float16(0.1)), float(np.float32(0.1)), whole, 0.1, 1]


def test_containers_go_item_by_item(device):
    class Pair(NamedTuple):
        x: cj.Tensor
        repeats: cj.Const[int]

    @cj.struct
    class Affine:
        scale: cj.f32
        pairs: list

    @cj.kernel
    def apply(out, affine, *extra, **named):
        assert cj.is_const(affine.pairs[0].repeats) and not cj.is_const(affine.scale)
        out[0] = (
            sum(pair.x[0] * pair.repeats for pair in affine.pairs) * affine.scale + extra[0] + named["last"]
        )

    x, out = np.full(1, 2, np.float32), np.zeros(1, np.float32)
    for scale, repeats in ((1, 3), (2, 3), (3, 3), (3, 4)):
        apply.over(1)(out, Affine(scale, [Pair(x, repeats), Pair(x + 1, 1)]), 100, last=1000)
        assert out[0] == (2 * repeats + 3) * scale + 1100


@pytest.mark.parametrize(
    "mark", [lambda x: cj.static(cj.vectorized(x, 4), 1), lambda x: cj.vectorized(cj.static(x, -1), 4)]
)
def test_static_sizes_compose_with_vectors(device, mark):
    @cj.kernel
    def row_sums(x, out):
        assert cj.is_const(x.shape[1]) and not cj.is_const(x.shape[0])
        i = cj.ABSOLUTE_POS
        out[i] = sum([cj.vector_sum(x[i, j]) for j in cj.unroll(range(x.shape[1]))])

    for shape in ((3, 8), (4, 8), (5, 8), (5, 12)):
        x, out = (
            np.arange(shape[0] * shape[1], dtype=np.float32).reshape(shape),
            np.zeros(shape[0], np.float32),
        )
        row_sums.over(len(x))(mark(x), out)
        np.testing.assert_array_equal(out, x.sum(1))


def test_device_arrays_and_their_slices(device):
    host = np.arange(48, dtype=np.float32).reshape(6, 8)
    x, out = device.array(host), device.zeros((6, 8), np.float32)
    for _ in range(WARM):
        copy2d.over((3, 4))(x[::-2, 4:], out.T[1:4, :4])
    expected = np.zeros_like(host)
    expected.T[1:4, :4] = host[::-2, 4:]
    np.testing.assert_array_equal(out.numpy(), expected)
    assert x[2, 3].numpy() == 19
    assert cj.device_of(x) is cj.device_of(host) is device


def test_the_device_is_usable_after_a_failure(device):
    a, out = np.ones(4, np.float32), np.zeros(4, np.float32)
    for _ in range(WARM):
        add.over(4)(a, 2 * a, out)
        assert out.tolist() == [3] * 4
        with pytest.raises(cj.BoundsError):
            add.over(5)(a, a, out)
        assert out.tolist() == [2] * 4
