"""Finds the stretches between barriers in which only a cube's first units work, as in a tree reduction."""

from itertools import pairwise

from cubejit.ir import Op, Program, constant_of, ops


def busy_units(program: Program, units: int) -> dict[Op, tuple[int, int]]:
    """For each barrier of a one-dimensional cube: how many units have work before it, and after it."""
    busy = {}
    for region in (program.body, *(inner for op in program.body.walk() for inner in op.regions)):
        stops = [n for n, op in enumerate(region.ops) if op.code is ops.SYNC_CUBE]
        ends = [*stops, len(region.ops) - 1] if region is program.body else stops
        phases = (region.ops[start + 1 : end] for start, end in pairwise(ends))
        counts = [max([1, *(_takers(op, units) for op in phase)]) for phase in phases]
        for n, pair in zip(stops, pairwise([units, *counts, units]), strict=False):
            busy[region.ops[n]] = pair
    return busy


def _takers(op: Op, units: int) -> int:
    """No unit from this one on does anything in an operation."""
    if op.code.effect == "none":
        return 0
    if op.code is not ops.IF or op.results or len(op.regions[1].ops) > 1:
        return units
    if any(inner.code is ops.SYNC_CUBE for inner in op.regions[0].walk()):
        return units
    test = op.args[0].op
    if not test or test.code not in (ops.LT, ops.LE, ops.EQ) or (bound := constant_of(test.args[1])) is None:
        return units
    source = test.args[0].op
    while (
        source
        and source.code is ops.CAST
        and source.result.dtype.is_integer
        and source.result.dtype.bits >= 32
    ):
        source = source.args[0].op
    if not source or source.code is not ops.UNIT_POS or source.attr != 0:
        return units
    return min(units, int(bound) + (test.code is not ops.LT))
