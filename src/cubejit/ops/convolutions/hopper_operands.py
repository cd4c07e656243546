"""A convolution's images and filters as operands of the warp-specialised product."""

import math
from typing import Any

import cubejit as cj
from cubejit.ops.convolutions.problem import Window
from cubejit.ops.parts.loaders import Stages, TmaLoader
from cubejit.ops.parts.scheduler import unravel


@cj.struct(frozen=True)
class Taps:
    """Numbers the pairs of a tap and a block of channels, the block fastest."""

    shape: cj.Const[tuple[int, ...]]
    blocks: cj.FastDivmod
    strides: cj.Const[tuple[int, ...]]  # by which the taps of each axis follow each other, round and round

    def split(self, number: Any) -> tuple[tuple[Any, ...], Any]:
        tap, block = self.blocks.divmod(cj.u32(number))
        # A tile may reach past the last tap. Nobody reads what it makes of that.
        place = unravel(cj.min(tap, math.prod(self.shape) - 1), self.shape)
        axes = zip(place, self.strides, self.shape, strict=True)
        return tuple(cj.i32(k if stride == 1 else k * stride % n) for k, stride, n in axes), cj.i32(block)


@cj.struct(init=False)
class _Im2colStages(Stages):
    map: cj.TensorMap

    def __init__(self, images: "Images", width: int, stages: int, **layout: Any) -> None:
        super().__init__(images.x.dtype, width, stages, row_bytes=images.block_bytes, **layout)
        window, (pixels, channels) = images.window, self.box
        lower = tuple(-padding for padding in window.padding)
        self.map = cj.TensorMap.im2col(
            images.x, lower, images.upper, channels, pixels, window.stride, self.swizzle
        )


@cj.struct(frozen=True)
class Images:
    """The matrix of pixels x (taps and channels), which the copy engine unfolds. A batch is a group.

    If it is `k_major`, k runs over the taps and channels; otherwise over the pixels.
    """

    x: Any
    pixels: tuple[cj.FastDivmod, ...]  # of a result
    group_channels: Any
    taps: Taps
    window: cj.Const[Window]
    upper: cj.Const[tuple[int, ...]]  # the last window origin, from the last pixel of an image
    block_bytes: cj.Const[int]
    k_major: cj.Const[bool]

    def open(self, width: int, stages: int, **layout: Any) -> _Im2colStages:
        return _Im2colStages(self, width, stages, k_major=self.k_major, **layout)

    def load(self, stages: Any, barrier: cj.Barrier, stage: Any, batch: Any, start: Any, step: Any) -> None:
        window, channels = self.window, stages.box[1]

        def copy(box: cj.Tensor, first: Any, multicast: int | None) -> None:
            pixel, number = (
                (start + first, step) if self.k_major else (step * stages.depth, (start + first) // channels)
            )
            image, origin = cj.u32(pixel), list[Any]()
            for size, stride, padding in zip(
                self.pixels[::-1], window.stride[::-1], window.padding[::-1], strict=True
            ):
                image, place = size.divmod(image)
                origin = [cj.i32(place) * stride - padding, *origin]
            tap, block = self.taps.split(number)
            coords = cj.i32(image), *origin, sum(batch) * self.group_channels + block * channels
            offsets = tuple(t * dilation for t, dilation in zip(tap, window.dilation, strict=True))
            barrier.tma_load_im2col(stages.map, box, coords, offsets, multicast)

        stages.fill(stage, copy)


@cj.struct(frozen=True)
class Filters:
    """The matrix of filters x (taps and channels). A batch is a group."""

    w: Any  # (*taps, filters, channels), or with the last two axes swapped if not `k_major`
    group_filters: Any
    taps: Taps
    reversed: cj.Const[tuple[bool, ...]]  # whether `w` has each axis of taps backwards
    k_major: cj.Const[bool]

    def open(self, width: int, stages: int, **layout: Any) -> TmaLoader:
        return TmaLoader(self.w, width, stages, k_major=self.k_major, **layout)

    def load(self, stages: Any, barrier: cj.Barrier, stage: Any, batch: Any, start: Any, step: Any) -> None:
        tap, block = self.taps.split(step)
        tap = tuple(
            n - 1 - t if back else t for t, n, back in zip(tap, self.taps.shape, self.reversed, strict=True)
        )
        stages.load(barrier, stage, tap, sum(batch) * self.group_filters + start, block * stages.depth)
