"""Random index arithmetic, built without the passes, against NumPy: a hint must never change a result."""

import random

import numpy as np
import pytest

from cubejit.errors import Line
from cubejit.ir import Access, Buffer, Builder, Over, Parameter, Program, Value, evaluate, ops
from cubejit.ir.dtypes import bool_, i32, i64, u32, u64

UNITS, TABLE, PROBES = 333, 700, 8
TYPES = (i32, u32, i64, u64)
BINARY = (ops.ADD, ops.ADD, ops.SUB, ops.MUL, ops.MIN, ops.MAX, ops.AND, ops.OR, ops.XOR)
SMALL = (1, 2, 3, 4, 7, 15, 16, 31, 32, 40, 63, 64, 127, 200, 255, -1, -2, -64)


class Case:
    """A program, and beside each of its values a function from the parameters to what the units hold."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.program = Program("case", Over(1, small=True))
        self.build = Builder(self.program.body, Line(__file__, 1))
        self.table, self.out = (Buffer(name, i32, "global", 4, (), ()) for name in ("table", "out"))
        self.params = [Parameter("number", Value(dtype)) for dtype in TYPES]
        self.program.params = [self.table, self.out, *self.params]
        self.position = self.build.value(ops.POSITION, dtype=i64, attr=0)
        self.expected = [self.probe(row) for row in range(PROBES)]
        self.build.op(ops.YIELD)

    def apply(self, code, *terms, dtype=None):
        value = self.build.apply(code, *(value for value, _ in terms), dtype=dtype)
        source = terms[0][0].dtype
        return value, lambda numbers: evaluate(code, [f(numbers) for _, f in terms], source, value.dtype)

    def constant(self, number, dtype):
        number = np.array(number).astype(dtype.dtype)[()]
        return self.build.const(number, dtype), lambda _: number

    def uniform(self, dtype):
        if self.random.random() < 0.5:
            return self.constant(self.random.choice(SMALL), dtype)
        return self.params[TYPES.index(dtype)].value, lambda numbers: numbers[TYPES.index(dtype)]

    def integer(self, dtype, depth):
        if not depth:
            return self.apply(ops.CAST, (self.position, lambda _: np.arange(UNITS)), dtype=dtype)
        roll, choice = self.random.random(), self.random.choice
        if roll < 0.15:
            return self.apply(ops.CAST, self.integer(choice(TYPES), depth - 1), dtype=dtype)
        a = self.integer(dtype, depth - 1)
        if roll < 0.25:
            return self.apply(choice((ops.NEG, ops.NOT, ops.ABS)), a)
        if roll < 0.35:
            distance = self.constant(choice((1, 2, 4, 5, 6, 30)), dtype)
            return self.apply(choice((ops.SHIFT_LEFT, ops.SHIFT_RIGHT)), a, distance)
        if roll < 0.5:
            divisor = self.apply(ops.MAX, self.uniform(dtype), self.constant(1, dtype))
            if self.random.random() < 0.5:
                divisor = self.constant(choice((3, 8, 64, 100, 128, -5)), dtype)
            return self.apply(choice((ops.QUOTIENT, ops.REMAINDER)), a, divisor)
        b = self.uniform(dtype) if self.random.random() < 0.75 else self.integer(dtype, depth - 1)
        pair = self.random.sample([a, b], 2)
        if roll < 0.6:
            return self.apply(ops.SELECT, self.condition(depth - 1), *pair)
        return self.apply(choice(BINARY), *pair)

    def condition(self, depth):
        choice = self.random.choice
        if depth and self.random.random() < 0.3:
            code = choice((ops.AND, ops.OR, ops.XOR, ops.EQ))
            return self.apply(code, self.condition(depth - 1), self.apply(ops.NOT, self.condition(depth - 1)))
        dtype = choice(TYPES)
        b = self.uniform(dtype) if self.random.random() < 0.75 else self.integer(dtype, 1)
        pair = self.random.sample([self.integer(dtype, depth), b], 2)
        return self.apply(choice((ops.LT, ops.LT, ops.LE, ops.LE, ops.EQ, ops.NE)), *pair)

    def probe(self, row):
        """Stores `table[index]`, or 0 if that is outside, where a condition holds."""
        build, dtype = self.build, self.random.choice(TYPES)
        index = self.apply(ops.CAST, self.integer(dtype, self.random.randint(1, 3)), dtype=u64)
        inside = self.apply(ops.LT, index, self.constant(TABLE, u64))
        wanted = self.condition(2) if row % 2 else self.constant(True, bool_)
        offset = build.apply(ops.CAST, index[0], dtype=i64)
        item = build.value(ops.LOAD, offset, inside[0], dtype=i32, attr=Access(self.table, 4))
        place = build.apply(ops.ADD, self.position, build.const(row * UNITS, i64))
        build.op(ops.STORE, place, wanted[0], item, attr=Access(self.out, 4))
        return lambda n: np.where(
            wanted[1](n), np.where(inside[1](n), index[1](n).astype(np.int64) + 1, 0), -1
        )


def check(cpu, seed):
    case = Case(seed)
    source = cpu.compiler.write(case.program)
    executable = cpu.load(source, cpu.compiler.assemble(source))
    table = np.arange(1, TABLE + 1, dtype=np.int32)
    for _ in range(30):
        edges = [
            case.random.choice((0, 0, 0, *dtype.limits)) + case.random.randint(-300, 300) for dtype in TYPES
        ]
        numbers = [
            np.uint64(edge % 2**64).astype(dtype.dtype) for edge, dtype in zip(edges, TYPES, strict=True)
        ]
        out = np.full((PROBES, UNITS), -1, np.int32)
        executable.launch([UNITS], [table.ctypes.data, out.ctypes.data, *map(int, numbers)], 0)
        np.testing.assert_array_equal(out, [expected(numbers) for expected in case.expected])


@pytest.mark.parametrize("seed", range(6))
def test_random_indices_and_conditions(cpu, seed):
    check(cpu, f"{seed} {cpu.compiler.machine.vector_bytes}")
