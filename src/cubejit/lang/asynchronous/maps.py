"""`cj.TensorMap`: how the copy engine cuts boxes out of a global array."""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from cubejit.errors import CompileError, Error, LaunchError
from cubejit.frontend import Const, struct
from cubejit.frontend.overloads import overload_of
from cubejit.frontend.primitives import describe
from cubejit.frontend.trace import active as tracing
from cubejit.ir import DType
from cubejit.ir.instructions import Boxes, Map
from cubejit.lang.memory import shared
from cubejit.lang.special import tensor_in
from cubejit.lang.subscripts import is_exactly
from cubejit.lang.tensor import Tensor
from cubejit.targets import tensor_maps

_METADATA = ("shape", "ndim", "size", "stride", "coordinate", "buffer_len", "nbytes", "vector_size")


@struct(frozen=True, eq=False)
class TensorMap:
    """An array and the boxes that `tma_load` and `cj.tma.store` move. It has the array's metadata.

    Make one on the host, or in a kernel from a whole argument or its transpose.
    """

    tensor: Any
    dtype: Const[DType]
    boxes: Const[Boxes]

    @staticmethod
    def tiled(
        x: Any, box: Sequence[int], swizzle: int | None = None, *, stride: Any = 1, nan_fill: bool = False
    ) -> "TensorMap":
        """Boxes of this shape. With `stride`, a copy takes every n-th element of a box's outer axes."""
        box = _each(box, 1)
        steps = (*_each(stride, len(box) - 1), 1)
        return _checked(x, Boxes(box, steps, swizzle or 0, nan_fill))

    @staticmethod
    def im2col(
        x: Any,
        lower: Any,
        upper: Any,
        channels: int,
        pixels: int,
        stride: Any = 1,
        swizzle: int | None = None,
    ) -> "TensorMap":
        """Boxes of pixels x channels from channels-last images, for a convolution with this stride.

        On each spatial axis the window origins run from `lower` to `size - 1 + upper`. For a filter of n
        taps, `lower` is `-padding` and `upper` is `padding - (n - 1) * dilation`.
        """
        spatial = len(x.shape) - 2
        corners = _each(lower, spatial), _each(upper, spatial)
        return _checked(
            x,
            Boxes(
                _each((pixels, channels), 2), (1, *_each(stride, spatial), 1), swizzle or 0, False, corners
            ),
        )

    @property
    def box(self) -> tuple[int, ...]:
        """The shape of what one copy puts in shared memory."""
        return self.boxes.in_shared

    @property
    def box_bytes(self) -> int:
        """What a barrier must expect for one copy."""
        return math.prod(self.box) * self.dtype.size

    def __getattr__(self, name: str) -> Any:
        if name in _METADATA:
            return getattr(self.tensor, name)
        raise AttributeError(f"a tensor map has no attribute {name!r}")

    def __getitem__(self, key: Any) -> Any:
        return self.tensor[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.tensor[key] = value

    def _encoded(self) -> Map:
        x = self.tensor
        whole, axes = _axes_of(x.buffer.shape, x.buffer.strides), []
        for axis in _axes_of(x.shape, x.steps):
            axes += [k for k, each in enumerate(whole) if each == axis and k not in axes][:1]
        if not (is_exactly(x.offset, 0) and len(axes) == x.ndim == len(whole)) or x.lanes:
            raise CompileError(
                "A tensor map needs a whole argument or its transpose. Slice it before the launch."
            )
        return Map(x.buffer, tuple(axes), self.boxes)


def shared_for(map: TensorMap, stages: int | Sequence[int] = ()) -> Tensor:
    """Shared memory for boxes of this map, with its swizzle. `stages` is the number or the shape of them."""
    require_map(map)
    stages, length, unit = _each(stages, 1), math.prod(map.box), tensor_maps.SHARED_ALIGN // map.dtype.size
    if length % unit == 0 or math.prod(stages) == 1:
        return shared((*stages, *map.box), map.dtype, tensor_maps.SHARED_ALIGN, map.boxes.swizzle)
    # Each box must start at an aligned address, so there are gaps between them.
    padded = shared(
        (*stages, length + -length % unit), map.dtype, tensor_maps.SHARED_ALIGN, map.boxes.swizzle
    )
    steps = (*padded.steps[:-1], *(math.prod(map.box[axis + 1 :]) for axis in range(len(map.box))))
    return replace(padded, shape=(*stages, *map.box), steps=steps, contiguous=False)


def require_map(map: Any) -> None:
    if not isinstance(map, TensorMap):
        raise CompileError(f"The copy engine needs a cj.TensorMap, not {describe(map)}.")


def _axes_of(shape: Sequence[Any], strides: Sequence[Any]) -> list[Any]:
    return [
        [getattr(number, "value", number) for number in axis] for axis in zip(shape, strides, strict=True)
    ]


def _each(numbers: Any, count: int) -> tuple[int, ...]:
    return tuple(map(operator.index, numbers if isinstance(numbers, Sequence) else [numbers] * count))


def _checked(x: Any, boxes: Boxes) -> TensorMap:
    error: type[Error]
    if tracing.get():  # the layout is checked at each launch
        tensor_in("global", x, "A tensor map's array")
        rules = tensor_maps.broken_box_rules(boxes, x.ndim, x.dtype.size)
        dtype, error = x.dtype, CompileError
    else:
        # The runtime, which knows the kinds of array, registers how to read one.
        dtype, address, shape, strides = overload_of(TensorMap)(x)
        layout = tensor_maps.broken_layout_rules(boxes, address, shape, strides, dtype.size)
        rules, error = chain(tensor_maps.broken_box_rules(boxes, len(shape), dtype.size), layout), LaunchError
    if boxes.nan_fill and not (dtype.is_float and dtype.size > 1):
        rules = iter([f"only floats of 16 bits or more can be filled with NaN, not {dtype}"])
    if rule := next(rules, None):
        raise error(f"This cannot be a tensor map: {rule}.")
    made = TensorMap(x, dtype, boxes)
    if tracing.get():
        made._encoded()  # so that a slice is refused here, and not at the first copy
    return made
