"""A convolution in the two forms that paths take: forward, and the gradient of its filter.

The gradient of the input, which is also the transposed convolution, is a forward convolution for each phase
of the stride, on strided views of the result and reversed views of the filter.
"""

import math
from dataclasses import dataclass, field

import cubejit as cj
from cubejit.ops.choosing import Way
from cubejit.ops.parts.epilogues import Epilogue


@dataclass(frozen=True)
class Window:
    """Where a filter's taps fall: tap t of output pixel p reads `p * stride + t * dilation - padding`."""

    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: tuple[int, ...]  # before each axis, and perhaps negative; what lies outside the image is 0


@dataclass(frozen=True)
class Convolution:
    """y = epilogue(conv(x, w)), or with `of_weights`, w = the gradient of the filter given x and y's.

    The arrays have 1 to 3 spatial axes, no size 0, and any strides: the channels are the last axis here,
    wherever they lie in memory. The one that is written overlaps nothing that is read.
    """

    x: cj.Array  # (images, *sizes, channels)
    w: cj.Array  # (filters, *taps, channels // groups)
    y: cj.Array  # (images, *pixels, filters)
    window: Window
    groups: int = 1
    epilogue: Epilogue = field(default_factory=Epilogue)  # at positions of y; its terms vary only by filter
    of_weights: bool = False
    taken_bytes: int = 0  # of scratch memory, by the other phases of the same call

    @property
    def taps(self) -> tuple[int, ...]:
        return self.w.shape[1:-1]

    @property
    def rows(self) -> int:
        """Of the implicit matrix: the pixels of all the results."""
        return math.prod(self.y.shape[:-1])

    @property
    def room(self) -> int:
        """The bytes of scratch memory that a path may take."""
        return self.x.nbytes + self.w.nbytes + self.y.nbytes - self.taken_bytes

    @property
    def layout(self) -> cj.Im2colLayout:
        """Of one group's channels."""
        window, shape = self.window, (*self.x.shape[:-1], self.w.shape[-1])
        return cj.Im2colLayout(
            shape, self.taps, window.stride, window.padding, window.dilation, self.y.shape[1:-1]
        )

    @property
    def sum_type(self) -> cj.DType:
        return cj.f64 if self.x.dtype is cj.f64 else cj.f32

    @property
    def target(self) -> cj.Target:
        return self.y.device.target


Candidate = Way[Convolution]


def by_group(x: cj.Array, groups: int) -> cj.Array:
    """(*axes, channels) as (groups, *axes, channels in each)."""
    return x.reshape(*x.shape[:-1], groups, -1).transpose(x.ndim - 1, *range(x.ndim - 1), x.ndim)
