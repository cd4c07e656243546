"""Storing accumulators: each plane passes its 16 rows through shared memory, a piece at a time."""

import math
from collections.abc import Callable
from typing import Any

import cubejit as cj
from cubejit.ops.parts.loaders import ROW_BYTES

ROWS = 16  # that a plane holds of an accumulator's 64
BUFFERS = 2


def staging_bytes(planes: int) -> int:
    """The most shared memory that a writer for this many planes takes."""
    return planes * BUFFERS * ROWS * ROW_BYTES


@cj.struct(init=False)
class TileWriter:
    """Writes wgmma's accumulators of `width` columns to `out`, a whole (*batch, m, n) argument.

    With `by_tma` the copy engine does it, which needs an array that a tensor map can have. The first
    `planes` planes of the cube may write.
    """

    out: cj.Tensor
    map: cj.TensorMap | None
    pieces: cj.Tensor
    buffer: Any

    def __init__(self, out: cj.Tensor, width: int, planes: int, by_tma: bool = True) -> None:
        dtype = out.dtype if out.dtype.size > 1 else cj.f32 if out.dtype.is_float else cj.i32
        columns = math.gcd(width, ROW_BYTES // dtype.size)
        swizzle = columns * dtype.size if columns * dtype.size >= 32 else None
        box = (1,) * (out.ndim - 2) + (ROWS, columns)
        self.out, self.buffer = out, cj.i32(0)
        self.map = cj.TensorMap.tiled(out, box, swizzle) if by_tma and dtype is out.dtype else None
        self.pieces = cj.shared((planes, BUFFERS, ROWS, columns), dtype, 128, swizzle).unchecked

    def write(
        self, acc: cj.Fragment, corner: tuple[Any, ...], epilogue: Callable[..., Any] | None = None
    ) -> None:
        """Stores `epilogue(value, position)` for the accumulator whose first element belongs at `corner`."""
        *batch, top, left = corner
        columns = self.pieces.shape[-1]
        piece = cj.mma.fragment("acc", (ROWS, columns, 8), self.pieces.dtype)
        across, length = acc.shape[1] // columns, len(piece)

        def take(number: Any, first: int, last: int) -> list[Any]:
            """The elements of one piece. Registers cannot be indexed at run time, so this branches."""
            if last - first == 1:
                return [acc[first * length + e] for e in range(length)]
            middle = (first + last) // 2
            return take(number, first, middle) if number < middle else take(number, middle, last)

        # One copy of the epilogue serves all pieces: more would overflow the instruction cache.
        for number in range(len(acc) // length):
            row = top + cj.PLANE_POS % 4 * ROWS + number // across * 4 * ROWS
            column = left + number % across * columns
            values = take(number, 0, len(acc) // length)
            if epilogue is not None:
                places = map(piece.coords, range(length))
                values = [
                    epilogue(x, (*batch, row + i, column + j))
                    for x, (i, j) in zip(values, places, strict=True)
                ]
            piece[:] = [cj.cast(value, self.out.dtype) for value in values]
            self._send(piece, (*batch, row, column))

    def close(self) -> None:
        """The last call of each plane that has written. A cube must not end while its stores still read."""
        if self.map is not None and cj.UNIT_POS_PLANE == 0:
            cj.tma.wait(read=True)

    def _send(self, piece: cj.Fragment, corner: tuple[Any, ...]) -> None:
        staged = self.pieces[cj.PLANE_POS, self.buffer]
        self.buffer ^= 1
        if self.map is None:
            piece.store(staged)
            cj.sync_plane()
            self._copy_out(staged, corner)
            return
        if cj.UNIT_POS_PLANE == 0:
            cj.tma.wait(BUFFERS - 1, read=True)
        cj.sync_plane()
        piece.store(staged)
        cj.tma.fence()
        cj.sync_plane()
        if cj.UNIT_POS_PLANE == 0:
            cj.tma.store(staged, self.map, corner)
            cj.tma.commit()

    def _copy_out(self, staged: cj.Tensor, corner: tuple[Any, ...]) -> None:
        """Neighbouring lanes take neighbouring columns, so that their stores meet in one line."""
        *batch, top, left = corner
        out, columns = self.out[tuple(batch)] if batch else self.out, staged.shape[1]
        width = min(columns, cj.PLANE_DIM)
        first, column = divmod(cj.UNIT_POS_PLANE, width)
        for row in range(first, cj.min(ROWS, out.shape[0] - top), cj.PLANE_DIM // width):
            for across in cj.unroll(range(0, columns, width)):
                out.write_checked((top + row, left + column + across), staged[row, column + across])
