"""Random traced programs of integers and control flow, whose numbers crowd around the powers of two."""

import random

import numpy as np

from cubejit.errors import BoundsError, Line
from cubejit.ir import Access, Buffer, Builder, Cubes, Message, Parameter, Program, Region, Value, ops
from cubejit.ir.dtypes import bool_, f64, i8, i32, i64, u32, u64

UNITS, COLUMNS, TABLE = 32, 48, 7
EDGES = [sign * (1 << bits) + by for bits in (7, 31, 31, 32, 63) for sign in (1, -1) for by in (-2, -1, 0, 1)]
SMALL = [-3, -2, -1, -1, 0, 0, 1, 1, 2, 3, 4, 5, 6, 7, 8, 31, 32, 64]
BINARY = [ops.ADD] * 4 + [ops.SUB, ops.MUL, ops.MIN, ops.MAX, ops.MOD, ops.FLOOR_DIV, ops.AND] * 2
BINARY += [ops.OR, ops.XOR, ops.SHL, ops.SHR, ops.MUL_HI]
COMPARISONS = [ops.LT, ops.LT, ops.LE, ops.LE, ops.EQ, ops.NE]
BOUNDS = [(0, 2**31 - 1), (1, 2**31 - 1), (-(2**31), 2**31 - 1), (0, 2**32 - 1), (0, 7), None]


def wrapped(number, dtype):
    return (number - dtype.limits[0]) % (1 << dtype.bits) + dtype.limits[0]


