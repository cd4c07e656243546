"""The transposed product on NVIDIA's matrix units, with the weight as their operand of 16 rows.

Weights go from memory to the lane that needs them with no exchange. That works because k and n may be taken
in any order: a lane decodes whatever run it has loaded, and `a` is permuted to match. The lanes form
8 quads of 4. A quad has rows `quad` and `quad + 8` of each tile of weights, and row `quad` of each group of
`a`; its members have different k.
"""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.parts.epilogues import Epilogue
from cubejit.ops.quantization import pairs
from cubejit.ops.quantization.rows import WHOLE, Rows

TILE, GROUP, QUAD = 16, 8, 4  # columns of the result in a tile, its rows in a group, and lanes
VECTOR = 8  # elements of `a`
_SHAPE = TILE, GROUP, 16


@dataclass(frozen=True)
class Layout:
    dtype: cj.DType  # of `a`
    along_k: bool
    tiles: int  # that a cube has
    groups: int
    runs: int  # along k, that a lane loads together
    ahead: bool  # whether a step's weights are loaded during the step before
    checked: bool  # whether the last step may pass the end of a row of the weight
    is_split: bool
    streamed: bool


def scales_sums(block: tuple[int, ...], run: int) -> bool:
    """Whether a quad's runs along k have one scale, which can then wait until they are summed."""
    return block[-1] == WHOLE or block[-1] % (QUAD * run) == 0


