"""Moving a fragment's blocks of 8 rows of 16 bytes to and from shared memory, with ldmatrix and stmatrix."""

from collections.abc import Iterator
from typing import Any

from cubejit.frontend import Scalar
from cubejit.ir import instructions
from cubejit.ir.dtypes import u32
from cubejit.lang.functions import reinterpret
from cubejit.lang.positions import PLANE_POS, UNIT_POS_PLANE
from cubejit.lang.special import Place, has, issue, result
from cubejit.lang.subscripts import both, is_exactly
from cubejit.lang.tensor import Tensor

_ROW_BYTES = 16


def is_trusted(view: Any) -> bool:
    """Whether the user promises, with `.unchecked`, that a fragment lies inside."""
    return isinstance(view, Tensor) and not view.checked


def can_move(fragment: Any, view: Any, at: tuple[Any, ...], feature: str) -> Any:
    size, layout = fragment.dtype.size, fragment.layout
    if not (has(feature) and isinstance(view, Tensor) and view.buffer.space == "shared"):
        return False
    down, across = layout.as_seen(*view.steps)
    pitch = down if is_exactly(across, 1) else across if is_exactly(down, 1) and size == 2 else None
    if view.dtype is not fragment.dtype or layout.run * size != 4 or not isinstance(pitch, int):
        return False
    if pitch * size % _ROW_BYTES or (view.swizzle and 1 << view.swizzle.base < _ROW_BYTES):
        return False
    start = view.offset + at[0] * view.steps[0] + at[1] * view.steps[1]
    ok = both(start & _ROW_BYTES // size - 1 == 0, view.valid)
    for first, length, limit in zip(at, fragment.shape, view.shape, strict=True):
        ok = ok if is_trusted(view) else ok & (first >= 0) & (first + length <= limit)
    return ok


def load(fragment: Any, view: Tensor, at: tuple[Any, ...]) -> None:
    registers = fragment.registers
    for words, place, transpose in _moves(fragment, view, at):
        op = issue(instructions.LOAD_MATRIX, [place], transpose=transpose)
        for k in words:
            registers[k] = reinterpret(result(op, u32), registers.dtype)


def store(fragment: Any, view: Tensor, at: tuple[Any, ...]) -> None:
    for words, place, transpose in _moves(fragment, view, at):
        values = [reinterpret(fragment.registers[k], u32) for k in words]
        issue(instructions.STORE_MATRIX, [place], *values, transpose=transpose)


def _moves(fragment: Any, view: Tensor, at: tuple[Any, ...]) -> Iterator[tuple[range, Place, bool]]:
    """For each instruction: its registers, the row that this lane points at, and whether it transposes."""
    layout = fragment.layout
    blocks, transpose = layout.blocks, not is_exactly(layout.as_seen(*view.steps)[1], 1)
    which, line = UNIT_POS_PLANE >> 3, UNIT_POS_PLANE & 7
    first = 0
    while first < len(blocks):
        count = 4 if _is_parallelogram(blocks[first : first + 4]) else 2
        corner, *others = blocks[first : first + count]
        held = [layout.plane_rows(PLANE_POS), 0]
        for axis in range(2):
            sides = [other[axis] - corner[axis] for other in others[:2]]
            held[axis] += sum((which >> bit & 1) * side for bit, side in enumerate(sides) if side)
            held[axis] += line if axis == transpose else 0
        lane, block = layout.as_seen(*held), layout.as_seen(*corner)
        position = [start + own + offset for start, own, offset in zip(at, lane, block, strict=True)]
        cell: Any = view.unchecked.element(position)
        yield range(first, first + count), (view.buffer, Scalar(cell.address()[0])), transpose
        first += count


def _is_parallelogram(corners: list[tuple[int, int]]) -> bool:
    return len(corners) == 4 and all(a + d == b + c for a, b, c, d in zip(*corners, strict=True))
