"""How a GPU's aligned vector loads cover a problem's elements. A slot is one load."""

import math
from dataclasses import dataclass

import cubejit as cj
from cubejit.ops.parts.sizes import VECTOR_BYTES
from cubejit.ops.reductions.problem import Problem

_MOST_RESULTS = 8  # of a load, since each takes registers
_RAGGED_VECTORS = 16  # from this length on, loose ends cost less than narrow loads
_RAGGED_ROWS = 24
_SHORT_LINE, _LONG_LINE, _MANY_ROWS = 64, 1024, 64


@dataclass(frozen=True)
class Loads:
    """Lanes lie along the innermost axis. Where that is not whole aligned vectors, the loads are ragged.

    Along a reduced axis, every row then has equally many vectors, and the rest are loose ends. Across
    results, a unit reads rows that are equally misaligned, and the first and last row are the loose ends.
    """

    problem: Problem
    lanes: int

    @staticmethod
    def widest(problem: Problem, may_shift: bool) -> "Loads":
        """`may_shift` allows ragged loads across results."""
        is_across, reduced = problem.columns > 1, problem.reduced
        inner = (problem.kept if is_across else reduced).inner
        lanes = VECTOR_BYTES // max(x.dtype.size for x in problem.sources) if inner.step == 1 else 1
        lanes, operator = min(lanes, _MOST_RESULTS) if is_across else lanes, problem.stage.operator
        aligned = math.gcd(lanes, Loads(problem, lanes)._aligned_lanes)
        if not is_across:
            may_be_ragged = inner.size >= _RAGGED_VECTORS * lanes
        else:
            # Rows two vectors apart keep the loads of all but the first and the last within the array.
            lanes = min(lanes, 1 << max(inner.size.bit_length() - 2, 0))
            is_tall = reduced.size == reduced.inner.size >= _RAGGED_ROWS and reduced.inner.step >= inner.size
            is_better = lanes > 2 and (lanes > 2 * aligned or inner.size >= _SHORT_LINE)
            may_be_ragged = may_shift and operator.takes_junk and is_tall and is_better
        return Loads(problem, max(lanes, aligned) if may_be_ragged and operator.is_commutative else aligned)

    def widening_factor(self) -> int | None:
        """A factor of the innermost reduced axis that, if kept for now, makes short lines into long ones."""
        problem, (size, step, _) = self.problem, self.problem.reduced.inner
        line, stage = problem.kept.inner, problem.stage
        if not (stage.operator.is_commutative and stage.is_ascending):
            return None
        if (
            self.is_across
            and line.step == 1
            and line.size == step < _SHORT_LINE
            and 2 * self.nbytes < VECTOR_BYTES
        ):
            ideal = min(_LONG_LINE / step, size / _MANY_ROWS)
            factors = range(cj.div_ceil(_SHORT_LINE, step), min(size // _RAGGED_ROWS, 1 << 14) + 1)
            return min(
                (n for n in factors if size % n == 0), key=lambda n: abs(math.log(n / ideal)), default=None
            )
        is_short = (
            step == 1 and line.step == size < _RAGGED_VECTORS * VECTOR_BYTES // problem.sources[0].dtype.size
        )
        return size if is_short and problem.reduced.size >= size * _MANY_ROWS else None

    @property
    def is_across(self) -> bool:
        """Whether the lanes are of different results."""
        return self.problem.columns > 1

    @property
    def is_ragged(self) -> bool:
        return self._aligned_lanes % self.lanes > 0

    @property
    def is_shifted(self) -> bool:
        return self.is_across and self.is_ragged

    @property
    def nbytes(self) -> int:
        return self.lanes * sum(x.dtype.size for x in self.problem.sources)

    @property
    def lead(self) -> int:
        """How many elements of the sources come before their first aligned vector."""
        source = self.problem.sources[0]
        return -(source.address // source.dtype.size) % self.lanes

    @property
    def in_row(self) -> int:
        """The slots along the innermost reduced axis."""
        size = self.problem.reduced.inner.size
        if self.is_across:
            return size - 2 * self.is_ragged
        return (size - (self.lanes - 1) * self.is_ragged) // self.lanes

    @property
    def slots(self) -> int:
        """Of one result."""
        return self.problem.reduced.with_inner().size * self.in_row

    def vectors(self, results: int) -> int:
        """How many loads side by side reach so many results, which are whole innermost axes."""
        if not self.is_across:
            return results
        size = self.problem.kept.inner.size
        return results // size * (-(-size // self.lanes) + self.is_ragged)

    @property
    def least_team(self) -> int:
        return self.lanes // math.gcd(self.lanes, self.problem.reduced.inner.step) if self.is_shifted else 1

    @property
    def _aligned_lanes(self) -> int:
        kept, reduced = self.problem.kept, self.problem.reduced
        if any(x.alignment < VECTOR_BYTES for x in self.problem.sources):
            return 1
        along, others = (kept, reduced) if self.is_across else (reduced, kept)
        return math.gcd(kept.start, along.inner.size, *(axis.step for axis in along.axes[:-1] + others.axes))
