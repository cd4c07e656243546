"""What a reduction computes. Elements become states, which are combined, and the last becomes the result."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import cubejit as cj
from cubejit.ops.parts.teams import State, chosen


@dataclass(frozen=True)
class Operator:
    """A compile-time value. An element's number is its index among those of one result, in C order."""

    types: tuple[cj.DType, ...]  # of a state's parts

    is_commutative = True
    is_numbered = False  # whether `lift` needs the number
    takes_junk = True  # whether it may be run on the memory between rows, for results that nobody uses

    def identity(self) -> State:
        raise NotImplementedError

    def lift(self, element: Any, number: Any) -> State:
        return (cj.cast(element, self.types[0]),)

    def moved(self, state: State, distance: Any) -> State:
        """As if the elements' numbers had been higher by `distance`."""
        return state

    def combine(self, a: State, b: State) -> State:
        raise NotImplementedError

    def extend(self, a: State, b: State) -> State:
        """`combine`, if the elements of `b` are known to have the higher numbers."""
        return self.combine(a, b)

    def finish(self, state: State, count: Any, initial: Any) -> Any:
        return state[0]


def widened(dtype: cj.DType) -> cj.DType:
    """The type of at least 32 bits that holds it."""
    return dtype if dtype.size >= 4 and not dtype.is_storage else cj.f32 if dtype.is_float else cj.i32


@dataclass(frozen=True)
class Arithmetic(Operator):
    """Of the elements, converted to `dtype`."""

    dtype: cj.DType

    def lift(self, element: Any, number: Any) -> State:
        return (cj.cast(cj.cast(element, self.dtype), self.types[0]),)

    def finish(self, state: State, count: Any, initial: Any) -> Any:
        return cj.cast(state[0], self.dtype)


@dataclass(frozen=True)
class Sum(Arithmetic):
    def identity(self) -> State:
        return (self.types[0](0),)

    def lift(self, element: Any, number: Any) -> State:
        # The few elements that a unit loads at once are added up in 32 bits.
        if element.dtype.size < 4 and not element.dtype.is_float:
            if self.dtype in (cj.i64, cj.f64):
                return (cj.i32(element),)
            if self.dtype is cj.u64 and element.dtype.kind != "int":
                return (cj.u32(element),)
        return super().lift(element, number)

    def combine(self, a: State, b: State) -> State:
        return (a[0] + b[0],)


@dataclass(frozen=True)
class Mean(Sum):
    def finish(self, state: State, count: Any, initial: Any) -> Any:
        if self.dtype.is_float:
            return cj.cast(state[0] / cj.cast(count, self.types[0]), self.dtype)
        whole = cj.u64 if self.dtype is cj.u64 else cj.i64
        return cj.cast(cj.div_trunc(whole(cj.cast(state[0], self.dtype)), whole(count)), self.dtype)


@dataclass(frozen=True)
class Product(Arithmetic):
    def identity(self) -> State:
        return (self.types[0](1),)

    def combine(self, a: State, b: State) -> State:
        return (a[0] * b[0],)


@dataclass(frozen=True)
class Extreme(Operator):
    is_greatest: bool

    def identity(self) -> State:
        dtype = self.types[0]
        least, greatest = (-math.inf, math.inf) if dtype.is_float else dtype.limits
        return (dtype(least if self.is_greatest else greatest),)

    def combine(self, a: State, b: State) -> State:
        return ((cj.max if self.is_greatest else cj.min)(a[0], b[0]),)


@dataclass(frozen=True)
class PlaceOfExtreme(Extreme):
    """The first extreme element, or the first NaN."""

    is_numbered = True

    def identity(self) -> State:
        # It wins a tie only if all elements are as bad as can be, and then 0 is right.
        return (*super().identity(), self.types[1](0))

    def lift(self, element: Any, number: Any) -> State:
        return cj.cast(element, self.types[0]), cj.cast(number, self.types[1])

    def moved(self, state: State, distance: Any) -> State:
        return state[0], state[1] + cj.cast(distance, self.types[1])

    def combine(self, a: State, b: State) -> State:
        return chosen(self._beats(b, a) | (~self._beats(a, b) & (b[1] < a[1])), b, a)

    def extend(self, a: State, b: State) -> State:
        return chosen(self._beats(b, a), b, a)

    def finish(self, state: State, count: Any, initial: Any) -> Any:
        return state[1]

    def _beats(self, a: State, b: State) -> Any:
        is_no_better = operator.le if self.is_greatest else operator.ge
        beats = ~is_no_better(a[0], b[0])
        return beats & ~cj.isnan(b[0]) if self.types[0].is_float else beats


@dataclass(frozen=True)
class Truth(Operator):
    """`all` or `any`: whether some element is an exception."""

    is_all: bool

    def identity(self) -> State:
        return (cj.i32(0),)

    def lift(self, element: Any, number: Any) -> State:
        return (cj.i32(element == 0 if self.is_all else element != 0),)

    def combine(self, a: State, b: State) -> State:
        return (a[0] | b[0],)

    def finish(self, state: State, count: Any, initial: Any) -> Any:
        return state[0] == 0 if self.is_all else state[0] != 0


# A launch looks inside a struct for what the function reads, and not inside a plain dataclass.
@cj.struct(frozen=True)
class Custom(Operator):
    """A user's function. It needs no identity, since a state also says whether it holds anything."""

    function: Callable[[Any, Any], Any]
    is_commutative: bool = False
    takes_junk = False

    def identity(self) -> State:
        return self.types[0](0), cj.bool_(False)

    def lift(self, element: Any, number: Any) -> State:
        return cj.cast(element, self.types[0]), cj.bool_(True)

    def combine(self, a: State, b: State) -> State:
        value = cj.select(a[1], a[0], b[0])
        if a[1] & b[1]:
            value = self._held(cj.checked(self.function)(a[0], b[0]))
        return value, a[1] | b[1]

    def _held(self, value: Any) -> Any:
        dtype = self.types[0]
        if isinstance(value, float | np.floating) and not dtype.is_float:
            raise cj.CompileError(f"reduce: fn gives floats, which {dtype} would cut; pass dtype=.")
        return cj.cast(value, dtype)

    def finish(self, state: State, count: Any, initial: Any) -> Any:
        return (state if initial is None else self.combine(self.lift(initial, 0), state))[0]
