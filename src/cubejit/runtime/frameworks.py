"""Makes arrays of the same kind as an argument."""

import functools
import sys
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

import numpy as np

from cubejit.device import dlpack, scope
from cubejit.device.array import Array
from cubejit.device.device import Device
from cubejit.device.memory import strided
from cubejit.ir import DType
from cubejit.runtime.operands import CuPyArray, DLPackArray, NumPyArray, Operand, OwnArray, TorchTensor


def allocates_itself(kind: type[Operand]) -> bool:
    """Whether `allocator` gives this kind of array. If not, it gives a `cj.Array` for `convert`."""
    return issubclass(kind, NumPyArray | TorchTensor | CuPyArray | OwnArray)


@functools.lru_cache(4096)  # tapes can share a step only if it names the very same function
def allocator(
    kind: type[Operand], device: Device, shape: tuple[int, ...], dtype: DType, zeroed: bool
) -> Callable[[], Any]:
    """Allocates as the framework does: from its pool, on its current stream, in a graph too."""
    name = "zeros" if zeroed else "empty"
    if issubclass(kind, NumPyArray):
        return functools.partial(getattr(np, name), shape, dtype.dtype)
    if kind is TorchTensor:
        torch = sys.modules["torch"]
        if not hasattr(torch, dtype.host_name):
            raise TypeError(f"PyTorch has no tensors of {dtype}")
        memory, ordinal = device.dlpack_device  # PyTorch for ROCm says "cuda" too
        place = torch.device("cuda", ordinal) if memory in (dlpack.CUDA, dlpack.ROCM) else torch.device("cpu")
        sizes = shape or [()]  # PyTorch parses separate ints sooner than a tuple
        return functools.partial(
            getattr(torch, name), *sizes, dtype=getattr(torch, dtype.host_name), device=place
        )
    if kind is CuPyArray:
        return functools.partial(_cupy_array, name, device.dlpack_device[1], shape, dtype.dtype)
    return functools.partial(_own_array, device, shape, dtype, zeroed)


def _cupy_array(name: str, ordinal: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    cupy = sys.modules["cupy"]
    with cupy.cuda.Device(ordinal):
        return getattr(cupy, name)(shape, dtype)


def _own_array(device: Device, shape: tuple[int, ...], dtype: DType, zeroed: bool) -> Array:
    outside = copy_context()
    outside.run(scope.current.set, None)
    return outside.run(device.new, shape, dtype, zeroed)


@functools.cache
def transposer(*axes: int) -> Callable[[Any], Any]:
    return lambda x: x.permute(axes) if hasattr(x, "permute") else x.transpose(axes)


def convert(array: Array, kind: type[Operand], model: Any) -> Any:
    """The same memory as an array like `model`; for a kind that has no way to make one, `array` itself."""
    if issubclass(kind, NumPyArray):
        bits = strided(array.address, array.shape, array.strides, array.dtype.size, array.memory)
        return bits.view(array.dtype.dtype)
    if kind is TorchTensor or kind is CuPyArray:
        return sys.modules["torch" if kind is TorchTensor else "cupy"].from_dlpack(array)
    if kind is DLPackArray and hasattr(model, "__array_namespace__"):
        return model.__array_namespace__().from_dlpack(array)
    return array
