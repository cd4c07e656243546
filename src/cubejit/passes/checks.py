"""Takes failed checks off the hot path: one branch for several, with what only they need inside it."""

from cubejit.ir import Builder, Op, Program, Region, Value, ops
from cubejit.passes.rewriting import runs_anywhere

# The values that a check shows stay in registers until its branch.
MAX_GROUP = 16

# These may hang, or make reports of their own.
_ENDS_GROUP = frozenset({ops.SYNC_CUBE, ops.PRINT, ops.ATOMIC, ops.INSTRUCTION})


def is_cold(region: Region) -> bool:
    """Whether a region does nothing but report failed checks."""
    return (
        len(region.ops) > 1
        and region.ops[-2].code is ops.CHECK
        and all(op.code is ops.CHECK or op.code.effect == "none" for op in region.ops[:-1])
    )


def group_checks(program: Program) -> None:
    _group(program.body)
    sink_cold_operations(program)


def _unbranched(op: Op) -> list[Op]:
    """An IF that only reports, as `assert` with a message makes, as checks that can join a group."""
    if op.code is not ops.IF or op.results:
        return [op]
    for arm, other in op.regions, op.regions[::-1]:
        if len(other.ops) == 1 and is_cold(arm) and all(map(runs_anywhere, arm.ops)):
            out = Builder(Region(), op.line)
            skipped = op.args[0] if arm is op.regions[1] else out.apply(ops.NOT, op.args[0])
            for inner in arm.ops[:-1]:
                if inner.code is ops.CHECK:
                    inner.args[0] = out.apply(ops.OR, skipped, inner.args[0])
                out.region.ops.append(inner)
            return out.region.ops
    return [op]


def _group(region: Region) -> None:
    pending, region.ops = [part for op in region.ops for part in _unbranched(op)], []
    out = Builder(region, pending[0].line)
    group: list[Op] = []
    all_ok: Value | None = None
    for op in pending:
        if all_ok and (op.code.effect == "control" or op.code in _ENDS_GROUP or len(group) == MAX_GROUP):
            arms = [Region([*checks, Op(ops.YIELD, [], [], out.line)]) for checks in (group, [])]
            out.op(ops.IF, out.apply(ops.NOT, all_ok), regions=arms)
            group, all_ok = [], None
        if op.code is ops.CHECK:
            out.line = op.line
            all_ok = out.apply(ops.AND, all_ok, op.args[0]) if all_ok else op.args[0]
            group.append(op)
        else:
            region.ops.append(op)
            for inner in op.regions:
                _group(inner)


def sink_cold_operations(program: Program) -> None:
    """Moves pure operations into the one cold region that uses them."""
    user: dict[Value, Region | None] = {}  # None if it is used on the hot path, or by several regions
    sunk: dict[Region, list[Op]] = {}

    def visit(region: Region, cold: Region | None) -> None:
        staying = []
        for op in reversed(region.ops):
            home = cold
            if not cold and op.args and op.code.effect == "none" and (home := user.get(op.results[0])):
                sunk.setdefault(home, []).append(op)
            else:
                staying.append(op)
            for inner in op.regions:
                visit(inner, inner if is_cold(inner) else None)
            for arg in op.args:
                user[arg] = home if user.get(arg, home) is home else None
        region.ops = staying[::-1]

    visit(program.body, None)
    for region, moved in sunk.items():
        region.ops[:0] = reversed(moved)
