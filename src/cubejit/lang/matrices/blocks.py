"""Moving a fragment's blocks of 8 rows of 16 bytes to and from shared memory, with ldmatrix and stmatrix."""

import itertools
from collections.abc import Iterator
from functools import cache
from typing import Any

from cubejit.frontend import current
from cubejit.ir import instructions
from cubejit.ir.dtypes import u32
from cubejit.lang import plane
from cubejit.lang.matrices.regions import Region
from cubejit.lang.matrices.registers import bitcast
from cubejit.lang.positions import PLANE_POS, UNIT_POS_PLANE
from cubejit.lang.special import Place, demand, has, issue, result
from cubejit.lang.subscripts import both, is_exactly
from cubejit.targets.lanes import Pair

_ROW_BYTES = 16


def in_every_lane(condition: Any, complaint: str) -> Any:
    """Whether the whole plane is here, with the condition true. Hardware may hang otherwise."""
    return demand(plane.votes(condition) == (1 << current().target.plane_dim) - 1, complaint)


def suit(region: Region, feature: str) -> bool:
    """Whether the target, the type and the order of the elements allow it."""
    fragment, tensor = region.fragment, region.tensor
    size = fragment.dtype.size
    rows_follow = is_exactly(region.steps[1], 1) or (is_exactly(region.steps[0], 1) and size == 2)
    in_words = tensor.dtype is fragment.dtype and fragment.layout.run * size == 4
    return has(feature) and tensor.buffer.space == "shared" and rows_follow and in_words


def can_move(region: Region) -> Any:
    """Whether a region that they `suit` is inside and aligned."""
    ok = region.in_pieces(_ROW_BYTES // region.fragment.dtype.size, int(not _transposes(region)))
    if ok is False or not ((region.tensor.checked and current().checked) or has("always_checked")):
        return ok
    # Lanes read for each other, so the first decides for all.
    same = plane.broadcast(region.start, 0) == region.start
    together = in_every_lane(same, "Every lane of a plane must load or store a fragment, at the same place.")
    return both(together, True if ok is True else plane.all(ok))


def load(region: Region) -> None:
    words: list[Any] = []
    for count, place in _moves(region):
        op = issue(instructions.LOAD_MATRIX, [place], transpose=_transposes(region))
        words += [bitcast(result(op, u32), region.fragment.memory.dtype) for _ in range(count)]
    region.fragment.set_words(words)


def store(region: Region) -> None:
    words = (bitcast(word, u32) for word in region.fragment.words())
    for count, place in _moves(region):
        issue(
            instructions.STORE_MATRIX, [place], *itertools.islice(words, count), transpose=_transposes(region)
        )


def _transposes(region: Region) -> bool:
    return not is_exactly(region.steps[1], 1)


def _moves(region: Region) -> Iterator[tuple[int, Place]]:
    """For each instruction: the number of its blocks, and the row that this lane points at."""
    layout = region.fragment.layout
    corners = list(map(layout.block, range(len(region.fragment.memory))))
    groups = [corners[first : first + 4] for first in range(0, len(corners), 4)]

    def sides_of(group: list[Pair]) -> tuple[Pair, ...]:
        """Two blocks, or a parallelogram of four."""
        return tuple((i - group[0][0], j - group[0][1]) for i, j in group[1:3])

    @cache
    def offsets(sides: tuple[Pair, ...]) -> Iterator[Any]:
        lane = [layout.plane_rows(PLANE_POS), 0]
        lane[_transposes(region)] += UNIT_POS_PLANE & 7
        for (bit, side), axis in itertools.product(enumerate(sides, 3), range(2)):
            if side[axis]:
                lane[axis] += (UNIT_POS_PLANE >> bit & 1) * side[axis]
        return region.offsets((lane[0], lane[1]), [each[0] for each in groups if sides_of(each) == sides])

    for group in groups:
        yield len(group), (region.tensor.buffer, next(offsets(sides_of(group))))