def multiply(
    a: cj.Tensor,
    weight: Rows,
    out: cj.Tensor,
    epilogue: Epilogue,
    steps: int,
    each: int,
    layout: cj.Const[Layout],
) -> None:
    """The planes of a cube take its steps in turn. `a` has vectors of 4 u32."""
    if layout.streamed:
        cj.streamed(weight.packed)
    planes, width, height = cj.CUBE_DIM // cj.PLANE_DIM, layout.tiles * TILE, layout.groups * GROUP
    top, left = cj.CUBE_POS_X * height, cj.CUBE_POS_Y * width
    lane = (_AlongK if layout.along_k else _AlongN)(a, weight, top, left, out.shape[-1], layout)
    sums = _new_sums(layout)

    start = cj.CUBE_POS_Z * each if layout.is_split else 0
    first, last = start + cj.PLANE_POS, min(start + each, steps)
    cj.allow_next()
    if layout.ahead:
        held = lane.load(min(first, last - 1))
        if layout.ahead == 2:
            own = lane.load_a(first)
        for step in range(first, last, planes):
            loaded = held
            of_a = own if layout.ahead == 2 else lane.load_a(step)
            if step + planes < last:
                held = lane.load(step + planes)
                if layout.ahead == 2:
                    own = lane.load_a(step + planes)
            lane.add(sums, loaded, of_a)
    else:
        for step in range(first, last, planes):
            lane.add(sums, lane.load(step), lane.load_a(step))

    handed = cj.shared((planes, height, width + QUAD), cj.f32)
    for tile, group in itertools.product(range(layout.tiles), range(layout.groups)):
        for e, total in enumerate(sums[tile][group]):
            row = group * GROUP + 2 * lane.member + e % 2
            handed[cj.PLANE_POS, row, tile * TILE + e // 2 * GROUP + lane.quad] = total
    cj.sync_cube()
    for place in range(cj.UNIT_POS, min(height, len(a) - top) * width, cj.CUBE_DIM):
        row, column = divmod(place, width)
        total = sum(handed[plane, row, lane.slot(column)] for plane in cj.unroll(range(planes)))
        position = top + row, left + column
        value = cj.cast(epilogue(total, position), out.dtype)
        out.write_checked((cj.CUBE_POS_Z, *position) if layout.is_split else position, value)


def _new_sums(layout: Layout) -> list[list[Any]]:
    return [
        [cj.mma.fragment("acc", _SHAPE, cj.f32) for _ in range(layout.groups)] for _ in range(layout.tiles)
    ]


def _operand(role: Any, words: list[Any], dtype: cj.DType) -> Any:
    fragment = cj.mma.fragment(role, _SHAPE, dtype)
    fragment.set_words(words)
    return fragment


@cj.struct(frozen=True)
class _Lane:
    a: Any
    weight: Rows
    top: Any
    left: Any
    n: Any
    layout: cj.Const[Layout]

    @property
    def quad(self) -> Any:
        return cj.UNIT_POS_PLANE // QUAD

    @property
    def member(self) -> Any:
        return cj.UNIT_POS_PLANE % QUAD

    def indices(self, step: Any) -> list[Any]:
        return [(step * self.layout.runs + n) * QUAD + self.member for n in range(self.layout.runs)]

    def load_a(self, step: Any) -> list[list[list[Any]]]:
        """The words for each of the step's runs, and each group."""
        count = self.weight.run // VECTOR if self.layout.along_k else 1
        rows = [self.top + group * GROUP + self.quad for group in range(self.layout.groups)]
        return [
            [
                [word for n in range(count) for word in self.a.read_checked((row, at * count + n))]
                for row in rows
            ]
            for at in self.indices(step)
        ]

    def multiplier(self, low: Any, high: Any) -> Any:
        scales, dtype = self.weight.scales, self.layout.dtype
        held = (dtype, cj.e4m3) if dtype is cj.f16 else (dtype, cj.e4m3, cj.ue8m0)
        return pairs.multiplier(low, high, dtype, scales.overall is None and scales.array.dtype in held)

    def decoded(self, word: Any) -> list[Any]:
        weight, dtype, half = self.weight, self.layout.dtype, self.weight.format.per_word // 2
        if weight.table is None:
            return pairs.decoded(word, weight.format, dtype)
        return [
            pairs.joined(weight.number(word, j), weight.number(word, j + half), dtype) for j in range(half)
        ]


@cj.struct(frozen=True)
class _AlongK(_Lane):
    """A lane has a run along k for each of its columns of the result."""

    def slot(self, column: Any) -> Any:
        return column

    def load(self, step: Any) -> list[Any]:
        weight, checked = self.weight, self.layout.checked
        rows = [(min(self.left + n * GROUP + self.quad, self.n - 1),) for n in range(2 * self.layout.tiles)]
        return [[weight.load(row, at, checked) for row in rows] for at in self.indices(step)]

    def add(self, sums: list[list[Any]], loaded: list[Any], of_a: list[Any]) -> None:
        for runs, groups in zip(loaded, of_a, strict=True):
            self._add_runs(sums, runs, [self._permuted(words) for words in groups])

    def _add_runs(self, sums: list[list[Any]], runs: list[Any], right: list[Any]) -> None:
        layout, weight = self.layout, self.weight
        is_late = scales_sums(weight.scales.block, weight.run)
        parts = _new_sums(layout) if is_late else sums
        for tile in cj.unroll(range(layout.tiles)):
            both = runs[2 * tile : 2 * tile + 2]
            upper, lower = (self._pairs(words, None if is_late else scales) for words, scales in both)
            for j in cj.unroll(range(0, len(upper), 2)):
                left = _operand("a", [upper[j], lower[j], upper[j + 1], lower[j + 1]], layout.dtype)
                for part, operands in zip(parts[tile], right, strict=True):
                    cj.mma.execute(left, operands[j // 2], part)
            for total, part in zip(sums[tile], parts[tile], strict=True) if is_late else ():
                total[:] = [cj.fma(part[e], both[e // 2][1][0], total[e]) for e in range(4)]

    def _pairs(self, words: list[Any], scales: list[Any] | None) -> list[Any]:
        decoded = [pair for word in words for pair in self.decoded(word)]
        if scales is None:
            return decoded
        half, shared = self.weight.format.per_word // 2, self.weight.run // len(scales)
        firsts = [j // half * 2 * half + j % half for j in range(len(decoded))]
        multiplier = functools.cache(lambda low, high: self.multiplier(scales[low], scales[high]))
        return [
            multiplier(e // shared, (e + half) // shared)(pair)
            for e, pair in zip(firsts, decoded, strict=True)
        ]

    def _permuted(self, words: list[Any]) -> list[Any]:
        """The operands whose k is in the order of the decoded pairs."""
        apart = self.weight.format.per_word // 4
        lows = [j for j in range(len(words)) if j // apart % 2 == 0]
        return [
            _operand("b", [*pairs.interleaved(words[j], words[j + apart])], self.layout.dtype) for j in lows
        ]


@cj.struct(frozen=True)
class _AlongN(_Lane):
    """A lane has the same run along n, which is all its columns of the result, for 8 neighbouring k."""

    def slot(self, column: Any) -> Any:
        quad, place = divmod(column, self.weight.run)
        return place * GROUP + quad

    def load(self, step: Any) -> list[Any]:
        weight, checked = self.weight, self.layout.checked
        run = self.left // weight.run + self.quad
        rows = [(index * VECTOR + n,) for index in self.indices(step) for n in range(VECTOR)]
        edge = weight.scales.block[0]
        shared = VECTOR if edge == WHOLE or edge % VECTOR == 0 else 1
        scales = [weight.scales.of_run(row, run, weight.run, checked) for row in rows[::shared]]
        return [[weight.words(row, run, checked) for row in rows], scales]

    def add(self, sums: list[list[Any]], loaded: list[Any], of_a: list[Any]) -> None:
        layout, (words, scales) = self.layout, loaded
        shared = len(words) // len(scales)
        for n, groups in enumerate(of_a):
            for half in cj.unroll(range(2)):
                right = [_operand("b", own[2 * half : 2 * half + 2], layout.dtype) for own in groups]
                near, far = (
                    self._pairs(words[k], words[k + 1], scales[k // shared], scales[(k + 1) // shared])
                    for k in (n * VECTOR + 4 * half, n * VECTOR + 4 * half + 2)
                )
                for tile in cj.unroll(range(layout.tiles)):
                    own = slice(2 * tile, 2 * tile + 2)
                    left = _operand("a", near[own] + far[own], layout.dtype)
                    for total, operand in zip(sums[tile], right, strict=True):
                        cj.mma.execute(left, operand, total)

    def _pairs(self, first: list[Any], second: list[Any], low: list[Any], high: list[Any]) -> list[Any]:
        """For each column, the pair of its weights at two k, given their words and their scales."""
        mixed = [word for both in zip(first, second, strict=True) for word in pairs.interleaved(*both)]
        decoded = [pair for word in mixed for pair in self.decoded(word)]
        multipliers = [self.multiplier(*both) for both in zip(low, high, strict=True)]
        return [multipliers[e * len(low) // len(decoded)](pair) for e, pair in enumerate(decoded)]
