"""`ops.attention`, beside PyTorch's `scaled_dot_product_attention`, which on an H100 runs cuDNN."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, Literal

import cubejit as cj
from cubejit.workloads import CPU, HEADLINE, SMALL, Arrays, Case, Room, Row, random_size

_MASKS: tuple[Any, ...] = (None, None, None, "padding", "boolean", "bias")


@dataclass(frozen=True)
class Attention:
    batch: int
    heads: int
    queries: int
    keys: int
    size: int
    causal: bool = False
    group: int = 1  # heads that share their keys
    # Booleans for each sequence's keys, or for each query and key; or floats for each head, query and key.
    mask: Literal["padding", "boolean", "bias"] | None = None
    heads_inside: bool = False  # whether memory has (batch, length, heads, size)
    dtype: cj.DType = cj.bf16

    def __str__(self) -> str:
        heads = f"{self.batch} x {self.heads}" + f" in groups of {self.group}" * (self.group > 1)
        notes = ["causal"] * self.causal + [f"{self.mask} mask"] * bool(self.mask)
        notes += ["heads inside"] * self.heads_inside + [str(self.dtype)]
        return f"attention, {heads}, {self.queries} x {self.keys}, head {self.size}, {', '.join(notes)}"

    @property
    def flops(self) -> int:
        square = min(self.queries, self.keys)
        pairs = (self.queries - square / 2) * square if self.causal else self.queries * self.keys
        return int(4 * self.batch * self.heads * pairs * self.size)

    def case(self, arrays: Arrays) -> Case:
        order = (0, 2, 1, 3) if self.heads_inside else ()
        shapes = [(self.heads, self.queries)] + [(self.heads // self.group, self.keys)] * 2
        inputs = [arrays.normal((self.batch, *shape, self.size), self.dtype, order) for shape in shapes]
        if self.mask == "bias":
            inputs.append(arrays.normal((1, self.heads, self.queries, self.keys), self.dtype))
        elif self.mask:
            shape = (self.batch, 1, 1) if self.mask == "padding" else (self.queries,)
            inputs.append(arrays.normal((*shape, self.keys), cj.f32) > -2)

        def peer(torch: Any, *inputs: Any) -> Any:
            function = torch.nn.functional.scaled_dot_product_attention
            return function(*inputs, is_causal=self.causal, enable_gqa=self.group > 1)

        def ours(*inputs: Any) -> Any:
            return cj.ops.attention(*inputs, causal=self.causal)

        return Case(tuple(inputs), ours, peer, flops=self.flops)


def _in_f32(*rows: Attention) -> list[Attention]:
    return [dataclasses.replace(row, dtype=cj.f32) for row in rows]


TABLES: dict[str, Sequence[Row]] = {
    HEADLINE: [
        Attention(4, 16, 4096, 4096, 128),
        Attention(4, 16, 4096, 4096, 128, causal=True),
        Attention(4, 32, 4096, 4096, 64),
        Attention(16, 16, 1024, 1024, 128, causal=True),
    ],
    "variety": [
        Attention(1, 32, 1, 32768, 128, group=4),
        Attention(64, 32, 1, 512, 128),
        Attention(8, 32, 4, 8192, 128, group=4, heads_inside=True),
        Attention(1024, 16, 16, 16, 64),
        Attention(32, 12, 197, 197, 64, heads_inside=True),
        Attention(2, 8, 4096, 77, 40),
        *(Attention(4, 16, 2048, 2048, size) for size in (32, 80, 96, 256)),
        *(Attention(4, 16, 2048, 2048, 128, mask=mask) for mask in _MASKS if mask),
        *_in_f32(Attention(4, 16, 1024, 1024, 64), Attention(4, 16, 1024, 1024, 128, causal=True)),
    ],
    CPU: _in_f32(
        Attention(1, 16, 1024, 1024, 128),
        Attention(1, 16, 1024, 1024, 128, causal=True),
        Attention(1, 32, 1024, 1024, 64),
        Attention(16, 12, 77, 77, 64, mask="padding"),
        Attention(1, 32, 1, 4096, 128, group=4),
    ),
    SMALL: _in_f32(Attention(1, 2, 8, 8, 16)),
}


def random_row(rng: Random, room: Room) -> Row:
    while True:
        keys, group = random_size(rng, 16, 1 << 15, rng.choice((1, 8, 64))), rng.choice((1, 1, 4, 8))
        queries = rng.choice((keys, keys, 1, random_size(rng, 1, 4096)))
        batch, heads = random_size(rng, 1, 64), group * random_size(rng, 1, 32 // group + 1)
        size, causal = rng.choice((32, 40, 64, 64, 80, 96, 128, 128, 192, 256)), rng.random() < 0.5
        causal &= queries == keys
        mask = None if causal else rng.choice(_MASKS)
        layout = rng.random() < 0.5, rng.choice(room.floats)
        row = Attention(batch, heads, queries, keys, size, causal, group, mask, *layout)
        # For some forms PyTorch stores all the scores.
        largest = batch * heads * max(queries * size, keys * size, queries * keys // 2)
        if row.flops <= room.flops and 1 << 15 < largest <= room.elements:
            return row
