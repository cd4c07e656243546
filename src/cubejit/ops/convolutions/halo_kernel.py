"""A convolution of stride 1 that loads each patch of an image once, with its halo, for all the taps.

Filters are wgmma's rows and pixels its columns. The pixels of a patch are numbered row by row, halo included,
so each tap reads the same box from a later pixel on. What that computes in the halo's columns is not stored.
"""

import math
from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.parts.epilogues import Epilogue
from cubejit.ops.parts.loaders import ROW_BYTES
from cubejit.ops.parts.pipeline import Pipeline
from cubejit.ops.parts.scheduler import unravel
from cubejit.ops.parts.warpgroups import GROUP

FILTERS = 64  # in a tile
SIZE = 2  # of f16 and bf16
_PLANE_FILTERS = 16
_PIECE = 16  # pixels that pass through the epilogue together
_MOST_PIXELS = {2: 256, 3: 176}  # that the registers hold, by the number of warpgroups
_OVERHEAD_BYTES = 3072  # the barriers, and gaps before aligned arrays


@dataclass(frozen=True)
class Tiling:
    """A tile is `rows` x `columns` pixels on the last two spatial axes, of `FILTERS` filters.

    It takes a pass for each block of channels and each tap of an earlier axis, and a pass takes steps.
    """

    rows: int
    columns: int
    groups: int  # warpgroups that multiply
    taps: tuple[int, ...]
    dilation: tuple[int, ...]
    block_bytes: int
    blocks: int
    few_filters: bool  # whether a tile has them all
    shared_bytes: int

    @property
    def box(self) -> tuple[int, int]:
        """The patch with its halo."""
        down, across = ((self.taps[axis] - 1) * self.dilation[axis] for axis in (-2, -1))
        return self.rows + down, self.columns + across

    @property
    def pixels(self) -> int:
        """Of the accumulator."""
        return _eights((self.rows - 1) * self.box[1] + self.columns)

    @property
    def stage_pixels(self) -> int:
        """Since `pixels` is rounded up, the last tap reads a little past the box."""
        return _eights(self.shift(self.taps[-2] * self.taps[-1] - 1) + self.pixels)

    def shift(self, tap: Any) -> Any:
        down, across = divmod(tap, self.taps[-1])
        return down * (self.dilation[-2] * self.box[1]) + across * self.dilation[-1]

    @property
    def passes(self) -> int:
        return math.prod(self.taps[:-2]) * self.blocks

    @property
    def step_taps(self) -> int:
        return self.taps[-1] if self.taps[-1] * self.block_bytes <= ROW_BYTES else 1

    @property
    def steps(self) -> int:
        return self.taps[-2] * self.taps[-1] // self.step_taps

    @property
    def step_bytes(self) -> int:
        return self.step_taps * FILTERS * self.block_bytes

    @property
    def keeps_filters(self) -> bool:
        """Whether they are loaded once and for all."""
        return self.few_filters and self._spare_bytes // self.step_bytes >= self.passes * self.steps

    @property
    def filter_stages(self) -> int:
        return self.passes * self.steps if self.keeps_filters else self._spare_bytes // self.step_bytes

    @property
    def image_stages(self) -> int:
        left_over = self._spare_bytes - self.filter_stages * self.step_bytes
        return min(4, 2 + left_over // (self.stage_pixels * self.block_bytes))

    @property
    def fits(self) -> bool:
        is_small = max(self.box) <= 256 and self.pixels <= _MOST_PIXELS[self.groups]
        return is_small and (self.keeps_filters or self.filter_stages >= 3)

    @property
    def _spare_bytes(self) -> int:
        """Beside two stages of images, and a result for each warpgroup."""
        results = self.groups * (self.pixels | 8) * FILTERS * SIZE
        return self.shared_bytes - _OVERHEAD_BYTES - 2 * self.stage_pixels * self.block_bytes - results


def _eights(count: int) -> int:
    return cj.div_ceil(count, 8) * 8


def convolve(
    x: cj.Tensor,
    w: cj.Tensor,
    y: cj.Tensor,
    padding: tuple[Any, ...],
    epilogue: Epilogue,
    tiling: cj.Const[Tiling],
    by_tma: cj.Const[bool],
) -> None:
    """`w` is (*taps, filters, channels). Warpgroups take turns: one multiplies while the others store."""
    operands, writer = _Operands(x, w, tiling), _Writer(y, tiling, by_tma)
    tile = (*[1] * (y.ndim - 3), tiling.rows, tiling.columns, FILTERS)
    counts = tuple(cj.u32(cj.div_ceil(size, side)) for size, side in zip(y.shape, tile, strict=True))
    turns, group = range(cj.CUBE_POS, cj.i32(math.prod(counts)), cj.CUBE_COUNT), cj.UNIT_POS // GROUP
    cj.allow_next()
    cj.wait_for_previous()

    def corner_of(turn: Any) -> tuple[Any, ...]:
        """From the end, since what the kernel before this wrote last is still in the cache."""
        place = unravel(cj.u32(turns.stop - 1 - turn), counts)
        return tuple(cj.i32(k) * side for k, side in zip(place, tile, strict=True))

    if group == tiling.groups:
        cj.set_max_registers(40)
        if cj.UNIT_POS % GROUP == 0:
            for turn in turns:
                image, *pixel, _ = corner_of(turn)
                operands.load_images(image, [k - cj.i32(p) for k, p in zip(pixel, padding, strict=True)])
        elif cj.UNIT_POS % GROUP == cj.PLANE_DIM:
            for turn in range(1) if tiling.keeps_filters else turns:
                operands.load_filters(corner_of(turn)[-1])
    else:
        cj.set_max_registers(232 if tiling.groups == 2 else 152)
        acc = cj.wgmma.accumulator((FILTERS, tiling.pixels))
        operands.skip(group)
        for turn in range(turns.start + group * turns.step, turns.stop, tiling.groups * turns.step):
            if turn != turns.start:
                cj.sync_named(1 + group, 2 * GROUP)

            def pass_on(turn: Any = turn) -> None:
                if turn + turns.step < turns.stop:
                    cj.sync_named(1 + (group + 1) % tiling.groups, 2 * GROUP, wait=False)

            operands.multiply(acc, pass_on)
            writer.write(acc, corner_of(turn), epilogue)
            operands.skip(tiling.groups - 1)
        writer.close()


@cj.struct(init=False)
class _Operands:
    """Stages of images and of filters, each with its own ring of barriers and its own producer."""

    tiling: cj.Const[Tiling]
    image_map: cj.TensorMap
    filter_map: cj.TensorMap
    images: cj.Tensor
    filters: cj.Tensor
    image_ring: Pipeline
    filter_ring: Pipeline

    def __init__(self, x: cj.Tensor, w: cj.Tensor, tiling: Tiling) -> None:
        self.tiling, swizzle, channels = tiling, tiling.block_bytes, tiling.block_bytes // SIZE
        ones = (1,) * (x.ndim - 3)
        self.image_map = cj.TensorMap.tiled(x, (*ones, *tiling.box, channels), swizzle)
        self.filter_map = cj.TensorMap.tiled(w, (*ones, tiling.step_taps, FILTERS, channels), swizzle)
        self.images, self.filters = (
            cj.shared((*shape, channels), x.dtype, swizzle=swizzle)
            for shape in (
                (tiling.image_stages, tiling.stage_pixels),
                (tiling.filter_stages, tiling.step_taps, FILTERS),
            )
        )
        past_box = self.images[:, math.prod(tiling.box) :]
        for k in range(cj.UNIT_POS, past_box.size, cj.CUBE_DIM):
            past_box.flat[k] = 0
        cj.tma.fence()
        self.image_ring = Pipeline(tiling.image_stages, readers=4)
        self.filter_ring = Pipeline(tiling.filter_stages, readers=4)

    def load_images(self, image: Any, origin: list[Any]) -> None:
        for number in range(self.tiling.passes):
            earlier, channel = self._of_pass(number)
            deeper = [
                k + tap * step for k, tap, step in zip(origin, earlier, self.tiling.dilation, strict=False)
            ]
            stage, barrier = self.image_ring.acquire(self.image_map.box_bytes)
            barrier.tma_load(self.image_map, self.images[stage], (image, *deeper, *origin[-2:], channel))

    def load_filters(self, first: Any) -> None:
        tiling = self.tiling
        for count in range(tiling.passes * tiling.steps):
            number, step = divmod(count, tiling.steps)
            (earlier, channel), tap = self._of_pass(number), divmod(step * tiling.step_taps, tiling.taps[-1])
            stage, barrier = self.filter_ring.acquire(tiling.step_bytes)
            barrier.tma_load(self.filter_map, self.filters[stage], (*earlier, *tap, first, channel))

    def skip(self, tiles: Any) -> None:
        self.image_ring.skip(tiles * self.tiling.passes)
        if not self.tiling.keeps_filters:
            self.filter_ring.skip(tiles * self.tiling.passes * self.tiling.steps)

    def multiply(self, acc: cj.Fragment, issued: Any) -> None:
        """One step's products are in flight while the next begins. `issued` is called after the last."""
        tiling, image, last_image, last_filters = self.tiling, cj.i32(0), cj.i32(0), cj.i32(0)
        for count in range(tiling.passes * tiling.steps):
            step = count % tiling.steps
            if step == 0:
                last_image, image = image, self.image_ring.wait()
            filters = self._wait_for_filters(count)
            for k in cj.unroll(range(tiling.step_taps)):
                first = tiling.shift(step * tiling.step_taps) + k * tiling.dilation[-1]
                pixels = self.images[image, first : first + tiling.pixels]
                cj.wgmma.execute(self.filters[filters, k], pixels.T, acc, k > 0 or count > 0)
            cj.wgmma.commit()
            cj.wgmma.wait(1)
            if count > 0:
                self._release_filters(last_filters)
                if tiling.passes > 1 and step == 0:
                    self.image_ring.release(last_image)
            last_filters = filters
        issued()
        cj.wgmma.wait()
        self._release_filters(last_filters)
        self.image_ring.release(image)

    def _wait_for_filters(self, count: Any) -> Any:
        if not self.tiling.keeps_filters:
            return self.filter_ring.wait()
        self.filter_ring.full[count].wait_parity(0, remote_data=False)
        return cj.i32(count)

    def _release_filters(self, stage: Any) -> None:
        if not self.tiling.keeps_filters:
            self.filter_ring.release(stage)

    def _of_pass(self, number: Any) -> tuple[list[Any], Any]:
        """Its taps on the earlier axes, and its first channel."""
        *earlier, block = unravel(number, (*self.tiling.taps[:-2], self.tiling.blocks))
        return earlier, block * (self.tiling.block_bytes // SIZE)


@cj.struct(init=False)
class _Writer:
    """Passes tiles through shared memory: by pixel for the copy engine, or else by filter."""

    y: cj.Tensor
    tiling: cj.Const[Tiling]
    map: Any
    staged: cj.Tensor  # this warpgroup's filters x pixels

    def __init__(self, y: cj.Tensor, tiling: Tiling, by_tma: bool) -> None:
        self.y, self.tiling, self.map, group = y, tiling, None, cj.UNIT_POS // GROUP % tiling.groups
        if by_tma:
            self.map = cj.TensorMap.tiled(y, (*[1] * (y.ndim - 2), tiling.columns, FILTERS), ROW_BYTES)
            self.staged = (
                cj.shared((tiling.groups, tiling.pixels, FILTERS), y.dtype, swizzle=ROW_BYTES)
                .unchecked[group]
                .T
            )
        else:  # rows an odd number of 16 bytes long meet no bank conflict
            self.staged = cj.shared((tiling.groups, FILTERS, tiling.pixels | 8), y.dtype).unchecked[group]

    def write(self, acc: cj.Fragment, corner: tuple[Any, ...], epilogue: Epilogue) -> None:
        top = cj.PLANE_POS % 4 * _PLANE_FILTERS
        if self.map is None:
            cj.sync_plane()
            self._stage(acc, top, corner[-1], epilogue)
            cj.sync_plane()
            self._copy_out(top, corner)
            return
        self.close()
        cj.sync_named(4 + cj.UNIT_POS // GROUP, GROUP)
        self._stage(acc, top, corner[-1], epilogue)
        cj.tma.fence()
        cj.sync_named(4 + cj.UNIT_POS // GROUP, GROUP)
        if cj.UNIT_POS % GROUP == 0:
            *outer, row, column, first = corner
            for down in range(self.tiling.rows):
                line = self.staged.T[down * self.tiling.box[1] :]
                cj.tma.store(line, self.map, (*outer, row + down, column, first))
            cj.tma.commit()

    def close(self) -> None:
        """Waits until the last tile has left shared memory."""
        if self.map is not None and cj.UNIT_POS % GROUP == 0:
            cj.tma.wait(read=True)

    def _stage(self, acc: cj.Fragment, top: Any, first: Any, epilogue: Epilogue) -> None:
        for left in cj.unroll(range(0, acc.shape[1], _PIECE)):
            piece = cj.mma.fragment(
                "acc", (_PLANE_FILTERS, min(_PIECE, acc.shape[1] - left), 8), self.y.dtype
            )
            numbers = range(left // 2, left // 2 + len(piece))
            piece[:] = [epilogue(acc[e], (first + acc.coords(e)[0],)) for e in numbers]
            piece.store(self.staged, (top, left))

    def _copy_out(self, top: Any, corner: tuple[Any, ...]) -> None:
        """Each plane copies its own filters, and neighbouring lanes take neighbouring pixels."""
        (*outer, row, column, first), tiling = corner, self.tiling
        for number in range(cj.UNIT_POS_PLANE, tiling.rows * tiling.columns, cj.PLANE_DIM):
            down, across = divmod(number, tiling.columns)
            if row + down < self.y.shape[-3] and column + across < self.y.shape[-2]:
                pixel = self.y.unchecked[*outer, row + down, column + across]
                values = [self.staged[top + k, down * tiling.box[1] + across] for k in range(_PLANE_FILTERS)]
                for k, value in enumerate(values):
                    pixel.write_checked(first + top + k, value)
