"""The elements that a lane holds of a matrix, and the registers that they are packed into."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cubejit.errors import CompileError
from cubejit.frontend import Scalar, Vector, current, is_const
from cubejit.frontend.indexing import as_index
from cubejit.frontend.objects import FIXED
from cubejit.frontend.primitives import apply, assignable, cast, describe, lane, pack
from cubejit.ir import DType, ops
from cubejit.ir.dtypes import f64, index, u32, unsigned
from cubejit.lang.functions import select
from cubejit.lang.indexable import Checks, admit
from cubejit.lang.memory import local
from cubejit.lang.positions import PLANE_POS, UNIT_POS_PLANE, Position
from cubejit.lang.subscripts import within
from cubejit.lang.tensor import Cell, Tensor
from cubejit.targets.lanes import LaneLayout, Pair


@dataclass(frozen=True, eq=False, init=False)
class Registers:
    """Every lane holds `len(f)` elements: `f[e]` is the one at `f.coords(e)`. They start as zeros.

    Kernels unroll hundreds of elements, so each is given as few operations as it can have.
    """

    layout: LaneLayout = field(metadata=FIXED)
    dtype: DType = field(metadata=FIXED)
    memory: Tensor  # of u32 if neighbours fill a word

    _run_time = True

    def __init__(self, layout: LaneLayout, dtype: DType) -> None:
        packing = 4 // dtype.size if dtype.size < 4 and layout.run * dtype.size % 4 == 0 else 1
        memory = local(len(layout) // packing, u32 if packing > 1 else dtype)
        memory.buffer.name = "a fragment"
        vars(self).update(layout=layout, dtype=dtype, memory=memory)
        self.fill(cast(0, dtype))

    def __len__(self) -> int:
        return len(self.layout)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, e: Any) -> Any:
        if isinstance(e, slice):
            return [self[k] for k in range(len(self))[e]]
        cell, part = self._find(e)
        return self.unpack(cell.load(), part)

    def __setitem__(self, e: Any, value: Any) -> None:
        if isinstance(e, slice):
            self._set_slice(range(len(self))[e], value)
            return
        cell, part = self._find(e)
        value = self._element(value)
        if self.packing > 1:
            word = cell.load()
            value = self._pack([select(part == k, value, self.unpack(word, k)) for k in range(self.packing)])
        cell.store(value)

    def coords(self, e: Any) -> Pair:
        """The row and the column of this lane's element `e`."""
        place = self.layout.element(self._number(e)[0])
        return self.layout.turned(*(self.from_lane(axis, place[axis]) for axis in range(2)))

    def offset(self, e: int) -> Pair:
        """`coords(e)` less `coords(0)`, which is the same in every lane and known at compile time."""
        return self.layout.turned(*self.layout.element(self._number(e)[0]))

    @property
    def row_lanes(self) -> list[int]:
        """The masks for `cj.plane.shuffle_xor` that join the lanes which hold the same rows."""
        masks = (1 << bit for bit in range(current().target.plane_dim.bit_length() - 1))
        return [mask for mask in masks if not self.layout.turned(*self.layout.lane_origin(mask, 0))[0]]

    def fill(self, value: Any) -> None:
        """Sets every element."""
        self.set_words([self._pack([self._element(value)] * self.packing)] * len(self.memory))

    @property
    def packing(self) -> int:
        """The number of elements in a word."""
        return len(self) // len(self.memory)

    def words(self) -> list[Any]:
        """This lane's registers, in which narrow elements are packed."""
        whole = self._whole().load().value
        return [Scalar(lane(whole, k)) for k in range(len(self.memory))]

    def set_words(self, words: Sequence[Any]) -> None:
        """Sets this lane's registers."""
        self._whole().store(Vector(pack([word.value for word in words])))

    def elements(self) -> list[Any]:
        """This lane's elements, in the order of `f[e]`."""
        return [self.unpack(word, k) for word in self.words() for k in range(self.packing)]

    def set_elements(self, values: Iterable[Any]) -> None:
        """Sets all of this lane's elements."""
        elements, n = list(map(self._element, values)), self.packing
        self.set_words([self._pack(elements[k : k + n]) for k in range(0, len(elements), n)])

    def unpack(self, word: Any, part: Any) -> Any:
        """One of the elements that a register holds."""
        if self.packing == 1:
            return word
        shift = part * self.dtype.bits
        bits = word if is_const(shift) and not shift else apply(ops.SHR, word, cast(shift, u32))
        return bitcast(apply(ops.CAST, bits, dtype=unsigned(self.dtype)), self.dtype)

    def from_lane(self, axis: int, distance: Any) -> Any:
        """A distance from this lane's first row or column, as held."""
        layout = self.layout
        if not isinstance(distance, int):
            return self.from_lane(axis, 0) + distance

        def compute() -> Any:
            if distance:
                return self.from_lane(axis, 0) + distance
            return layout.lane_origin(UNIT_POS_PLANE, PLANE_POS)[axis]

        # Like any position, it is computed once for the whole kernel.
        name = f"lane {layout.run, layout.planes, layout.height, axis, distance}"
        return Scalar(Position(name, compute).value, index)

    def _pack(self, elements: Sequence[Any]) -> Any:
        if len(elements) == 1:
            return elements[0]
        word, *higher = (apply(ops.CAST, bitcast(x, unsigned(self.dtype)), dtype=u32) for x in elements)
        for k, bits in enumerate(higher, 1):
            word = apply(ops.OR, word, apply(ops.SHL, bits, cast(k * self.dtype.bits, u32)))
        return word

    def _element(self, value: Any) -> Any:
        if type(value) is Scalar and value.dtype is self.dtype:
            return value
        element = assignable(value, self.dtype)
        if element.value.lanes > 1:
            raise CompileError(f"The elements of a fragment are scalars, and this is {describe(value)}.")
        return Scalar(element.value)

    def _whole(self) -> Cell:
        return Cell(replace(self.memory, lanes=len(self.memory)), 0, True)

    def _find(self, e: Any) -> tuple[Cell, Any]:
        """An element's word, and its place in it."""
        number, inside = self._number(e)
        word, part = divmod(number, self.packing) if self.packing > 1 else (number, 0)
        return Cell(self.memory, word, inside), part

    def _number(self, e: Any) -> tuple[Any, Any]:
        """An element's number from 0, and whether there is one."""
        count, number = len(self), e if type(e) is int else as_index(e)

        def complaint() -> str:
            return f"Index {number} is out of bounds for a fragment with {count} elements in a lane."

        if isinstance(e, Scalar):
            checks = Checks.REPORT if current().checked else Checks.NONE
            return number, admit(lambda: within([number], [count]), True, checks, complaint)
        if not -count <= number < count:
            raise CompileError(complaint())
        return number % count, True

    def _set_slice(self, numbers: range, values: Any) -> None:
        values = list(values) if isinstance(values, Iterable) else [values] * len(numbers)
        if len(values) != len(numbers):
            raise CompileError(f"{len(values)} values cannot fill {len(numbers)} elements of a fragment.")
        if numbers == range(len(self)):
            self.set_elements(values)
        else:
            for e, value in zip(numbers, values, strict=True):
                self[e] = value


def bitcast(x: Any, dtype: DType) -> Any:
    return x if x.dtype is dtype else apply(ops.BITCAST, x, dtype=dtype)


def operand_words(f: Registers) -> list[Any]:
    return [word if f.dtype is f64 else bitcast(word, u32) for word in f.words()]
