"""What the math fallbacks share: the layout of f32 and f64, rare paths and polynomials."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cubejit.frontend import Number, func
from cubejit.ir import DType
from cubejit.ir.dtypes import SIGNED, f32, f64
from cubejit.lang.conversions import reinterpret
from cubejit.lang.functions import fma, select


@dataclass(frozen=True)
class Format:
    """A binary float's number of stored mantissa bits, and the bias of its exponent."""

    mantissa: int
    bias: int

    @property
    def rounder(self) -> float:
        """Adding this to a small number rounds it to an integer, which is then the sum's low bits."""
        return 1.5 * 2.0**self.mantissa

    @property
    def least_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def exponent_mask(self) -> int:
        return (2 * self.bias + 1) << self.mantissa

    def power_bits(self, exponent: int) -> int:
        """The bits of 2**exponent."""
        return (exponent + self.bias) << self.mantissa


FORMATS = {f32: Format(23, 127), f64: Format(52, 1023)}


def bits_of(x: Number) -> Any:
    """A float's bits, as a signed integer."""
    return reinterpret(x, SIGNED[x.dtype.size])


def from_bits(bits: Number) -> Any:
    return reinterpret(bits, f32 if bits.dtype.size == 4 else f64)


def power_of_two(biased: Number) -> Any:
    """The float whose sign and exponent are the low bits of an integer."""
    return from_bits(biased << (23 if biased.dtype.size == 4 else 52))


def at_most(x: Number, limit: float) -> Any:
    """Passes NaN on, in one instruction where `min` takes several."""
    return select(x > limit, limit, x)


def at_least(x: Number, limit: float) -> Any:
    return select(x < limit, limit, x)


@func
def mended(usual: Number, result: Any, mend: Callable[[], Any]) -> Any:
    """`result`, or where the operands are not `usual`, what `mend` gives. Only then does it cost time."""
    if not usual:
        result = mend()
    return result


def polynomial(x: Number, table: Mapping[DType, Sequence[float]]) -> Any:
    terms = table[x.dtype]
    if len(terms) < 8:
        return _horner(x, terms)
    # Pairing the terms costs one product and halves the chain of dependent operations.
    single = len(terms) % 2
    paired = _horner(x * x, [fma(x, terms[k + 1], terms[k]) for k in range(single, len(terms), 2)])
    return fma(paired, x, terms[0]) if single else paired


def _horner(x: Number, coefficients: Sequence[Any]) -> Any:
    return functools.reduce(lambda total, coefficient: fma(total, x, coefficient), reversed(coefficients))


def odd_polynomial(x: Number, square: Number, table: Mapping[DType, Sequence[float]]) -> Any:
    """x + x^3 P(x^2)."""
    return fma(x * square, polynomial(square, table), x)


def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded sum, and exactly what rounding took from it."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)
