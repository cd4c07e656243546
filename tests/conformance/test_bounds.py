"""Stray accesses are dropped and reported; the quiet forms only drop them."""

import numpy as np
import pytest
from complaints import complaint

import cubejit as cj


@cj.kernel
def stray(x, out, form, i, j):
    match form:
        case 0:
            out[0] = x[i, j]
        case 1:
            x[i, j] = -1
        case 2:
            out[0] = x[i][j]
        case 3:
            out[0] = x[:, j][i]
        case 4:
            x[1:3, ::2][i, j] = -1
        case 5:
            out[0] = x.T.flat[i]
        case 6:
            out[0] = x[i, -9]
        case 7:
            out[0] = cj.atomic.add(x, (i, j), 5)
        case 8:
            x[i] = -1
        case 9:
            private = cj.local(4, cj.i32)
            private[:] = 3
            out[0] = private[i]
        case 10:
            out[0] = cj.vectorized(x, 4)[i, j][1]
    out[1] = 1


STRAYS = [
    (0, 4, 0, "(4, 0)", "`x` with shape (4, 8)", "= x[i, j]"),
    (0, 0, 8, "(0, 8)", "`x` with shape (4, 8)", "= x[i, j]"),
    (0, -1, 0, "(-1, 0)", "`x` with shape (4, 8)", "= x[i, j]"),
    (0, 2**32 + 1, 0, "(4294967297, 0)", "`x` with shape (4, 8)", "= x[i, j]"),
    (1, 1, -1, "(1, -1)", "`x` with shape (4, 8)", "x[i, j] = -1"),
    (1, -(2**63), 0, f"({-(2**63)}, 0)", "`x` with shape (4, 8)", "x[i, j] = -1"),
    (2, 4, 0, "4", "`x` with shape (4, 8)", "x[i][j]"),
    (2, 0, 8, "8", "a view of `x` with shape (8,)", "x[i][j]"),
    (3, 0, 8, "(:, 8)", "`x` with shape (4, 8)", "x[:, j]"),
    (4, 2, 0, "(2, 0)", "a view of `x` with shape (2, 4)", "x[1:3, ::2]"),
    (5, 32, 0, "32", "a view of `x` with shape (32,)", "x.T.flat"),
    (6, 1, 0, "(1, -9)", "`x` with shape (4, 8)", "x[i, -9]"),
    (7, 3, 8, "(3, 8)", "`x` with shape (4, 8)", "atomic.add"),
    (8, 4, 0, "4", "`x` with shape (4, 8)", "x[i] = -1"),
    (9, 4, 0, "4", "a local array with shape (4,)", "private[i]"),
    (10, 0, 2, "(0, 2)", "a view of `x` with shape (4, 2)", "cj.vectorized"),
]


def test_a_stray_access_does_nothing_and_is_reported(device):
    for form, i, j, index, array, line in STRAYS:
        around, out = np.full((12, 8), 9, np.int32), np.zeros(2, np.int32)
        with complaint(cj.BoundsError, f"Index {index} is out of bounds for {array}.", at=line):
            stray.over(1)(around[4:8], out, form, i, j)
        assert (around == 9).all()
        assert out.tolist() == [0, 1], "the read gives 0 and the unit goes on"
    stray.over(1)(around[4:8], out, 0, 3, 7)
    assert out.tolist() == [9, 1], "the device stays usable"


def test_the_other_units_finish(device):
    @cj.kernel
    def shift(x, out):
        tile = cj.shared(64, cj.i32)
        tile[cj.UNIT_POS] = x[cj.ABSOLUTE_POS]
        cj.sync_cube()
        out[cj.ABSOLUTE_POS] = tile[cj.UNIT_POS + 1]

    x, out = np.arange(128, dtype=np.int32), np.full(128, -1, np.int32)
    with pytest.raises(IndexError, match=r"Index 64 is out of bounds for a shared array with shape \(64,\)"):
        shift[2, 64](x, out)
    np.testing.assert_array_equal(out, np.where(x % 64 == 63, 0, x + 1))


@pytest.mark.parametrize("checked", [True, False])
def test_quiet_forms(device, checked):
    @cj.kernel(checked=checked)
    def pad(x, empty, out, copy):
        i, j = cj.position()
        place = i - 2, j - 2
        out[0, i, j] = x.read_checked(place)
        out[1, i, j] = x.read_masked(place, -np.inf)
        out[2, i, j] = x.unchecked.is_in_bounds(place)
        out[3, i, j] = empty.read_masked(j, 5)
        copy.write_checked(place, i * 10 + j)

    x, out = np.arange(1, 7, dtype=np.float32).reshape(2, 3), np.ones((4, 6, 7), np.float32)
    around = np.zeros((6, 7), np.int32)
    pad.over((6, 7))(x, np.zeros(0, np.float32), out, around[2:4, 2:5])
    inside = np.pad(x, 2) > 0
    expected = [np.pad(x, 2), np.pad(x, 2, constant_values=-np.inf), inside, np.full((6, 7), 5)]
    np.testing.assert_array_equal(out, expected)
    np.testing.assert_array_equal(around, np.add.outer(np.arange(6) * 10, np.arange(7)) * inside)


def gather(x, places, out):
    out[cj.ABSOLUTE_POS] = x[places[cj.ABSOLUTE_POS]]


def gather_unchecked(x, places, out):
    i = cj.ABSOLUTE_POS
    out.unchecked[i] = x.unchecked[1:][places.unchecked.flat[i] - 1]


def gather_guarded(x, places, out):
    for i in range(min(len(out), len(places))):
        if 0 <= places[i] < len(x):
            out[i] = x[places[i]]


@pytest.mark.parametrize(
    ("function", "checked", "checks"),
    [
        (gather, True, True),
        (gather, False, False),
        (gather_unchecked, True, False),
        (gather_guarded, True, False),
    ],
)
def test_checks_are_dropped_on_request_or_by_proof(device, function, checked, checks):
    x, places, out = np.arange(8.0), np.array([5]), np.zeros(1)
    launch = cj.kernel(checked=checked)(function)[1, 1]
    launch(x, places, out)
    assert out[0] == 5
    assert ("out of bounds" in launch.compile(x, places, out, target="cpu").ir) == checks


def test_a_function_can_keep_its_checks_in_an_unchecked_kernel(device):
    @cj.kernel(checked=False)
    def look_up(x, places, out):
        out[places[1]] = cj.checked(lambda place: x[place])(places[0])

    arguments = np.arange(8.0), np.array([8, 0]), np.zeros(1)
    assert "`out`" not in look_up[1, 1].compile(*arguments, target="cpu").ir
    with complaint(cj.BoundsError, "Index 8 is out", at="x[place]"):
        look_up[1, 1](*arguments)
        device.sync()


def test_the_simulator_checks_unchecked_accesses():
    with cj.device("sim"), complaint(cj.BoundsError, "Index 8 is out", at="x.unchecked"):
        cj.kernel(gather_unchecked)[1, 1](np.arange(8.0), np.array([9]), np.zeros(1))


def test_a_zero_step_is_reported(device):
    @cj.kernel
    def count(x, step):
        x[0] = len(x[::step])

    with complaint(cj.KernelError, "The step of a slice must not be zero.", at="x[::step]"):
        count[1, 1](np.zeros(4), 0)
