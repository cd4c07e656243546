"""`cj.Im2colReader`: the left operand of a convolution's implicit matrix product."""

from dataclasses import replace
from typing import Any

from cubejit.errors import CompileError, KernelError
from cubejit.frontend import Const, messages, struct
from cubejit.frontend.primitives import describe, truth
from cubejit.lang.functions import max
from cubejit.lang.indexable import Checks
from cubejit.lang.layouts import Im2colLayout
from cubejit.lang.subscripts import both, within
from cubejit.lang.tensor import Tensor


@struct(eq=False)
class Im2colReader:
    """Reads channels-last images as the matrix of `layout`, from (`m_offset`, `k_offset`) on.

    Make it in a kernel. If `tensor` is vectorized it reads vectors along the channels; columns still count
    scalars, and are rounded down to the start of a vector. What lies in the padding or outside the matrix
    is 0. `whole` promises that no row, or no column, outside the matrix is asked for, which spares a check.
    """

    tensor: Tensor
    layout: Im2colLayout
    tile: Const[tuple[int, int]] = (1, 1)
    m_offset: Any = 0
    k_offset: Any = 0
    whole: Const[tuple[bool, bool]] = (False, False)

    def __post_init__(self) -> None:
        x, expected = self.tensor, self.layout.source_shape
        if not isinstance(x, Tensor) or x.ndim != len(expected):
            raise CompileError(
                f"An Im2colReader is made in a kernel, of a tensor with {len(expected)} axes as its layout "
                f"has, not of {describe(x)}."
            )
        shape, is_same = (*x.shape[:-1], x.shape[-1] * x.vector_size), True
        for size, wanted in zip(shape, expected, strict=True):
            is_same = both(is_same, size == wanted)
        if x._checks is Checks.REPORT:
            messages.check(
                truth(is_same), KernelError, f"The layout is for images of {expected}, not {shape}."
            )
            self.tensor = replace(x, valid=both(x.valid, is_same))

    def update_view(self, k_offset: Any) -> None:
        """Moves on by this many columns."""
        self.k_offset += k_offset

    def load_simple(self, tile_x: Any, tile_y: Any, unit_id: Any) -> Any:
        """Vector `unit_id`, counted by rows, of the tile that is `tile_x` tiles down and `tile_y` across."""
        (height, width), lanes = self.tile, self.tensor.vector_size
        if width % lanes:
            raise CompileError(f"Vectors of {lanes} do not divide a tile of {self.tile}.")
        row, vector = divmod(unit_id, width // lanes)
        return self.load(tile_x * height + row, tile_y * width + vector * lanes)

    def load(self, row: Any, column: Any) -> Any:
        """The item at that distance from the offsets, or 0 outside. Columns count scalars."""
        return self.item(row, column).read_checked(0)

    def item(self, row: Any, column: Any) -> Tensor:
        """A tensor of the one item there, or of none where that is 0: a source for `cj.copy_async`."""
        x, layout = self.tensor, self.layout
        row, column = self.m_offset + row, self.k_offset + column
        corner, shift = layout.corner(row), layout.shift(column)
        shift = (*shift[:-1], shift[-1] // x.vector_size)
        inside = both(x.valid, layout.is_in_image(corner, shift))
        for place, size, is_whole in zip((row, column), layout.shape, self.whole, strict=True):
            if not is_whole:  # knowing that a size is not negative, the compiler compares 32 bits
                inside = both(inside, within([place], [max(size, 0)]))
        # A unit meets the same rows or the same columns at every step, so their shares stay apart.
        offset = x._offset_of(corner) + replace(x, offset=0)._offset_of(shift)
        return replace(x, shape=(1,), steps=x.steps[-1:], offset=offset, valid=inside, contiguous=False)
