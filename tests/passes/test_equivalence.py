"""The passes keep what a program does: the simulator runs it before and after."""

import numpy as np
import pytest
from passes.random_ir import COLUMNS, UNITS, RandomProgram

from cubejit import passes
from cubejit.backends.sim import Simulator
from cubejit.errors import BoundsError
from cubejit.ir.verifier import verify
from cubejit.passes import exits


def lower_and_narrow(program, target):
    verify(program)
    passes.lower(program, target)
    verify(program)
    passes.narrow(program)
    verify(program)


def outcomes(seed, transform):
    case, device = RandomProgram(seed), Simulator(passes=transform)
    executable = device.load(device.compiler.generate(case.program), b"")
    for _ in range(3):
        (data, numbers), out, strayed = case.arguments(), np.zeros(UNITS * COLUMNS, np.int64), False
        try:
            executable.launch((1, 1, 1), [data.ctypes.data, out.ctypes.data, *numbers], 0)
        except BoundsError:
            strayed = True
        yield strayed, out.tolist()


def differing(seeds, transform):
    return [seed for seed in seeds if list(outcomes(seed, transform)) != list(outcomes(seed, None))]


def test_random_programs():
    assert not differing(range(150), lower_and_narrow)


@pytest.mark.parametrize("depth", [0, 2])
def test_flat_flags(depth, monkeypatch):
    monkeypatch.setattr(exits, "MAX_ADDED_DEPTH", depth)
    assert not differing(range(1000, 1040), lower_and_narrow)


def test_narrowing_any_subset():
    def narrow_some(program, target):
        passes.lower(program, target)
        rng = np.random.default_rng(0)
        passes.narrow(program, where=lambda value: rng.random() < 0.6)
        verify(program)

    assert not differing(range(2000, 2060), narrow_some)
