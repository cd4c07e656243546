"""A printed kernel, with what a device needs to launch it."""

from dataclasses import dataclass

from cubejit.backends.cpp.grids import Grid
from cubejit.backends.cpp.printer import ENTRY
from cubejit.device.backend import Source


@dataclass(frozen=True)
class CppSource(Source):
    """The kernel takes the program's parameters, then 64-bit words.

    These are the report's address, the address of a flag that is set when the report gets its first record,
    a number that is added to every site's, and the words that `grid.launches` gives.
    """

    grid: Grid
    shared_bytes: int  # all of it is dynamic

    @property
    def entry(self) -> str:
        """The kernel's name in the binary."""
        return ENTRY
