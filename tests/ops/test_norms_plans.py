"""Each way of holding a row, forced on small arrays, and the rule that picks one."""

import dataclasses
import random

import numpy as np
import pytest
from norms import check_norm, check_norm_grad, check_softmax, normal

import cubejit as cj
from cubejit.backends.sim.device import Simulator
from cubejit.ops.norms import api, cpu, fitting
from cubejit.ops.norms.held import Held


def force(monkeypatch, path, plan):
    """For the first problem of each call. No call is replayed, since that would skip the plan."""
    rule, pending = path.plan, []
    monkeypatch.setattr(path, "plan", lambda problem: pending.pop() if pending else rule(problem))
    for name in ("softmax", "layer_norm", "layer_norm_grad"):

        def call(*args, name=name, **options):
            pending.append(plan)
            function = getattr(api, name).__wrapped__
            return cj.host_function(writes=() if "grad" in name else "out")(function)(*args, **options)

        monkeypatch.setattr(cj.ops, name, call)


def across(*numbers, **options):
    return Held(*numbers, is_across=True, **options)


@pytest.mark.parametrize(
    ("shape", "axis", "plan"),
    [
        ((37, 72), 1, Held(8, 3, 4, 64)),
        ((3, 1001), 1, Held(1, 8, 128, 256)),
        ((3, 4808), 1, Held(8, 3, 64, 64, cluster=4)),
        ((2, 2501), 1, Held(1, 4, 64, 64)),
        ((700, 3), 1, Held(1, 3, 1, 64, turns=4)),
        ((3, 1001), 1, Held(1, 4, 64, 64, cluster=4, turns=1, is_parked=True)),
        ((2, 250, 24), 1, across(8, 4, 32, 128, cluster=2, spacing=4, is_parked=True)),
        ((300, 24), 0, across(4, 4, 16, 64, spacing=4)),
        ((90, 10, 3), 1, across(1, 10, 1, 64, turns=2)),
        ((2, 300, 3), 1, across(1, 4, 16, 64, spacing=4, turns=1)),
    ],
)
def test_plans_for_gpus(hopper, monkeypatch, shape, axis, plan):
    force(monkeypatch, fitting, plan)
    x = normal(shape, cj.bf16)
    if hopper.name == "cuda":
        check_norm("layer_norm", np.moveaxis(x, axis, -1))
    else:
        check_softmax(x, axis, "C")
        check_norm_grad("layer_norm", np.moveaxis(x, axis, -1))


@pytest.mark.parametrize("plan", [cpu.Solo(4), cpu.Walked(50, False), cpu.Walked(20, True)])
def test_plans_for_cpus(monkeypatch, plan):
    force(monkeypatch, cpu, plan)
    check_norm("layer_norm", normal((3, 5, 45), cj.f32, "odd"), "stepped")


def test_parts_of_many_interleaved_rows():
    with cj.device("sim"):
        check_softmax(normal((4100, 35), cj.bf16), 0)


@pytest.mark.parametrize("is_least", [False, True], ids=["hopper", "webgpu's least limits"])
def test_the_rule_keeps_to_the_limits(monkeypatch, is_least):
    """With units that hold little, small arrays meet every kind of team."""
    for name, number in {"_WORDS": 16, "_ENOUGH": 8, "_MOST": 48}.items():
        monkeypatch.setattr(fitting, name, number)
    with Simulator() as device:
        if is_least:
            limits = {"shared_bytes": 16384, "max_cube_units": 256, "features": frozenset()}
            device.compiler.target = dataclasses.replace(device.target, **limits)
        rng = random.Random(is_least)
        for turn in range(16):
            length, across = (int(2 ** rng.uniform(0, most)) * rng.choice((1, 8)) for most in (12, 6))
            shape = rng.choice(((across, length), (length, across), (2, length, across)))
            if length * across < 200_000:
                x, axis = normal(shape, rng.choice((cj.bf16, cj.f32))), shape.index(length)
                if turn % 4:
                    check_softmax(x, axis, rng.choice((None, None, "odd")))
                else:
                    check_norm_grad("layer_norm", np.moveaxis(x, axis, -1))
