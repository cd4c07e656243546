"""LLVM's types and values."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

_FLOAT_BITS = {"half": 16, "float": 32, "double": 64}


class Type(NamedTuple):
    element: str
    length: int = 1  # more for a vector

    def __str__(self) -> str:
        return self.element if self.length == 1 else f"<{self.length} x {self.element}>"

    def times(self, length: int) -> Type:
        """The type with `length` of these elements."""
        return Type(self.element, length)

    def of(self, element: Type) -> Type:
        """The type with as many of another element."""
        return Type(element.element, self.length)

    @property
    def is_float(self) -> bool:
        return self.element in _FLOAT_BITS

    @property
    def bits(self) -> int:
        """Of one element."""
        return 64 if self.element == "ptr" else _FLOAT_BITS.get(self.element) or int(self.element[1:])

    @property
    def nbytes(self) -> int:
        return -(-self.bits * self.length // 8)

    @property
    def suffix(self) -> str:
        """How the name of an intrinsic spells this type."""
        element = "p0" if self.element == "ptr" else f"f{self.bits}" if self.is_float else self.element
        return element if self.length == 1 else f"v{self.length}{element}"


def integer(bits: int, length: int = 1) -> Type:
    return Type(f"i{bits}", length)


I1, I32, I64, PTR, VOID = integer(1), integer(32), integer(64), Type("ptr"), Type("void")


@dataclass(eq=False, slots=True)
class Node:
    """A value: a literal, the result of an instruction with effects, or a pure expression."""

    type: Type
    text: str  # a literal, or an expression's instruction with a numbered field for each operand
    operands: tuple[Node, ...] = ()
    is_literal: bool = False
    number: int | None = None  # what each element of an integer constant is, read as signed
    height: int = 0  # the longest chain of instructions that computing it again would take
    depth: int = 0  # of the innermost scope that it depends on
    zeros: int = 0  # how many low bits of an integer are known to be zero


def literal(type_: Type, text: str) -> Node:
    return Node(type_, text, is_literal=True)


def wrap(number: int, bits: int) -> int:
    """The signed number that has the same low bits."""
    half = 1 << bits - 1
    return (number + half) % (2 * half) - half


def constant(type_: Type, number: float) -> Node:
    """`number` in every element."""
    if type_.is_float:
        return _float_constant(type_, struct.pack(">d", number).hex())
    return _integer_constant(type_, wrap(int(number), type_.bits))


def zero(type_: Type) -> Node:
    return constant(type_, 0)


def word(number: int) -> Node:
    return constant(I64, number)


def sequence(type_: Type, numbers: Sequence[int]) -> Node:
    """A constant vector of integers."""
    if len(set(numbers)) == 1:
        return constant(type_.times(len(numbers)), numbers[0])
    return _sequence(type_.times(len(numbers)), tuple(numbers))


# Equal constants are one node, so that expressions on them are shared.
@lru_cache(4096)
def _integer_constant(type_: Type, number: int) -> Node:
    zeros = (number & -number).bit_length() - 1 if number else type_.bits
    return Node(type_, _splat(type_, str(number)), is_literal=True, number=number, zeros=zeros)


@lru_cache(4096)
def _float_constant(type_: Type, digits: str) -> Node:
    return literal(type_, _splat(type_, f"0x{digits}"))


@lru_cache(512)
def _sequence(type_: Type, numbers: tuple[int, ...]) -> Node:
    bits = type_.bits
    return literal(type_, f"<{', '.join(f'{type_.element} {wrap(number, bits)}' for number in numbers)}>")


def _splat(type_: Type, text: str) -> str:
    return text if type_.length == 1 else f"splat ({type_.element} {text})"


TRUE, FALSE, NULL = constant(I1, 1), constant(I1, 0), literal(PTR, "null")
