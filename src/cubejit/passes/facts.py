"""What is known about integers at one place in a program: their ranges, and which are at most which."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from cubejit.ir import Op, Value, ops
from cubejit.passes.intervals import Range, anything
from cubejit.passes.rewriting import arm_values, number_of, producer

# These bound the work for one condition or one proof, which keeps the analysis linear.
MAX_IMPLIED = 32
MAX_STEPS = 3
MAX_BOUNDS = 4

Answer = TypeVar("Answer")


class Order(NamedTuple):
    """`low <= high + slack`, as numbers that do not wrap."""

    low: Value
    high: Value
    slack: int


def orders_of(condition: Value, truth: bool) -> list[Order]:
    """What the outcome of an integer comparison says."""
    op = producer(condition, *ops.COMPARISONS)
    if op is None or not op.args[0].dtype.is_integer:
        return []
    a, b = op.args
    if op.code in (ops.EQ, ops.NE):
        return [Order(a, b, 0), Order(b, a, 0)] if truth == (op.code is ops.EQ) else []
    slack = -(truth == (op.code is ops.LT))
    return [Order(a, b, slack) if truth else Order(b, a, slack)]


def implied(
    condition: Value, truth: bool, range_of: Callable[[Value], Range]
) -> Iterator[tuple[Value, bool]]:
    """A condition's outcome, and the outcomes that follow from it."""
    found = [(condition, truth)]
    for _, (condition, truth) in zip(range(MAX_IMPLIED), found, strict=False):
        yield condition, truth
        if (op := condition.op) is None:
            continue
        if op.code is ops.NOT:
            found.append((op.args[0], not truth))
        elif op.code is (ops.AND if truth else ops.OR):
            found += [(arg, truth) for arg in op.args]
        elif op.code in (ops.AND, ops.OR):
            found += [(a, truth) for a, b in (op.args, op.args[::-1]) if _is_never(range_of(b), truth)]
        elif op.code in (ops.IF, ops.SELECT):
            a, b = arm_values(op, condition) if op.regions else op.args[1:]
            for taken, value, other in (True, a, b), (False, b, a):
                if _is_never(range_of(other), truth) or _is_never(range_of(op.args[0]), not taken):
                    found += [(op.args[0], taken), (value, truth)]


def _is_never(known: Range, truth: bool) -> bool:
    return not known.least <= truth <= known.greatest


