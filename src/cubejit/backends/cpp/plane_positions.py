"""Shows our analyses and the hardware's compiler that `UNIT_POS // 32` is uniform in a plane.

Branches on such values then need no votes, and may hold instructions that a plane must reach together.
"""

from cubejit import passes
from cubejit.ir import Builder, Cubes, Op, Program, Region, Value, ops
from cubejit.ir.dtypes import i32, i64
from cubejit.passes.rewriting import number_of, rewrite
from cubejit.targets import Target


def share_plane_positions(program: Program, target: Target) -> None:
    """Where an operation ignores the lane in its operand, gives it the operand of the plane's first lane."""
    assert isinstance(program.grid, Cubes)
    width, plane = program.grid.dim[0], target.plane_dim
    if width % plane or not target.is_native(ops.PLANE_REDUCE, i32) or not _would_gain(program):
        return
    top = Builder(Region(), program.body.ops[-1].line)
    unit = top.apply(ops.CAST, top.value(ops.UNIT_POS, dtype=i64, attr=0), dtype=i32)
    least = top.value(ops.PLANE_REDUCE, unit, dtype=i32, attr="min")
    # The mask changes nothing, and restores what is known about the number.
    least = top.apply(ops.AND, least, top.const((1 << (width - 1).bit_length()) - plane, i32))
    first = top.apply(ops.CAST, least, dtype=i64)
    known, used = passes.ranges(program), False

    def in_first_lane(out: Builder, value: Value) -> Value | None:
        """For a value that is a multiple of the plane's size plus the lane: that multiple."""
        if (op := value.op) is None or known[value].multiple > 1:
            return None
        if op.code is ops.UNIT_POS and op.attr == 0:
            return first
        if op.code is ops.CAST and value.dtype.is_integer and (source := in_first_lane(out, op.args[0])):
            return out.apply(ops.CAST, source, dtype=value.dtype)
        if op.code is ops.ADD and value.dtype.is_integer:
            for term, other in op.args, op.args[::-1]:
                if known[other].multiple % plane == 0 and (source := in_first_lane(out, term)):
                    return out.apply(ops.ADD, source, other)
        return None

    def rule(out: Builder, op: Op) -> None:
        nonlocal used
        place = _operand_without_lane(op, plane, known)
        if place is not None and (uniform := in_first_lane(out, op.args[place])):
            op.args[place], used = uniform, True

    rewrite(program, rule)
    if used:
        program.body.ops[:0] = top.region.ops


def _would_gain(program: Program) -> bool:
    """Whether something that a plane does together is under a condition that may vary."""
    regions = [region for op in program.body.walk() for region in op.regions]
    together = [
        r for r in regions for op in r.ops if op.code.effect == "collective" and op.code is not ops.SYNC_CUBE
    ]
    return bool(together) and not all(
        map(passes.variation(program, {(ops.UNIT_POS, 0): None}).is_converged, together)
    )


def _operand_without_lane(op: Op, plane: int, known: passes.Ranges) -> int | None:
    """The operand, if any, whose lowest bits do not matter to an operation."""
    if len(op.args) != 2 or not op.code.meaning or not op.args[0].dtype.is_integer or op.args[0].lanes > 1:
        return None
    left, right = map(number_of, op.args)
    if right is not None:
        if op.code is ops.QUOTIENT:
            return 0 if right % plane == 0 and known.operands[op][0].least >= 0 else None
        step = {ops.SHIFT_RIGHT: 1 << right % 64, ops.AND: right, ops.LT: right, ops.LE: right + 1}
        return 0 if step.get(op.code, 1) % plane == 0 else None
    if left is not None:
        return 1 if {ops.LE: left, ops.LT: left + 1}.get(op.code, 1) % plane == 0 else None
    return None
