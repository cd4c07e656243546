"""How the values of a lowered program differ between the units that run as the lanes of one group."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

from cubejit.ir import Op, Opcode, Over, Program, Region, Value, dtypes, ops
from cubejit.passes.rewriting import is_undefined, merges, number_of, wrap
from cubejit.passes.value_ranges import Ranges, ranges

# What each lane adds to lane 0's value: () if nothing, None if that is not known at compile time.
Offsets = tuple[int, ...] | None
PositionOffsets = Mapping[tuple[Opcode, int], Offsets]

_ALWAYS_UNIFORM = frozenset({ops.BALLOT, ops.PLANE_REDUCE})


class Variation:
    """Its answers are about the lanes that are active where a value is computed."""

    def __init__(self, program: Program, positions: PositionOffsets) -> None:
        self._program = program
        self._positions = positions
        self._offsets: dict[Value, Offsets] = {}
        # One walk takes each loop's arguments to stay as they start. What varies after all then spreads.
        self._followers: dict[Value, list[Value]] = defaultdict(list)
        self._found_varying: list[Value] = []
        self._visit(program.body)
        while self._found_varying:
            value = self._found_varying.pop()
            self._offsets[value] = None
            self._found_varying += self._followers.pop(value, ())

    def offsets(self, value: Value) -> Offsets:
        """Lane k holds `base + offsets[k]`, wrapped; the same operations on bases give the base."""
        return self._offsets.get(value, ())

    def is_uniform(self, value: Value) -> bool:
        return self.offsets(value) == ()

    def stride(self, value: Value) -> int | None:
        """The step from each lane to the next, if there is just one."""
        offsets = self.offsets(value)
        if not offsets:
            return None if offsets is None else 0
        return offsets[1] if all(by == lane * offsets[1] for lane, by in enumerate(offsets)) else None

    def is_converged(self, region: Region) -> bool:
        """Whether all lanes of the group run a region together."""
        return region in self._converged

    @cached_property
    def _converged(self) -> set[Region]:
        regions = [self._program.body]
        for region in regions:
            for op in region.ops:
                if op.regions and self.is_uniform(_condition(op)):
                    regions += op.regions
        return set(regions)

    @cached_property
    def _ranges(self) -> Ranges:
        return ranges(self._program)

    def _define(self, value: Value, offsets: Offsets, sources: list[Value]) -> None:
        self._offsets[value] = offsets
        if offsets is not None:
            for source in sources:
                self._followers[source].append(value)

    def _visit(self, region: Region) -> None:
        for op in region.ops:
            if op.regions:
                self._control(op)
            elif op.code not in _ALWAYS_UNIFORM:
                for result in op.results:
                    self._define(result, self._result(op), op.args)

    def _control(self, op: Op) -> None:
        for arg, first in zip(op.regions[0].args, op.args, strict=False):
            self._define(arg, self.offsets(first), [first])
        for region in op.regions:
            self._visit(region)
        for value, sources in merges(op):
            defined = list({source: None for source in sources if not is_undefined(source)})
            if value.op is None:
                self._define(value, self.offsets(value), defined)
                if any(self.offsets(source) != self.offsets(value) for source in defined):
                    self._found_varying.append(value)
            elif op.code is ops.IF and len(defined) == 1:
                self._define(value, self.offsets(defined[0]), defined)
            elif defined:
                self._define(value, self._chosen(_condition(op), defined), [_condition(op), *defined])

    def _chosen(self, condition: Value, choices: list[Value]) -> Offsets:
        kinds = {self.offsets(choice) for choice in choices}
        return kinds.pop() if len(kinds) == 1 and self.is_uniform(condition) else None

    def _result(self, op: Op) -> Offsets:
        code = op.code
        if code.effect != "none" and (code is not ops.LOAD or op.attr.buffer.space == "local"):
            return None
        if not op.args:
            offsets = self._positions.get((code, op.attr), ()) if code is not ops.CONST else ()
            return offsets if offsets is None or any(offsets) else ()
        operands = [self.offsets(arg) for arg in op.args]
        if None in operands:
            return None
        if not any(operands):
            return ()
        if code is ops.SELECT:
            return self._chosen(op.args[0], op.args[1:])
        if (weights := self._weights(op)) is None:
            return None
        terms = [
            [weight * by for by in lanes] for weight, lanes in zip(weights, operands, strict=False) if lanes
        ]
        signed = dtypes.SIGNED[op.result.dtype.size]
        offsets = tuple(wrap(sum(lane), signed) for lane in zip(*terms, strict=True))
        return offsets if any(offsets) else ()

    def _weights(self, op: Op) -> tuple[int, ...] | None:
        """The factors of an operation's first operands, if it is a linear function of them."""
        code = op.code
        if not op.result.dtype.is_integer:
            return None
        if code in (ops.MUL, ops.SHIFT_LEFT) and (number := number_of(op.args[1])) is not None:
            return (number if code is ops.MUL else 1 << number % op.result.dtype.bits,)
        if code is ops.CAST and op.result.dtype.size > (source := op.args[0]).dtype.size:
            # The base is no active lane's value, so it may wrap where none of theirs does.
            offsets, (least, greatest) = self.offsets(source) or (0,), source.dtype.limits
            if not self._ranges.operands[op][0].within(least + max(offsets), greatest + min(offsets)):
                return None
        return _WEIGHTS.get(code)


_WEIGHTS = {ops.ADD: (1, 1), ops.SUB: (1, -1), ops.NEG: (-1,), ops.NOT: (-1,), ops.CAST: (1,)}


def _condition(op: Op) -> Value:
    return op.args[0] if op.code is ops.IF else op.regions[0].ops[-1].args[0]


def variation(program: Program, positions: PositionOffsets) -> Variation:
    """`positions` gives the offsets of each position, by opcode and axis, that is not uniform."""
    return Variation(program, positions)


def lane_axis(program: Program) -> int:
    """The axis of a lowered program's `Over` grid along which most global accesses are consecutive."""
    assert isinstance(program.grid, Over)
    if program.grid.rank <= 1:
        return 0
    accesses = [
        op
        for op in program.body.walk()
        if op.code in (ops.LOAD, ops.STORE) and op.attr.buffer.space == "global"
    ]

    def consecutive(axis: int) -> int:
        lanes = variation(program, {(ops.POSITION, axis): (0, 1)})
        return sum(abs(lanes.stride(op.args[0]) or 0) == (op.results or op.args)[-1].lanes for op in accesses)

    return max(reversed(range(program.grid.rank)), key=consecutive)
