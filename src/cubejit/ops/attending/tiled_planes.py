"""A plane's two products on tiles in shared memory: by the matrix units, or by plain arithmetic.

Both ways hold `scores` and `sums` for the plane's queries, and have the same methods.
"""

import math

import cubejit as cj
from cubejit.ops.attending.planes import Block
from cubejit.ops.parts.sizes import VECTOR_BYTES, power_below

STEP = 16  # along the summed axis, in one product of fragments
ACROSS = 8  # lanes that share a row of a `Block`


@cj.struct(init=False)
class OnMatrixUnits:
    scores: cj.Fragment
    sums: cj.Fragment

    def __init__(self, height: int, keys: int, value_size: int, dtype: cj.DType) -> None:
        self.scores, self.sums = (
            cj.mma.fragment("acc", (height, n, STEP), dtype) for n in (keys, value_size)
        )

    def multiply_keys(self, q: cj.Tensor, k: cj.Tensor) -> None:
        a, b = (cj.mma.fragment(role, (*self.scores.shape, STEP), k.dtype) for role in ("a", "b"))
        self.scores.fill(0)
        for first in cj.unroll(range(0, k.shape[1], STEP)):
            a.load(q.unchecked, (cj.PLANE_POS * a.shape[0], first))
            b.load(k.T.unchecked, (first, 0))
            cj.mma.execute(a, b, self.scores)

    def add_values(self, v: cj.Tensor) -> None:
        a = cj.mma.fragment("acc", (self.sums.shape[0], STEP, STEP), v.dtype)
        b = cj.mma.fragment("b", (*self.sums.shape, STEP), v.dtype)
        weights = self.scores.elements()
        for step in cj.unroll(range(len(v) // STEP)):
            a[:] = [x for e, x in enumerate(weights) if self.scores.offset(e)[1] // STEP == step]
            b.load(v.unchecked, (step * STEP, 0))
            cj.mma.execute(a, b, self.sums)


@cj.struct(init=False)
class ByArithmetic:
    scores: Block
    sums: Block
    weights: cj.Tensor  # the plane's, on their way between its lanes

    def __init__(self, height: int, keys: int, value_size: int, dtype: cj.DType) -> None:
        run = VECTOR_BYTES // dtype.size
        self.scores, self.sums = (
            Block((height, keys), dtype, ACROSS),
            Block((height, value_size), dtype, ACROSS, run),
        )
        self.weights = cj.shared((cj.CUBE_DIM // cj.PLANE_DIM, height, keys + ACROSS), dtype)[cj.PLANE_POS]

    def multiply_keys(self, q: cj.Tensor, k: cj.Tensor) -> None:
        scores, run = self.scores, self.sums.run
        scores[:] = [k.dtype(0)] * len(scores)
        queries, top = cj.vectorized(q, run), cj.PLANE_POS * len(self.weights) + scores.coords(0)[0]
        keys = cj.vectorized(k, run)[scores.coords(0)[1] :]
        turn = _turn(k.shape[1] // run, len(scores) * run)
        for start in range(0, k.shape[1] // run, turn):
            for place in cj.unroll(range(turn)):
                left = [queries[top + i, start + place] for i in self._downs()]
                right = [keys[scores.offset(e)[1], start + place] for e in range(scores.columns)]
                for lane in cj.unroll(range(run)):
                    scores.add([x[lane] for x in left], [x[lane] for x in right])

    def add_values(self, v: cj.Tensor) -> None:
        run, own = self.sums.run, self.scores.coords(0)[1]
        self.scores.store(self.weights.unchecked, (0, 0))
        cj.sync_plane()
        weights, values = cj.vectorized(self.weights, run)[self.scores.coords(0)[0] :], cj.vectorized(v, run)
        turn = _turn(len(v) // run, len(self.sums) * run)
        for start in range(0, len(v) // run, turn):
            for place in cj.unroll(range(turn)):
                left = [weights[i, start + place] for i in self._downs()]
                for lane in cj.unroll(range(run)):
                    row = values[(start + place) * run + lane]
                    right = [x for first in range(0, len(row), ACROSS) for x in row[first + own]]
                    self.sums.add([x[lane] for x in left], right)

    def _downs(self) -> list[int]:
        """The distances of the lane's rows from its first."""
        return [self.scores.offset(e)[0] for e in range(0, len(self.scores), self.scores.columns)]


def _turn(steps: int, products_each: int) -> int:
    """The steps to unroll. Long turns pay on NVIDIA's GPUs, and cost WebGPU's drivers seconds to compile."""
    wanted = max(1, (1024 if cj.target().has("ptx") else 256) // products_each)
    return math.gcd(steps, power_below(wanted))
