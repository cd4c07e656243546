"""The kinds of array that a kernel takes. Each says here, once, where its elements are."""

# ruff: noqa: B027
from __future__ import annotations

import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cubejit.device import dlpack
from cubejit.device.array import Array
from cubejit.device.device import Device, HostDevice
from cubejit.device.memory import Memory, strided
from cubejit.device.tape import Int, Ref, Tape, Word, greatest, least, peek
from cubejit.errors import LaunchError
from cubejit.frontend.overloads import overloads
from cubejit.ir import DType, dtypes
from cubejit.lang.asynchronous.maps import TensorMap
from cubejit.runtime import catalog

_LARGEST_STORAGE = 1 << 40  # bytes
_USE_AN_OP = "make an operator of the function that launches, with cj.torch.op"
NO_TRANSFORMS = "which cubejit does not support; use backward() or torch.autograd.grad, and a batch axis"


class Operand(ABC):
    """An array argument, read in place through a tape."""

    dtype: DType
    address: Int
    shape: Sequence[Int]
    strides: Sequence[Int]  # in elements
    device: Device | None = None  # None in the host's memory
    read_only: Int = 0
    odd_strides: Sequence[Int] = ()  # the strides in bytes, where they are not whole elements
    has_own_stream = False  # or else all arrays of its kind share their framework's current one

    def __init__(self, name: str, ref: Ref) -> None:
        self.name = name
        self.ref = ref
        self.tape = ref.tape
        self.read()

    @abstractmethod
    def read(self) -> None:
        """Sets the attributes above."""

    def check(self) -> None:
        """Refuses an array whose memory does not hold what the array means."""
        if not self.address and self.size:
            raise self.refusal("has no memory")

    def keeper(self) -> object:
        """What keeps this very memory alive."""
        return self

    @property
    def original(self) -> Operand:
        """The caller's array, of which this may be a copy."""
        return self

    @property
    def is_on_gpu(self) -> bool:
        return self.device is not None and not isinstance(self.device, HostDevice)

    def stream(self) -> Int | None:
        """The stream on which the work on this array is in order, if it has one. Asked only on a GPU."""
        return None

    def before_launch(self, stream: Int, written: bool) -> None:
        pass

    def after_launch(self, stream: Int) -> None:
        pass

    def refusal(self, reason: str) -> LaunchError:
        return LaunchError(f"argument {self.name} {reason}")

    @functools.cached_property
    def size(self) -> Int:
        return product(self.shape)

    @functools.cached_property
    def reach(self) -> tuple[Int, Int]:
        """The least offset of an element, and one more than the greatest, if there is any element."""
        low: Int = 0
        high: Int = 1
        for size, stride in zip(self.shape, self.strides, strict=True):
            if stride == 1:
                high += size - 1
            else:
                low, high = low + least((size - 1) * stride, 0), high + greatest((size - 1) * stride, 0)
        return low, high

    def view(self) -> np.ndarray[Any, Any]:
        """The elements' bits. This is not recorded."""
        return strided(peek(self.address) or 1, *self._layout(), self.dtype.size, self.keeper())

    def as_array(self, device: Device, memory: Memory, address: int, writable: bool = True) -> Array:
        """An array of this layout at `address`. This is not recorded."""
        return Array(device, memory, address or 1, *self._layout(), self.dtype, writable)

    def _layout(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The shape, and the strides in bytes."""
        strides = self.odd_strides or [peek(stride) * self.dtype.size for stride in self.strides]
        return tuple(map(peek, self.shape)), tuple(map(peek, strides))

    def _set_dtype(self, dtype: DType | None, spelling: object) -> None:
        if dtype is None:
            raise self.refusal(f"has elements of type {spelling}, which kernels do not have")
        self.dtype = dtype

    def _set_host_dtype(self, dtype: np.dtype[Any]) -> None:
        if not dtype.isnative:
            raise self.refusal("has a foreign byte order; convert it with x.astype(x.dtype.newbyteorder())")
        self._set_dtype(dtypes.as_dtype(dtype), dtype)

    def _set_byte_strides(self, strides: Sequence[Int]) -> None:
        self.strides = [stride >> self.dtype.size.bit_length() - 1 for stride in strides]
        if any(stride & self.dtype.size - 1 for stride in strides):
            self.odd_strides = strides

    def _set_dense_strides(self) -> None:
        self.strides = [product(self.shape[axis + 1 :]) for axis in range(len(self.shape))]

    def _words(self, address: Word, count: int) -> list[Word]:
        return [self.tape.load(address, 8 * place) for place in range(count)]

    def _integers(self, name: str) -> list[Word]:
        return [item.integer() for item in self.ref.attr(name).items()]

    def _gpu(self) -> Device:
        assert self.device is not None
        return self.device


class NumPyArray(Operand):
    """Read from its C structure, whose layout is NumPy's ABI and which no subclass can misreport."""

    _DATA, _NDIM, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(0, 56, 8)
    _WRITEABLE = 0x400

    def check(self) -> None:
        if isinstance(self.ref.value, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
            raise self.refusal("is a masked array, and kernels see no mask; pass x.filled(value) or x.data")

    def read(self) -> None:
        dtype = self.ref.object_field(self._DTYPE)
        dtype.object_field(0).pin()  # the scalar type
        int(dtype.field(8) & 0xFF0000)  # pins the byte order
        self._set_host_dtype(dtype.value)
        ndim = int(self.ref.field(self._NDIM) & 0xFFFFFFFF)
        self.address = self.ref.field(self._DATA)
        self.shape = self._words(self.ref.field(self._SHAPE), ndim)
        self._set_byte_strides(self._words(self.ref.field(self._STRIDES), ndim))
        self.read_only = self.ref.field(self._FLAGS) & self._WRITEABLE == 0


class OwnArray(Operand):
    def read(self) -> None:
        self.device = self.ref.attr("device").pin()
        self.dtype = self.ref.attr("dtype").pin()
        self.read_only = not self.ref.attr("writable").pin()
        self.address = self.ref.attr("address").integer()
        self.shape = self._integers("shape")
        self._set_byte_strides(self._integers("strides"))

    def before_launch(self, stream: Int, written: bool) -> None:
        memory = self.ref.attr("memory")
        if memory.attr("stream").integer() != stream:
            self.tape.call(memory.pin_type().use_on, memory, stream)


class DLPackArray(Operand):
    def read(self) -> None:
        self._set_device(*(int(part.integer()) for part in self.tape.call(_dlpack_device, self.ref).items()))
        # The capsule is not consumed, so dropping it returns the loan.
        self.capsule = self.tape.call(_dlpack_capsule, self.ref, self.device)
        versioned = self.tape.call(dlpack.is_capsule_named, self.capsule, dlpack.VERSIONED).pin()
        name = dlpack.VERSIONED if versioned else dlpack.UNVERSIONED
        managed = self.tape.call(dlpack.capsule_pointer, self.capsule, name).integer()
        self._read_tensor(managed + dlpack.TENSOR * versioned)
        if type(self.ref.value).__module__.partition(".")[0] in ("jax", "jaxlib"):
            self.read_only = 1  # immutable, though its capsules need not say so
        elif versioned:
            self.read_only = self.tape.load(managed, dlpack.FLAGS) & dlpack.READ_ONLY

    def stream(self) -> Int:
        return self.tape.call(self._gpu().current_stream).integer()

    def after_launch(self, stream: Int) -> None:
        # The lender's allocator does not know our stream.
        self.tape.call(self._gpu().hold, self.capsule, stream)

    def _set_device(self, kind: int, number: int) -> None:
        if kind in (dlpack.CUDA, dlpack.CUDA_MANAGED):
            self.device = catalog.device(f"cuda:{number}")
        elif kind == dlpack.ROCM:
            self.device = catalog.device(f"hip:{number}")
        elif kind not in (dlpack.CPU, dlpack.CUDA_HOST, dlpack.ROCM_HOST):
            raise self.refusal(f"is on a device that cubejit has no backend for (DLPack's type {kind})")

    def _read_tensor(self, tensor: Word) -> None:
        code, ndim = divmod(int(self.tape.load(tensor, dlpack.FORMAT)), 1 << 32)
        self._set_dtype(dlpack.DTYPES.get(code), getattr(self.ref.value, "dtype", code))
        self.address = self.tape.load(tensor, dlpack.DATA) + self.tape.load(tensor, dlpack.BYTE_OFFSET)
        self.shape = self._words(self.tape.load(tensor, dlpack.SHAPE), ndim)
        if strides := self.tape.load(tensor, dlpack.STRIDES):
            self.strides = self._words(strides, ndim)
        else:
            self._set_dense_strides()


def _dlpack_device(array: Any) -> tuple[int, int]:
    kind, number = array.__dlpack_device__()
    return int(kind), int(number)


def _dlpack_capsule(array: Any, device: Device | None) -> Any:
    # DLPack calls CUDA's default stream 1, and ROCm's 0.
    options = (
        {"stream": device.current_stream() or int(device.dlpack_device[0] == dlpack.CUDA)} if device else {}
    )
    try:
        return array.__dlpack__(max_version=dlpack.VERSION, copy=False, **options)
    except TypeError:  # DLPack before 1.0
        return array.__dlpack__(**options)


class TorchTensor(DLPackArray):
    def read(self) -> None:
        torch, kind = sys.modules["torch"], type(self.ref.value)
        if issubclass(kind, torch._subclasses.FakeTensor):
            raise self.refusal(f"is a FakeTensor, as when PyTorch traces or exports; {_USE_AN_OP}")
        if torch._C._functorch.is_functorch_wrapped_tensor(self.ref.value):
            raise self.refusal(f"belongs to a transform of torch.func, {NO_TRANSFORMS}")
        if self.ref.value.layout is not torch.strided:
            raise self.refusal(f"has the layout {self.ref.value.layout}; pass x.to_dense()")
        if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise self.refusal(f"is a {kind.__name__}, which has no plain memory; pass the tensor inside it")
        tensor = self._describe(torch)
        device = int(self.tape.load(tensor, dlpack.DEVICE))
        self._set_device(device & 0xFFFFFFFF, device >> 32)
        self._read_tensor(tensor)

    def check(self) -> None:
        super().check()
        torch = sys.modules["torch"]
        if self.address < _LARGEST_STORAGE and self.size:  # a slice of a freed storage: its offset from 0
            offset = self.tape.call(torch.Tensor.storage_offset, self.ref).integer()
            if self.address == offset * self.dtype.size:
                raise self.refusal("has no memory")
        if self.ref.attr("requires_grad").pin() and self.tape.ask(torch.is_grad_enabled):
            raise self.refusal(
                "requires gradients, and a kernel records none; pass x.detach(), use torch.no_grad(), "
                "or give it one with cj.torch.op"
            )
        forward = torch.autograd.forward_ad
        if self.tape.constant(forward).attr("_current_level").pin() >= 0:
            self.tape.replayable = False
            if forward.unpack_dual(self.ref.value).tangent is not None:
                raise self.refusal("has a forward-mode tangent, which a kernel would drop; pass x.detach()")
        if self.tape.ask(torch._C._is_tracing):
            raise self.refusal(
                f"is being traced by torch.jit.trace, which cannot record a kernel; {_USE_AN_OP}"
            )
        modes = self.tape.constant(torch.utils._python_dispatch)
        if modes.attr("_is_in_torch_dispatch_mode").pin() and self.tape.ask(is_traced_by_fx):
            raise self.refusal(f"is being traced by make_fx, which cannot record a kernel; {_USE_AN_OP}")
        if self.tape.call(torch.Tensor.is_neg, self.ref).pin():
            raise self.refusal("is negated lazily, so its memory has the other sign; pass x.resolve_neg()")

    def keeper(self) -> object:
        return self.ref.value.detach()  # the tensor itself may be given other memory

    def _describe(self, torch: Any) -> Word:
        """The address of a DLTensor."""
        if function := dlpack.describer(torch.Tensor):
            tensor = self.tape.block([0] * dlpack.TENSOR_WORDS)
            self.tape.call_c(function, self.ref, tensor)
            return tensor
        self.capsule = self.tape.call(torch.utils.dlpack.to_dlpack, self.ref)  # before PyTorch 2.10
        return self.tape.call(dlpack.capsule_pointer, self.capsule, dlpack.UNVERSIONED).integer()

    def stream(self) -> Int:
        current = sys.modules["torch"]._C._cuda_getCurrentRawStream
        return self.tape.call(current, self._gpu().dlpack_device[1]).integer()

    def before_launch(self, stream: Int, written: bool) -> None:
        if written:
            self.tape.call(sys.modules["torch"].autograd.graph.increment_version, self.ref)

    def after_launch(self, stream: Int) -> None:
        pass


def is_traced_by_fx() -> bool:
    """Whether `make_fx` is recording PyTorch's operations, of which a launch is none."""
    tracing = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return bool(tracing and tracing.get_proxy_mode())


class CuPyArray(Operand):
    def read(self) -> None:
        self._set_host_dtype(self.ref.attr("dtype").pin())
        data = self.ref.attr("data")
        self.device = catalog.device(f"cuda:{int(data.attr('device_id').integer())}")
        self.address = data.attr("ptr").integer()
        self.shape = self._integers("shape")
        self._set_byte_strides(self._integers("strides"))

    def stream(self) -> Int:
        current = sys.modules["cupy"].cuda.get_current_stream
        return self.tape.call(current, self._gpu().dlpack_device[1]).attr("ptr").integer()


class CudaInterfaceArray(Operand):
    """Anything with `__cuda_array_interface__`."""

    has_own_stream = True

    def read(self) -> None:
        dtype, masked, device, numbers, shape, strides = self.tape.call(_cuda_interface, self.ref).items()
        if masked.pin():
            raise self.refusal("has a mask, and kernels see none")
        self._set_host_dtype(dtype.pin())
        self.device = device.pin()
        self.address, self.read_only, self._stream = (number.integer() for number in numbers.items())
        self.shape = [size.integer() for size in shape.items()]
        if byte_strides := [stride.integer() for stride in strides.items()]:
            self._set_byte_strides(byte_strides)
        else:
            self._set_dense_strides()

    def stream(self) -> Int | None:
        return None if self._stream == 0 else 0 if self._stream == 1 else self._stream

    def after_launch(self, stream: Int) -> None:
        self.tape.call(self._gpu().hold, self.ref, stream)


def _cuda_interface(array: Any) -> tuple[Any, ...]:
    from cubejit.backends.cuda import ordinal_of

    fields = array.__cuda_array_interface__
    address, read_only = fields["data"]
    return (
        np.dtype(fields["typestr"]),
        fields.get("mask") is not None,
        catalog.device(f"cuda:{ordinal_of(address)}"),
        (address, int(read_only), fields.get("stream") or 0),
        tuple(fields["shape"]),
        tuple(fields.get("strides") or ()),
    )


def read_operand(name: str, ref: Ref) -> Operand | None:
    """Reads and checks an argument, or gives None if it is no array."""
    if operand := find_operand(name, ref):
        operand.check()
    return operand


def find_operand(name: str, ref: Ref) -> Operand | None:
    """Reads an argument without judging it."""
    kind = ref.pin_type()
    try:  # a framework that is not imported has no arrays
        for base, reader in (
            (np.ndarray, NumPyArray),
            (Array, OwnArray),
            (getattr(sys.modules.get("torch"), "Tensor", ()), TorchTensor),
            (getattr(sys.modules.get("cupy"), "ndarray", ()), CuPyArray),
        ):
            if issubclass(kind, base):
                return reader(name, ref)
        if hasattr(kind, "__dlpack__"):
            return DLPackArray(name, ref)
        if not issubclass(kind, type) and hasattr(ref.value, "__cuda_array_interface__"):
            return CudaInterfaceArray(name, ref)
    except (BufferError, RuntimeError, ValueError, TypeError) as error:
        reason = str(error).partition("\n")[0]
        raise LaunchError(f"argument {name} does not lend its memory: {reason}") from error
    return None


def product(numbers: Sequence[Int]) -> Int:
    return functools.reduce(lambda a, b: a * b, numbers) if numbers else 1


def _required(array: object, read: Callable[[str, Ref], Operand | None]) -> Operand:
    operand = read("x", Tape().constant(array))
    if operand is None:
        raise TypeError(f"a {type(array).__name__} is no array")
    return operand


@overloads(TensorMap)
def _layout(array: object) -> tuple[DType, int, list[int], list[int]]:
    operand = _required(array, find_operand)
    return operand.dtype, peek(operand.address), [*map(peek, operand.shape)], [*map(peek, operand.strides)]


def device_of(array: object) -> Device:
    """The device on which a kernel that is given `array` runs: for a host array, the current one."""
    if type(array) is np.ndarray:
        return catalog.device()
    if type(array) is Array:
        return array.device
    if (torch := sys.modules.get("torch")) and type(array) in (torch.Tensor, torch.nn.Parameter):
        tensor: Any = array
        if tensor.is_cuda:
            return catalog.device(f"{'hip' if torch.version.hip else 'cuda'}:{tensor.get_device()}")
        if tensor.is_cpu:
            return catalog.device()
    return _required(array, find_operand).device or catalog.device()


def from_dlpack(array: object) -> Array:
    """A `cj.Array` that shares the memory of another framework's array."""
    if isinstance(array, Array):
        return array
    operand = _required(array, read_operand)
    device = operand.device or catalog.device("cpu")
    if operand.device and (stream := operand.stream()) is not None:
        device.order(peek(stream), device.current_stream())
    memory = device.borrow(operand.keeper())
    return operand.as_array(device, memory, peek(operand.address), not operand.read_only)
