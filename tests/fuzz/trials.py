"""Runs a random program in each way there is, and compares the results with plain Python's."""

import dataclasses
import itertools
import linecache
import math
import re
import traceback
from typing import NamedTuple

import numpy as np
from fuzz import plain
from fuzz.programs import Program
from fuzz.syntax import shrink

import cubejit as cj
from cubejit.backends.cpp import prepare
from cubejit.backends.sim import Simulator
from cubejit.ir.verifier import verify


def _all_passes(program, target):
    """A GPU's, which include the CPU's. With no processors to fill, even small grids are coarsened."""
    verify(program)
    prepare(program, dataclasses.replace(target, processors=0), max_counts=(1 << 20,) * 3)
    verify(program)


def simulators():
    """By name: the one that runs the trace as it is, and one that runs the passes and the fallbacks."""
    return {"sim": cj.device("sim"), "passes": Simulator(passes=_all_passes, fallbacks=True)}


class Outcome(NamedTuple):
    arguments: list
    strayed: bool


class Fault(NamedTuple):
    where: str  # the name of the first device that disagrees
    kind: str  # the same for faults that look alike
    detail: str


def expected(program):
    """What plain Python gives. It has no planes, so there the simulator of the trace is the judge."""
    arguments = program.arguments()
    strayed = plain.run(program.source(plain=True), arguments, program.units)
    return None if program.uses_planes else Outcome(arguments, strayed)


def generate(seed):
    """The seed's first program whose result is specified, and that result."""
    for attempt in itertools.count():
        program = Program(seed, attempt)
        try:
            return program, expected(program)
        except plain.Unspecified:
            continue


def find_fault(program, wanted, devices):
    source, file = program.source(), f"<random program {program.seed}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    names = {"cj": cj, "math": math, "__name__": __name__}
    exec(compile(source, file, "exec"), names)
    for where, device in devices.items():
        try:
            found = _launch(program, names["kernel"], device)
        except Exception as error:
            kind = re.sub(r"\d+", "N", f"{type(error).__name__}: {error}".splitlines()[0])[:100]
            return Fault(where, kind, "".join(traceback.format_exception(error, limit=-4)))
        wanted = wanted or found
        if fault := _compare(where, found, wanted):
            return fault
    return None


def _launch(program, kernel, device):
    arguments = program.arguments()
    try:
        with device:
            program.launcher(kernel)(*arguments)
    except cj.BoundsError:
        return Outcome(arguments, strayed=True)
    return Outcome(arguments, strayed=False)


def _compare(where, found, wanted):
    if found.strayed != wanted.strayed:
        return Fault(where, "a false BoundsError" if found.strayed else "a missing BoundsError", "")
    arrays = [pair for pair in zip(found.arguments, wanted.arguments, strict=True) if np.ndim(pair[0])]
    for place, (got, right) in enumerate(arrays):
        bits = f"u{got.itemsize}"
        differs = (got.view(bits) != right.view(bits)) & ~((got != got) & (right != right))
        if differs.any():
            row, column = np.argwhere(differs)[0]
            rows = "".join(f"\n  {array.dtype}: {array[row].tolist()}" for _, array in arrays[:-1:2])
            wrong = (
                f"argument {place} has {got[row, column]!r} at [{row}, {column}], not {right[row, column]!r}"
            )
            return Fault(where, "a wrong value", f"{wrong}. That unit's rows of x:{rows}")
    return None


def shrunk(program, fault, devices):
    """Makes a program as small as it can be with the same kind of fault, and gives that fault."""
    faults, judge = [fault], {"sim": cj.device("sim")} if program.uses_planes else {}

    def still_fails():
        try:
            wanted = expected(program)
        except Exception:  # the cut left something that is not a program
            return False
        found = find_fault(program, wanted, judge | {fault.where: devices[fault.where]})
        if found and found.kind == fault.kind:
            faults.append(found)
        return faults[-1] is found

    while shrink(program.tree, still_fails):
        pass
    return faults[-1]


def describe(program, fault):
    grid = f"cubes of {program.cube_dim}" if program.cube_dim else f"over {program.shape}"
    title = f"Seed {program.seed} on {fault.where}, {grid}, n = {program.units}: {fault.kind}"
    return f"{title}\n{fault.detail}\n{program.source()}"
