"""Ready-made layouts for `cj.View`. Each can be made on the host or in a kernel."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from cubejit.errors import LaunchError
from cubejit.frontend import Const, struct
from cubejit.frontend.primitives import truth
from cubejit.ir.dtypes import index, u32
from cubejit.lang.conversions import cast
from cubejit.lang.divmod import FastDivmod, require
from cubejit.lang.functions import div_ceil, max
from cubejit.lang.subscripts import as_position, both, within
from cubejit.lang.swizzle import Swizzle


@struct
class PermutedLayout:
    """An array of `source_shape` with its axes in another order, as by `np.transpose`."""

    source_shape: tuple[Any, ...]
    axes: Const[tuple[int, ...]]

    def __post_init__(self) -> None:
        if sorted(self.axes) != list(range(len(self.source_shape))):
            raise LaunchError(f"{self.axes} is not an order of {len(self.source_shape)} axes.")
        self.source_shape, self.axes = tuple(self.source_shape), tuple(self.axes)

    @property
    def shape(self) -> tuple[Any, ...]:
        """The source's, with its axes in the new order."""
        return tuple(self.source_shape[axis] for axis in self.axes)

    def source(self, pos: Any) -> tuple[Any, ...]:
        """The position in the tensor for one in the view."""
        position = as_position(pos, len(self.axes))
        return tuple(position[self.axes.index(axis)] for axis in range(len(self.axes)))

    def is_in_bounds(self, pos: Any) -> Any:
        """Whether a position within the shape has an element."""
        return True


@struct
class TiledLayout:
    """An array of `source_shape` cut into tiles: first the tile's position, then the position in it.

    The last tiles reach past the array where `tile` does not divide it.
    """

    source_shape: tuple[Any, ...]
    tile: Const[tuple[int, ...]]

    def __post_init__(self) -> None:
        if len(self.tile) != len(self.source_shape) or min(self.tile, default=0) < 1:
            raise LaunchError(f"A tile needs {len(self.source_shape)} positive sizes, not {self.tile}.")
        self.source_shape, self.tile = tuple(self.source_shape), tuple(self.tile)

    @property
    def shape(self) -> tuple[Any, ...]:
        """The number of tiles along each axis, then the shape of one."""
        return (*map(div_ceil, self.source_shape, self.tile), *self.tile)

    def source(self, pos: Any) -> tuple[Any, ...]:
        """The position in the tensor for one in the view."""
        rank = len(self.tile)
        return tuple(pos[axis] * self.tile[axis] + pos[rank + axis] for axis in range(rank))

    def is_in_bounds(self, pos: Any) -> Any:
        """Whether a position within the shape has an element."""
        return within(self.source(pos), self.source_shape)


@struct
class SwizzledLayout:
    """An array of `shape`, stored on one axis in C order and then permuted by a swizzle of item offsets."""

    shape: Const[tuple[int, ...]]
    swizzle: Const[Swizzle]

    def __post_init__(self) -> None:
        self.shape = tuple(self.shape)
        if math.prod(self.shape) % self.swizzle.span:
            raise LaunchError(
                f"{self.swizzle} needs a multiple of {self.swizzle.span} items, not {self.shape}."
            )

    def source(self, pos: Any) -> Any:
        """The position in the tensor for one in the view."""
        position = as_position(pos, len(self.shape))
        return self.swizzle(sum(k * math.prod(self.shape[axis + 1 :]) for axis, k in enumerate(position)))

    def is_in_bounds(self, pos: Any) -> Any:
        """Whether a position within the shape has an element."""
        return True


