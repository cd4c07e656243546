"""What each distribution makes of a block of four random words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

import cubejit as cj
from cubejit.ops.random import gaussian
from cubejit.ops.random.generator import block

FLOATS = (cj.f16, cj.bf16, cj.f32, cj.f64)


class Distribution(Protocol):
    @property
    def count(self) -> int:
        """How many draws a block gives."""

    def draws(self, words: Sequence[Any]) -> Sequence[Any]:
        """What does not depend on the parameters."""

    def check(self, *parameters: Any) -> None: ...

    def item(self, draw: Any, *parameters: Any) -> Any: ...


@dataclass(frozen=True)
class _OfFloats:
    dtype: cj.DType

    @property
    def working(self) -> cj.DType:
        return cj.f64 if self.dtype is cj.f64 else cj.f32

    @property
    def count(self) -> int:
        return 16 // self.working.size

    def wide(self, words: Sequence[Any]) -> Sequence[Any]:
        """A word for each draw."""
        return words if self.count == 4 else [cj.u64(words[k + 1]) << 32 | words[k] for k in (0, 2)]


class Uniform(_OfFloats):
    def draws(self, words: Sequence[Any]) -> Sequence[Any]:
        digits = 53 if self.working is cj.f64 else 24
        return [self.working(word >> self.working.bits - digits) * 2.0**-digits for word in self.wide(words)]

    @cj.func
    def check(self, *parameters: Any) -> None:
        low, high = map(self.working, parameters)
        least, most = self.working(self.dtype(low)), self.working(self.dtype(high))
        assert (low <= high) & (most - least < math.inf), (
            "uniform: low to high is no finite range of this type"
        )

    def item(self, draw: Any, *parameters: Any) -> Any:
        low, high = map(self.working, parameters)
        greatest = np.nextafter(self.dtype(high), self.dtype(low))  # rounding must not reach `high`
        return self.dtype(cj.min(cj.fma(draw, high - low, low), self.working(greatest)))


class Normal(_OfFloats):
    def draws(self, words: Sequence[Any]) -> Sequence[Any]:
        wide = self.wide(words)
        return [z for k in range(0, self.count, 2) for z in gaussian.pair(wide[k], wide[k + 1], self.working)]

    @cj.func
    def check(self, *parameters: Any) -> None:
        assert parameters[1] >= 0, "normal: std must be at least 0"

    def item(self, draw: Any, *parameters: Any) -> Any:
        mean, std = map(self.working, parameters)
        return self.dtype(cj.fma(draw, std, mean))


@dataclass(frozen=True)
class Bernoulli:
    dtype: cj.DType
    count = 4

    def draws(self, words: Sequence[Any]) -> Sequence[Any]:
        return words

    @cj.func
    def check(self, *parameters: Any) -> None:
        assert 0 <= parameters[0] <= 1, "bernoulli: p must be from 0 to 1"

    def item(self, draw: Any, *parameters: Any) -> Any:
        (p,) = map(cj.f32, parameters)
        return self.dtype((draw < cj.u32(p * 2.0**32)) | (p >= 1))


def uniform_at(seed: Any, index: Any, low: Any = 0.0, high: Any = 1.0, dtype: cj.DType = cj.f32) -> Any:
    """In a kernel, item `index` of what `uniform` gives for this seed."""
    return _at(Uniform(_checked_float(dtype)), seed, index, low, high)


def normal_at(seed: Any, index: Any, mean: Any = 0.0, std: Any = 1.0, dtype: cj.DType = cj.f32) -> Any:
    """In a kernel, item `index` of what `normal` gives for this seed."""
    return _at(Normal(_checked_float(dtype)), seed, index, mean, std)


def bernoulli_at(seed: Any, index: Any, p: Any = 0.5) -> Any:
    """In a kernel, item `index` of what `bernoulli` gives for this seed."""
    return _at(Bernoulli(cj.bool_), seed, index, p)


def _checked_float(given: Any) -> cj.DType:
    if (dtype := cj.as_dtype(given)) is None or dtype not in FLOATS:
        raise cj.CompileError(f"Random floats are one of {FLOATS}, not {given!r}.")
    return dtype


@cj.func
def _at(distribution: Distribution, seed: Any, index: Any, *parameters: Any) -> Any:
    distribution.check(*parameters)
    number, place = divmod(cj.u64(index), distribution.count)
    return distribution.item(distribution.draws(block(seed, number))[place], *parameters)
