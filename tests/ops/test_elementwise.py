"""`map` and `contiguous` against NumPy: each way of moving items, then types, overlaps and refusals."""

import numpy as np
import pytest
import torch
from strided import laid_out, random_layout, random_shape, seeds

import cubejit as cj
from cubejit.ops.parts import packing

TYPES = (np.uint8, np.float16, np.float32, np.int64)


def axpy(a, x, y):
    return a * x + y


def test_random_copies(device):
    for rng in seeds(device, 3):
        x = random_layout(rng, random_shape(rng, 500, 40_000), rng.choice(TYPES))
        copy = cj.ops.contiguous(x)
        assert copy.flags.c_contiguous
        np.testing.assert_array_equal(copy, x, strict=True)


def test_random_maps(device):
    for rng in seeds(device, 2):
        shape = random_shape(rng, 100, 20_000)
        narrower = tuple(size if rng.random() < 0.7 else 1 for size in shape)[rng.integers(2) :]
        x, y = (random_layout(rng, sizes or (1,), rng.choice(TYPES)) for sizes in (shape, narrower))
        out = random_layout(rng, shape, np.float32)
        assert cj.ops.map(axpy, 0.5, x, y, out=out) is out
        np.testing.assert_array_equal(out, 0.5 * x.astype(float) + y)


@pytest.mark.parametrize(
    ("shape", "order", "dtype"),
    [
        ((264, 136), (1, 0), cj.bf16),
        ((131, 197), (1, 0), cj.f32),
        ((2, 130, 251), (0, 2, 1), cj.f16),
        ((2, 3008, 3), (0, 2, 1), cj.u8),
        ((2, 3, 1504), (0, 2, 1), cj.f16),
        ((3, 49, 128), (0, 2, 1), cj.bool_),
        ((70, 90, 3), (1, 0, 2), cj.f16),
        ((300, 4, 4), (0, 2, 1), cj.i64),
    ],
)
def test_turning_copies(hopper, shape, order, dtype):
    x = (laid_out(shape, int, order) - 50).clip(0).astype(dtype)
    np.testing.assert_array_equal(cj.ops.contiguous(x), x, strict=True)


def test_a_copy_keeps_the_bits_of_nans(hopper):
    bits = (np.arange(64 * 64, dtype=np.uint32) + 0x7F800001).reshape(64, 64)
    assert (cj.ops.contiguous(bits.view(np.float32).T).view(np.uint32) == bits.T).all()


def test_ragged_rows_with_a_turned_operand(device):
    x, y = laid_out((130, 259), np.float16), laid_out((130, 259), np.float32, (1, 0), seed=1)
    whole = np.zeros((130, 261), np.float32)
    cj.ops.map(axpy, 2, x, y, out=whole[:, :259])
    assert (whole[:, :259] == 2 * x + y).all() and not whole[:, 259:].any()
    x, y = laid_out((45, 259), np.float32), y[:45]
    expected = 2 * x + y
    assert (cj.ops.map(axpy, 2, x, y, out=x) == expected).all()


def test_padded_copies_end_in_zeros(hopper):
    shapes = {(2, 3, 300): np.float16, (37, 70): np.float32, (9, 67): np.int8}
    first, second, straight = (hopper.array(laid_out(shape, dtype)) for shape, dtype in shapes.items())
    arrays = [first.mT, second.T, straight]
    with packing.Copies() as copies:
        padded = [copies.copied(x) for x in arrays]
    for x, copy in zip(arrays, padded, strict=True):
        assert (copy.numpy()[..., : x.shape[-1]] == x.numpy()).all() and not copy.numpy()[
            ..., x.shape[-1] :
        ].any()


def test_a_function_sees_only_real_items_and_may_give_several(hopper):
    @cj.func
    def divide(a, b):
        assert b > 0
        return (a // b, a % b == 0) if a else (a, True)

    a, b = laid_out((70, 75), np.int32), laid_out((70, 75), np.int32, (1, 0), seed=1) + 1
    quotient, divides = cj.ops.map(divide, a, b)
    np.testing.assert_array_equal(quotient, a // b, strict=True)
    np.testing.assert_array_equal(divides, a % b == 0, strict=True)


@pytest.mark.parametrize("call", [lambda fn, x: cj.ops.map(fn, x, x), cj.ops.scan])
def test_a_function_keeps_its_bounds_checks(call):
    def look_up(a, b):
        table = cj.local(4, cj.i32)
        table[:] = 1
        return table[a + b]

    with pytest.raises(cj.BoundsError):
        call(look_up, np.int32([2, 2]))


def test_types_follow_the_function():
    x = np.arange(4, dtype=np.int8)
    assert cj.ops.map(lambda x: x + 1, x).dtype == np.int8
    assert cj.ops.map(cj.sqrt, x).dtype == np.float32
    assert cj.ops.map(np.add, x, np.float64(2)).dtype == np.float64
    assert cj.ops.map(lambda x: x / 3, x, out_dtype=np.float16).dtype == np.float16
    assert cj.ops.map(lambda: 7, out=np.empty(3, np.uint8)).tolist() == [7] * 3
    assert isinstance(cj.ops.map(cj.exp, torch.zeros(3)), torch.Tensor)


def test_shapes_and_orders():
    assert cj.ops.map(axpy, 2, np.ones((0, 3), np.float32), np.ones(3, np.float32)).shape == (0, 3)
    assert cj.ops.map(axpy, 2, np.array(3, np.int32), 1)[()] == 7
    x = laid_out((3, 4), np.float32, (1, 0))
    assert cj.ops.map(axpy, 2, x, x[0]).flags.f_contiguous
    assert cj.ops.contiguous(turned := x.T) is turned
    assert cj.ops.contiguous(x[:0], out=np.empty((0, 4), np.float32)).shape == (0, 4)


@pytest.mark.parametrize("view", [lambda x: x, np.transpose, np.flip, lambda x: x[:1]])
def test_out_may_overlap_an_input(hopper, view):
    x = laid_out((80, 80), np.float32)
    expected = 2 * view(x) + x
    cj.ops.map(axpy, 2, view(x), x, out=x)
    np.testing.assert_array_equal(x, expected)
    cj.ops.contiguous(x.T, out=x)
    np.testing.assert_array_equal(x, expected.T)


def test_each_call_has_its_own_numbers(device):
    x = device.array(np.arange(3, dtype=np.float32))
    for k in range(5):
        assert cj.ops.map(axpy, k + 0.5, x, k).numpy().tolist() == [k, 2 * k + 0.5, 3 * k + 1]


X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: cj.ops.map(np.add, X, X.T), ValueError, "could not be broadcast"),
        (lambda: cj.ops.map(np.add, X, X, out=X[0].copy()), ValueError, "out has the shape"),
        (lambda: cj.ops.map(np.add, X, [1, 2, 3]), TypeError, "operand 1 is a list"),
        (lambda: cj.ops.map(X, X), TypeError, "not a function"),
        (lambda: cj.ops.map(cj.exp, X, out_dtype=np.int32), TypeError, "cannot be stored as i32"),
        (lambda: cj.ops.map(lambda x: (x, x), X, out=X.copy()), TypeError, "2 results"),
        (lambda: cj.ops.map(lambda x: None, X), cj.CompileError, "must give a number"),
        (lambda: cj.ops.contiguous(X, out=X.astype(int)), TypeError, "out holds i64"),
    ],
)
def test_refusals(call, error, text):
    with pytest.raises(error, match=text):
        call()
