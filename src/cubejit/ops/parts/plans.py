"""Choosing the tiles of the warp-specialised product, and launching it."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import cubejit as cj
from cubejit.ops.parts.epilogues import Epilogue
from cubejit.ops.parts.loaders import ROW_BYTES
from cubejit.ops.parts.warpgroups import GROUP, SUMMED_IN_PARTS, Operand, Tiling, product
from cubejit.ops.parts.writers import Route, route_for

_KERNELS = {cluster: cj.kernel(product, checked=False, cluster=cluster) for cluster in (1, 2)}
_MOST_ACCUMULATORS = 192  # registers in a unit; with more, the compiler spills them
_TIMED, _CLOSE = 3, 1.15  # so many plans are timed, if the estimate puts them this close to the first
_CYCLES_PER_PIECE: dict[Route, float] = {"tma": 2.5, "rows": 4, "vectors": 6, "columns": 9, "scalars": 12}


@dataclass(frozen=True)
class Work:
    """What the choice of tiles depends on."""

    target: cj.Target
    dtype: cj.DType  # of the operands
    batches: int
    m: int
    n: int
    steps: int  # along k, each a stage
    most_splits: int  # that scratch memory has room for
    nbytes: int  # that must be read and written
    route: Route
    out_size: int  # of an element
    has_function: bool = False  # in its epilogue
    n_unit: int = 16  # what the width of a tile must be a multiple of
    depth_bytes: int = ROW_BYTES  # of a stage


@dataclass(frozen=True)
class Plan:
    tiling: Tiling
    splits: int = 1  # of k, at most

    @classmethod
    def likeliest(cls, work: Work) -> list[Self]:
        cycles = {plan: plan._cycles(work) for plan in cls._every(work)}
        ranked = sorted(cycles, key=cycles.__getitem__)
        best: dict[Any, Self] = {}
        for plan in ranked:
            if cycles[plan] <= _CLOSE * cycles[ranked[0]]:
                tiling = plan.tiling  # the estimate compares plans of one kind best
                best.setdefault((tiling.m, tiling.groups, tiling.team, tiling.cluster, plan.splits > 1), plan)
        return list(best.values())[:_TIMED]

    def parts(self, work: Work) -> int:
        """The number of parts that k is really cut into."""
        return cj.div_ceil(work.steps, self._steps_each(work))

    def grid(self, work: Work) -> tuple[int, int]:
        """The rows and columns of tiles, with those of a cluster counted as one."""
        tiling = self.tiling
        height, width = tiling.m * (1 + (tiling.shared == "b")), tiling.n * (1 + (tiling.shared == "a"))
        return cj.div_ceil(work.m, height), cj.div_ceil(work.n, width)

    def launch(
        self, work: Work, a: Operand, b: Operand, out: cj.Array, epilogue: Any, row_axes: int = 1
    ) -> None:
        """Writes the whole product. This many axes of `out`, before its last, number the rows."""
        self._launch(work, a, b, out, epilogue, None, route_for(out, row_axes), row_axes)

    def launch_parts(self, work: Work, a: Operand, b: Operand, parts: cj.Array) -> None:
        """Writes the sum over each part of k to a (parts, *batch, m, n) array."""
        self._launch(work, a, b, parts, Epilogue(), cj.i32(self._steps_each(work)), "tma", 1)

    def _launch(self, work: Work, *args: Any) -> None:
        tiling = self.tiling
        cubes = tiling.cluster * min(self._turns(work), work.target.processors // tiling.cluster)
        kernel = _KERNELS[tiling.cluster][cubes, GROUP * (tiling.groups + 1)]
        kernel(*args, cj.i32(work.steps), work.depth_bytes, tiling)

    def _steps_each(self, work: Work) -> int:
        return cj.div_ceil(work.steps, max(1, min(self.splits, work.most_splits)))

    def _turns(self, work: Work) -> int:
        return work.batches * math.prod(self.grid(work)) * self.parts(work)

    def _cycles(self, work: Work) -> float:
        """An estimate from an H100's timings, which only has to put the fastest among the first few."""
        tiling, processors = self.tiling, work.target.processors
        steps, cubes = self._steps_each(work), self._turns(work) * tiling.cluster
        waves, splits = cj.div_ceil(cubes, processors), self.parts(work)
        # A stage takes as long as its products, or filling shared memory, or the cube's share of the loads.
        loaded = tiling.m / (1 + (tiling.shared == "a")) + tiling.n / (1 + (tiling.shared == "b"))
        step = max(tiling.m * tiling.n / 32, (tiling.m + tiling.n) * ROW_BYTES / 56, loaded * ROW_BYTES / 47)
        step *= 1 + 0.05 * (tiling.groups == 1) + 0.01 * (tiling.rows > 64)
        step = max(step * work.depth_bytes / ROW_BYTES, loaded, 300)
        store = tiling.m * tiling.n * (0.1 if splits > 1 else self._cycles_to_store(work))
        if tiling.alternate:
            alone = store * (1.9 if tiling.crowded else 3)  # one team's time for it
            computing = waves * max(steps * step, (steps * step + alone) / 2) + 2 * store
        else:
            computing = waves * (steps * step + store + 200)
        moving = work.nbytes / 1700 / min(1, 0.3 + cubes / (waves * processors))
        adding_up = 2500 + work.batches * work.m * work.n * splits / 300 if splits > 1 else 0
        return math.pow(computing**4 + moving**4, 1 / 4) + adding_up + 1000 * tiling.cluster + 3000

    def _cycles_to_store(self, work: Work) -> float:
        """For one element, with two warpgroups at work. Each piece of a row has its own fixed cost."""
        piece = math.gcd(self.tiling.n, ROW_BYTES // work.out_size)
        return (_CYCLES_PER_PIECE[work.route] + 3 * work.has_function) / piece + 0.2 * work.has_function

    @classmethod
    def _every(cls, work: Work) -> Iterator[Self]:
        in_parts, most = work.dtype in SUMMED_IN_PARTS, _MOST_ACCUMULATORS - 64 * work.has_function
        widths = range(work.n_unit, min(256, work.n + work.n_unit + 63) + 1, work.n_unit)
        teams = [(False, False), (True, False), *[(True, True)] * work.has_function]
        for m, n, (alternate, crowded), shared in itertools.product(
            (64, 128, 192, 256), widths, teams, (None, "b", "a")
        ):
            tiling = Tiling(m, n, alternate, shared, crowded)  # type: ignore[arg-type]
            registers = (tiling.rows + 64 * in_parts) * n // GROUP * (1 + crowded)
            fits = registers <= most and tiling.stages(work.target) >= 3
            if fits and tiling.rows % 64 == 0 and not (alternate and in_parts):
                whole = cls(tiling)
                idle = work.target.processors // (whole._turns(work) * tiling.cluster)
                if not (idle and alternate):
                    yield whole
                if idle > 1 and not alternate:
                    yield cls(tiling, idle)
