"""Products of fragments that are held in strips, on AMD's matrix units or without them."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from cubejit.frontend import current
from cubejit.frontend.primitives import cast
from cubejit.ir import instructions
from cubejit.lang import plane
from cubejit.lang.functions import select
from cubejit.lang.matrices.registers import Registers, operand_words
from cubejit.lang.positions import UNIT_POS_PLANE
from cubejit.lang.special import issue, result
from cubejit.targets.lanes import STRIP, MatrixUnit, StripLayout


def multiply(a: Registers, b: Registers, acc: Registers, sums: list[Any]) -> None:
    """Adds a @ b to `sums`, which lie as the elements of `acc` do."""
    units = {unit.types: unit for unit in current().target.matrix_units}
    if (unit := units.get((b.dtype, a.dtype))) and _layout(b).height == STRIP:
        _on_matrix_unit(unit, _as_operand(a, unit), b, _layout(acc), sums)
    else:
        _portable(a, b, _layout(acc), sums)


def _on_matrix_unit(unit: MatrixUnit, a: Registers, b: Registers, acc: StripLayout, sums: list[Any]) -> None:
    """It computes the transpose, b.T @ a.T, since then a lane's sums lie along a row as its operands do."""
    left, right = operand_words(a), operand_words(b)
    if unit.whole_rows:
        run = unit.run // a.packing
        left, right = (_regrouped(words, run, run, 1) for words in (left, right))
    if unit.sum_run != acc.run:  # it deals out the columns one by one, which shuffling b's undoes
        lane = UNIT_POS_PLANE
        source = lane - lane % STRIP + lane % acc.groups * acc.run + lane % STRIP // acc.groups
        right = [plane.shuffle(word, source) for word in right]
    (rows, columns), steps = (size // STRIP for size in acc.shape), b.layout.shape[0] // unit.depth
    words, count = len(left) // (rows * steps), STRIP // acc.groups
    options: dict[str, Any] = {"name": unit.instruction, "a": b.dtype, "b": a.dtype}
    options["architecture"] = current().target.architecture
    for k, i, j in itertools.product(range(steps), range(rows), range(columns)):
        first, second = right[(j * steps + k) * words :][:words], left[(i * steps + k) * words :][:words]
        tile = slice((i * columns + j) * count, (i * columns + j + 1) * count)
        op = issue(instructions.MMA_16X16, (), *first, *second, *sums[tile], **options)
        sums[tile] = [result(op, sums[0].dtype) for _ in range(count)]


def _portable(a: Registers, b: Registers, acc: StripLayout, sums: list[Any]) -> None:
    """Lanes fetch their rows of a and their columns of b from those that hold them."""
    total, depth, of_b = sums[0].dtype, b.layout.shape[0], _layout(b)
    left, right = ([cast(x, total) for x in f.elements()] for f in (a, b))
    rows = _regrouped(left, a.layout.run, 1, 1)
    own = UNIT_POS_PLANE // STRIP * acc.run  # the lane's first column
    source = cache(lambda lane: own + lane)

    @cache
    def from_b(k: int, column: int) -> Any:
        strip, row = divmod(column, of_b.height)
        group, e = _holder(strip * depth + k, of_b.run, of_b.groups)
        return plane.shuffle(right[e], source(group * of_b.height + row))

    for k, e in itertools.product(range(depth), range(len(sums))):
        row, column = acc.element(e)
        sums[e] += rows[row // STRIP * depth + k] * from_b(k, column)


def _as_operand(a: Registers, unit: MatrixUnit) -> Registers:
    """A 16-bit accumulator may hold other runs than the instruction takes."""
    if a.layout.run == unit.run:
        return a
    copy = Registers(replace(a.layout, role="a", run=unit.run), a.dtype)
    copy.set_elements(_regrouped(a.elements(), a.layout.run, unit.run, _layout(a).groups))
    return copy


def _regrouped(items: Sequence[Any], held_run: int, run: int, groups: int) -> list[Any]:
    """What a lane would hold of its rows if `groups` groups took runs of this length in turn."""
    held_groups, own = current().target.plane_dim // STRIP, UNIT_POS_PLANE // STRIP
    is_in = [own == group for group in range(held_groups)]
    fetch = _fetcher(items, is_in)
    regrouped = []
    for e in range(len(items) * held_groups // groups):
        number, along = divmod(e, run)
        columns = [(number * groups + group) * run + along for group in range(groups)]
        item, *others = (fetch(*_holder(column, held_run, held_groups)) for column in columns)
        for chosen, other in zip(is_in[1:], others, strict=False):
            item = select(chosen, other, item)
        regrouped.append(item)
    return regrouped


def _fetcher(items: Sequence[Any], is_in: Sequence[Any]) -> Callable[[int, int], Any]:
    """Gives an item of the lane that has the same rows in some group."""
    if len(is_in) == 2:  # swapping the halves of a plane is much faster than any other shuffle
        opposite = cache(lambda e: plane.shuffle_xor(items[e], STRIP))
        return lambda group, e: select(is_in[group], items[e], opposite(e))
    lanes = [UNIT_POS_PLANE % STRIP + STRIP * group for group in range(len(is_in))]
    return cache(lambda group, e: plane.shuffle(items[e], lanes[group]))


def _holder(column: int, run: int, groups: int) -> tuple[int, int]:
    """The group that holds a column, and as which of its items. Strips count as lying side by side."""
    number, along = divmod(column, run)
    return number % groups, number // groups * run + along


def _layout(f: Registers) -> StripLayout:
    assert isinstance(f.layout, StripLayout)
    return f.layout
