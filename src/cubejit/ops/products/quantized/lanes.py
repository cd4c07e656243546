"""What a lane of NVIDIA's matrix units holds of the transposed product, whose operand "a" is the weight.

Weights go from memory to the lane that needs them with no exchange. That works because k and n may be taken
in any order: a lane decodes whatever run it has loaded, and the other operand is permuted to match. The lanes
form 8 quads of 4. A quad has rows `quad` and `quad + 8` of each tile, and its members have different k.
"""

import functools
from typing import Any

import cubejit as cj
from cubejit.ops.quantization import pairs
from cubejit.ops.quantization.formats import Format
from cubejit.ops.quantization.rows import WHOLE, Rows, Run

TILE, QUADS, MEMBERS = 16, 8, 4


def run_along_k(form: Format) -> int:
    """16 bytes, unless the elements of the other operand that go with them would take too many registers."""
    return min(32, 4 * form.per_word)


def scales_sums(block: tuple[int, ...], run: int) -> bool:
    """Whether a quad's runs along k have one scale, which can then wait until they are summed."""
    return block[-1] == WHOLE or block[-1] % (MEMBERS * run) == 0


def quad() -> Any:
    return cj.UNIT_POS_PLANE // MEMBERS


def member() -> Any:
    return cj.UNIT_POS_PLANE % MEMBERS


def first_of_pair(pair: Any, per_word: int) -> Any:
    """Where in a run the low element of a decoded pair is. The high one is half a word further."""
    return pair + pair // (per_word // 2) * (per_word // 2)


@cj.struct(frozen=True)
class _Lane:
    weight: Rows
    n: Any
    dtype: cj.Const[cj.DType]
    checked: cj.Const[bool]  # whether a run may lie outside the weight

    def restored(self, total: Any) -> Any:
        """A sum of products with decoded weights, at its true size."""
        return total / pairs.unit(self.weight.format, self.dtype) if self.weight.table is None else total

    def multiplier(self, low: Any, high: Any) -> Any:
        scales, dtype = self.weight.scales, self.dtype
        held = (dtype, cj.e4m3) if dtype is cj.f16 else (dtype, cj.e4m3, cj.ue8m0)
        return pairs.multiplier(low, high, dtype, scales.overall is None and scales.array.dtype in held)

    def decoded(self, words: list[Any]) -> list[Any]:
        weight, half = self.weight, self.weight.format.per_word // 2
        if weight.table is None:
            return [pair for word in words for pair in pairs.decoded(word, weight.format, self.dtype)]
        numbers = [
            (weight.number(word, j), weight.number(word, j + half)) for word in words for j in range(half)
        ]
        return [pairs.joined(cj.vector(*both), self.dtype) for both in numbers]


@cj.struct(frozen=True)
class AlongK(_Lane):
    """For one tile, a lane loads a run along k in each of its two rows."""

    def column(self, tile: Any, half: int) -> Any:
        return tile * TILE + half * QUADS + quad()

    def load(self, column: Any, step: Any) -> list[Run]:
        rows = [column + self.column(0, half) for half in range(2)]
        rows = [min(row, self.n - 1) for row in rows] if self.checked else rows
        return [self.weight.load((row,), step * MEMBERS + member(), self.checked) for row in rows]

    def words(self, runs: list[Run], scaled: bool) -> list[Any]:
        """Those of operands that follow each other along k."""
        upper, lower = (self._scaled(run) if scaled else self.decoded(run.words) for run in runs)
        return [word for both in zip(upper, lower, strict=True) for word in both]

    def permuted(self, words: list[Any]) -> list[Any]:
        """The pairs of the other operand that go with a run, given its elements in order."""
        apart = self.weight.format.per_word // 4
        lows = [j for j in range(len(words)) if j // apart % 2 == 0]
        return [pair for j in lows for pair in pairs.interleaved(words[j], words[j + apart])]

    def _scaled(self, run: Run) -> list[Any]:
        per_word, shared = self.weight.format.per_word, self.weight.run // len(run.scales)
        multiplier = functools.cache(lambda low, high: self.multiplier(run.scales[low], run.scales[high]))
        firsts = [first_of_pair(j, per_word) for j in range(self.weight.run // 2)]
        return [
            multiplier(first // shared, (first + per_word // 2) // shared)(pair)
            for first, pair in zip(firsts, self.decoded(run.words), strict=True)
        ]


@cj.struct(frozen=True)
class AlongN(_Lane):
    """A lane loads one run along n, which has its rows of all the tiles, at four neighbouring k."""

    def column(self, tile: Any, half: int) -> Any:
        return quad() * self.weight.run + 2 * tile + half

    def load(self, column: Any, k: Any) -> list[Run]:
        weight, edge = self.weight, self.weight.scales.block[0]
        index, differ = column // weight.run + quad(), edge != WHOLE and edge % 4 > 0
        scales = [
            weight.scales.of_run((k + n,), index, weight.run, self.checked) for n in range(4 if differ else 1)
        ]
        return [Run(weight.words((k + n,), index, self.checked), scales[n * differ]) for n in range(4)]

    def words(self, runs: list[Run]) -> list[Any]:
        """Those of one operand for each tile."""
        near, far = self._pairs(*runs[:2]), self._pairs(*runs[2:])
        return [word for j in range(0, len(near), 2) for word in near[j : j + 2] + far[j : j + 2]]

    def permuted(self, words: list[Any]) -> list[Any]:
        return words

    def _pairs(self, first: Run, second: Run) -> list[Any]:
        both = zip(first.words, second.words, strict=True)
        decoded = self.decoded([word for two in both for word in pairs.interleaved(*two)])
        multipliers = [self.multiplier(*two) for two in zip(first.scales, second.scales, strict=True)]
        return [multipliers[e * len(multipliers) // len(decoded)](pair) for e, pair in enumerate(decoded)]
