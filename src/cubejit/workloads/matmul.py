"""`ops.matmul`, beside cuBLAS and the CPU's BLAS."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

import cubejit as cj
from cubejit.workloads import CPU, HEADLINE, SMALL, Arrays, Case, Room, Row, dimensions, random_size

LEGEND = "M x N x K, each matrix in C or F order"

_ORDERS = ("CF", "CC", "FF", "FC")


def _gelu(x: Any) -> Any:
    return 0.5 * x * (1 + cj.erf(x * math.sqrt(0.5)))  # as PyTorch writes it


@dataclass(frozen=True)
class Product:
    m: int
    n: int
    k: int
    dtype: cj.DType = cj.bf16
    orders: str = "CF"  # of a and b
    batch: int = 1
    fused: bool = False

    def __str__(self) -> str:
        sizes = f"{self.batch} of " * (self.batch > 1) + dimensions((self.m, self.n, self.k))
        return f"{sizes}, {self.dtype}, {self.orders}" + ", bias + GELU" * self.fused

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    def case(self, arrays: Arrays) -> Case:
        def matrix(rows: int, columns: int, order: str) -> Any:
            batch = (self.batch,) * (self.batch > 1)
            if order == "C":
                return arrays.normal((*batch, rows, columns), self.dtype)
            return arrays.normal((*batch, columns, rows), self.dtype).mT

        a, b = matrix(self.m, self.k, self.orders[0]), matrix(self.k, self.n, self.orders[1])
        if self.fused:
            return Case(
                (a, b, arrays.normal((self.n,), self.dtype)),
                lambda a, b, bias: cj.ops.matmul(a, b, bias=bias, epilogue=_gelu),
                lambda torch, a, b, bias: torch.nn.functional.gelu(torch.addmm(bias, a, b)),
                flops=self.flops,
            )
        if self.dtype is cj.e4m3:
            return Case(
                (a, b, arrays.normal((), cj.f32)),
                lambda a, b, scale: cj.ops.matmul(a, b, scale_a=scale, scale_b=scale),
                lambda torch, a, b, s: torch._scaled_mm(*_for_cublas(a, b), s, s, out_dtype=torch.bfloat16),
                flops=self.flops,
            )
        return Case(
            (a, b),
            cj.ops.matmul,
            _integer_product if self.dtype is cj.i8 else lambda torch, a, b: torch.matmul(a, b),
            np.matmul if self.dtype in (cj.f32, cj.f64) else None,  # BLAS has no other types
            flops=self.flops,
            tolerance=0.05 if self.batch * self.m * self.n == 1 else None,  # a lone sum may nearly cancel
        )


def _for_cublas(a: Any, b: Any) -> tuple[Any, Any]:
    """It has the 8-bit types in one order only, so PyTorch must copy the others."""
    return (a.contiguous(), b.mT.contiguous().mT) if a.is_cuda else (a, b)


def _integer_product(torch: Any, a: Any, b: Any) -> Any:
    return torch._int_mm(*_for_cublas(a, b))


def _f32(m: int, n: int, k: int, orders: str = "CC", batch: int = 1) -> Product:
    return Product(m, n, k, cj.f32, orders, batch)


_HEADLINE = [
    *(Product(n, n, n) for n in (1024, 2048, 4096, 8192)),
    Product(4096, 14336, 4096),
    Product(4095, 4095, 4095),
    Product(8192, 50257, 768),
    Product(3000, 3001, 3002),
    Product(1, 14336, 4096),
    Product(128, 14336, 4096),
    Product(64, 64, 262144),
    Product(1_000_000, 3, 3),
    Product(4, 4, 4, cj.f32, batch=1_000_000),
    Product(16, 16, 16, batch=65536),
    Product(256, 256, 256, batch=512),
    *(Product(4096, 4096, 4096, dtype) for dtype in (cj.f32, cj.i8, cj.e4m3)),
    Product(16384, 3072, 768, fused=True),
]

TABLES: dict[str, Sequence[Row]] = {
    HEADLINE: _HEADLINE,
    "orders": [dataclasses.replace(row, orders=orders) for orders in _ORDERS[1:] for row in _HEADLINE],
    CPU: [
        *(_f32(n, n, n) for n in (64, 200, 1024, 2048)),
        *(_f32(1024, 1024, 1024, orders) for orders in ("CF", "FC", "FF")),
        _f32(1023, 1025, 1027),
        *(_f32(m, 4096, 4096, orders) for m in (1, 8, 48) for orders in ("CC", "CF")),
        *(_f32(4096, n, 4096, orders) for n in (1, 10) for orders in ("CC", "FC")),
        _f32(1, 1, 10_000_000),
        _f32(64, 64, 100_000),
        _f32(2048, 2048, 4),
        _f32(1_000_000, 3, 3),
        _f32(200_000, 1, 10),
        _f32(20_000, 40, 70),
        *(_f32(*sizes, batch=1_000_000) for sizes in ((3, 3, 3), (4, 4, 4), (4, 1, 4))),
        *(_f32(16, 16, 16, orders, 20_000) for orders in ("CC", "CF")),
        _f32(100, 100, 100, batch=64),
    ],
    "cpu-types": [Product(1024, 1024, 1024, dtype, "CC") for dtype in (cj.f64, cj.bf16, cj.f16, cj.i8)],
    SMALL: [_f32(n, n, n) for n in (8, 16)],
}


def random_row(rng: Random, room: Room) -> Row:
    while True:
        multiple = rng.choice((1, 8, 64))
        m, n, k = (random_size(rng, 1, 1 << 14, multiple) for _ in range(3))
        batch = random_size(rng, 2, 1024) if rng.random() < 0.3 else 1
        row = Product(m, n, k, rng.choice(room.floats), rng.choice(_ORDERS), batch)
        if row.flops <= room.flops and 1 << 15 < batch * max(m * n, n * k, m * k) <= room.elements:
            return row
