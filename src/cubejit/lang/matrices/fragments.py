"""A matrix that is spread over the registers of a plane or a warpgroup."""

from collections.abc import Callable
from typing import Any

from cubejit.errors import CompileError
from cubejit.frontend import current
from cubejit.frontend.conditions import if_
from cubejit.frontend.loops import stands_in_for_tensor
from cubejit.frontend.primitives import cast, describe, truth
from cubejit.lang.conversions import type_named
from cubejit.lang.indexable import Indexable
from cubejit.lang.matrices import blocks
from cubejit.lang.matrices.regions import Region
from cubejit.lang.matrices.registers import Registers
from cubejit.lang.subscripts import as_position, within
from cubejit.lang.tensor import Tensor
from cubejit.lang.vectors import vector
from cubejit.targets.lanes import Pair


class Fragment(Registers):
    """What `cj.mma.fragment` and `cj.wgmma.accumulator` make. It is a reference, like a local array."""

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns of the whole matrix."""
        return self.layout.shape

    def __repr__(self) -> str:
        module = "wgmma" if self.layout.planes > 1 else "mma"
        return f"<{module} fragment {self.layout.role!r}, {self.shape[0]} x {self.shape[1]} of {self.dtype}>"

    def cast(self, dtype: Any) -> "Fragment":
        """A copy of another type. A 16-bit copy of an accumulator can be the `a` of another product."""
        dtype = current().concrete(type_named(dtype))
        if self.layout.role != "acc" and dtype.size != self.dtype.size:
            raise CompileError(
                f"Lanes hold other elements of an operand in {self.dtype} and in {dtype}. Load a fragment of "
                f"{dtype} instead: loading converts."
            )
        copy = Fragment(self.layout, dtype)
        copy.set_elements(cast(element, dtype) for element in self.elements())
        return copy

    def load(self, view: Any, at: Any = (0, 0)) -> None:
        """Reads the matrix that begins at `at` in anything with two axes. What lies outside is 0."""
        at = _origin(view, at)
        if not isinstance(view, Tensor):
            self.set_elements(_read(view, position) for position in self._positions(at))
            return
        region = Region(self, view, at)
        _by_widest(
            region,
            "ldmatrix",
            lambda: blocks.load(region),
            lambda: self.set_elements(element for run in region.runs() for element in run.load()),
            lambda: self.set_elements(cell.load() for cell in region.cells()),
        )

    def store(self, view: Any, at: Any = (0, 0)) -> None:
        """Writes the matrix there, leaving out what lies outside."""
        at = _origin(view, at)
        if not isinstance(view, Tensor):
            for position, element in zip(self._positions(at), self.elements(), strict=True):
                _write(view, position, element)
            return
        region = Region(self, view, at)

        def by_runs() -> None:
            elements, run = self.elements(), region.run
            for k, cell in enumerate(region.runs()):
                cell.store(vector(*elements[k * run : (k + 1) * run]))

        def one_by_one() -> None:
            for cell, element in zip(region.cells(), self.elements(), strict=True):
                cell.store(element)

        _by_widest(region, "stmatrix", lambda: blocks.store(region), by_runs, one_by_one)

    def _positions(self, at: Pair) -> list[Pair]:
        return [(at[0] + row, at[1] + column) for row, column in map(self.coords, range(len(self)))]


def _by_widest(region: Region, feature: str, *ways: Callable[[], None]) -> None:
    by_blocks, by_runs, one_by_one = ways
    if blocks.suit(region, feature) and (ok := blocks.can_move(region)) is not False:
        if_(truth(ok), by_blocks, one_by_one)
    else:
        if_(region.run > 1 and truth(region.in_pieces(region.run, 1)), by_runs, one_by_one)


def _origin(view: Any, at: Any) -> Pair:
    is_array = stands_in_for_tensor(view) and not isinstance(view, Fragment)
    if not is_array or not isinstance(view.shape, tuple | list) or len(view.shape) != 2:
        found = view if isinstance(view, Indexable | Fragment) else describe(view)
        raise CompileError(f"A fragment is loaded from and stored to an array with two axes, not {found}.")
    if isinstance(view, Indexable) and view.lanes:
        raise CompileError("A fragment needs an array of scalars. It moves them as vectors where it can.")
    row, column = as_position(at, 2)
    return row, column


def _read(view: Any, position: Pair) -> Any:
    if isinstance(view, Indexable):
        return view.read_checked(position)
    return if_(truth(within(position, view.shape)), lambda: view[position], lambda: 0)


def _write(view: Any, position: Pair, value: Any) -> None:
    if isinstance(view, Indexable):
        view.write_checked(position, value)
    else:
        if_(truth(within(position, view.shape)), lambda: view.__setitem__(position, value), None)
