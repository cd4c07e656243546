"""The transposed product by `cj.mma`, with both operands going straight from memory to registers."""

import itertools
from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.parts.epilogues import Epilogue
from cubejit.ops.products.quantized.lanes import MEMBERS, TILE, AlongK, AlongN, member, quad, scales_sums
from cubejit.ops.quantization.rows import Rows

BAND = 8  # rows of `a` in an operand
VECTOR = 8  # elements of `a`
_SHAPE = TILE, BAND, 16

Sums = list[list[Any]]  # by tile and band


@dataclass(frozen=True)
class Layout:
    dtype: cj.DType  # of `a`
    along_k: bool
    tiles: int  # that a cube has
    bands: int
    ahead: bool  # whether a step is loaded while the one before is added
    checked: bool  # whether a run may lie outside the weight
    streamed: bool


def multiply(
    a: cj.Tensor,
    weight: Rows,
    out: cj.Tensor,
    epilogue: Epilogue,
    steps: int,
    each: int | None,
    layout: cj.Const[Layout],
) -> None:
    """`a` has vectors of 4 u32. The first axis of `out` is for the parts of k, which have `each` steps."""
    if layout.streamed:
        cj.streamed(weight.packed)
    planes = cj.CUBE_DIM // cj.PLANE_DIM
    top, left = cj.CUBE_POS_X * layout.bands * BAND, cj.CUBE_POS_Y * layout.tiles * TILE
    lane: Any = (AlongK if layout.along_k else AlongN)(weight, out.shape[2], layout.dtype, layout.checked)
    sums = [[_new_sum() for _ in range(layout.bands)] for _ in range(layout.tiles)]

    rows = [top + band * BAND + quad() for band in range(layout.bands)]
    vectors = weight.run // VECTOR if layout.along_k else 1  # of a row, in a step

    def load(step: Any) -> tuple[list[Any], list[Any]]:
        index = step * MEMBERS + member()
        if layout.along_k:
            runs = [lane.load(left + tile * TILE, step) for tile in range(layout.tiles)]
        else:
            runs = [lane.load(left, index * VECTOR + k) for k in (0, 4)]
        return runs, [
            [w for n in range(vectors) for w in a.read_checked((row, index * vectors + n))] for row in rows
        ]

    part, start = (0, 0) if each is None else (cj.CUBE_POS_Z, cj.CUBE_POS_Z * each)
    first, last = start + cj.PLANE_POS, steps if each is None else min(start + each, steps)
    cj.allow_next()
    cj.wait_for_previous()
    held: Any = load(min(first, last - 1)) if layout.ahead else None
    for step in range(first, last, planes):
        runs, bands = held or load(step)
        # Before the next loads, or the compiler copies their registers, and so waits, amid the products.
        right = [_operands("b", lane.permuted(words), layout.dtype) for words in bands]
        if layout.ahead and step + planes < last:
            held = load(step + planes)
        (_add_along_k if layout.along_k else _add_along_n)(sums, lane, runs, right)

    _store(sums, lane, out[part], epilogue, top, left)


@cj.func
def _store(
    sums: Sums, lane: AlongK | AlongN, out: cj.Tensor, epilogue: Epilogue, top: Any, left: Any
) -> None:
    """Each plane adds up what all have summed in one fragment."""
    planes, bands, count = cj.CUBE_DIM // cj.PLANE_DIM, len(sums[0]), len(sums) * len(sums[0])
    handed = cj.vectorized(cj.shared((planes, count, cj.PLANE_DIM * 4), cj.f32), 4)
    for number, total in enumerate(itertools.chain(*sums)):
        handed[cj.PLANE_POS, number, cj.UNIT_POS_PLANE] = cj.vector(*total)
    cj.sync_cube()
    for turn in cj.unroll(range(0, count, planes)):
        if (number := turn + cj.PLANE_POS) < count:
            totals: Any = sum(handed[plane, number, cj.UNIT_POS_PLANE] for plane in cj.unroll(range(planes)))
            tile, band = divmod(number, bands)
            for e, total in enumerate(totals):
                position = top + band * BAND + 2 * member() + e % 2, left + lane.column(tile, e // 2)
                out.write_checked(position, cj.cast(epilogue(lane.restored(total), position), out.dtype))


def _add_along_k(sums: Sums, lane: AlongK, tiles: list[Any], right: list[Any]) -> None:
    is_late = scales_sums(lane.weight.scales.block, lane.weight.run)
    for totals, runs in zip(sums, tiles, strict=True):
        left = _operands("a", lane.words(runs, scaled=not is_late), lane.dtype)
        parts = [_new_sum() for _ in totals] if is_late else totals
        for a, *of_bands in zip(left, *right, strict=True):
            for b, part in zip(of_bands, parts, strict=True):
                cj.mma.execute(a, b, part)
        for total, part in zip(totals, parts, strict=True) if is_late else ():
            total[:] = [cj.fma(part[e], runs[e // 2].scales[0], total[e]) for e in range(len(total))]


def _add_along_n(sums: Sums, lane: AlongN, halves: list[Any], right: list[Any]) -> None:
    for runs, *of_bands in zip(halves, *right, strict=True):
        for totals, a in zip(sums, _operands("a", lane.words(runs), lane.dtype), strict=True):
            for b, total in zip(of_bands, totals, strict=True):
                cj.mma.execute(a, b, total)


def _new_sum() -> Any:
    return cj.mma.fragment("acc", _SHAPE, cj.f32)


def _operands(role: Any, words: list[Any], dtype: cj.DType) -> list[Any]:
    each = 4 if role == "a" else 2
    fragments = [cj.mma.fragment(role, _SHAPE, dtype) for _ in words[::each]]
    for n, fragment in enumerate(fragments):
        fragment.set_words(words[n * each : (n + 1) * each])
    return fragments
