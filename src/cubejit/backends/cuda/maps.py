"""Encodes tensor maps through the driver, on a tape, so that a warm launch does it natively."""

import ctypes
from collections.abc import Mapping, Sequence
from functools import cache

from cubejit.backends.cuda import driver
from cubejit.device.tape import Int, Tape, Word, peek
from cubejit.ir import Buffer, DType, Parameter, dtypes
from cubejit.ir.instructions import Map

_WORDS, _ALIGN = 16, 64  # of a CUtensorMap

# The driver's enumerations. A type matters to additions and to the NaN that fills; others only need a size.
_TYPES = {dtypes.i32: 3, dtypes.i64: 5, dtypes.f16: 6, dtypes.f32: 7, dtypes.f64: 8, dtypes.bf16: 9}
_TYPES |= {dtypes.tf32: 7, dtypes.flex32: 7}
_UNSIGNED = {1: 0, 2: 1, 4: 2, 8: 4}
_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
_NOT_INTERLEAVED, _PROMOTE_128_BYTES = 0, 2

# Drivers up to this version set a bit that makes copies from arrays under this size fault.
_LAST_FAULTY_DRIVER, _SMALL_BYTES, _FAULTY_BIT = 13010, 128 << 10, 1 << 21


def encode(tape: Tape, map: Map, words: Mapping[Buffer | Parameter, Int]) -> Word:
    """The address of the encoded map. The array is known to obey `targets.tensor_maps`."""
    dtype, boxes = map.buffer.dtype, map.boxes
    # The driver counts from the innermost axis.
    shape, strides = (
        [number if isinstance(number, int) else words[number] for number in reversed(numbers)]
        for numbers in (map.shape, map.strides)
    )
    # The stride of an axis of size 1 means nothing, but must still be a multiple of 16 bytes.
    steps = [stride * dtype.size * (size > 1) for size, stride in zip(shape[1:], strides[1:], strict=True)]
    if boxes.corners:
        name = "cuTensorMapEncodeIm2col"
        box = [*(_ints(corner[::-1]) for corner in boxes.corners), boxes.box[1], boxes.box[0]]
    else:
        name, box = "cuTensorMapEncodeTiled", [_ints(boxes.box[::-1])]
    encoded = tape.space(_WORDS + _ALIGN // 8) + (_ALIGN - 1) & -_ALIGN
    array = _type(dtype), len(shape), words[map.buffer], tape.block(shape), tape.block([*steps, 0])
    options = _NOT_INTERLEAVED, _SWIZZLES[boxes.swizzle], _PROMOTE_128_BYTES, int(boxes.nan_fill)
    status = tape.call_c(driver.address(name), encoded, *array, *box, _ints(boxes.steps[::-1]), *options)
    if failure := status & 0xFFFFFFFF:
        raise driver.error_for(peek(failure), f"encoding the tensor map of {map.buffer.name}")
    if driver.version() <= _LAST_FAULTY_DRIVER:
        nbytes = shape[0] * dtype.size
        for size, step in zip(shape[1:], steps, strict=True):
            nbytes += (size - 1) * step
        flags = tape.load(encoded, 8)
        tape.store(encoded, 8, flags - (flags & (nbytes < _SMALL_BYTES) * _FAULTY_BIT))
    return encoded


def _type(dtype: DType) -> int:
    return _TYPES.get(dtype, _UNSIGNED[dtype.size])


def _ints(numbers: Sequence[int]) -> int:
    return ctypes.addressof(_kept(tuple(numbers)))


@cache
def _kept(numbers: tuple[int, ...]) -> "ctypes.Array[ctypes.c_int32]":
    return (ctypes.c_int32 * len(numbers))(*numbers)
