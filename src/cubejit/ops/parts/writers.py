"""Storing accumulators: each plane passes its 16 rows through shared memory, a piece at a time."""

import math
from collections.abc import Callable
from typing import Any, Literal

import cubejit as cj
from cubejit.ops.parts.loaders import ROW_BYTES
from cubejit.ops.parts.packing import ALIGN, is_mappable
from cubejit.ops.parts.scheduler import unravel

ROWS = 16  # that a plane holds of an accumulator's 64
BUFFERS = 2

# By the copy engine; aligned rows, wherever each lies; rows that follow each other; down columns; or anyhow.
Route = Literal["tma", "rows", "vectors", "columns", "scalars"]


def route_for(out: cj.Array, row_axes: int = 1) -> Route:
    """The fastest way from shared memory to this array."""
    if out.dtype.size > 1 and is_mappable(out):
        if row_axes == 1:
            return "tma"
        if out.shape[-1] * out.dtype.size % ALIGN == 0:
            return "rows"
    dense = all(step == math.prod(out.shape[axis + 1 :]) for axis, step in enumerate(out.steps))
    if dense and out.alignment >= ALIGN and out.dtype.size > 1 and row_axes == 1:
        return "vectors"
    return "columns" if row_axes > 1 or abs(out.steps[-2]) < abs(out.steps[-1]) else "scalars"


def staging_bytes(planes: int) -> int:
    """The most shared memory that a writer for this many planes takes."""
    return planes * BUFFERS * ROWS * ROW_BYTES


@cj.struct(init=False)
class TileWriter:
    """Writes wgmma's accumulators of `width` columns to `out`, a whole (*batch, m, n) argument.

    With more `row_axes`, those before the last together number the rows, in C order. `route` is what
    `route_for` says on the host. The first `planes` planes of the cube may write.
    """

    out: cj.Tensor
    route: cj.Const[Route]
    shape: tuple[Any, ...]  # as (*batch, m, n)
    map: Any
    pieces: cj.Tensor
    buffer: Any

    def __init__(self, out: cj.Tensor, width: int, planes: int, route: Route = "tma", row_axes: int = 1):
        self.shape = (*out.shape[: -1 - row_axes], math.prod(out.shape[-1 - row_axes : -1]), out.shape[-1])
        self.out, self.route, self.buffer = out, route, cj.i32(0)
        dtype = out.dtype if out.dtype.size > 1 else cj.f32 if out.dtype.is_float else cj.i32
        columns = math.gcd(width, ROW_BYTES // dtype.size)
        if route == "tma":
            swizzle = columns * dtype.size if columns * dtype.size >= 32 else None
            self.map = cj.TensorMap.tiled(out, (1,) * (out.ndim - 2) + (ROWS, columns), swizzle)
            self.pieces = cj.shared((planes, BUFFERS, ROWS, columns), dtype, 128, swizzle).unchecked
            if cj.UNIT_POS == 0:
                cj.tma.prefetch(self.map)
        else:
            padded = cj.shared((planes, ROWS, columns + ALIGN // dtype.size), dtype).unchecked
            self.map, self.pieces = None, padded[..., :columns]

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
        if self.route == "tma":
            self._send_by_tma(piece, corner)
            return
        staged = self.pieces[cj.PLANE_POS]
        piece.store(staged)
        cj.sync_plane()
        if self.route == "rows":
            self._copy_rows(staged, corner)
        elif self.route == "columns":
            self._copy_columns(staged, corner)
        elif self.route == "vectors" and corner[-1] + staged.shape[1] <= self.out.shape[-1]:
            _copy_vectors(staged, self.out, corner)
        else:
            _copy_scalars(staged, self.out, corner)
        cj.sync_plane()

    def _row(self, batch: list[Any], row: Any) -> Any:
        sizes = self.out.shape[len(batch) : -1]
        return self.out.unchecked[*batch, *unravel(cj.u32(row), tuple(map(cj.u32, sizes)))]

    def _copy_rows(self, staged: cj.Tensor, corner: tuple[Any, ...]) -> None:
        """Two lanes share a row, so that each finds its place only once."""
        *batch, top, left = corner
        (row, half), lanes = divmod(cj.UNIT_POS_PLANE, 2), ALIGN // staged.dtype.size
        if top + row < self.shape[-2]:
            source, target = (cj.vectorized(x, lanes) for x in (staged[row], self._row(batch, top + row)))
            for k in cj.unroll(range(0, len(source), 2)):
                target.write_checked(left // lanes + k + half, source[k + half])

    def _copy_columns(self, staged: cj.Tensor, corner: tuple[Any, ...]) -> None:
        *batch, top, left = corner
        half, row = divmod(cj.UNIT_POS_PLANE, ROWS)
        if top + row < self.shape[-2]:
            target = self._row(batch, top + row)
            for k in cj.unroll(range(0, staged.shape[1], 2)):
                target.write_checked(left + k + half, staged[row, k + half])

    def _send_by_tma(self, piece: cj.Fragment, corner: tuple[Any, ...]) -> None:
        staged = self.pieces[cj.PLANE_POS, self.buffer]
        self.buffer ^= 1
        if cj.UNIT_POS_PLANE == 0:
            cj.tma.wait(BUFFERS - 1, read=True)
        cj.sync_plane()
        piece.store(staged)
        cj.tma.fence()
        cj.sync_plane()
        if cj.UNIT_POS_PLANE == 0:
            cj.tma.store(staged, self.map, corner)
            cj.tma.commit()


@cj.func
def _copy_scalars(staged: cj.Tensor, out: cj.Tensor, corner: tuple[Any, ...]) -> None:
    """Neighbouring lanes take neighbouring columns, so that their stores meet in one line."""
    *batch, top, left = corner
    rows = cj.clamp(out.shape[-2] - top, 0, ROWS)
    for element in range(cj.UNIT_POS_PLANE, rows * staged.shape[1], cj.PLANE_DIM):
        row, column = divmod(element, staged.shape[1])
        out.write_checked((*batch, top + row, left + column), staged[row, column])


@cj.func
def _copy_vectors(staged: cj.Tensor, out: cj.Tensor, corner: tuple[Any, ...]) -> None:
    """Wherever a row starts, all of it but one vector's worth at its two ends is aligned vectors."""
    *batch, top, left = corner
    lanes, columns, flat = ALIGN // out.dtype.size, staged.shape[1], out.flat.unchecked
    vectors, per_row = cj.vectorized(flat[: len(flat) // lanes * lanes], lanes), columns // lanes
    first_row, own = divmod(cj.UNIT_POS_PLANE, per_row)
    origin = sum(index * out.stride(axis) for axis, index in enumerate(map(int, (*batch, top)))) + int(left)
    for down in cj.unroll(range(0, ROWS, cj.PLANE_DIM // per_row)):
        row = first_row + down
        start = origin + row * out.stride(-2)
        head = -start % lanes
        if row < ROWS and top + row < out.shape[-2]:
            if own < per_row - 1:
                values = [staged[row, head + own * lanes + k] for k in range(lanes)]
                vectors[(start + head) // lanes + own] = cj.vector(*values)
            for first in cj.unroll(range(0, lanes, per_row)):
                if first + own < lanes:
                    column = (head - lanes + first + own) % columns
                    flat[start + column] = staged[row, column]
