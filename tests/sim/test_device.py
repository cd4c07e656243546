import numpy as np
import pytest

import cubejit as cj
from cubejit import passes
from cubejit.backends.sim import Simulator
from cubejit.ir import ops


def test_a_simulator_has_its_gpus_limits():
    @cj.kernel
    def large():
        cj.shared(200 << 10, cj.u8)[0] = 1

    with cj.device("sim:sm_90"):
        large[1, 1]()
    with cj.device("sim:sm_80"), pytest.raises(cj.LaunchError, match="shared"):
        large[1, 1]()


@pytest.mark.parametrize("name", ["sim:sm_1", "sim:hopper"])
def test_an_unknown_gpu_is_refused(name):
    with pytest.raises(cj.LaunchError, match=r"sm_[89]0"):
        cj.device(name)


@cj.kernel
def divide_and_shift(a, b, out):
    i = cj.ABSOLUTE_POS
    value = a[i]
    for _ in range(2):
        if b[i] != 5:
            value = a[i] // b[i] + (a[i] << b[i])
    out[i] = value


@pytest.mark.parametrize(
    ("total", "partial", "a", "b"),
    [
        (ops.FLOOR_DIV, ops.QUOTIENT, 7, 0),
        (ops.FLOOR_DIV, ops.QUOTIENT, -(2**31), -1),
        (ops.SHL, ops.SHIFT_LEFT, 1, 32),
    ],
)
def test_a_pass_that_breaks_a_precondition_is_caught(total, partial, a, b):
    def lower_carelessly(program, target):
        for op in program.body.walk():
            if op.code is total:
                op.code = partial

    a, b, out = np.array([6, a], np.int32), np.array([2, b], np.int32), np.zeros(2, np.int32)
    with Simulator(passes=passes.lower), np.errstate(all="ignore"):
        divide_and_shift.over(2)(a, b, out)
        np.testing.assert_array_equal(out, a // b + (a << b))
    with Simulator(passes=lower_carelessly):
        divide_and_shift.over(1)(a, b, out)
        with pytest.raises(cj.KernelError, match=r"undefined(.|\n)*out\[i\] = value"):
            divide_and_shift.over(2)(a, b, out)


def test_fallbacks_replace_native_math():
    @cj.kernel
    def sine(x):
        x[0] = cj.sin(x[0])

    x, seen = np.ones(1), set()
    with Simulator(
        passes=lambda program, _: seen.update(op.code for op in program.body.walk()), fallbacks=True
    ):
        sine.over(1)(x)
    assert ops.SIN not in seen
    assert x[0] == pytest.approx(np.sin(1), rel=1e-15)


@pytest.mark.parametrize("bins", [1, 7, 1000])
@pytest.mark.parametrize(
    ("atomic", "update"),
    [("add", lambda a, b: a + b), ("sub", lambda a, b: a - b), ("max", max), ("swap", lambda a, b: b)],
)
def test_atomics_act_as_if_units_took_turns(atomic, update, bins):
    @cj.kernel
    def apply(memory, where, values, found):
        i = cj.ABSOLUTE_POS
        found[i] = getattr(cj.atomic, atomic)(memory, where[i], values[i])

    rng = np.random.default_rng(0)
    where, values = rng.geometric(0.1, 500) % bins, rng.integers(-50, 50, 500)
    memory, found = np.zeros(bins, np.int64), np.zeros(500, np.int64)
    apply.over(500)(memory, where, values, found)
    expected = [0] * bins
    for place, value, old in zip(where, values, found, strict=True):
        assert old == expected[place]
        expected[place] = update(expected[place], value)
    assert memory.tolist() == expected
