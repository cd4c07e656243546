"""Forward convolutions on Hopper that read a pixel once for all its taps. This file chooses the patches."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import cubejit as cj
from cubejit.ops.convolutions import halo_folding, hopper
from cubejit.ops.convolutions.halo_kernel import FILTERS, SIZE, Tiling, convolve
from cubejit.ops.convolutions.problem import Candidate, Convolution
from cubejit.ops.parts import packing
from cubejit.ops.parts.warpgroups import GROUP

_KERNEL = cj.kernel(convolve, checked=False)
_BLOCKS = (128, 64, 32)  # the bytes of channels that a box can have


def can_run(problem: Convolution) -> bool:
    types = problem.x.dtype in (cj.f16, cj.bf16) and problem.y.dtype.size == SIZE
    is_plain = problem.groups == 1 and not problem.of_weights
    strides = not _is_strided(problem) or halo_folding.can_fold(problem)
    fits = problem.y.size < 2**31 and max(*problem.x.shape, *map(abs, problem.window.padding)) < 2**30
    return problem.target.has("wgmma") and types and is_plain and strides and fits and any(_every(problem))


def suits(problem: Convolution) -> bool:
    """If the tiles are well filled, and the taps of a patch are worth sharing."""
    x, w, y = problem.x, problem.w, problem.y
    pixels = min(patch.tiles(problem) * max(128, patch.tiling(problem).pixels) for patch in _every(problem))
    least = 0.5 if _is_strided(problem) else 0.6 if len(w) <= FILTERS else 0.8
    is_filled = y.size > pixels * min(FILTERS, len(w)) * least
    is_written_well = packing.is_mappable(y) or abs(y.steps[-2]) < abs(y.steps[-1])
    copied = halo_folding.scratch_bytes(problem) if _is_strided(problem) else packing.scratch_bytes(x)
    has_room = copied + packing.copied_bytes(w) <= problem.room
    return math.prod(problem.taps[-2:]) > 2 and is_filled and is_written_well and has_room


def candidates(problem: Convolution) -> list[Candidate]:
    """With many filters or few tiles, unfolding may be the faster after all."""
    patches = _ranked(problem)
    is_clear = len(problem.w) <= FILTERS and patches[0].tiles(problem) >= problem.target.processors
    if is_clear or not (hopper.can_run(problem) and hopper.suits(problem)):
        return [*patches[:2]]
    return [patches[0], *hopper.candidates(problem)[:2]]


@dataclass(frozen=True)
class Halo:
    """The patch of a tile. It shrinks for a problem in which it would not fit."""

    rows: int
    columns: int
    groups: int = 2

    def run(self, problem: Convolution) -> None:
        x, w, y, padding = problem.x, problem.w, problem.y, problem.window.padding
        if _is_strided(problem):
            (x, w, not_finite), padding = halo_folding.folded(problem), (0,) * len(padding)
        if x.ndim == 3:
            x, w, y, padding = x[:, None], w[:, None], y[:, None], (0, *padding)
        with packing.Copies() as copies:
            x, w = copies.packed(x), copies.packed(w.transpose(*range(1, w.ndim - 1), 0, w.ndim - 1))
        fitting = self if self.tiling(problem).fits else _ranked(problem)[0]
        launch = _KERNEL[min(fitting.tiles(problem), problem.target.processors), GROUP * (fitting.groups + 1)]
        launch(x, w, y, padding, problem.epilogue, fitting.tiling(problem), packing.is_mappable(y))
        if _is_strided(problem):
            halo_folding.repair(problem, not_finite)

    def tiling(self, problem: Convolution) -> Tiling:
        *taps, channels = halo_folding.filter_shape(problem)
        unit_axis = (1,) * (len(taps) == 1)
        block = min(_BLOCKS, key=lambda block: cj.div_ceil(channels * SIZE, block) * (block + 16))
        return Tiling(
            self.rows,
            self.columns,
            self.groups,
            (*unit_axis, *taps),
            (*unit_axis, *problem.window.dilation),
            block,
            cj.div_ceil(channels * SIZE, block),
            len(problem.w) <= FILTERS,
            problem.target.shared_bytes,
        )

    def tiles(self, problem: Convolution) -> int:
        height, width = _plane(problem)
        in_plane = cj.div_ceil(height, self.rows) * cj.div_ceil(width, self.columns)
        return problem.rows // (height * width) * in_plane * cj.div_ceil(len(problem.w), FILTERS)

    def cycles(self, problem: Convolution) -> float:
        """An estimate, which only has to put the fastest among the first few."""
        tiling = self.tiling(problem)
        products = math.prod(tiling.taps) * tiling.blocks * tiling.block_bytes // 32
        loading = tiling.passes * math.prod(tiling.box) * tiling.block_bytes
        loading += 0 if tiling.keeps_filters else tiling.passes * tiling.steps * tiling.step_bytes
        each = math.hypot(products * max(tiling.pixels / 2, 16 + tiling.pixels / 4), loading / 80) + 200
        storing = 1000 + tiling.pixels * (50 if problem.epilogue.function else 4)
        each = max(each, (each + storing) / self.groups)
        return (cj.div_ceil(self.tiles(problem), problem.target.processors) + 0.5) * each


def _is_strided(problem: Convolution) -> bool:
    return max(problem.window.stride) > 1


def _ranked(problem: Convolution) -> list[Halo]:
    return sorted(_every(problem), key=lambda patch: patch.cycles(problem))


def _plane(problem: Convolution) -> tuple[int, int]:
    """The size of a result on the last two spatial axes."""
    *_, height, width = 1, *problem.y.shape[1:-1]
    return height, width


def _every(problem: Convolution) -> Iterator[Halo]:
    """Patches that cut the result evenly, and fit."""
    height, width = _plane(problem)
    widths = {cj.div_ceil(width, cj.div_ceil(width, most)) for most in range(8, 257, 8)}
    heights = {cj.div_ceil(height, cj.div_ceil(height, most)) for most in range(1, 33)}
    for rows, columns, groups in itertools.product(
        heights, widths, (2, 3) if problem.epilogue.function else (2,)
    ):
        if rows * columns <= 256 and (patch := Halo(rows, columns, groups)).tiling(problem).fits:
            yield patch
