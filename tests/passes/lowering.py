"""Real kernels, as traced and as lowered."""

import collections
import copy

import numpy as np

from cubejit import passes
from cubejit.backends.sim import Simulator
from cubejit.ir import ops
from cubejit.ir.verifier import verify


def floats(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def lowered(launch, *args, then=()):
    """Runs a launch on the simulator after `lower` and further passes, and gives the program."""
    programs = []

    def transform(program, target):
        passes.lower(program, target)
        for step in then:
            step(program)
        verify(program)
        programs.append(copy.deepcopy(program, {id(code): code for code in vars(ops).values()}))

    with Simulator(passes=transform):
        launch(*args)
    return programs[-1]


def find(program, code):
    return [op for op in program.body.walk() if op.code is code]


def counts(program):
    return collections.Counter(op.code for op in program.body.walk())


def depth(region):
    return 1 + max((depth(inner) for op in region.ops for inner in op.regions), default=0)
