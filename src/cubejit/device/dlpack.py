"""The structures of DLPack, through which frameworks lend each other arrays."""

import ctypes
from typing import Any

import numpy as np

from cubejit.device.tape import python_api
from cubejit.ir import DType, dtypes

CPU, CUDA, CUDA_HOST, ROCM, ROCM_HOST, CUDA_MANAGED = 1, 2, 3, 10, 11, 13

# Byte offsets in a DLTensor. DEVICE holds its kind and number; FORMAT the rank and the element type.
DATA, DEVICE, FORMAT, SHAPE, STRIDES, BYTE_OFFSET = range(0, 48, 8)
TENSOR_WORDS = 6
# Byte offsets in a DLManagedTensorVersioned. The older, unversioned structure begins with its tensor.
FLAGS, TENSOR = 24, 32
READ_ONLY = 1
VERSIONED, UNVERSIONED = b"dltensor_versioned", b"dltensor"
VERSION = (1, 1)
_EXCHANGE, _DESCRIBER = b"dlpack_exchange_api", 40

_KINDS = {"int": 0, "uint": 1, "float": 2, "bool": 6}
_CODES = {
    dtype: _KINDS[dtype.kind]
    for dtype in dtypes.BY_HOST_NAME.values()
    if dtype.size > 1 or not dtype.is_float
}
_CODES |= {dtypes.bf16: 4, dtypes.e4m3: 10, dtypes.e5m2: 12, dtypes.ue8m0: 14}
# A DLDataType as one number: the code, the bits and the lanes.
FORMATS = {dtype: code | dtype.bits << 8 | 1 << 16 for dtype, code in _CODES.items()}
FORMATS[dtypes.e2m1x2] = 17 | 4 << 8 | 2 << 16
DTYPES = {number: dtype for dtype, number in FORMATS.items()}

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    python_api("PyCapsule_GetPointer")
)
is_capsule_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    python_api("PyCapsule_IsValid")
)


def export(view: np.ndarray[Any, Any], dtype: DType, device: tuple[int, int], max_version: Any) -> Any:
    """A capsule for `view`, which NumPy makes and frees; only the device and the type are ours to set."""
    dtype = dtypes.f32 if dtype in (dtypes.tf32, dtypes.flex32) else dtype
    if dtype not in FORMATS:
        raise BufferError(f"DLPack has no type for {dtype} held one to a byte; use .numpy()")
    capsule = view.__dlpack__(max_version=max_version)
    if is_capsule_named(capsule, VERSIONED):
        tensor = capsule_pointer(capsule, VERSIONED) + TENSOR
    else:
        tensor = capsule_pointer(capsule, UNVERSIONED)
    (ctypes.c_int32 * 4).from_address(tensor + DEVICE)[:] = [*device, view.ndim, FORMATS[dtype]]
    return capsule


def describer(kind: type) -> int | None:
    """The address of the C function (array, DLTensor *) in a framework's exchange table, if any."""
    capsule = getattr(kind, "__dlpack_c_exchange_api__", None)
    if not is_capsule_named(capsule, _EXCHANGE):
        return None
    table = capsule_pointer(capsule, _EXCHANGE)
    major = ctypes.c_uint32.from_address(table).value
    return ctypes.c_void_p.from_address(table + _DESCRIBER).value if major == VERSION[0] else None
