"""Philox 4x32-10, of Salmon, Moraes, Dror and Shaw: "Parallel random numbers: as easy as 1, 2, 3" (2011)."""

from collections.abc import Sequence
from typing import Any

import cubejit as cj

_ROUNDS = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


def philox(counter: Sequence[Any], key: Sequence[Any]) -> tuple[Any, ...]:
    """Four random u32, for a counter of four u32 and a key of two."""
    a, b, c, d = map(cj.u32, counter)
    low, high = map(cj.u32, key)
    for _ in range(_ROUNDS):
        a, b, c, d = (
            cj.mul_hi(c, cj.u32(_MULTIPLIERS[1])) ^ b ^ low,
            c * _MULTIPLIERS[1],
            cj.mul_hi(a, cj.u32(_MULTIPLIERS[0])) ^ d ^ high,
            a * _MULTIPLIERS[0],
        )
        low, high = low + _KEY_STEPS[0], high + _KEY_STEPS[1]
    return a, b, c, d


def block(seed: Any, number: Any) -> tuple[Any, ...]:
    """Four words of a seed's stream."""
    return philox((*_halves(number), 0, 0), _halves(seed))


def _halves(number: Any) -> tuple[Any, Any]:
    return cj.u32(cj.u64(number)), cj.u32(cj.u64(number) >> 32)
