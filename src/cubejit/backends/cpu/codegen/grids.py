"""How a grid becomes numbered items of work, each a gang or a cube, and the positions of their units."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

from cubejit.backends.cpu.codegen.gang import Gang
from cubejit.backends.cpu.codegen.plan import Plan
from cubejit.backends.cpu.codegen.scheduler import Scheduler
from cubejit.backends.cpu.codegen.values import Digits, Lanes, Uniform, Varying
from cubejit.backends.cpu.llvm import I64, TRUE, Builder, Loop, Node, counting, word
from cubejit.ir import Cubes, Opcode, Over, dtypes, ops

STRIP = 32  # rows

Positions = dict[tuple[Opcode, int], Lanes]


class Grid:
    """With `is_flat`, the gangs of an `Over` grid run on into the next row, which suits short rows."""

    def __init__(self, f: Builder, words: Node, grid: Cubes | Over, plan: Plan, is_flat: bool) -> None:
        self.f, self.grid, self.plan, self.is_flat = f, grid, plan, is_flat
        rank = 3 if isinstance(grid, Cubes) else grid.rank
        self.sizes = [f.load(I64, f.offset(words, n, I64)) for n in range(rank)]
        # The fastest first: in C order or Fortran order, the lane axis's neighbours come next in memory.
        self.axes = sorted(
            range(rank),
            key=lambda axis: (
                axis != plan.lane_axis,
                axis != plan.strip_axis,
                abs(axis - plan.lane_axis),
                -axis,
            ),
        )
        self.strip = 1 if is_flat or plan.strip_axis is None else STRIP

    @property
    def points(self) -> Node:
        return reduce(self.f.mul, self.sizes, word(1))

    @property
    def counts(self) -> list[Node]:
        """The digits of an item's number go up to these, the fastest first."""
        if isinstance(self.grid, Cubes):
            return self.sizes
        f = self.f
        sizes = [self.points] if self.is_flat or not self.sizes else [self.sizes[axis] for axis in self.axes]
        steps = [self.plan.width, self.strip, *(1 for _ in sizes)]
        return [
            n if by == 1 else f.add(f.binary("udiv", f.sub(n, 1), by), 1)
            for n, by in zip(sizes, steps, strict=False)
        ]

    @contextmanager
    def gangs(
        self, gang: Gang, scheduler: Scheduler, begin: Node, end: Node
    ) -> Iterator[tuple[Node, Positions]]:
        """Around the code for each gang of some items. Gives its number in its cube, and its positions."""
        f = self.f
        with self._items(begin, end) as digits:
            if isinstance(self.grid, Cubes):
                with scheduler.gangs() as number:
                    yield number, self._enter_cube(gang, digits, number)
            elif self.strip > 1:
                top = f.mul(digits[1], self.strip)
                with counting(
                    f, top, f.intrinsic("umin", f.add(top, self.strip), self.sizes[self.axes[1]])
                ) as row:
                    yield word(0), self._enter_over(gang, [digits[0], row, *digits[2:]])
            else:
                yield word(0), self._enter_over(gang, digits)
        gang.active = Uniform(TRUE)

    @contextmanager
    def _items(self, begin: Node, end: Node) -> Iterator[list[Node]]:
        """Around the code for one item, whose digits this gives."""
        f, counts = self.f, self.counts
        if len(counts) == 1:
            with counting(f, begin, end) as number:
                yield [number]
            return
        digits, rest = [], begin
        for count in counts[:-1]:
            digits.append(f.binary("urem", rest, count))
            rest = f.binary("udiv", rest, count)
        with Loop(f, f.sub(end, begin), *digits, rest) as rows:
            left, first, *others = rows.args
            length = f.intrinsic("umin", left, f.sub(counts[0], first))
            with counting(f, first, f.add(first, length)) as number:
                yield [number, *others]
            carry, following = word(1), []
            for digit, count in zip(others, counts[1:], strict=True):
                digit = f.add(digit, carry)
                is_over = f.compare("eq", digit, count)
                following.append(f.select(is_over, word(0), digit))
                carry = f.resize(is_over, 64)
            rows.again(f.compare("ne", left, length), f.sub(left, length), word(0), *following)

    def _enter_over(self, gang: Gang, digits: Sequence[Node]) -> Positions:
        """Activates the lanes that hold a unit."""
        positions: Positions = {(ops.EXTENT, axis): Uniform(size) for axis, size in enumerate(self.sizes)}
        if not self.sizes:
            return positions
        lanes = gang.affine(self.f.mul(digits[0], gang.width), range(gang.width))
        row: Lanes = Uniform(self.points if self.is_flat else self.sizes[self.axes[0]])
        dtype = dtypes.i64
        if not self.is_flat:
            positions |= zip(
                ((ops.POSITION, a) for a in self.axes), [lanes, *map(Uniform, digits[1:])], strict=True
            )
        if self.grid.small:
            lanes, row = (gang.apply(ops.CAST, dtype, value, result=dtypes.i32) for value in (lanes, row))
            dtype = dtypes.i32
        gang.activate(gang.apply(ops.LT, dtype, lanes, row))
        if self.is_flat:
            f, rest = self.f, gang.vector(lanes)
            sizes = tuple(self.sizes[axis] for axis in self.axes)
            for n, axis in enumerate(self.axes):
                digit, size = rest, gang.vector(Uniform(f.resize(sizes[n], dtype.bits)))
                if axis != self.axes[-1]:
                    digit, rest = (
                        gang.arithmetic.apply(code, dtype, rest, size)
                        for code in (ops.REMAINDER, ops.QUOTIENT)
                    )
                factors = tuple(word(k == n) for k in range(len(sizes)))
                hint = Digits(
                    word(0), factors, sizes, f.mul(digits[0], gang.width), gang.surely_all(gang.active)
                )
                positions[ops.POSITION, axis] = Varying(f.resize(digit, 64, signed=True), hint)
        return positions

    def _enter_cube(self, gang: Gang, digits: Sequence[Node], gang_number: Node) -> Positions:
        """Activates the lanes that hold a unit."""
        assert isinstance(self.grid, Cubes)
        positions: Positions = {}
        rest = gang.affine(self.f.mul(gang_number, gang.width), range(gang.width))
        left = self.plan.gangs * gang.width  # how many values `rest` takes
        for axis, (size, padded) in enumerate(zip(self.grid.dim, self.plan.dim, strict=True)):
            unit, divisor = rest, gang.constant(dtypes.u64, padded)
            if size == 1 and axis < 2:
                unit = Uniform(word(0))
            elif left > padded and axis < 2:
                unit, rest = (
                    gang.apply(code, dtypes.u64, rest, divisor) for code in (ops.REMAINDER, ops.QUOTIENT)
                )
            else:
                rest = Uniform(word(0))
            if size < padded or (axis == 2 and left > size):
                gang.activate(
                    gang.among_active(gang.apply(ops.LT, dtypes.u64, unit, gang.constant(dtypes.u64, size)))
                )
            left = -(-left // padded)
            positions[ops.UNIT_POS, axis] = unit
            positions[ops.CUBE_POS, axis] = Uniform(digits[axis])
            positions[ops.CUBE_COUNT, axis] = Uniform(self.sizes[axis])
        return positions
