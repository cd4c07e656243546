"""The three arrays of a convolution as matrices, one for each group, that act like `registers.Matrix`."""

import copy
import math
from typing import Any

import cubejit as cj
from cubejit.ops.convolutions.problem import Convolution
from cubejit.ops.parts.epilogues import Epilogue
from cubejit.ops.parts.scheduler import unravel
from cubejit.ops.parts.sizes import VECTOR_BYTES
from cubejit.ops.products.registers import Matrix, vector_width

LANES = 4  # channels that share the work of finding their pixel
_SECTOR = 32  # bytes that a read from memory brings at least


def by_filter(x: cj.Array, axis: int, groups: int) -> cj.Array:
    """As (groups, filters, ...), given the axis of its filters; the others merge where they can."""
    axis %= x.ndim
    sizes: list[int] = []
    steps: list[int] = []
    for other, (size, step) in enumerate(zip(x.shape, x.steps, strict=True)):
        if other != axis and size > 1:
            if steps and steps[-1] == size * step:
                size *= sizes.pop()
                steps.pop()
            sizes.append(size)
            steps.append(step)
    filters, step = x.shape[axis] // groups, x.steps[axis]
    return x.as_strided(
        (groups, filters, *(sizes or [1])), (filters * step * (groups > 1), step, *(steps or [1]))
    )


@cj.struct(frozen=True)
class ByFilter:
    """An epilogue for positions that begin with the group, and have the filter within it on `axis`."""

    epilogue: Epilogue
    filters: Any
    axis: cj.Const[int]

    def __call__(self, value: Any, position: tuple[Any, ...]) -> Any:
        return self.epilogue(value, (position[0] * self.filters + position[self.axis],))


@cj.struct(frozen=True)
class Folded(Matrix):
    """Its rows and its columns each count through several axes. These are the sizes of all but the first."""

    outer: tuple[cj.FastDivmod, ...]
    inner: tuple[cj.FastDivmod, ...]

    def read(self, batch: tuple[Any, ...], down: Any, across: Any) -> Any:
        matrix, *place = self.plane(batch, down, across)
        return matrix.read((), *place)

    def write(self, batch: tuple[Any, ...], down: Any, across: Any, values: list[Any]) -> None:
        matrix, down, across = self.plane(batch, down, across)
        matrix.write((), down, across, values)

    def plane(self, batch: tuple[Any, ...], down: Any, across: Any) -> tuple[Matrix, Any, Any]:
        """The matrix of the two first axes, which alone can overflow, through a cell; and its place there."""
        order = -1 if self.turned else 1
        (i, *outer), (j, *inner) = map(_unravel, (down, across)[::order], (self.outer, self.inner))
        plane = self.vectors.unchecked[*batch, :, *outer, :, *inner]
        down, across = (i, j)[::order]
        return Matrix(plane, self.turned, self.whole), down, across


@cj.func
def _unravel(flat: Any, sizes: tuple[cj.FastDivmod, ...]) -> tuple[Any, ...]:
    return tuple(map(int, unravel(cj.u32(flat), (None, *sizes)))) if sizes else (flat,)


def as_folded(
    axes: tuple[int, ...],
    x: cj.Array,
    block: tuple[int, int],
    widest: int = VECTOR_BYTES,
    may_turn: bool = True,
) -> Folded:
    """`as_matrix` for an array that ends with this many axes of rows, and of columns."""
    first, middle = x.ndim - sum(axes), x.ndim - axes[1]
    m, n = math.prod(x.shape[first:middle]), math.prod(x.shape[middle:])
    turned = may_turn and m > 1 and (n == 1 or abs(x.steps[middle - 1]) < abs(x.steps[-1]))
    if turned:
        x, middle = x.transpose(*range(first), *range(middle, x.ndim), *range(first, middle)), first + axes[1]
    lanes = math.gcd(vector_width(x), block[not turned], widest)
    shape = *x.shape[:-1], x.shape[-1] // lanes
    outer, inner = (tuple(map(cj.FastDivmod, sizes[1:])) for sizes in (shape[first:middle], shape[middle:]))
    return Folded(cj.vectorized(x, lanes), turned, m % block[0] == n % block[1] == 0, outer, inner)


@cj.struct(frozen=True)
class Unfolded:
    """The matrix of `layout`, or its transpose. Its cells lie along the channels, wherever those are."""

    vectors: Any  # (groups, images, *sizes, vectors)
    layout: cj.Im2colLayout
    transposed: cj.Const[bool]
    turned: cj.Const[bool]  # whether neighbouring units are to go down
    whole: cj.Const[tuple[bool, bool]]
    columns: cj.Const[tuple[int, ...]]  # the taps and the channels, if one block has them all

    @property
    def cell(self) -> tuple[int, int]:
        return (self.vectors.vector_size, 1) if self.transposed else (1, self.vectors.vector_size)

    def read(self, batch: tuple[Any, ...], down: Any, across: Any) -> Any:
        row, vector = (across, down) if self.transposed else (down, across)
        layout: Any = copy.copy(self.layout)
        if self.columns:
            layout.shape, layout.columns = (layout.shape[0], math.prod(self.columns)), self.columns[1:]
        reader = cj.Im2colReader(self.vectors.unchecked[batch], layout, whole=self.whole)
        return reader.load(int(cj.i32(row)), int(cj.i32(vector * self.vectors.vector_size)))


def as_unfolded(problem: Convolution, along_k: bool, block: tuple[int, int], widest: int = LANES) -> Unfolded:
    """With k as its last axis. Neighbouring units go along that if told to, or else the way of the memory."""
    x, layout, channels, transposed = problem.x, problem.layout, problem.w.shape[-1], problem.of_weights
    group_step = channels * x.steps[-1] * (problem.groups > 1)
    grouped = x.as_strided((problem.groups, *layout.source_shape), (group_step, *x.steps))
    along_channels = x.steps[-1] == 1 and channels * x.dtype.size >= _SECTOR
    rows, columns = block[::-1] if transposed else block
    return Unfolded(
        cj.vectorized(grouped, math.gcd(channels, columns, widest)),
        layout,
        transposed,
        turned=along_channels == transposed and not along_k,
        whole=(layout.shape[0] % rows == 0, layout.shape[1] % columns == 0),
        columns=problem.w.shape[1:] if layout.shape[1] <= columns and not transposed else (),
    )
