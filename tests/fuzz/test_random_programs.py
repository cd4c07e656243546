import pytest
from fuzz import trials
from math_cases import flushes

import cubejit as cj
from cubejit.backends.sim import Simulator
from cubejit.ir import ops


def assert_agree(seeds, devices):
    for seed in seeds:
        program, wanted = trials.generate(seed)
        if fault := trials.find_fault(program, wanted, devices):
            pytest.fail(trials.describe(program, fault))


def test_the_trace_and_the_passes_agree_with_plain_python():
    assert_agree(range(40), trials.simulators())


def test_each_device_agrees_with_plain_python(device):
    if flushes(cj.f32):
        pytest.skip("the programs meet subnormal numbers, which this adapter flushes")
    assert_agree(range(40, 48), {"sim": cj.device("sim"), device.name: device})


def test_a_faulty_pass_is_found_and_shrunk():
    def subtract_backwards(program, target):
        for op in program.body.walk():
            if op.code is ops.SUB:
                op.args.reverse()

    devices = {"sim": cj.device("sim"), "faulty": Simulator(passes=subtract_backwards)}
    cases = sorted(map(trials.generate, range(60)), key=lambda case: len(case[0].source()))
    program, fault = next((case[0], fault) for case in cases if (fault := trials.find_fault(*case, devices)))
    size = len(list(program.tree.walk()))

    assert trials.shrunk(program, fault, devices).kind == fault.kind
    assert len(list(program.tree.walk())) < size
    assert trials.find_fault(program, trials.expected(program), trials.simulators()) is None
