"""What holds for a loop's arguments in every iteration, found before its body is analysed."""

from functools import reduce

from cubejit.ir import Op, Value, ops
from cubejit.passes.facts import Facts, Order, implied, orders_of
from cubejit.passes.intervals import Range, anything, exactly, result_range
from cubejit.passes.rewriting import arm_values, is_undefined, producer

MAX_DEPTH = 6  # of the expression that gives an argument's next value


def assume_invariants(loop: Op, facts: Facts) -> None:
    """Gives the loop's integer arguments their ranges, and assumes how they compare with other values."""
    body = loop.regions[0]
    again, *carried = body.ops[-1].args
    going_on = implied(again, True, lambda value: _estimate(value, facts, {}))
    guards = [
        Order(_defined(low), _defined(high), slack)
        for outcome in going_on
        for low, high, slack in orders_of(*outcome)
    ]
    counters = [
        (arg, first, _defined(later))
        for arg, first, later in zip(body.args, loop.args, carried, strict=False)
        if arg.dtype.is_integer
    ]
    # So far, only values from outside the loop have ranges.
    invariant = {value for guard in guards for value in guard[:2] if value in facts.ranges}
    for counter in counters:
        facts.ranges[counter[0]] = _invariant_range(*counter, guards, facts)
    for arg, first, later in counters:
        for low, high, slack in guards:
            if low is later and high in invariant and facts.at_most(first, high, slack):
                facts.assume_order(arg, high, slack)
            if high is later and low in invariant and facts.at_most(low, first, slack):
                facts.assume_order(low, arg, slack)
    steps = {arg: step for arg, _, later in counters if (step := _increment(later, arg, facts))}
    _assume_progress(steps, dict(zip(body.args, loop.args, strict=True)), guards, facts)


def _assume_progress(
    steps: dict[Value, Range], firsts: dict[Value, Value], guards: list[Order], facts: Facts
) -> None:
    """A counter that cannot wrap moves one way. If it always moves, it limits how far the others get."""
    repeats = 1 << 64
    for arg, step in steps.items():
        known = facts.ranges[arg]
        least, greatest, _ = known.clip(*_guarded(arg, guards, facts))
        if not Range(least + step.least, greatest + step.greatest).fits(arg.dtype):
            continue
        if step.least >= 0:
            facts.assume_order(firsts[arg], arg, 0)
        elif step.greatest <= 0:
            facts.assume_order(arg, firsts[arg], 0)
        if (pace := max(step.least, -step.greatest)) > 0:
            repeats = min(repeats, (known.greatest - known.least) // pace)
    for arg, step in steps.items():
        least, greatest, _ = facts.range_of(firsts[arg])
        reach = Range(least + repeats * min(step.least, 0), greatest + repeats * max(step.greatest, 0))
        if reach.fits(arg.dtype):
            facts.restrict(arg, reach.least, reach.greatest)


def _increment(value: Value, arg: Value, facts: Facts, depth: int = MAX_DEPTH) -> Range | None:
    """What was added to a scalar argument, modulo its type, to make a value; None if it is no such sum."""
    if value is arg:
        return exactly(0) if arg.lanes == 1 else None
    if (op := value.op) is None or not depth:
        return None
    if op.code is ops.ADD:
        for total, term in op.args, op.args[::-1]:
            if so_far := _increment(total, arg, facts, depth - 1):
                more = _estimate(term, facts, {})
                return Range(so_far.least + more.least, so_far.greatest + more.greatest)
    if op.code in (ops.IF, ops.SELECT):
        arms = arm_values(op, value) if op.regions else op.args[1:]
        steps = [_increment(arm, arg, facts, depth - 1) for arm in arms if not is_undefined(arm)]
        return reduce(Range.join, filter(None, steps)) if steps and all(steps) else None
    return None


def _defined(value: Value) -> Value:
    """What a value is for the units that may read it."""
    while branch := producer(value, ops.IF):
        sources = [source for source in arm_values(branch, value) if not is_undefined(source)]
        if len(sources) != 1:
            break
        value = sources[0]
    return value


def _estimate(value: Value, facts: Facts, seen: dict[Value, Range], depth: int = MAX_DEPTH) -> Range:
    """The range of a value that may be inside the loop, given the ranges in `seen`."""
    if known := seen.get(value) or facts.ranges.get(value):
        return known
    op = value.op
    if op is None or not depth or value.dtype.is_float:
        return anything(value.dtype)
    if op.code is ops.IF:
        arms = [_estimate(v, facts, seen, depth - 1) for v in arm_values(op, value) if not is_undefined(v)]
        known = reduce(Range.join, arms) if arms else anything(value.dtype)
    elif op.code.effect == "none":
        known = result_range(op, [_estimate(arg, facts, seen, depth - 1) for arg in op.args])
    else:
        known = anything(value.dtype)
    seen[value] = known
    return known


def _guarded(value: Value, guards: list[Order], facts: Facts) -> tuple[int, int]:
    """The bounds of a value whenever the loop goes on."""
    least, greatest = value.dtype.limits
    for low, high, slack in guards:
        if low is value:
            greatest = min(greatest, _estimate(high, facts, {}).greatest + slack)
        if high is value:
            least = max(least, _estimate(low, facts, {}).least - slack)
    return least, greatest


def _invariant_range(arg: Value, first: Value, later: Value, guards: list[Order], facts: Facts) -> Range:
    start = facts.range_of(first)
    before, after = _guarded(arg, guards, facts), _guarded(later, guards, facts)

    def step(known: Range) -> Range:
        return start.join(_estimate(later, facts, {arg: known.clip(*before)}).clip(*after))

    # A side that moves jumps to the guard's bound, and then to the type's, until nothing moves.
    known = start
    for least, greatest in after, after, arg.dtype.limits, arg.dtype.limits:
        if (reached := known.join(step(known))) == known:
            break
        known = Range(
            min(least, reached.least) if reached.least < known.least else known.least,
            max(greatest, reached.greatest) if reached.greatest > known.greatest else known.greatest,
            reached.multiple,
        )
        known = known.clip(known.least, known.greatest)
    else:
        known = anything(arg.dtype)
    return step(known)
