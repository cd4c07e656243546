"""The workloads' inputs, in each peer's kind of array, and the comparison of their results."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import cubejit as cj

_DEVIATION = 30  # of integers
_TOLERANCES = {8: 1e-9, 4: 1e-4, 2: 1e-2, 1: 0.1}  # by a float's size
_PIECE = 1 << 24  # elements that are compared at once, in f64
_WORST_ELEMENT = 4  # times the tolerance, as a share of the greatest magnitude


class Inputs:
    """Seeded arrays: NumPy's, or if `torch` is given, its tensors on the device `place`."""

    def __init__(self, torch: Any = None, place: str = "cpu") -> None:
        self._torch = torch
        self._rng: Any = torch.Generator(place).manual_seed(0) if torch else np.random.default_rng(0)

    def normal(self, shape: Sequence[int], dtype: cj.DType, order: Sequence[int] = ()) -> Any:
        order = order or range(len(shape))
        stored, axes = [shape[axis] for axis in order], np.argsort(order).tolist()
        if self._torch:
            x = self._torch.randn(stored, generator=self._rng, device=self._rng.device)
        else:
            x = self._rng.standard_normal(stored, np.float32)
        if dtype.is_integer:
            x = (x * _DEVIATION).clip(max(dtype.limits[0], -127), 127)
        elif not dtype.is_float:
            x = x > 0
        if self._torch:
            return x.to(getattr(self._torch, dtype.host_name)).permute(axes)
        return np.asarray(x, dtype.dtype).transpose(axes)


def _is_tensor(x: Any) -> bool:
    return type(x).__module__ == "torch"


def as_numpy(x: Any) -> Any:
    """With the same strides. What is no array stays as it is."""
    if _is_tensor(x):
        dtype = cj.as_dtype(x.dtype)
        assert dtype
        bits = cj.from_dlpack(x.cpu()).view(f"u{dtype.size}")  # NumPy imports no bf16
        return np.from_dlpack(bits).view(dtype.dtype)
    return x.numpy() if isinstance(x, cj.Array) else x


def on_device(x: Any, device: cj.Device) -> Any:
    """A host array's copy, with its axes in the same order in memory. Or those of a quantised tensor."""
    if isinstance(x, cj.ops.Quantized):
        return dataclasses.replace(x, values=on_device(x.values, device), scales=on_device(x.scales, device))
    x = as_numpy(x)
    if not isinstance(x, np.ndarray):
        return x
    order = np.argsort([-abs(stride) for stride in x.strides], stable=True)
    return device.array(x.transpose(order)).transpose(np.argsort(order).tolist())


def widened(x: Any) -> Any:
    return x.float() if _is_tensor(x) else x.astype(np.float32)


def readable(result: Any) -> Any:
    """With NumPy's arrays in place of cubejit's, on which Python cannot compute."""
    if type(result) is tuple:
        return tuple(map(readable, result))
    return result.numpy() if isinstance(result, cj.Array) else result


def parts(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple) else (result,)


def difference(ours: Any, theirs: Any, tolerance: float | None) -> str | None:
    """How two results differ, if by more than rounding."""
    for a, b in zip(parts(ours), parts(theirs), strict=True):
        if not (_is_tensor(a) and _is_tensor(b)):
            a, b = np.asarray(as_numpy(a)), np.asarray(as_numpy(b))
        if tuple(a.shape) != tuple(b.shape):
            return f"the shapes are {tuple(a.shape)} and {tuple(b.shape)}"
        floats = [dtype for x in (a, b) if (dtype := cj.as_dtype(x.dtype)) and dtype.is_float]
        usual = max((_TOLERANCES[dtype.size] for dtype in floats), default=0)
        allowed = usual if tolerance is None else tolerance
        overall, worst = _errors(a, b)
        if not (overall <= allowed and worst <= _WORST_ELEMENT * allowed):
            return f"the error is {overall:.2g} of the norm, and up to {worst:.2g} of the greatest magnitude"
    return None


def _errors(a: Any, b: Any) -> tuple[float, float]:
    """The difference as a share of `b`, by their norms and by their greatest elements."""
    a, b, pieces = a.reshape(-1), b.reshape(-1), []
    for start in range(0, len(a), _PIECE):
        x, y = (_in_f64(each[start : start + _PIECE]) for each in (a, b))
        with np.errstate(invalid="ignore"):
            gap, size = abs(x - y), abs(y)
        gap[x == y] = size[size == math.inf] = 0
        pieces.append([float(figure) for figure in (gap @ gap, size @ size, gap.max(), size.max())])
    gap_squares, size_squares, gaps, sizes = np.reshape(pieces, (-1, 4)).T
    if not gaps.any():
        return 0, 0
    if not sizes.any():
        return math.inf, math.inf
    return (gap_squares.sum() / size_squares.sum()) ** 0.5, gaps.max() / sizes.max()


def _in_f64(x: Any) -> Any:
    return x.double() if _is_tensor(x) else x.astype(np.float64)
