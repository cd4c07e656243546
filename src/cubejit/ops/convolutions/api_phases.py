"""A transposed convolution as plain ones: one for the pixels in each phase of the stride."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import cubejit as cj
from cubejit.ops.arrays import reshaped
from cubejit.ops.convolutions.problem import Convolution, Window
from cubejit.ops.parts import packing
from cubejit.ops.parts.epilogues import Epilogue


class _Phase(NamedTuple):
    """Along one axis."""

    pixels: slice
    taps: slice
    dilation: int
    padding: int


def phases(
    x: cj.Array, weight: cj.Array, out: cj.Array, window: Window, groups: int, epilogue: Epilogue
) -> list[Convolution]:
    """Those that a tap reaches. `weight` is in the order of PyTorch; the others have channels last."""
    rank = weight.ndim - 2
    axes = zip(out.shape[1:-1], weight.shape[2:], window.stride, window.dilation, window.padding, strict=True)
    found = list(itertools.product(*(_along(*axis) for axis in axes)))
    copied = packing.scratch_bytes(x) if len(found) > 1 and groups == 1 and _is_copied_by_paths(x) else 0
    spare = x.nbytes  # of scratch memory, beyond what each phase's own filter and result allow
    if 0 < copied <= x.nbytes + out.nbytes // 2:
        x, spare = packing.packed(x), spare - copied
    by_group = weight.reshape(groups, -1, *weight.shape[1:]).transpose(0, 2, *range(3, 3 + rank), 1)
    problems = []
    for phase in found:
        pixels, taps, dilation, padding = zip(*phase, strict=True)
        w = reshaped(by_group[:, :, *taps], (out.shape[-1], *by_group[0, 0, *taps].shape))
        plain, taken = Window((1,) * rank, dilation, padding), x.nbytes - spare // len(found)
        problems.append(Convolution(x, w, out[:, *pixels], plain, groups, epilogue, taken_bytes=taken))
    return problems


def _along(size: int, taps: int, stride: int, dilation: int, padding: int) -> Iterator[_Phase]:
    common = math.gcd(stride, dilation)
    apart = stride // common  # the taps of one phase
    for last in range(taps)[-apart:]:
        before, first = divmod(last * dilation - padding, stride)
        if first < size:
            yield _Phase(slice(first, None, stride), slice(last, None, -apart), dilation // common, before)


def _is_copied_by_paths(x: cj.Array) -> bool:
    """Matrix units need aligned channels side by side, and one copy can serve all the phases."""
    return x.dtype.size == 2 and x.device.target.has("mma")
