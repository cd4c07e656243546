"""Which bytes of `device.empty()` arrays nothing has written."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from cubejit.device.memory import Memory


class Allocation(Memory):
    """It counts as written once the host has filled it, or has lent it to code that could."""

    def __init__(self, owner: object, address: int, nbytes: int) -> None:
        super().__init__(owner)
        self.address = address
        self.is_written: NDArray[np.bool_] | None = np.zeros(nbytes, bool)  # None for all of it

    def share(self, stream: int | None) -> None:
        self.is_written = None

    def write(self, address: int, source: int, nbytes: int) -> None:
        super().write(address, source, nbytes)
        self.is_written = None

    def clear(self, address: int, nbytes: int) -> None:
        super().clear(address, nbytes)
        self.is_written = None


def written_flags(allocations: Iterable[Allocation], start: int, nbytes: int) -> NDArray[np.bool_] | None:
    """A view of the flags of these bytes, if they have any."""
    for allocation in allocations:
        flags, skipped = allocation.is_written, start - allocation.address
        if flags is not None and 0 <= skipped < len(flags):
            return flags[skipped : skipped + nbytes]
    return None
