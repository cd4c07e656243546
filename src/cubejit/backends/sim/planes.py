"""Operations across the units of each plane that reach them together."""

from typing import Any

import numpy as np

from cubejit.backends.sim.batch import Batch, Data, Units, run_starts, spread
from cubejit.ir import Op

_COMBINE: dict[str, Any] = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
_SOURCE_LANE: dict[str, Any] = {
    "index": lambda lane, operand: operand,
    "xor": np.bitwise_xor,
    "up": np.subtract,
    "down": np.add,
}


def _sources(batch: Batch, op: Op, units: Units, operand: Data) -> Units:
    """For each of `units`, which of them it reads."""
    lanes = batch.lane[units]
    source_lanes = _SOURCE_LANE[op.attr](lanes, operand.astype(np.int64))
    sources = units - lanes + source_lanes
    found = np.minimum(np.searchsorted(units, sources), len(units) - 1)
    is_present = (units[found] == sources) & (batch.plane[units[found]] == batch.plane[units])
    return np.where(is_present, found, np.arange(len(units)))


def shuffle(batch: Batch, op: Op, units: Units, value: Data, operand: Data) -> Data:
    return spread(value, units)[_sources(batch, op, units, operand)]


def ballot(batch: Batch, op: Op, units: Units, votes: Data) -> Data:
    return _reduce(np.add, batch, units, votes.astype(np.uint64) << batch.lane[units].astype(np.uint64))


def reduce(batch: Batch, op: Op, units: Units, value: Data) -> Data:
    return _reduce(_COMBINE[op.attr], batch, units, spread(value, units))


def scan(batch: Batch, op: Op, units: Units, value: Data) -> Data:
    starts, counts = _planes(batch, units)
    rows, columns = np.arange(len(starts)).repeat(counts), np.arange(len(units)) - starts.repeat(counts)
    table = np.zeros((len(starts), batch.grid.plane_dim), value.dtype)
    table[rows, columns] = value
    scanned: Data = _COMBINE[op.attr].accumulate(table, axis=1, dtype=value.dtype)[rows, columns]
    return scanned


def _reduce(combine: Any, batch: Batch, units: Units, values: Data) -> Data:
    starts, counts = _planes(batch, units)
    totals: Data = combine.reduceat(values, starts, dtype=values.dtype)
    return totals.repeat(counts)


def _planes(batch: Batch, units: Units) -> tuple[Units, Units]:
    """Where each plane starts among `units`, and how many of them it has."""
    starts = run_starts(batch.plane[units])
    return starts, np.diff(starts, append=len(units))
