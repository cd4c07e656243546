"""Checks the arguments of a convolution, and works out its shapes."""

import numbers
from collections.abc import Sequence
from typing import Any, NoReturn

import cubejit as cj
from cubejit.ops.convolutions.problem import Window
from cubejit.ops.errors import ArgumentTypeError, ShapeError

Sizes = int | Sequence[int]

_TYPES = (cj.f16, cj.bf16, cj.f32, cj.f64)


def check_arrays(name: str, out: Any = None, **arrays: Any) -> None:
    arrays |= {} if out is None else {"out": out}
    for label, x in arrays.items():
        if not isinstance(x, cj.Array):
            raise ArgumentTypeError(f"{name}: {label} is a {type(x).__name__}, not an array")
    first, *others = (x.dtype for x in arrays.values())
    if first not in _TYPES or any(dtype is not first for dtype in others):
        found = " and ".join(f"{label} holds {x.dtype}" for label, x in arrays.items())
        raise ArgumentTypeError(f"{name}: {found}, where one of the types {_TYPES} is needed throughout")


def shape_of(name: str, label: str, given: Any, least: int = 0) -> tuple[int, ...]:
    sizes = given if isinstance(given, tuple | list) else [given]
    if not all(isinstance(size, numbers.Integral) for size in sizes):
        raise ArgumentTypeError(f"{name}: {label} is {given!r}, not integers")
    if any(size < least for size in sizes):
        raise ShapeError(f"{name}: {label} is {given!r}, but must be at least {least}")
    return tuple(map(int, sizes))


class Geometry:
    """A filter and its options. Shapes are in PyTorch's order: ([images,] channels, *sizes)."""

    def __init__(
        self, name: str, weight: tuple[int, ...], stride: Any, padding: Any, dilation: Any, groups: Any
    ) -> None:
        self.name, self._weight, self.taps = name, weight, weight[2:]
        if not 1 <= len(self.taps) <= 3 or 0 in self.taps:
            self.refuse(f"weight has the shape {weight}, but needs two axes of channels and 1 to 3 of taps")
        if isinstance(groups, tuple | list):
            raise ArgumentTypeError(f"{name}: groups is {groups!r}, not one integer")
        (self.groups,) = shape_of(name, "groups", groups, 1)
        if weight[0] % self.groups:
            self.refuse(f"{groups} groups do not divide the first axis of a weight of shape {weight}")
        stride, dilation = self._per_axis("stride", stride, 1), self._per_axis("dilation", dilation, 1)
        self._spans = tuple(spacing * (n - 1) + 1 for spacing, n in zip(dilation, self.taps, strict=True))
        self._margins = self._both_sides(padding, stride)
        self.window = Window(stride, dilation, tuple(margin // 2 for margin in self._margins))

    def refuse(self, reason: str) -> NoReturn:
        raise ShapeError(f"{self.name}: {reason}")

    def channels_last(self, x: cj.Array) -> cj.Array:
        """As `Convolution` has its arrays."""
        x = x if x.ndim == len(self._weight) else x[None]
        return x.transpose(0, *range(2, x.ndim), 1)

    def result_shape(self, input: tuple[int, ...]) -> tuple[int, ...]:
        batch, sizes = self._split(input, self._weight[1] * self.groups)
        padded = tuple(size + margin for size, margin in zip(sizes, self._margins, strict=True))
        axes = zip(padded, self._spans, self.window.stride, strict=True)
        pixels = [(size - span) // step + 1 for size, span, step in axes]
        if min(pixels) < 1:
            self.refuse(
                f"a filter of {self.taps} with dilation {self.window.dilation} spans {self._spans}, "
                f"more than images of {sizes} padded to {padded}"
            )
        return *batch, self._weight[0], *pixels

    def transposed_shape(self, input: tuple[int, ...], output_padding: Any) -> tuple[int, ...]:
        batch, sizes = self._split(input, self._weight[0])
        extras, window = self._per_axis("output_padding", output_padding, 0), self.window
        if any(
            extra >= max(both) for extra, *both in zip(extras, window.stride, window.dilation, strict=True)
        ):
            self.refuse(
                f"output_padding {extras} must be less than the stride {window.stride} "
                f"or the dilation {window.dilation}"
            )
        axes = zip(sizes, window.stride, self._spans, self._margins, extras, strict=True)
        pixels = tuple((size - 1) * step + span - margin + extra for size, step, span, margin, extra in axes)
        if min(pixels) < 1:
            self.refuse(
                f"images of {sizes}, a filter that spans {self._spans}, stride {window.stride} and padding "
                f"{window.padding} would give images of {pixels}"
            )
        return *batch, self._weight[1] * self.groups, *pixels

    def check_gradient(self, input: tuple[int, ...], grad_output: tuple[int, ...]) -> None:
        if grad_output != (expected := self.result_shape(input)):
            self.refuse(
                f"grad_output has the shape {grad_output}, but an input of {input} and a weight of "
                f"{self._weight} give {expected}"
            )

    def _split(self, input: tuple[int, ...], channels: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The axes before the channels, and those after."""
        rank = len(self.taps)
        if len(input) not in (rank + 1, rank + 2) or input[-rank - 1] != channels:
            self.refuse(
                f"input has the shape {input}, but a weight of {self._weight} with groups={self.groups} "
                f"needs ([images,] {channels}{', any' * rank})"
            )
        return input[: -rank - 1], input[-rank:]

    def _both_sides(self, padding: Any, stride: tuple[int, ...]) -> tuple[int, ...]:
        """The padding before and after each axis, together."""
        if not isinstance(padding, str):
            return tuple(2 * side for side in self._per_axis("padding", padding, 0))
        if padding not in ("same", "valid"):
            self.refuse(f"padding is {padding!r}, not numbers, 'same' or 'valid'")
        if padding == "same" and max(stride) > 1:
            self.refuse(f"padding='same' needs a stride of 1, not {stride}")
        return tuple(span - 1 if padding == "same" else 0 for span in self._spans)

    def _per_axis(self, label: str, given: Any, least: int) -> tuple[int, ...]:
        values = shape_of(self.name, label, given, least)
        if len(values) not in (1, len(self.taps)):
            self.refuse(f"{label} is {given!r}, but the filter has {len(self.taps)} spatial axes")
        return values * (len(self.taps) // len(values))