@struct(init=False)
class Im2colLayout:
    """A batch of channels-last images as the matrix that a convolution multiplies.

    A row is (image, *output pixel) and a column is (*filter tap, channel), the last fastest. The padding is
    out of bounds, so `read_checked` gives 0 there. `stride`, `padding` and `dilation` are compile-time:
    one number, or one for each spatial axis. If `pixels` gives the size of the result, `padding` is only
    what comes before the image, and may be negative.
    """

    shape: tuple[Any, Any]
    source_shape: tuple[Any, ...]
    rows: tuple[FastDivmod, ...]
    columns: tuple[FastDivmod, ...]
    geometry: Const[tuple[tuple[int, ...], ...]]  # stride, padding and dilation of each spatial axis
    padded: Const[tuple[int, ...]]  # the axes of the source that a tap may leave

    def __init__(
        self,
        source_shape: Sequence[Any],
        filter: Sequence[Any],
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        pixels: Sequence[Any] | None = None,
    ) -> None:
        images, *sizes, channels = self.source_shape = tuple(source_shape)
        options = [
            x if isinstance(x, tuple | list) else (x,) * len(sizes) for x in (stride, padding, dilation)
        ]
        if any(len(each) != len(sizes) for each in (filter, *options, pixels or sizes)):
            raise LaunchError(
                f"The filter and each option need {len(sizes)} numbers, one for each spatial axis."
            )
        self.geometry = tuple(tuple(map(operator.index, each)) for each in zip(*options, strict=True))
        if any(min(step, spacing) < 1 or (pad < 0 and not pixels) for step, pad, spacing in self.geometry):
            raise LaunchError("A stride or dilation is at least 1, and padding at least 0.")
        counts, padded = [], []
        for axis, (size, taps, (step, pad, spacing)) in enumerate(
            zip(sizes, filter, self.geometry, strict=True)
        ):
            reach = spacing * (taps - 1)
            counts.append(pixels[axis] if pixels else (size + 2 * pad - reach - 1) // step + 1)
            require(
                min(counts[-1], taps) > 0,
                f"A filter of {tuple(filter)} does not fit padded images of {tuple(sizes)}.",
            )
            last = (counts[-1] - 1) * step + reach - pad
            require(max(size, last, abs(pad)) < 2**31, f"Padded images of {tuple(sizes)} reach 2**31 pixels.")
            if pad > 0 or (bool(pixels) and truth(last < size) is not True):
                padded.append(axis + 1)
        self.padded, self.shape = tuple(padded), (images * math.prod(counts), math.prod(filter) * channels)
        require(max(*self.shape) <= 2**32, f"The matrix {self.shape} has more than 2**32 rows or columns.")
        self.rows = tuple(map(FastDivmod, counts))
        self.columns = tuple(map(FastDivmod, (*filter, max(channels, 1))[1:]))

    def corner(self, row: Any) -> tuple[Any, ...]:
        """The position of a row's first column."""
        image, *pixel = _split(row, self.rows)
        return image, *[p * step - pad for p, (step, pad, _) in zip(pixel, self.geometry, strict=True)], 0

    def shift(self, column: Any) -> tuple[Any, ...]:
        """How far a column lies from the first."""
        *tap, channel = _split(column, self.columns)
        return 0, *[t * spacing for t, (_, _, spacing) in zip(tap, self.geometry, strict=True)], channel

    def source(self, pos: Any) -> tuple[Any, ...]:
        """The position in the images for a row and a column."""
        return tuple(map(operator.add, self.corner(pos[0]), self.shift(pos[1])))

    def is_in_bounds(self, pos: Any) -> Any:
        """Whether a row and a column name a pixel of the image, and not its padding."""
        return self.is_in_image(self.corner(pos[0]), self.shift(pos[1]))

    def is_in_image(self, corner: Sequence[Any], shift: Sequence[Any]) -> Any:
        """`is_in_bounds`, for the results of `corner` and `shift`."""
        inside: Any = True
        for axis in self.padded:  # as a u32, a place before the image is too large
            inside = both(inside, u32(corner[axis] + shift[axis]) < u32(self.source_shape[axis]))
        return inside


def _split(flat: Any, sizes: Sequence[FastDivmod]) -> list[Any]:
    rest, parts = u32(cast(flat, index)), []
    for size in reversed(sizes):
        rest, part = divmod(rest, size)
        parts.append(part)
    return [cast(part, index) for part in (rest, *reversed(parts))]