class RandomProgram:
    """Its arguments are `data` (i64), `out` (a hash for each unit and column) and three numbers."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.data = Buffer("data", i64, "global", 8, (UNITS * 2,), (1,))
        self.out = Buffer("out", i64, "global", 8, (UNITS * COLUMNS,), (1,))
        self.numbers = [Parameter(f"n{k}", Value(i64), self.random.choice(BOUNDS)) for k in range(3)]
        self.program = Program("random", Cubes((UNITS, 1, 1), True))
        self.program.params = [self.data, self.out, *self.numbers]
        self.b = Builder(self.program.body, Line("random", 1))
        self.unit = self.b.value(ops.UNIT_POS, dtype=i64, attr=0)
        self.values = [self.unit, *(number.value for number in self.numbers)]
        self.values += [self.load(self.data, self.b.apply(ops.ADD, self.unit, self.const(UNITS)))]
        self.values += [self.through(self.load(self.data, self.unit), self.random.choice([i32, u32, i8]))]
        self.targets = []
        self.block(depth=0)
        self.b.op(ops.YIELD)

    def arguments(self):
        def within(bounds):
            least, greatest = bounds or i64.limits
            return min(max(self.random.choice(EDGES + SMALL), least), greatest)

        data = np.array([within(None) for _ in range(UNITS * 2)])
        return data, [within(number.bounds) for number in self.numbers]

    def const(self, number, dtype=i64):
        return self.b.const(wrapped(number, dtype), dtype)

    def load(self, buffer, offset, predicate=None):
        predicate = predicate or self.b.const(True, bool_)
        return self.b.value(ops.LOAD, offset, predicate, dtype=i64, attr=Access(buffer, 8))

    def cast(self, value, dtype):
        return self.b.apply(ops.CAST, value, dtype=dtype)

    def through(self, value, dtype):
        return self.cast(self.cast(value, dtype), i64)

    def pick(self):
        return self.random.choice(self.values[-self.random.choice([2, 4, 100]) :])

    def operand(self):
        chance = self.random.random()
        return (
            self.pick() if chance < 0.55 else self.const(self.random.choice(SMALL if chance < 0.9 else EDGES))
        )

    def typed_pair(self):
        dtype = self.random.choice([i64] * 8 + [u64, u64, i32, u32, i8])
        pair = [self.cast(self.pick(), dtype), self.cast(self.operand(), dtype)]
        return pair[::-1] if self.random.random() < 0.3 else pair

    def condition(self):
        chance = self.random.random()
        if chance < 0.2:
            return self.b.apply(self.random.choice([ops.AND, ops.OR]), self.condition(), self.condition())
        if chance < 0.3:
            return self.b.apply(ops.NOT, self.condition())
        return self.b.apply(self.random.choice(COMPARISONS), *self.typed_pair())

    def expression(self):
        chance = self.random.random()
        if chance < 0.7:
            return self.cast(self.b.apply(self.random.choice(BINARY), *self.typed_pair()), i64)
        if chance < 0.78:
            return self.b.apply(self.random.choice([ops.NEG, ops.ABS, ops.NOT]), self.pick())
        if chance < 0.88:
            return self.b.apply(ops.SELECT, self.condition(), self.operand(), self.operand())
        if chance < 0.94:
            return self.through(self.pick(), self.random.choice([f64, bool_, i32, u32]))
        return self.checked_read()

    def checked_read(self):
        index = self.b.apply(ops.ADD, self.pick(), self.const(self.random.choice([-1, 0, 0, 1])))
        length = self.b.apply(ops.MIN, self.b.apply(ops.MAX, self.pick(), self.const(0)), self.const(TABLE))
        inside = self.b.apply(ops.LT, self.cast(index, u64), self.cast(length, u64))
        if self.random.random() < 0.2:
            self.b.op(ops.CHECK, inside, attr=Message(("stray",), BoundsError))
        return self.load(self.data, index, inside)

    def record(self, value):
        column = self.const(self.random.randrange(COLUMNS) * UNITS)
        place = self.b.apply(ops.ADD, self.unit, column)
        mixed = self.b.apply(ops.MUL, self.load(self.out, place), self.const(1_000_003))
        mixed = self.b.apply(ops.ADD, self.b.apply(ops.ADD, mixed, value), self.const(1))
        self.b.op(ops.STORE, place, self.b.const(True, bool_), mixed, attr=Access(self.out, 8))

    def statements(self, depth):
        for _ in range(self.random.randint(1, 6 if depth else 12)):
            chance = self.random.random()
            if chance < 0.4:
                self.values.append(self.expression())
            elif chance < 0.52:
                self.record(self.pick() if chance < 0.48 else self.through(self.pick(), i32))
            elif chance < 0.66:
                self.record(self.cast(self.condition(), i64))
            elif chance < 0.69:  # shows which units are together
                self.record(self.cast(self.b.value(ops.BALLOT, self.b.const(True, bool_), dtype=u64), i64))
            elif chance < 0.72:
                self.values.append(self.checked_read())
            elif depth < 4:
                self.random.choice([self.branch, self.branch, self.branch, self.loop, self.loop, self.block])(
                    depth + 1
                )

    def control(self, code, *args, regions=1):
        op = self.b.op(code, *args, regions=[Region() for _ in range(regions)])
        for _ in range(self.random.randint(0, 3)):
            op.add_result(i64)
        return op

    def leave(self, target):
        self.b.op(ops.EXIT, *(self.operand() for _ in target.results), attr=target)

    def branch(self, depth):
        op, before = self.control(ops.IF, self.condition(), regions=2), self.values
        leaving = self.random.randrange(5)
        for index, arm in enumerate(op.regions):
            self.values = list(before)
            with self.b.inside(arm):
                if self.random.random() < 0.7:
                    self.statements(depth)
                if index == leaving:
                    self.leave(self.random.choice(self.targets[-3:]))
                else:
                    self.b.op(ops.YIELD, *(self.operand() for _ in op.results))
        self.values = before + op.results

    def block(self, depth):
        op, before = self.control(ops.BLOCK), list(self.values)
        self.targets.append(op)
        with self.b.inside(op.regions[0]):
            self.statements(depth)
            self.b.op(ops.YIELD, *(self.operand() for _ in op.results))
        self.values = before + self.targets.pop().results

    def keep_going_if(self, condition, loop):
        test = self.b.op(ops.IF, condition, regions=[Region(), Region()])
        with self.b.inside(test.regions[0]):
            self.b.op(ops.YIELD)
        with self.b.inside(test.regions[1]):
            self.leave(loop)

    def loop(self, depth):
        """It counts towards a bound, and a second counter stops it after a few iterations."""
        bound, step = self.operand(), self.const(self.random.choice([1, 1, 2, -1, -1, 2**31, -3]))
        near = self.b.apply(ops.SUB, bound, self.const(self.random.choice(SMALL)))
        op = self.control(ops.LOOP, self.random.choice([near, self.operand()]), self.operand(), self.const(0))
        body, before = op.regions[0], list(self.values)
        counter, carried, trips = body.args = [Value(i64) for _ in op.args]
        order, code = self.random.choice([1, 1, -1]), self.random.choice(COMPARISONS)
        tests_first = self.random.random() < 0.7

        def test(counter, trips):
            going = self.b.apply(code, *[counter, bound][::order])
            self.keep_going_if(self.b.apply(ops.AND, going, self.b.apply(ops.LT, trips, self.const(4))), op)

        self.targets.append(op)
        self.values += [bound, carried, counter]
        with self.b.inside(body):
            if tests_first:
                test(counter, trips)
            self.statements(depth)
            moves = self.random.choice([ops.ADD] * 5 + [ops.MUL, ops.FLOOR_DIV])
            counter, trips = self.b.apply(moves, counter, step), self.b.apply(ops.ADD, trips, self.const(1))
            if not tests_first:
                test(counter, trips)
            self.values += [
                self.b.apply(self.random.choice(BINARY + [ops.ADD] * 20), carried, self.operand())
            ]
            self.b.op(ops.YIELD, counter, self.random.choice([self.pick(), self.values[-1]]), trips)
        self.values = before + self.targets.pop().results
