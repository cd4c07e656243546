"""Analyses and transformations of the IR, between the trace and a backend."""

from cubejit.ir import Program
from cubejit.passes.barriers import check_barriers
from cubejit.passes.checks import group_checks, is_cold
from cubejit.passes.exits import remove_exits
from cubejit.passes.intervals import Range
from cubejit.passes.memory import SharedLayout, check_limits, pack_shared, written_buffers
from cubejit.passes.narrowing import narrow
from cubejit.passes.range_folding import fold_ranges
from cubejit.passes.rotation import rotate_loops
from cubejit.passes.scalarizing import scalarize
from cubejit.passes.simplifier import simplify
from cubejit.passes.uniformity import Variation, lane_axis, variation
from cubejit.passes.value_ranges import Ranges, ranges
from cubejit.targets import Target

__all__ = [
    "Range",
    "Ranges",
    "SharedLayout",
    "Variation",
    "check_barriers",
    "check_limits",
    "is_cold",
    "lane_axis",
    "lower",
    "narrow",
    "pack_shared",
    "ranges",
    "scalarize",
    "simplify",
    "variation",
    "written_buffers",
]


def lower(program: Program, target: Target) -> None:
    """Turns a traced program into an optimised, lowered one, in place."""
    rotate_loops(program)
    remove_exits(program)
    simplify(program, hoist=False)
    fold_ranges(program, target)
    simplify(program)
    group_checks(program)
    check_limits(program, target)
