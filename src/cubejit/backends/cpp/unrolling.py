"""Keeps several loads of a loop in flight, which its checks and wrapping counters hide from a C++ compiler.

A guard works out that the next few turns will all happen and pass their checks. They then run without tests,
their loads first. Once the guard fails, the original loop does what is left.
"""

from collections.abc import Callable
from functools import reduce

from cubejit import passes
from cubejit.ir import Buffer, Builder, Op, Program, Region, Value, constant_of, evaluate, ops
from cubejit.ir.dtypes import bool_
from cubejit.passes.coarsen import RARE, checked_in, copy_op, is_index_arithmetic

_TURNS = 4
_BYTES_IN_FLIGHT = 192  # for each unit, in registers
_MOST_TURNS = 16  # of a loop that is unrolled completely
_MOST_OPERATIONS = 600


def unroll_loops(program: Program) -> None:
    written = passes.written_buffers(program)

    def unroll(out: Builder, op: Op) -> bool:
        if pays := _is_simple(op) and (loop := _Loop(op, written)).pays():
            loop.unroll(out)
        return pays

    _replace_loops(program, unroll)


def write_out_short_loops(program: Program) -> None:
    """Replaces each loop of a few, known turns by copies of its body."""

    def write_out(out: Builder, loop: Op) -> bool:
        if not _is_simple(loop) or not (turns := _few_turns(loop)):
            return False
        (body,), values = loop.regions, loop.args
        for _ in range(turns):
            made = dict(zip(body.args, values, strict=False))
            _copy(out, body.ops[:-1], made)
            values = [made.get(value, value) for value in body.ops[-1].args[1:]]
        arms = [Region([Op(ops.YIELD, values[len(body.args) :], [], loop.line)]) for _ in range(2)]
        _become_branch(out, loop, out.const(True, bool_), arms)
        return True

    _replace_loops(program, write_out)


def _replace_loops(program: Program, replace: Callable[[Builder, Op], bool]) -> None:
    """Offers each loop of a lowered program, inner ones first, to a function that may build its stand-in."""
    changed = False
    for region in reversed([program.body, *(region for op in program.body.walk() for region in op.regions)]):
        pending, region.ops = region.ops, []
        for op in pending:
            if op.code is ops.LOOP and replace(Builder(region, op.line), op):
                changed = True
            else:
                region.ops.append(op)
    if changed:
        passes.simplify(program)


def _become_branch(out: Builder, loop: Op, condition: Value, arms: list[Region]) -> None:
    """Appends an IF that has the loop's results, so that their users need no change."""
    loop.code, loop.args, loop.regions = ops.IF, [condition], arms
    out.region.ops.append(loop)


def _is_simple(loop: Op) -> bool:
    """Whether a loop is short and innermost, and nothing in it cooperates or indexes registers."""
    return loop.attr is not RARE and not any(
        count * _TURNS > _MOST_OPERATIONS
        or op.code in (ops.LOOP, ops.FENCE, ops.DECLARE)
        or op.code.effect == "collective"
        or (op.code is ops.ATOMIC and op.attr.order != "relaxed")
        or (op.code in (ops.LOAD, ops.STORE) and op.attr.buffer.space == "local")
        for count, op in enumerate(loop.regions[0].walk())
    )


