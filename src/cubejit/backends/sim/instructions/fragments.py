"""ldmatrix, stmatrix and mma.sync, with the PTX manual's layouts.

There a lane's *group* is its number over 4, and its *thread* the remainder. Arrays here are reshaped so that
each of those is an axis, and then transposed into matrices.
"""

from collections.abc import Sequence

import numpy as np

from cubejit.backends.sim.batch import Data, Units
from cubejit.backends.sim.memory import Memory
from cubejit.backends.sim.storage import Touch
from cubejit.ir import DType, Op, dtypes

_LANES, _ROW_BYTES = 32, 16


def numbers_in(data: Data, dtype: DType) -> Data:
    """As f64, in which every product is exact. Of a tf32 the hardware ignores the low bits."""
    data = np.ascontiguousarray(data)
    if dtype is dtypes.tf32:
        data = data.view(np.uint32) & np.uint32(0xFFFFE000)
    return data.view(dtype.dtype).astype(np.float64)


def left_matrices(words: Sequence[Data], dtype: DType) -> Data:
    """Each plane's 16 x k. Its registers are the upper and lower 8 rows of each half of k in turn."""
    held = numbers_in(np.stack(words, axis=-1), dtype).reshape(len(words[0]) // _LANES, 8, 4, 2, 2, -1)
    plane, group, thread, half, lower, packed = range(6)
    return held.transpose(plane, lower, group, half, thread, packed).reshape(len(held), 16, -1)


def held_sums(matrices: Data) -> Data:
    """From each plane's 16 x n to each lane's n / 2: for every 8 columns, a pair above and a pair below."""
    plane, lower, group, block, thread, pair = range(6)
    parts = matrices.reshape(len(matrices), 2, 8, -1, 4, 2)
    return parts.transpose(plane, group, thread, block, lower, pair).reshape(len(matrices) * _LANES, -1)


def rounded(sums: Data, dtype: DType) -> Data:
    return (sums if dtype.is_float else sums.astype(np.int64)).astype(dtype.carrier)


def multiply(op: Op, units: Units, *registers: Data) -> list[Data]:
    a = left_matrices(registers[:4], op.attr.options["a"])
    held = numbers_in(np.stack(registers[4:6], axis=-1), op.attr.options["b"]).reshape(len(a), 8, 4, 2, -1)
    plane, column, thread, half, packed = range(5)
    b = held.transpose(plane, half, thread, packed, column).reshape(len(a), -1, 8)
    return list(rounded(held_sums(a @ b).T + np.stack(registers[6:]), op.results[0].dtype))


def load_matrix(memory: Memory, op: Op, units: Units, rows: Data) -> list[Data]:
    values = memory.read(_locate(memory, op, "reads", units, rows, len(op.results)))
    return list(values.view(np.uint32).reshape(len(units), -1).T)


def store_matrix(memory: Memory, op: Op, units: Units, rows: Data, *words: Data) -> None:
    touch = _locate(memory, op, "writes", units, rows, len(words))
    memory.write(touch, np.stack(words, axis=-1).ravel().view(touch.window.elements.dtype))


def _locate(memory: Memory, op: Op, verb: str, units: Units, rows: Data, count: int) -> Touch:
    """Lane 8m + r points at row r of matrix m. Each element counts as touched by the lane that holds it."""
    (buffer,) = op.attr.buffers
    event, points = memory.event(op.line, buffer, verb), np.arange(len(units)) % _LANES < 8 * count
    length = _ROW_BYTES // buffer.dtype.size
    offsets = memory.locate_runs(event, units[points], rows[points], length, _ROW_BYTES).places
    matrices = offsets.reshape(len(units) // _LANES, count, 8, 8 if op.attr.options["transpose"] else 4, -1)
    if op.attr.options["transpose"]:
        matrices = matrices.swapaxes(2, 3).reshape(*matrices.shape[:3], 4, -1)
    plane, matrix, group, thread, packed = range(5)
    offsets = matrices.transpose(plane, group, thread, matrix, packed).ravel()
    return memory.locate(event, units.repeat(len(offsets) // len(units)), offsets)
