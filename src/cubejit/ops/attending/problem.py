"""Attention in the one form that every path takes."""

import math
from dataclasses import dataclass

import cubejit as cj
from cubejit.ops.attending.softmax import Scoring

LARGEST_HEAD = 256
_PADDING = 32


@dataclass(frozen=True)
class Problem:
    """out = softmax(scale * q @ k.mT + mask) @ v. No size is 0, and `out` overlaps nothing that is read.

    All have the same batch axes: at least one, and few. What is broadcast has stride 0, and so have the keys
    and values that a group of heads shares.
    """

    q: cj.Array  # (*batch, queries, size)
    k: cj.Array  # (*batch, keys, size)
    v: cj.Array  # (*batch, keys, value_size)
    mask: cj.Array | None  # (*batch, queries, keys): u8, where 0 leaves a key out, or floats
    out: cj.Array  # (*batch, queries, value_size)
    scale: float
    causal: bool

    @property
    def queries(self) -> int:
        return self.q.shape[-2]

    @property
    def keys(self) -> int:
        return self.k.shape[-2]

    @property
    def size(self) -> int:
        return self.q.shape[-1]

    @property
    def value_size(self) -> int:
        return self.v.shape[-1]

    @property
    def padded_sizes(self) -> tuple[int, int]:
        """Of a key and of a value, in a GPU's tiles."""
        return self.size + -self.size % _PADDING, self.value_size + -self.value_size % _PADDING

    @property
    def batch(self) -> tuple[int, ...]:
        return self.out.shape[:-2]

    @property
    def batches(self) -> int:
        return math.prod(self.batch)

    @property
    def sum_type(self) -> cj.DType:
        return cj.f64 if self.q.dtype is cj.f64 else cj.f32

    @property
    def scoring(self) -> Scoring:
        return Scoring.of(self.scale, self.sum_type, self.mask is not None and self.mask.dtype.is_float)

    @property
    def target(self) -> cj.Target:
        return self.out.device.target
