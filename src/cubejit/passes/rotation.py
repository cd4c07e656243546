"""Moves the test of a counted loop from its top to its bottom, with a copy before the loop."""

from cubejit.ir import Builder, Op, Program, Region, Value, ops
from cubejit.passes.rewriting import Replacements

MAX_COPIED = 16


def rotate_loops(program: Program) -> None:
    """Works on the traced form."""
    _visit(program.body)


def _visit(region: Region) -> None:
    pending, region.ops = region.ops, []
    for op in pending:
        for inner in op.regions:
            _visit(inner)
        if op.code is ops.LOOP and (place := _find_test(op)) is not None:
            _rotate(op, place, Builder(region, op.line))
        else:
            region.ops.append(op)


def _is_counting(op: Op) -> bool:
    return op.code.effect == "none" and not any(arg.dtype.is_float for arg in op.args)


def _find_test(loop: Op) -> int | None:
    """Where the loop has `IF c {YIELD} else {EXIT}`, after nothing but a little integer arithmetic."""
    body = loop.regions[0].ops
    place = next((index for index, op in enumerate(body[:MAX_COPIED]) if not _is_counting(op)), None)
    if (
        place is None
        or place == len(body) - 2
        or body[place].code is not ops.IF
        or body[-1].code is not ops.YIELD
    ):
        return None
    stay, leave = (arm.ops for arm in body[place].regions)
    stays = len(stay) == 1 and stay[0].code is ops.YIELD and not stay[0].args
    leaves = leave and leave[-1].attr is loop and all(op.code.effect == "none" for op in leave[:-1])
    return place if stays and leaves else None


def _copy(originals: list[Op], copies: Replacements, out: Builder) -> None:
    for op in originals:
        out.line = op.line
        args = (copies.get(arg, arg) for arg in op.args)
        copies[op.result] = out.value(
            op.code, *args, dtype=op.result.dtype, lanes=op.result.lanes, attr=op.attr
        )


def _rotate(loop: Op, place: int, out: Builder) -> None:
    body = loop.regions[0]
    test = body.ops.pop(place)
    head, (*leaving, leave) = body.ops[:place], test.regions[1].ops

    def copy_test(values: list[Value], out: Builder, stay: Region, target: Op | None) -> Op:
        copies = Replacements(zip(body.args, values, strict=True))
        _copy(head, copies, out)
        arm = Builder(Region(), test.line)
        _copy(leaving, copies, arm)
        arm.op(ops.EXIT if target else ops.YIELD, *(copies.get(v, v) for v in leave.args), attr=target)
        return out.op(ops.IF, copies.get(test.args[0], test.args[0]), regions=[stay, arm.region])

    repeat = body.ops.pop()
    copy_test(repeat.args, Builder(body, test.line), test.regions[0], loop)
    body.ops.append(repeat)

    entered = Builder(Region([loop]), loop.line)
    first = copy_test(loop.args, out, entered.region, None)
    first.results, loop.results = loop.results, []
    for result in first.results:
        result.op = first
        loop.add_result(result.dtype, result.lanes)
    entered.op(ops.YIELD, *loop.results)