class Facts:
    """Assumptions hold until `forget` goes back to an earlier `mark`. They are about scalars only."""

    def __init__(self) -> None:
        self.ranges: dict[Value, Range] = {}
        self.bounds: dict[Value, list[tuple[Value, int]]] = {}  # by `Order.low`
        self.trail: list[tuple[Value, Range | None]] = []  # a range that was narrowed, or None for a bound

    def range_of(self, value: Value) -> Range:
        return self.ranges.get(value) or anything(value.dtype)

    def mark(self) -> int:
        return len(self.trail)

    def forget(self, mark: int) -> None:
        while len(self.trail) > mark:
            value, wider = self.trail.pop()
            if wider is None:
                self.bounds[value].pop()
            else:
                self.ranges[value] = wider

    def assume(self, condition: Value, truth: bool) -> None:
        for part, outcome in implied(condition, truth, self.range_of):
            self.restrict(part, outcome, outcome)
            for order in orders_of(part, outcome):
                self.assume_order(*order)
            if (op := producer(part, ops.EQ if not outcome else ops.NE)) and op.args[0].dtype.is_integer:
                for a, b in op.args, op.args[::-1]:
                    if self.at_most(a, b, 0, steps=0):
                        self.assume_order(a, b, -1)

    def assume_order(self, low: Value, high: Value, slack: int) -> None:
        below, above = self.range_of(low), self.range_of(high)
        self.restrict(low, below.least, above.greatest + slack)
        self.restrict(high, below.least - slack, above.greatest)
        (low, low_by), (high, high_by) = self.split(low), self.split(high)
        if number_of(low) is None and number_of(high) is None:
            self.bounds.setdefault(low, []).append((high, slack + high_by - low_by))
            self.trail.append((low, None))

    def restrict(self, value: Value, least: int, greatest: int) -> None:
        """Narrows the range of a value, and of the one that it is a cast or an offset of."""
        wider = self.range_of(value)
        narrower = wider.clip(least, greatest)
        if narrower == wider:
            return
        self.trail.append((value, wider))
        self.ranges[value] = narrower
        if step := _offset_of(value):
            base, by = step
            moved = Range(narrower.least - by, narrower.greatest - by)
            one_to_one = base.dtype.size <= value.dtype.size
            if (one_to_one and moved.fits(base.dtype)) or self.is_exact(value, base, by):
                self.restrict(base, moved.least, moved.greatest)

    def is_exact(self, value: Value, base: Value, by: int) -> bool:
        least, greatest = value.dtype.limits
        return self.range_of(base).within(least - by, greatest - by)

    def split(self, value: Value) -> tuple[Value, int]:
        """A value as another plus a number, with no wrapping."""
        total = 0
        for _ in range(MAX_STEPS):
            if not (step := _offset_of(value)) or not self.is_exact(value, *step):
                break
            value, total = step[0], total + step[1]
        return value, total

    def at_most(self, low: Value, high: Value, slack: int, steps: int = MAX_STEPS) -> bool:
        """Whether `low <= high + slack` can be proved."""
        if self.range_of(low).greatest <= self.range_of(high).least + slack:
            return True
        (low, low_by), (high, high_by) = self.split(low), self.split(high)
        slack += high_by - low_by
        if low is high:
            return slack >= 0
        if self.range_of(low).greatest <= self.range_of(high).least + slack:
            return True
        if not steps:
            return False
        steps -= 1
        for bound, by in self.bounds.get(low, [])[-MAX_BOUNDS:] + self.own_bounds(low.op):
            if self.at_most(bound, high, slack - by, steps):
                return True
        if (op := producer(high, ops.MIN, ops.MAX)) and (all if op.code is ops.MIN else any)(
            self.at_most(low, arg, slack, steps) for arg in op.args
        ):
            return True
        if op := producer(low, ops.MAX):
            return all(self.at_most(arg, high, slack, steps) for arg in op.args)
        if op := producer(low, ops.SELECT):
            return all(self.in_each_case(op, lambda arm: self.at_most(arm, high, slack, steps)))
        return False

    def in_each_case(self, select: Op, question: Callable[[Value], Answer]) -> list[Answer]:
        """Asks about both alternatives of a SELECT, each under its condition."""
        answers = []
        for truth, arm in (True, select.args[1]), (False, select.args[2]):
            mark = self.mark()
            if arm.lanes == 1:
                self.assume(select.args[0], truth)
            answers.append(question(arm))
            self.forget(mark)
        return answers

    def own_bounds(self, op: Op | None) -> list[tuple[Value, int]]:
        """The operands, with a slack, that an operation's result is at most."""
        if op is None or len(op.args) != 2 or not op.code.meaning:
            return []
        code, (a, b) = op.code, op.args
        first, second = self.range_of(a), self.range_of(b)
        if code is ops.MIN:
            return [(a, 0), (b, 0)]
        if code in (ops.MOD, ops.REMAINDER) and second.least > 0:
            return [(b, -1)]
        if code in (ops.FLOOR_DIV, ops.QUOTIENT, ops.SHR, ops.SHIFT_RIGHT):
            return [(a, 0)] if min(first.least, second.least) >= 0 else []
        if code is ops.AND:
            return [(arg, 0) for arg, known in ((a, first), (b, second)) if known.least >= 0]
        if code is ops.SUB and first.least - second.greatest >= a.dtype.limits[0] and second.least >= 0:
            return [(a, -second.least)]
        return []


def _offset_of(value: Value) -> tuple[Value, int] | None:
    """The integer that a value equals, plus a number, unless it wraps."""
    op = value.op
    if op is None or not value.dtype.is_integer:
        return None
    if op.code is ops.CAST and op.args[0].dtype.is_integer:
        return op.args[0], 0
    if op.code is ops.ADD and (by := number_of(op.args[1])) is not None:
        return op.args[0], by
    return None
