"""What holds for a loop's arguments in every iteration, found before its body is analysed."""

from functools import reduce

from cubejit.ir import Op, Value, ops
from cubejit.passes.facts import Facts, Order, implied, orders_of
from cubejit.passes.intervals import Range, anything, result_range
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
        if arg.lanes == 1 and (add := producer(later, ops.ADD)) and add.args[0] is arg:
            known = facts.ranges[arg].clip(*_guarded(arg, guards, facts))
            by = _estimate(add.args[1], facts, {})
            if Range(known.least + by.least, known.greatest + by.greatest).fits(arg.dtype):
                if by.least >= 0:
                    facts.assume_order(first, arg, 0)
                if by.greatest <= 0:
                    facts.assume_order(arg, first, 0)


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
