"""Small programs that other kernel languages have got wrong, each with its right result."""

import math

import ml_dtypes
import numpy as np
import pytest

import cubejit as cj


@cj.kernel
def evaluate(function, inputs, out):
    i = cj.ABSOLUTE_POS
    out[i] = function(*[x[i] for x in inputs])


@cj.func
def widened(x):
    value = 2
    if x > 0:
        value = 2.75
    return value


@cj.func
def fibonacci_step(a, b):
    a, b = b, a + b
    return 10 * a + b


@cj.func
def first_multiple(start, of):
    for n in range(start, 100):
        if n % of == 0:
            return n
    return -1


@pytest.mark.parametrize(
    ("function", "inputs", "expected"),
    [
        (lambda a, b: a // b, np.int32([[-9, 9], [4, -4]]), np.int32([-3, -3])),
        (lambda a, b: a % b, np.int32([[-9, 9], [4, -4]]), np.int32([3, -3])),
        (lambda a: cj.div_ceil(a, 4), np.int32([[-13]]), np.int32([-3])),
        (lambda a: cj.div_ceil(-13, 4), np.int32([[0]]), np.int32([-3])),
        (lambda a, by: a << by, np.int32([[3] * 5, [32] * 5]), np.int32([0] * 5)),
        (cj.e5m2, np.float32([[math.inf] * 67]), np.full(67, math.inf, ml_dtypes.float8_e5m2)),
        (lambda x: cj.f32(cj.cast(x, cj.e5m2, saturate=True)), np.float32([[math.inf]]), np.float32([57344])),
        (lambda x: cj.clamp(x, -2, 2), np.float32([[math.nan]]), np.float32([math.nan])),
        (cj.tanh, np.float32([[44, 100]]), np.float32([1, 1])),
        (lambda x: -math.inf, np.float32([[0]]), np.float32([-math.inf])),
        (widened, np.int32([[0, 1]]), np.float32([2, 2.75])),
        (fibonacci_step, np.int32([[3], [5]]), np.int32([58])),
        (lambda start: first_multiple(start, 7) + 1, np.int32([[8, 99]]), np.int32([15, 0])),
    ],
    ids=[
        "floor division",
        "remainder",
        "ceiling division",
        "ceiling division on the host",
        "a shift that is too wide",
        "infinity in e5m2",
        "saturated infinity",
        "clamped NaN",
        "large tanh",
        "an infinite constant",
        "a variable that widens",
        "tuple assignment",
        "a return inside a loop",
    ],
)
def test_the_value_is_numpys(device, function, inputs, expected):
    out = np.ones_like(expected)
    evaluate.over(len(out))(function, tuple(map(np.array, inputs)), out)
    np.testing.assert_array_equal(out.astype(np.float64), expected.astype(np.float64))


def test_u64_never_meets_a_signed_type_as_a_float(device):
    large = np.uint64([2**60])
    with pytest.raises(cj.CompileError, match="u64"):
        evaluate.over(1)(lambda a, b, c: a >= b + c, (large, large, np.int64([1])), np.zeros(1, bool))


def test_an_optional_array_is_not_read_when_it_is_missing(device):
    @cj.kernel
    def is_positive(x, out):
        out[0] = x is not None and x[0] > 0

    out = np.zeros(1, bool)
    for x, expected in [(np.ones(1), True), (None, False)] * 2:
        is_positive.over(1)(x, out)
        assert out[0] == expected


def test_a_value_does_not_escape_from_a_branch(device):
    @cj.kernel
    def leak(out):
        if out[0] > 0:
            value = 1
        out[0] = value

    with pytest.raises(cj.CompileError, match="value"):
        leak.over(1)(np.zeros(1))


def test_the_first_lanes_keep_their_own_value_in_a_shuffle_up(device):
    @cj.kernel
    def shift(out):
        out[cj.UNIT_POS] = cj.plane.shuffle_up(cj.UNIT_POS, 2)

    out = np.zeros(32, np.int32)
    shift[1, 32](out)
    assert out.tolist() == [0, 1, *range(30)]
