"""How a grid becomes numbered items of work, each a gang or a cube, and the positions of their units."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

from cubejit.backends.cpu.codegen.gang import Gang
from cubejit.backends.cpu.codegen.plan import Plan
from cubejit.backends.cpu.codegen.scheduler import Scheduler
from cubejit.backends.cpu.codegen.streams import CACHE_LINE
from cubejit.backends.cpu.codegen.values import Digits, Lanes, Uniform, Varying
from cubejit.backends.cpu.llvm import FALSE, I64, TRUE, Builder, Loop, Node, counting, word
from cubejit.ir import Cubes, Opcode, Program, dtypes, ops

STRIP = 256  # rows

LONG_ROW = 512  # units

Positions = dict[tuple[Opcode, int], Lanes]


class Grid:
    """With `is_flat`, the gangs of an `Over` grid run on into the next row, which suits short rows."""

    def __init__(self, f: Builder, words: Node, program: Program, plan: Plan, is_flat: bool) -> None:
        self.f, self.grid, self.plan, self.is_flat = f, program.grid, plan, is_flat
        rank = 3 if isinstance(self.grid, Cubes) else self.grid.rank
        self.sizes = [f.load(I64, f.offset(words, n, I64)) for n in range(rank)]
        self.arguments = f.offset(words, rank, I64)
        self.points = reduce(f.mul, self.sizes, word(1))
        # The fastest first: in C order or Fortran order, the lane axis's neighbours come next in memory.
        order = sorted(range(rank), key=lambda axis: (abs(axis - plan.lane_axis), -axis))
        self.axes = sorted(order, key=lambda axis: axis not in (plan.lane_axis, plan.strip_axis))
        self.strip = 1 if is_flat or plan.strip_axis is None else STRIP
        self.row = self.points if is_flat or not rank else self.sizes[plan.lane_axis]
        # The first gang of a long row has so many lanes fewer, and the others then start at a cache line.
        self.skew = word(0)
        if plan.anchor and not is_flat:
            address, size = (
                f.load(I64, f.offset(self.arguments, program.params.index(plan.anchor), I64)),
                plan.anchor.dtype.size,
            )
            skew = f.binary("urem", f.binary("udiv", address, size), min(plan.width, CACHE_LINE // size))
            self.skew = f.select(f.compare("ult", f.sub(self.row, LONG_ROW), 1 << 30), skew, word(0))

    @property
    def has_long_rows(self) -> Node:
        """Whether each gang is likely to go on in memory where the last one ended."""
        f = self.f
        return (
            FALSE
            if self.strip > 1
            else f.compare("ule", word(2 * LONG_ROW), f.mul(self.row, self.plan.dim[0]))
        )

    @property
    def counts(self) -> list[Node]:
        """The digits of an item's number go up to these, the fastest first."""
        if isinstance(self.grid, Cubes):
            return self.sizes
        others = [] if self.is_flat else [self.sizes[axis] for axis in self.axes[1:]]
        strips = [_pieces(self.f, size, self.strip) for size in others[:1]]
        return [_pieces(self.f, self.f.add(self.row, self.skew), self.plan.width), *strips, *others[1:]]

    @contextmanager
    def gangs(
        self, gang: Gang, scheduler: Scheduler, begin: Node, end: Node
    ) -> Iterator[tuple[Node, Positions]]:
        """Around the code for each gang of some items. Gives its number in its cube, and its positions."""
        f = self.f
        with self._items(begin, end) as (digits, is_head):
            if isinstance(self.grid, Cubes):
                with scheduler.gangs() as number:
                    yield number, self._enter_cube(gang, digits, number)
            elif self.strip > 1:
                top = f.mul(digits[1], self.strip)
                bottom = f.intrinsic("umin", f.add(top, self.strip), self.sizes[self.axes[1]])
                with counting(f, top, bottom) as row:
                    yield word(0), self._enter_over(gang, [digits[0], row, *digits[2:]], is_head)
            else:
                yield word(0), self._enter_over(gang, digits, is_head)
        gang.active = Uniform(TRUE)

    @contextmanager
    def _items(self, begin: Node, end: Node) -> Iterator[tuple[list[Node], Node]]:
        """Around the code for one item. Gives its digits, and whether it is the head of a skewed row."""
        f, counts = self.f, self.counts
        digits, rest = [], begin
        for count in counts[:-1]:
            digits.append(f.binary("urem", rest, count))
            rest = f.binary("udiv", rest, count)
        with Loop(f, f.sub(end, begin), *digits, rest) as runs:
            left, first, *others = runs.args
            is_head = f.all_of(f.compare("ne", self.skew, 0), f.compare("eq", first, 0))
            length = f.intrinsic("umin", left, f.select(is_head, word(1), f.sub(counts[0], first)))
            with counting(f, first, f.add(first, length)) as number:
                yield [number, *others], is_head
            carry, following = length, []
            for digit, count in zip(runs.args[1:], counts, strict=True):
                digit = f.add(digit, carry)
                is_over = f.compare("eq", digit, count)
                following.append(f.select(is_over, word(0), digit))
                carry = f.resize(is_over, 64)
            if len(counts) > 1 or self.skew.number != 0:
                runs.again(f.compare("ne", left, length), f.sub(left, length), *following)

    def _enter_over(self, gang: Gang, digits: Sequence[Node], is_head: Node) -> Positions:
        """Activates the lanes that hold a unit."""
        f, dtype = self.f, dtypes.i32 if self.grid.small else dtypes.i64
        positions: Positions = {(ops.EXTENT, axis): Uniform(size) for axis, size in enumerate(self.sizes)}
        if not self.sizes:
            return positions
        first = f.sub(f.mul(digits[0], gang.width), f.select(is_head, word(0), self.skew))
        stop = f.select(is_head, f.sub(word(gang.width), self.skew), self.row)
        lanes = gang.affine(f.resize(first, dtype.bits), range(gang.width))
        gang.activate(gang.apply(ops.LT, dtype, lanes, Uniform(f.resize(stop, dtype.bits))))
        if self.is_flat:
            along = self._unflattened(gang, gang.vector(lanes), first)
        else:
            along = [gang.affine(first, range(gang.width)), *map(Uniform, digits[1:])]
        return positions | {(ops.POSITION, axis): value for axis, value in zip(self.axes, along, strict=True)}

    def _unflattened(self, gang: Gang, rest: Node, first: Node) -> list[Lanes]:
        f, sizes = self.f, tuple(self.sizes[axis] for axis in self.axes)
        positions: list[Lanes] = []
        for n, size in enumerate(sizes):
            digit, operands = rest, (rest, gang.vector(Uniform(f.resize(size, 32))))
            if n < len(sizes) - 1:
                digit = gang.arithmetic.apply(ops.REMAINDER, dtypes.i32, *operands)
                rest = gang.arithmetic.apply(ops.QUOTIENT, dtypes.i32, *operands)
            factors = tuple(word(k == n) for k in range(len(sizes)))
            hint = Digits(word(0), factors, sizes, first, gang.surely_all(gang.active))
            positions.append(Varying(f.resize(digit, 64, signed=True), hint))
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


def _pieces(f: Builder, size: Node, piece: int) -> Node:
    return size if piece == 1 else f.add(f.binary("udiv", f.sub(size, 1), piece), 1)
