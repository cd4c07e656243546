"""One printer for the GPU dialects of C++. A backend gives it a table of differences."""

from cubejit.backends.cpp.dialect import Dialect, Names
from cubejit.backends.cpp.grids import Grid
from cubejit.backends.cpp.pipeline import prepare
from cubejit.backends.cpp.printer import ENTRY, print_kernel
from cubejit.backends.cpp.source import CppSource

__all__ = ["ENTRY", "CppSource", "Dialect", "Grid", "Names", "prepare", "print_kernel"]
