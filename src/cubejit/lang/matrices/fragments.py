"""A matrix that is spread over the registers of a plane or a warpgroup."""

from collections.abc import Iterator
from typing import Any

from cubejit.errors import CompileError
from cubejit.frontend import Const, conditions, struct
from cubejit.frontend.indexing import as_index, indexable
from cubejit.frontend.loops import stands_in_for_tensor
from cubejit.frontend.primitives import assignable, cast, describe, truth
from cubejit.ir import DType
from cubejit.ir.dtypes import u32
from cubejit.lang.functions import reinterpret, type_named
from cubejit.lang.indexable import Indexable
from cubejit.lang.matrices import blocks
from cubejit.lang.memory import local
from cubejit.lang.positions import PLANE_POS, UNIT_POS_PLANE
from cubejit.lang.subscripts import as_position, within
from cubejit.lang.tensor import Tensor
from cubejit.lang.vectors import vector
from cubejit.targets.lanes import LaneLayout


@struct(frozen=True, eq=False)
class Fragment:
    """Every lane holds `len(f)` elements: `f[e]` is the one at `f.coords(e)`. It starts as zeros."""

    layout: Const[LaneLayout]
    dtype: Const[DType]
    registers: Tensor  # elements under 32 bits are packed into u32

    @staticmethod
    def new(layout: LaneLayout, dtype: DType) -> "Fragment":
        packing = max(1, 4 // dtype.size)
        if layout.run % packing:
            raise CompileError(
                f"An accumulator cannot hold {dtype}. Store it in an array of that type instead."
            )
        fragment = Fragment(layout, dtype, local(len(layout) // packing, u32 if packing > 1 else dtype))
        fragment.fill(0)
        return fragment

    @property
    def shape(self) -> tuple[int, int]:
        return self.layout.shape

    @property
    def _packing(self) -> int:
        return len(self) // len(self.registers)

    def __len__(self) -> int:
        return len(self.layout)

    def __iter__(self) -> Iterator[Any]:
        return (self[e] for e in range(len(self)))

    def __getitem__(self, e: Any) -> Any:
        if self._packing == 1:
            return self.registers[e]
        word, lane = divmod(as_index(e), self._packing)
        return reinterpret(self.registers[word], self.dtype)[lane]

    def __setitem__(self, e: Any, value: Any) -> None:
        if self._packing == 1:
            self.registers[e] = value
            return
        word, lane = divmod(as_index(e), self._packing)
        lanes = reinterpret(self.registers[word], self.dtype)
        lanes[lane] = value
        self.registers[word] = reinterpret(lanes, u32)

    def coords(self, e: Any) -> tuple[Any, Any]:
        """The row and the column of this lane's element `e`."""
        block, along = divmod(as_index(e), self.layout.run)
        row, column = indexable(self.layout.blocks)[block]
        down, across = self.layout.lane_origin(UNIT_POS_PLANE, PLANE_POS)
        return self.layout.as_seen(down + row, across + (column + along))

    def fill(self, value: Any) -> None:
        word = self._word([assignable(value, self.dtype)] * self._packing)
        for k in iter(range(len(self.registers))):
            self.registers[k] = word

    def cast(self, dtype: Any) -> "Fragment":
        """A copy of another type. A 16-bit copy of an accumulator can be the `a` of another product."""
        dtype = type_named(dtype)
        if self.layout.role != "acc" and dtype.size != self.dtype.size:
            raise CompileError(f"Lanes hold other elements of an operand in {self.dtype} and in {dtype}.")
        copy = Fragment.new(self.layout, dtype)
        copy._set_all([cast(element, dtype) for element in self])
        return copy

    def load(self, view: Any, at: Any = (0, 0)) -> None:
        """Reads the matrix that begins at `at` in anything with two axes. What lies outside is 0."""
        at = _origin(view, at)

        def one_by_one() -> None:
            self._set_all([_read(view, self._place(at, e)) for e in range(len(self))])

        conditions.if_(
            truth(blocks.can_move(self, view, at, "ldmatrix")),
            lambda: blocks.load(self, view, at),
            one_by_one,
        )

    def store(self, view: Any, at: Any = (0, 0)) -> None:
        """Writes the matrix there, leaving out what lies outside."""
        at = _origin(view, at)

        def one_by_one() -> None:
            for e in iter(range(len(self))):
                _write(view, self._place(at, e), self[e])

        conditions.if_(
            truth(blocks.can_move(self, view, at, "stmatrix")),
            lambda: blocks.store(self, view, at),
            one_by_one,
        )

    def _place(self, at: tuple[Any, ...], e: int) -> tuple[Any, Any]:
        row, column = self.coords(e)
        return at[0] + row, at[1] + column

    def _word(self, elements: list[Any]) -> Any:
        return reinterpret(vector(*elements), u32) if len(elements) > 1 else elements[0]

    def _set_all(self, elements: list[Any]) -> None:
        elements = [assignable(element, self.dtype) for element in elements]
        for k in iter(range(len(self.registers))):
            self.registers[k] = self._word(elements[k * self._packing : (k + 1) * self._packing])


def _origin(view: Any, at: Any) -> tuple[Any, ...]:
    if not stands_in_for_tensor(view) or len(view.shape) != 2 or getattr(view, "vector_size", 1) != 1:
        raise CompileError(f"A fragment needs an array of scalars with two axes, not {describe(view)}.")
    return as_position(at, 2)


def _read(view: Any, position: tuple[Any, Any]) -> Any:
    if isinstance(view, Indexable):
        return view[position] if blocks.is_trusted(view) else view.read_checked(position)
    return conditions.if_(truth(within(position, view.shape)), lambda: view[position], lambda: 0)


def _write(view: Any, position: tuple[Any, Any], value: Any) -> None:
    if isinstance(view, Indexable) and not blocks.is_trusted(view):
        view.write_checked(position, value)
    else:
        inside = isinstance(view, Indexable) or truth(within(position, view.shape))
        conditions.if_(inside, lambda: view.__setitem__(position, value), None)
