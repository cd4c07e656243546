"""The passes keep what a program does: the simulator runs it before and after."""

import numpy as np
import pytest
from passes.random_ir import COLUMNS, UNITS, RandomProgram, wrapped

from cubejit import passes
from cubejit.backends.sim import Simulator
from cubejit.errors import BoundsError, KernelError
from cubejit.ir import Message, ops
from cubejit.ir.dtypes import i64
from cubejit.ir.verifier import verify
from cubejit.passes import exits
from cubejit.passes.rewriting import rewrite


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
    assert not differing(range(120), lower_and_narrow)


@pytest.mark.parametrize("depth", [0, 2])
def test_flat_flags(depth, monkeypatch):
    monkeypatch.setattr(exits, "MAX_ADDED_DEPTH", depth)
    assert not differing(range(1000, 1025), lower_and_narrow)


def test_narrowing_any_subset():
    def narrow_some(program, target):
        passes.lower(program, target)
        rng = np.random.default_rng(0)
        passes.narrow(program, where=lambda value: rng.random() < 0.6)
        verify(program)

    assert not differing(range(2000, 2040), narrow_some)


def claim_strides(program, target):
    """Before each store, checks across the plane every stride that is claimed for what it is made of."""
    lower_and_narrow(program, target)
    lanes = passes.variation(program, {(ops.UNIT_POS, 0): tuple(range(UNITS))})

    def ingredients(value, depth=6):
        yield value
        if depth and value.op and value.op.code in (ops.ADD, ops.CAST):
            for arg in value.op.args:
                yield from ingredients(arg, depth - 1)

    def claim(out, op):
        for value in ingredients(op.args[2]) if op.code is ops.STORE else ():
            if value.dtype.is_integer and (stride := lanes.stride(value)) is not None:
                unit = out.apply(ops.CAST, out.value(ops.UNIT_POS, dtype=i64, attr=0), dtype=value.dtype)
                offset = out.apply(ops.MUL, unit, out.const(wrapped(stride, value.dtype), value.dtype))
                base = out.apply(ops.CAST, out.apply(ops.SUB, value, offset), dtype=i64)
                least = out.value(ops.PLANE_REDUCE, base, dtype=i64, attr="min")
                out.op(ops.CHECK, out.apply(ops.EQ, base, least), attr=Message(("varies",), KernelError))

    rewrite(program, claim)


def test_claimed_strides_hold():
    assert not differing(range(3000, 3050), claim_strides)
