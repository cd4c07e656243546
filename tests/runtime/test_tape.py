"""The native replay computes what Python computed while recording."""

import itertools
import operator
import sys

import numpy as np
import pytest

from cubejit.device.tape import Tape, greatest, least
from cubejit.runtime.interpreter import MISSED
from cubejit.runtime.replay import Replays

NUMBERS = [0, 1, -1, 2, 7, -7, 63, 2**31, 2**63 - 1, -(2**63)]


def replays_of(function, *samples):
    """Records `function` on each sample of inputs; its results are appended to the list."""
    replays, results = Replays(16), []

    def keep(result):
        results.append(result)

    for sample in samples:
        tape = Tape()
        result = function(*(tape.input(place, value).integer() for place, value in enumerate(sample)))
        tape.commit()
        tape.call(keep, result)
        replays.add(tape)
    results.clear()
    return replays, results


@pytest.mark.parametrize(
    "function",
    [
        *map(vars(operator).get, ("add", "sub", "mul", "floordiv", "and_", "or_", "lt", "gt", "eq", "ne")),
        least,
        greatest,
    ],
    ids=lambda function: function.__name__,
)
def test_arithmetic_is_pythons_or_gives_up(function):
    replays, results = replays_of(function, (5, 3))
    for a, b in itertools.product(NUMBERS, repeat=2):
        is_defined = (function is not operator.floordiv or b > 0) and -(2**63) <= function(a, b) < 2**63
        assert replays.run(a, b) is (None if is_defined else MISSED)
        assert results == ([function(a, b)] if is_defined else [])
        results.clear()


def test_doubles_round_to_floats():
    replays, results = replays_of(lambda bits: bits.single(), (0,))
    doubles = np.array([0.1, -0.0, 1e-42, 3.4e38, np.inf])
    assert all(replays.run(bits) is None for bits in doubles.view(np.int64).tolist())
    assert results == doubles.astype(np.float32).view(np.uint32).tolist()


def test_each_recorded_path_is_found_and_no_other():
    def function(a, b):
        return a * 100 if a < 0 else int(a) + (b if b > 5 else -b)

    replays, results = replays_of(function, (1, 9), (2, 9), (-1, 0), (3, 0), (2, 0))
    inputs = [(2, 7), (-5, 1), (1, 1), (2, 1), (4, 9), (3, 2), ("a", 1), (2**70, 1)]
    assert [replays.run(*pair) is None for pair in inputs] == [
        True,
        True,
        False,
        True,
        False,
        True,
        False,
        False,
    ]
    assert results == [9, -500, 1, 1]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("committed", [False, True])
def test_only_ordinary_errors_before_the_launch_are_left_to_python(error, committed):
    def check(value):
        if value:
            raise error

    tape, replays, given = Tape(), Replays(16), (1, 2)
    held = tape.call(tuple, tape.input(0, ()))
    if committed:
        tape.commit()
    tape.call(check, held)
    replays.add(tape)
    references = sys.getrefcount(given)
    if committed or error is KeyboardInterrupt:
        with pytest.raises(error):
            replays.run(given)
    else:
        assert replays.run(given) is MISSED
    assert sys.getrefcount(given) == references
