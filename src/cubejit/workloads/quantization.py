"""Products with a quantised weight, beside the peers' with the plain one; and the conversions themselves."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import cubejit as cj
from cubejit.ops.quantization.formats import FORMATS
from cubejit.workloads import CPU, SMALL, Arrays, Case, Room, Row, dimensions, random_size


def _blocks(block: int) -> str:
    return "by rows" if block < 0 else f"in blocks of {block}"


@dataclass(frozen=True)
class Product:
    m: int
    n: int
    k: int
    format: str = "i4"
    block: int = 128
    dtype: cj.DType = cj.bf16
    along: str = "k"

    def __str__(self) -> str:
        weight = f"{self.format} {_blocks(self.block)} along {self.along}"
        return f"{dimensions((self.m, self.n, self.k))}, {self.dtype} by {weight}"

    def case(self, arrays: Arrays) -> Case:
        shape = (self.n, self.k) if self.along == "k" else (self.k, self.n)
        q = cj.ops.quantize(arrays.normal(shape, self.dtype), self.format, block=self.block)
        q = q.T if self.along == "k" else q
        a = arrays.normal((self.m, self.k), self.dtype)
        return Case(
            (a, cj.ops.dequantize(q), q),
            lambda a, _, q: cj.ops.matmul(a, q),
            lambda torch, a, w, _: torch.matmul(a, w),
            (lambda a, w, _: a @ w) if self.dtype is cj.f32 else None,
            flops=2 * self.m * self.n * self.k,
            nbytes=q.values.nbytes + q.scales.nbytes + self.m * (self.n + self.k) * self.dtype.size,
        )


@dataclass(frozen=True)
class Conversion:
    """The peers have no packed types, so they stop at a byte for each code."""

    function: str
    rows: int
    columns: int
    format: str = "i4"
    block: int = 128
    dtype: cj.DType = cj.bf16

    def __str__(self) -> str:
        sizes = dimensions((self.rows, self.columns))
        return f"{self.function} {sizes}, {self.dtype}, {self.format} {_blocks(self.block)}"

    def case(self, arrays: Arrays) -> Case:
        x, form = arrays.normal((self.rows, self.columns), self.dtype), FORMATS[self.format]
        q = cj.ops.quantize(x, self.format, block=self.block)
        nbytes = x.nbytes + q.values.nbytes + q.scales.nbytes

        def in_torch(torch: Any, x: Any) -> tuple[Any, Any]:
            blocks = x.view(self.rows, -1, self.columns if self.block < 0 else self.block)
            scales = blocks.abs().amax(-1, keepdim=True).float() / form.greatest
            exact = blocks / scales
            codes = exact.to(torch.float8_e4m3fn) if form.float_type else exact.round().to(torch.int8)
            return codes, scales

        if self.function == "quantize":
            return Case(
                (x,),
                lambda x: cj.ops.quantize(x, self.format, block=self.block),
                in_torch,
                nbytes=nbytes,
                tolerance=0.02,  # ties may break either way
                compared=lambda q: _expanded(q, x) if isinstance(q, tuple) else cj.ops.dequantize(q),
            )
        made: list[Any] = []

        def back_in_torch(torch: Any, x: Any, _: Any) -> Any:
            made[:] = made or in_torch(torch, x)
            return _expanded(made, x)

        return Case((x, q), lambda _, q: cj.ops.dequantize(q), back_in_torch, nbytes=nbytes, tolerance=0.02)


def _expanded(parts: Sequence[Any], like: Any) -> Any:
    codes, scales = parts
    return (codes.to(like.dtype) * scales.to(like.dtype)).view(like.shape)


_FUNCTIONS = "quantize", "dequantize"
_SCHEMES = ("i4", 128), ("i4", 32), ("i8", -1), ("e4m3", 128)

TABLES: dict[str, Sequence[Row]] = {
    "weights": [
        *(Product(m, 8192, 8192) for m in (1, 4, 8, 16, 32, 64, 128, 256, 1024)),
        *(Product(8, 8192, 8192, *scheme) for scheme in (*_SCHEMES[1:], ("e2m1", 32), ("i2", 64))),
        Product(8, 8192, 8192, dtype=cj.f16),
        Product(8, 8192, 8192, dtype=cj.f32),
        Product(8, 8192, 8192, along="n"),
        *(Product(4, n, k) for n, k in ((4096, 4096), (14336, 4096), (4096, 14336), (50257, 768))),
    ],
    "conversions": [Conversion(name, 8192, 8192, *scheme) for name in _FUNCTIONS for scheme in _SCHEMES],
    CPU: [
        *(Product(m, 4096, 4096, dtype=cj.f32, along=along) for m in (1, 8, 48) for along in "kn"),
        *(Product(1, 4096, 4096, *scheme, cj.f32) for scheme in _SCHEMES[1:]),
        *(Conversion(name, 2048, 4096, *scheme, cj.f32) for name in _FUNCTIONS for scheme in _SCHEMES),
    ],
    SMALL: [
        Product(1, 16, 128, dtype=cj.f32),
        *(Conversion(name, 4, 64, "i8", -1, cj.f32) for name in _FUNCTIONS),
    ],
}


def random_row(rng: Random, room: Room) -> Row:
    while True:
        m, dtype = random_size(rng, 1, 256), rng.choice(room.floats)
        n, k = (random_size(rng, 256, 1 << 15, rng.choice((1, 64, 128))) for _ in range(2))
        if room.elements >> 4 <= n * k <= room.elements and 2 * m * n * k <= room.flops:
            format, block = rng.choice(list(FORMATS)), rng.choice((32, 64, 128, -1))
            return Product(m, n, k, format, block, dtype, rng.choice("kkkn"))
