"""Blocks of matrices that a unit holds in registers: for the paths that need no matrix unit."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import cubejit as cj
from cubejit.ops.parts import packing, splitting
from cubejit.ops.parts.epilogues import Epilogue
from cubejit.ops.parts.sizes import VECTOR_BYTES
from cubejit.ops.products.problem import Problem

# Like `as_matrix`, for arrays that are no matrices in memory. An operand's has its array bound already.
Cut = Callable[..., Any]


@functools.cache
def with_registers(function: Callable[..., None], registers: int | None) -> cj.Kernel:
    """An unchecked kernel. Told how many registers it may use, a compiler spends them on loads in flight."""
    return cj.kernel(function, checked=False, max_registers=registers)


def is_turned(x: cj.Array) -> bool:
    """Whether neighbours in memory lie down a column."""
    return x.shape[-2] > 1 and (x.shape[-1] == 1 or abs(x.strides[-2]) < abs(x.strides[-1]))


def vector_width(x: cj.Array) -> int:
    """The most elements of a row that one access can take."""
    if x.strides[-1] != x.dtype.size:
        return 1
    outer = [stride for size, stride in zip(x.shape[:-1], x.strides, strict=False) if size > 1]
    return math.gcd(math.gcd(VECTOR_BYTES, x.alignment, *outer) // x.dtype.size, x.shape[-1])


class Span(NamedTuple):
    """A unit's `size` places on an axis: runs of `run`, of which it has every `spread`-th from `first`."""

    first: Any
    size: int
    run: int
    spread: Any = 1

    def at(self, place: int, width: int = 1) -> Any:
        """Which of the axis's vectors of this width holds a place."""
        which, within = divmod(place, self.run)
        return (self.first + which * self.spread) * (self.run // width) + within // width


@cj.struct(frozen=True)
class Matrix:
    """A batch of matrices, cut into vectors along whichever axis is contiguous."""

    vectors: Any  # with the last two axes swapped if `turned`
    turned: cj.Const[bool]
    whole: cj.Const[bool]  # whether blocks cover it exactly, so that no access falls outside

    @property
    def cell(self) -> tuple[int, int]:
        """The shape that one vector covers."""
        return (self.vectors.vector_size, 1) if self.turned else (1, self.vectors.vector_size)

    def read(self, batch: tuple[Any, ...], down: Any, across: Any) -> Any:
        """The vector at a position that counts cells. It is zero outside the matrix."""
        matrix = self.vectors.unchecked[batch] if batch else self.vectors
        place = (across, down) if self.turned else (down, across)
        return matrix.unchecked[place] if self.whole else matrix.read_checked(place)

    def write(self, batch: tuple[Any, ...], down: Any, across: Any, values: list[Any]) -> None:
        matrix = self.vectors.unchecked[batch] if batch else self.vectors
        vector = cj.cast(cj.vector(*values), matrix.dtype)
        if self.whole:
            matrix.unchecked[down, across] = vector
        else:
            matrix.write_checked((down, across), vector)


def as_matrix(
    x: cj.Array, block: tuple[int, int], widest: int = VECTOR_BYTES, may_turn: bool = True
) -> Matrix:
    """For access in blocks of this shape, which its cells then divide."""
    turned = may_turn and is_turned(x)
    oriented = x.mT if turned else x
    vectors = cj.vectorized(oriented, math.gcd(vector_width(oriented), block[not turned], widest))
    return Matrix(vectors, turned, x.shape[-2] % block[0] == x.shape[-1] % block[1] == 0)


def load(x: Matrix, batch: tuple[Any, ...], rows: Span, columns: Span, dtype: cj.DType) -> list[list[Any]]:
    """The columns of a block."""
    block: dict[tuple[int, int], Any] = {}
    height, width = x.cell
    for i, j in itertools.product(range(0, rows.size, height), range(0, columns.size, width)):
        vector = cj.cast(x.read(batch, rows.at(i, height), columns.at(j, width)), dtype)
        block.update(zip(itertools.product(range(i, i + height), range(j, j + width)), vector, strict=True))
    return [[block[i, j] for i in range(rows.size)] for j in range(columns.size)]


def added(sums: list[Any], column: list[Any], row: list[Any]) -> list[Any]:
    """`sums`, which lists a block by rows, plus an outer product.

    It goes down and up the columns, so that each step keeps one factor of the step before.
    """
    new = list(sums)
    for j, b in enumerate(row):
        for i, a in list(enumerate(column))[:: -1 if j % 2 else 1]:
            place = i * len(row) + j
            new[place] = cj.fma(a, b, sums[place]) if a.dtype.is_float else a * b + sums[place]
    return new


def store(
    out: Matrix, batch: tuple[Any, ...], rows: Span, columns: Span, sums: list[Any], epilogue: Epilogue
) -> None:
    width = out.cell[1]
    for i, j in itertools.product(range(rows.size), range(0, columns.size, width)):
        values = [
            epilogue(sums[i * columns.size + place], (*batch, rows.at(i), columns.at(place)))
            for place in range(j, j + width)
        ]
        out.write(batch, rows.at(i), columns.at(j, width), values)


class Parts:
    """Divides a product's `steps` along k among at most `splits` cubes, and says where those write."""

    def __init__(self, problem: Problem, steps: int, splits: int, taken_bytes: int = 0) -> None:
        *outer, length = problem.out.shape
        row_bytes = packing.padded_length(length, problem.sum_type) * problem.sum_type.size
        most = (problem.room - taken_bytes) // (math.prod(outer) * row_bytes)
        self.steps_each = cj.div_ceil(steps, max(1, min(splits, most)))
        self.count = cj.div_ceil(steps, self.steps_each)
        self._problem = problem
        self.out, self.epilogue = problem.out, problem.epilogue
        if self.count > 1:
            self.out, self.epilogue = splitting.new_parts(self.out, self.count, problem.sum_type), Epilogue()

    @property
    def stacked(self) -> cj.Array:
        """`out`, with an axis for the parts even if there is only one."""
        return self.out if self.count > 1 else self.out[None]

    def finish(self) -> None:
        if self.count > 1:
            splitting.add_up(self.out, self._problem.out, self._problem.epilogue)
