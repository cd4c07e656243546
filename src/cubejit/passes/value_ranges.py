"""The range of every bool and integer in a program without exits, in one walk."""

from functools import reduce

from cubejit.ir import Op, Parameter, Program, Region, Value, ops
from cubejit.passes.facts import Facts, orders_of
from cubejit.passes.induction import assume_invariants
from cubejit.passes.intervals import Range, anything, exactly, lowest_bit, result_range
from cubejit.passes.positions import Positions
from cubejit.passes.rewriting import is_undefined
from cubejit.targets import Target

# Operations that may give a float and take something else.
_MIXED = frozenset({ops.CAST, ops.SELECT})


class Ranges:
    """`ranges[value]` holds for every unit that computes the value, in each lane of a vector."""

    def __init__(self, program: Program, target: Target | None) -> None:
        # The operands' ranges where an operation stands, narrowed by the conditions around it.
        self.operands: dict[Op, list[Range]] = {}
        # For a MIN or MAX, the operand that it is proved to give.
        self.chosen: dict[Op, Value] = {}
        self._plane_dim = target.plane_dim if target else 64
        self._positions = Positions(program.grid)
        self._facts = Facts()
        for param in program.params:
            if isinstance(param, Parameter) and not param.value.dtype.is_float:
                least, greatest = param.bounds or param.value.dtype.limits
                known = Range(least, greatest, lowest_bit(param.multiple))
                self._facts.ranges[param.value] = known.clip(least, greatest)
        self._visit(program.body)

    def __getitem__(self, value: Value) -> Range:
        return self._facts.range_of(value)

    def _visit(self, region: Region) -> None:
        facts = self._facts
        for op in region.ops:
            if op.code.effect == "none" and op.results[0].dtype.is_float and op.code not in _MIXED:
                continue
            operands = self.operands[op] = [facts.range_of(arg) for arg in op.args]
            if op.code is ops.IF:
                self._branch(op)
            elif op.code is ops.LOOP:
                self._loop(op)
            elif op.results and not op.results[0].dtype.is_float:
                facts.ranges[op.results[0]] = self._result(op, operands)

    def _result(self, op: Op, operands: list[Range]) -> Range:
        facts, code = self._facts, op.code
        known = result_range(op, operands)
        if known.least == known.greatest or op.results[0].lanes > 1:
            return known
        if position := self._positions.range_of(op):
            return known.clip(position.least, position.greatest)
        if code in ops.COMPARISONS:
            for truth in True, False:
                orders = orders_of(op.result, truth)
                if orders and all(facts.at_most(*order) for order in orders):
                    return exactly(int(truth))
                if len(orders) == 2 and any(facts.at_most(low, high, -1) for low, high, _ in orders):
                    return exactly(int(not truth))
        elif code is ops.SELECT and op.result.dtype.is_integer and operands[0][:2] == (0, 1):
            return reduce(Range.join, facts.in_each_case(op, self._refined))
        elif code in (ops.MIN, ops.MAX):
            for low, high in op.args, op.args[::-1]:
                if facts.at_most(low, high, 0):
                    self.chosen[op] = low if code is ops.MIN else high
        elif code is ops.SUB and operands[1].least >= 0 and facts.at_most(op.args[1], op.args[0], 0):
            return known.clip(0, operands[0].greatest - operands[1].least)
        elif code is ops.BALLOT:
            return Range(0, (1 << self._plane_dim) - 1)
        return known

    def _refined(self, value: Value) -> Range:
        """A value's range, with what has been learnt since it was computed about its operands."""
        known, op = self[value], value.op
        if op is None or not op.code.meaning:
            return known
        return known.clip(*result_range(op, [self[arg] for arg in op.args])[:2])

    def _branch(self, op: Op) -> None:
        facts = self._facts
        arms = []
        for arm, truth in zip(op.regions, (True, False), strict=True):
            mark = facts.mark()
            if len(arm.ops) > 1 or op.results:
                facts.assume(op.args[0], truth)
            self._visit(arm)
            facts.forget(mark)
            arms.append(zip(arm.ops[-1].args, self.operands[arm.ops[-1]], strict=True))
        for result, *sources in zip(op.results, *arms, strict=True):
            defined = [known for value, known in sources if not is_undefined(value)]
            facts.ranges[result] = reduce(Range.join, defined) if defined else anything(result.dtype)

    def _loop(self, op: Op) -> None:
        facts, body = self._facts, op.regions[0]
        mark = facts.mark()
        assume_invariants(op, facts)
        invariants = {arg: self[arg] for arg in body.args}
        self._visit(body)
        again, *carried = body.ops[-1].args
        facts.assume(again, False)
        results = [self[value] for value in carried[len(op.args) :]]
        facts.forget(mark)
        facts.ranges.update(invariants)
        facts.ranges.update(zip(op.results, results, strict=True))


def ranges(program: Program, target: Target | None = None) -> Ranges:
    return Ranges(program, target)
