"""Loops for Mesa's software driver, which gets two things wrong.

It ends all of a unit's loops once they have had 65,535 turns together. And where units leave a loop at
different turns, version 22 keeps only the loop's arguments for those that left first.
"""

from cubejit.backends.wgpu.lowering.expressions import OPAQUE, Emitter, Expr
from cubejit.errors import KernelError
from cubejit.ir import Message, Op, Program, ops
from cubejit.ir.dtypes import bool_, u32

_CUT_SHORT = Message(
    (
        "This adapter's driver ends a unit's loops after 65,535 turns in all, and it ended this one early, "
        "so the results are wrong. Spread the work over more units, or use another device.",
    ),
    KernelError,
)


def guard_loops(program: Program) -> None:
    """Gives each loop a last, empty turn, whose arguments are the results. Without that turn it was cut."""
    for region in reversed([program.body, *(region for op in program.body.walk() for region in op.regions)]):
        pending, region.ops = region.ops, []
        for op in pending:
            if op.code is ops.LOOP:
                _guard(Emitter(region, op.line), op)
            else:
                region.ops.append(op)


def _guard(out: Emitter, loop: Op) -> None:
    (body,), count = loop.regions, len(loop.args)
    *work, repeat = body.ops

    def turn(goes: Expr, *carried: Expr) -> list[Expr]:
        made = {arg: new.value for arg, new in zip(body.args, carried, strict=False)}
        for op in body.walk():
            op.args = [made.get(arg, arg) for arg in op.args]

        def real() -> list[Expr]:
            out.region.ops += work
            return out.wrap(repeat.args)

        following = out.branch(goes, real, lambda: [goes, *carried])
        return [goes, *following, goes.cast(u32).apply(OPAQUE), *carried[count:]]

    initial = [out.number(True, bool_), *out.wrap(loop.args), *out.zeros(loop.results)]
    was_cut, *_ = out.loop(initial, turn)
    guarded = out.region.ops[-1]
    guarded.results[1:] = loop.results  # so that their users need no change
    for result in loop.results:
        result.op = guarded
    out.op(ops.CHECK, was_cut.eq(0).value, attr=_CUT_SHORT)