class _Loop:
    def __init__(self, loop: Op, written: set[Buffer]) -> None:
        self.loop, (self.body,) = loop, loop.regions
        *inner, repeat = self.body.ops
        self.handed = repeat.args
        self.again, self.following = repeat.args[0], repeat.args[1 : 1 + len(loop.args)]
        self.late = self._late_values()
        self.checked = [condition for condition in checked_in(self.body) if condition not in self.late]
        self.early = [op for op in inner if op.results and op.results[0] not in self.late]
        self.loads = [
            op
            for op in inner
            if op.code is ops.LOAD and op.attr.buffer.space == "global" and self.late.isdisjoint(op.args)
        ]
        self.first_loads = [
            op for op in self.loads if op.attr.buffer not in written and not op.attr.buffer.overlaps
        ]
        moved = {*self.early, *self.first_loads}
        loaded = sum(op.result.lanes * max(op.result.dtype.size, 4 // op.result.lanes) for op in self.loads)
        self.turns = min(_TURNS, _BYTES_IN_FLIGHT // loaded) if loaded else 0
        self.rest = [op for op in inner if op not in moved]

    def pays(self) -> bool:
        return self.turns > 1 and self.again not in self.late

    def unroll(self, out: Builder) -> None:
        loop, carried = self.loop, len(self.loop.args)
        few = _few_turns(loop)
        holds = self._guard(out, loop.args, few or self.turns)
        with out.inside(Region()) as fast:
            out.op(ops.YIELD, *(self._run(out, loop.args, few) if few else self._main_loop(out)))
        with out.inside(Region()) as refused:
            unknown = [out.value(ops.UNDEFINED, dtype=v.dtype, lanes=v.lanes) for v in loop.results]
            out.op(ops.YIELD, out.const(True, bool_), *loop.args, *unknown)
        again, *values = _with_results(out.op(ops.IF, holds, regions=[fast, refused]), self.handed)
        with out.inside(Region()) as unfinished:
            rest = out.op(ops.LOOP, *values[:carried], attr=RARE, regions=[self.body])
            out.op(ops.YIELD, *_with_results(rest, loop.results))
        with out.inside(Region()) as finished:
            out.op(ops.YIELD, *values[carried:])
        _become_branch(out, loop, again, [unfinished, finished])

    def _main_loop(self, out: Builder) -> list[Value]:
        with out.inside(Region(args=[Value(arg.dtype, arg.lanes) for arg in self.body.args])) as body:
            handed = self._run(out, body.args, self.turns)
            following = handed[1 : 1 + len(body.args)]
            again = out.apply(ops.AND, handed[0], self._guard(out, following, self.turns))
            out.op(ops.REPEAT, again, *following, *handed)
        return _with_results(out.op(ops.LOOP, *self.loop.args, regions=[body]), handed)

    def _foresee(self, out: Builder, args: list[Value], count: int) -> list[dict[Value, Value]]:
        """The early values of each of the next turns."""
        turns = []
        for _ in range(count):
            turns.append(made := dict(zip(self.body.args, args, strict=True)))
            _copy(out, self.early, made)
            args = [made.get(value, value) for value in self.following]
        return turns

    def _guard(self, out: Builder, args: list[Value], count: int) -> Value:
        turns = self._foresee(out, args, count)
        conditions = [made.get(self.again, self.again) for made in turns[:-1]]
        conditions += [made.get(condition, condition) for made in turns for condition in self.checked]
        return reduce(lambda a, b: out.apply(ops.AND, a, b), conditions, out.const(True, bool_))

    def _run(self, out: Builder, args: list[Value], count: int) -> list[Value]:
        """Turns that the guard has allowed. Gives the operands of the last one's REPEAT."""
        turns = self._foresee(out, args, count)
        for made in turns:
            made.update(dict.fromkeys(self.checked, out.const(True, bool_)))
            _copy(out, self.first_loads, made)
        for made in turns:
            made.update(zip(self.body.args, args, strict=True))
            _copy(out, self.rest, made)
            args = [made.get(value, value) for value in self.following]
        return [made.get(value, value) for value in self.handed]

    def _late_values(self) -> set[Value]:
        """Those that a later turn cannot know before the earlier ones have run."""
        late: set[Value] = set()
        while True:
            known = len(late)
            for op in self.body.ops:
                if not is_index_arithmetic(op) or not late.isdisjoint(op.args):
                    late.update(op.results)
            late.update(
                arg for arg, value in zip(self.body.args, self.following, strict=True) if value in late
            )
            if len(late) == known:
                return late


def _few_turns(loop: Op) -> int | None:
    """The number of turns, if constants decide it and the loop is small enough to unroll completely."""
    (body,), numbers = loop.regions, [constant_of(value) for value in loop.args]
    again, *following = body.ops[-1].args
    for turns in range(1, min(_MOST_TURNS, _MOST_OPERATIONS // sum(1 for _ in body.walk())) + 1):
        known = dict(zip(body.args, numbers, strict=True))
        for op in filter(is_index_arithmetic, body.ops):
            operands = [known.get(arg, constant_of(arg)) for arg in op.args]
            if op.code.meaning and all(operand is not None for operand in operands):
                known[op.result] = evaluate(op.code, operands, op.args[0].dtype, op.result.dtype)
        if known.get(again) is None:
            return None
        if not known[again]:
            return turns
        numbers = [known.get(value) for value in following[: len(numbers)]]
    return None


def _copy(out: Builder, originals: list[Op], made: dict[Value, Value]) -> None:
    for op in originals:
        copy_op(out, op, lambda value: value, made)


def _with_results(op: Op, like: list[Value]) -> list[Value]:
    return [op.add_result(value.dtype, value.lanes) for value in like]
