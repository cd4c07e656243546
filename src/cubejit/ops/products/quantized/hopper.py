"""The path for tens to hundreds of rows on Hopper: wgmma takes the decoded weight from registers.

Its other operand must be in shared memory, so a first kernel copies `a` with k in the order of the pairs.
"""

import copy
from dataclasses import dataclass
from typing import Any

import cubejit as cj
from cubejit.ops.parts.epilogues import Epilogue
from cubejit.ops.parts.loaders import TmaLoader
from cubejit.ops.parts.pipeline import Pipeline
from cubejit.ops.parts.warpgroups import GROUP
from cubejit.ops.products.quantized.lanes import MEMBERS, TILE, AlongK, first_of_pair, run_along_k
from cubejit.ops.products.quantized.problem import QuantizedProblem
from cubejit.ops.products.registers import Parts, with_registers
from cubejit.ops.quantization.rows import Rows
from cubejit.ops.quantization.tensor import rows_of

_ROWS = range(33, 1025)
_GROUPS = 2
_COLUMNS = 64 * _GROUPS  # of the result, for a cube
_RUNS = 2  # that a lane loads in a step
_STAGE_DEPTH = 64
_UNITS = 256


def suits(a: cj.Array, rows: int, along_k: bool) -> bool:
    return a.device.target.has("wgmma") and a.dtype.size == 2 and along_k and rows in _ROWS


def run(problem: QuantizedProblem) -> None:
    (m, k), n, target, form = problem.a.shape, problem.n, problem.target, problem.format
    length, down = run_along_k(form), cj.div_ceil(m, 256)
    height = 32 * cj.div_ceil(m, 32 * down)
    together = 2 if height <= 64 else 1  # cubes on a processor
    steps, across = cj.div_ceil(k, _RUNS * MEMBERS * length), cj.div_ceil(n, _COLUMNS)
    padded = steps * _RUNS * MEMBERS * length

    permuted = problem.a.device.empty((m, padded), problem.a.dtype)
    vectors = cj.vectorized(permuted, 2 * MEMBERS)
    _permute[(cj.div_ceil(padded, 2 * MEMBERS * _UNITS), m), _UNITS](
        problem.a, vectors, length, form.per_word
    )

    parts = Parts(problem, steps, together * target.processors // (down * across))
    stages = min(12, (target.shared_bytes // together - (16 << 10)) // (height * _STAGE_DEPTH * 2))
    kernel = with_registers(_multiply, 255 if together == 1 else 128)
    kernel[(down, across, parts.count), _GROUPS * GROUP](
        permuted,
        rows_of(problem.weight, length),
        parts.stacked,
        parts.epilogue,
        steps,
        parts.steps_each,
        _Layout(height, stages, padded > k or n % _COLUMNS > 0, down == 1),
    )
    parts.finish()


@dataclass(frozen=True)
class _Layout:
    height: int  # rows of the result, for a cube
    stages: int
    checked: bool
    streamed: bool


@cj.kernel(checked=False)
def _permute(a: cj.Tensor, out: cj.Tensor, run: cj.Const[int], per_word: cj.Const[int]) -> None:
    """A vector of `out` has the same pair of each member of a quad."""
    cj.allow_next()
    cj.wait_for_previous()
    index, row = cj.ABSOLUTE_POS_X, cj.CUBE_POS_Y
    span, pair = divmod(index, run // 2)
    first = span * MEMBERS * run + first_of_pair(pair, per_word)
    places = [first + n * run + high for n in range(MEMBERS) for high in (0, per_word // 2)]
    out.write_checked((row, index), cj.vector(*(a[row].read_checked(k) for k in places)))


@cj.struct
class _Feeder:
    """The first unit also loads the stages of `a`. A plane for that would cost the others registers."""

    tiles: TmaLoader
    pipeline: Pipeline
    top: Any
    k: Any
    end: Any

    def feed(self, stages: int) -> None:
        if cj.UNIT_POS == 0:
            for k in range(self.k, min(self.k + stages * _STAGE_DEPTH, self.end), _STAGE_DEPTH):
                stage, barrier = self.pipeline.acquire(self.tiles.nbytes)
                self.tiles.load(barrier, stage, (), self.top, k)
        self.k += stages * _STAGE_DEPTH


def _multiply(
    a: cj.Tensor,
    weight: Rows,
    out: cj.Tensor,
    epilogue: Epilogue,
    steps: int,
    each: int,
    layout: cj.Const[_Layout],
) -> None:
    """The first axis of `out` is for the parts of k, which have `each` steps."""
    if layout.streamed:
        cj.streamed(weight.packed)
    tiles, span = TmaLoader(a, layout.height, layout.stages), MEMBERS * weight.run
    if cj.UNIT_POS == 0:
        cj.tma.prefetch(tiles.map)
    pipeline = Pipeline(layout.stages, readers=4 * _GROUPS)
    top, left, first = cj.CUBE_POS_X * layout.height, cj.CUBE_POS_Y * _COLUMNS, cj.CUBE_POS_Z * each
    last = min(first + each, steps)
    feeder = _Feeder(tiles, copy.copy(pipeline), top, first * _RUNS * span, last * _RUNS * span)
    cj.allow_next()
    cj.wait_for_previous()

    lane, column = AlongK(weight, out.shape[2], a.dtype, layout.checked), left + cj.PLANE_POS * TILE
    acc = cj.wgmma.accumulator((64, layout.height))
    held = [lane.load(column, first * _RUNS + n) for n in range(_RUNS)]
    feeder.feed(layout.stages - span // _STAGE_DEPTH)
    for step in range(first, last):
        for n in cj.unroll(range(_RUNS)):
            words = lane.words(held[n], scaled=True)
            if step + 1 < last:
                held[n] = lane.load(column, (step + 1) * _RUNS + n)
            _add(acc, words, tiles, pipeline)
            feeder.feed(span // _STAGE_DEPTH)
    for e, total in enumerate(acc):
        across, down = acc.coords(e)
        position = top + down, left + cj.UNIT_POS // GROUP * 64 + across
        out[cj.CUBE_POS_Z].write_checked(
            position, cj.cast(epilogue(lane.restored(total), position), out.dtype)
        )


@cj.func
def _add(acc: cj.Fragment, words: list[Any], tiles: TmaLoader, pipeline: Pipeline) -> None:
    """One warpgroup decodes while the other's products run, so each can wait for its own."""
    each = _STAGE_DEPTH // 4
    operands = [cj.wgmma.fragment((64, _STAGE_DEPTH), tiles.boxes.dtype) for _ in words[::each]]
    for n, operand in enumerate(operands):
        operand.set_words(words[n * each : (n + 1) * each])
    stages = [pipeline.wait() for _ in operands]
    for operand, stage in zip(operands, stages, strict=True):
        cj.wgmma.execute(operand, tiles.right(stage), acc)
    cj.wgmma.commit()
    cj.wgmma.wait()
    for stage in stages:
        pipeline.release(stage)
