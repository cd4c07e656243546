"""Planes through shared memory, on the simulator, which reports any race or barrier that a unit misses."""

import dataclasses

import numpy as np
import pytest
from complaints import complaint
from conformance import test_planes

import cubejit as cj
from cubejit import passes
from cubejit.backends.sim import Simulator
from cubejit.backends.wgpu.lowering.convergence import converge
from cubejit.ir import ops
from cubejit.ir.verifier import verify


def emulate(program, target):
    passes.lower(program, target)
    passes.scalarize(program)
    converge(program, dataclasses.replace(target, features=frozenset()))
    verify(program)
    assert {op.code for op in program.body.walk() if op.code.effect == "collective"} == {ops.SYNC_CUBE}


@pytest.mark.parametrize(
    ("kernel", "groups"),
    [("in_both_arms", [[2]]), ("in_a_loop", [[0], [1], [2], [3]]), ("after_returns", [[1, 2]])],
)
def test_only_the_lanes_that_get_there_take_part(kernel, groups):
    x, turn = test_planes.samples("int64", 75), np.random.default_rng(1).integers(0, 4, 75)
    found = test_planes.blank(x)
    with Simulator(passes=emulate):
        getattr(test_planes, kernel)[1, 75](x, turn, *found)
    each = [test_planes.expected_of(x, np.isin(turn, group)) for group in groups]
    test_planes.assert_same(found, [sum(parts) for parts in zip(*each, strict=True)])


def test_units_that_only_tag_along_have_no_effects(capsys):
    @cj.kernel
    def uneven(x, out):
        i, total = cj.UNIT_POS, 0
        for k in range(i % 5):
            total += cj.plane.max(x[i % 5 - 1 - k]) // (i % 5)
            if i == 2:
                print(k)
        out[i] = total

    x, found, expected = np.int32([30, 50, 20, 70]), np.zeros(40, np.int32), np.zeros(40, np.int32)
    uneven[1, 40](x, expected)
    with Simulator(passes=emulate):
        uneven[1, 40](x, found)
    np.testing.assert_array_equal(found, expected)
    assert capsys.readouterr().out == "0\n1\n" * 2


def test_the_memory_that_planes_take_is_counted():
    @cj.kernel
    def full(x):
        tile = cj.shared(cj.target().shared_bytes // 4, cj.f32)
        tile[cj.UNIT_POS] = cj.plane.sum(x[0])

    with complaint(cj.LaunchError, "16,640 bytes of shared memory", at="cj.plane.sum"):
        full[1, 64].compile(np.zeros(1, np.float32), target="wgpu")
