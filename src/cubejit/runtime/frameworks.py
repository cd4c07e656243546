"""Makes arrays of the same kind as an argument."""

import ctypes
import functools
import math
import mmap
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import copy_context
from typing import Any

import numpy as np

from cubejit.device import dlpack, scope
from cubejit.device.array import Array
from cubejit.device.device import Device
from cubejit.device.memory import strided
from cubejit.errors import LaunchError
from cubejit.ir import DType
from cubejit.runtime.operands import CuPyArray, DLPackArray, NumPyArray, Operand, OwnArray, TorchTensor

_HUGE_PAGE = 2 << 20
_LIBC = functools.cache(lambda: ctypes.CDLL(None))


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
        make = functools.partial(
            getattr(torch, name), *sizes, dtype=getattr(torch, dtype.host_name), device=place
        )
        is_large = place.type == "cpu" and math.prod(shape) * dtype.size >= 2 * _HUGE_PAGE
        return functools.partial(_in_huge_pages, make) if is_large and sys.platform == "linux" else make
    if kind is CuPyArray:
        return functools.partial(_cupy_array, name, device, shape, dtype.dtype)
    return functools.partial(_own_array, device, shape, dtype, zeroed)


def _in_huge_pages(make: Callable[[], Any]) -> Any:
    """Asks for them as NumPy does. Faults on small pages take several times as long as writing the tensor."""
    tensor = make()
    start = tensor.data_ptr() + -tensor.data_ptr() % _HUGE_PAGE
    length = (tensor.data_ptr() + tensor.nbytes - start) // _HUGE_PAGE * _HUGE_PAGE
    _LIBC().madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)
    return tensor


def _cupy_array(name: str, device: Device, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    cupy = sys.modules["cupy"]
    with cupy.cuda.Device(device.dlpack_device[1]):
        array, stream = getattr(cupy, name)(shape, dtype), cupy.cuda.get_current_stream()
        if stream.ptr and stream.is_capturing():  # CuPy would give the graph's memory to the next array
            device.hold(array, stream.ptr)
        return array


def _own_array(device: Device, shape: tuple[int, ...], dtype: DType, zeroed: bool) -> Array:
    outside = copy_context()
    outside.run(scope.current.set, None)
    return outside.run(device.new, shape, dtype, zeroed)


def without_torch_work() -> AbstractContextManager[object]:
    """Refuses PyTorch's operations, which would run now and be missing from a `cj.Graph`."""
    return _torch_refusal()() if "torch" in sys.modules else nullcontext()


@functools.cache
def _torch_refusal() -> Any:
    from torch.utils._python_dispatch import TorchDispatchMode

    class Refusal(TorchDispatchMode):  # type: ignore[misc]
        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # that would import it, which takes seconds

        def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if not (operation.is_view or "empty" in operation.name() or scope.current.get()):
                raise LaunchError(
                    f"a cj.Graph records only cubejit's launches, not PyTorch's {operation.name()}; "
                    "move that out of the block, or capture both with torch.cuda.graph"
                )
            return operation(*args, **kwargs or {})

    return Refusal


@functools.cache
def transposer(*axes: int) -> Callable[[Any], Any]:
    # Autograd forbids changing a view in place, if it was made inside a custom function or under no_grad.
    return lambda x: x.permute(axes).detach() if hasattr(x, "permute") else x.transpose(axes)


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
