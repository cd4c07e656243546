"""Permutations of shared memory that spread a tile's columns over the banks."""

from dataclasses import dataclass
from typing import Any

from cubejit.errors import CompileError


@dataclass(frozen=True)
class Swizzle:
    """XORs the `bits` bits of an offset that lie `shift` above bit `base` into those at `base`."""

    bits: int
    base: int
    shift: int

    def __post_init__(self) -> None:
        if min(self.bits, self.base) < 0 or self.shift < self.bits:
            raise CompileError(f"{self} is not a permutation: it needs 0 <= bits <= shift and 0 <= base.")

    @staticmethod
    def of_bytes(span: int) -> "Swizzle":
        """The hardware's swizzle of 16-byte pieces within 32, 64 or 128 bytes."""
        if span not in (32, 64, 128):
            raise CompileError(f"A swizzle spans 32, 64 or 128 bytes, not {span}.")
        return Swizzle(span.bit_length() - 5, 4, 3)

    @property
    def span(self) -> int:
        """An offset stays within its aligned block of this size."""
        return 1 << self.base + self.bits

    @property
    def period(self) -> int:
        """The distance after which the pattern repeats."""
        return self.span << self.shift

    def __call__(self, offset: Any) -> Any:
        return offset ^ (offset >> self.shift & self.span - (1 << self.base))

    def in_elements(self, size: int) -> "Swizzle":
        """Given a swizzle of byte offsets, the same permutation of elements of this size."""
        if size > 1 << self.base:
            raise CompileError(f"{self} would split elements of {size} bytes.")
        return Swizzle(self.bits, self.base - size.bit_length() + 1, self.shift)
