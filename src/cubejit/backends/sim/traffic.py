"""What each source line's accesses would cost a GPU's memory system."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cubejit.backends.sim.batch import Batch, Units, run_starts
from cubejit.errors import Line
from cubejit.ir import Buffer

_BANKS, _WORD_BYTES, _SECTOR_BYTES = 32, 4, 32
_Numbers = NDArray[np.int64]


@dataclass
class Cost:
    """Passes over the banks of shared memory, or sectors of global memory."""

    used: int = 0
    needed: int = 0  # by the same bytes, placed as well as they can be

    @property
    def wasted(self) -> int:
        return self.used - self.needed


class Traffic:
    """The costs of the launches so far, by source line."""

    def __init__(self) -> None:
        self.shared: dict[Line, Cost] = defaultdict(Cost)
        self.sectors: dict[Line, Cost] = defaultdict(Cost)

    def count(
        self, line: Line, buffer: Buffer, batch: Batch, units: Units, addresses: _Numbers, nbytes: int
    ) -> None:
        """Adds an operation in which each unit touches `nbytes` from its address on."""
        planes = batch.plane[units]
        if buffer.space == "global":
            cost = self.sectors[line]
            cost.used += len(_distinct_pieces(planes, addresses, nbytes, _SECTOR_BYTES)[0])
            size = buffer.dtype.size
            owners, _ = _distinct_pieces(planes, addresses - addresses % size, nbytes, size)
            cost.needed += int((-(-np.bincount(owners) * size // _SECTOR_BYTES)).sum())
        elif buffer.space == "shared":
            # One pass serves as many lanes as have room in a row of banks.
            lanes_per_pass = max(1, _BANKS * _WORD_BYTES // max(nbytes, _WORD_BYTES))
            groups = planes * batch.grid.plane_dim + batch.lane[units] // lanes_per_pass
            owners, words = _distinct_pieces(groups, addresses, nbytes, _WORD_BYTES)
            banks, depths = np.unique(owners * _BANKS + words % _BANKS, return_counts=True)
            starts = run_starts(banks // _BANKS)
            cost = self.shared[line]
            cost.used += int(np.maximum.reduceat(depths, starts).sum())
            cost.needed += int((-(-np.add.reduceat(depths, starts) // _BANKS)).sum())

    def __str__(self) -> str:
        findings = [
            f"{title}: {cost.used} {unit} where {cost.needed} would do\n{line}"
            for title, unit, costs in (
                ("Bank conflicts", "passes", self.shared),
                ("Wasted sectors", "sectors", self.sectors),
            )
            for line, cost in sorted(costs.items(), key=lambda entry: -entry[1].wasted)
            if cost.wasted
        ]
        return "\n".join(findings) or "No bank conflicts and no wasted sectors."


def _distinct_pieces(
    groups: _Numbers, addresses: _Numbers, nbytes: int, piece: int
) -> tuple[_Numbers, _Numbers]:
    """Each pair of a group and the number of an aligned piece of memory that it touches, once."""
    inside = np.append(np.arange(0, nbytes, piece), nbytes - 1)
    pieces = (addresses[:, None] + inside) // piece
    least = pieces.min()
    span = pieces.max() - least + 1
    owners, places = np.divmod(np.unique(groups[:, None] * span + (pieces - least)), span)
    return owners, places + least
