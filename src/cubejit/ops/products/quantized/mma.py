"""The path for f16 and bf16 on NVIDIA's matrix units: how a product is shared among cubes and planes."""

from dataclasses import dataclass

import cubejit as cj
from cubejit.ops.parts import packing
from cubejit.ops.products.quantized.mma_kernel import GROUP, QUAD, TILE, VECTOR, Layout, multiply, scales_sums
from cubejit.ops.products.quantized.problem import QuantizedProblem
from cubejit.ops.products.registers import Parts, vector_width, with_registers
from cubejit.ops.quantization.tensor import rows_of, scales_of

MOST_ROWS = 192


def can_run(a: cj.Array) -> bool:
    return a.dtype.size == 2 and a.device.target.has("ldmatrix") and a.device.target.has("mma.bf16")


def run(problem: QuantizedProblem) -> None:
    plan(problem).run(problem)


def plan(problem: QuantizedProblem) -> "Mma":
    form, processors = problem.format, problem.target.processors
    groups = cj.div_ceil(problem.m, GROUP * cj.div_ceil(problem.m, 4 * GROUP))
    if not problem.along_k:
        return Mma(16, 8, min(groups, 2), 8, 1, True, 2, 255)
    block = scales_of(problem.weight).block
    runs = [words * form.per_word for words in (4, 2)]
    run = next((run for run in runs if scales_sums(block, run)), runs[0])
    tiles = next((tiles for tiles in (4, 2) if problem.n >= 0.9 * processors * tiles * TILE), 1)
    return Mma(run, tiles, groups, 8, 1, True, 1, 255)


@dataclass(frozen=True)
class Mma:
    length: int  # of a run
    tiles: int
    groups: int
    planes: int
    runs: int
    ahead: bool
    splits: int
    registers: int | None
    streamed: bool = True

    def run(self, problem: QuantizedProblem) -> None:
        m, n, k, a = problem.m, problem.n, problem.k, problem.a
        a = a if vector_width(a) == VECTOR else packing.copied(a)
        depth = QUAD * self.runs * (self.length if problem.along_k else VECTOR)
        steps, width = cj.div_ceil(k, depth), self.tiles * TILE
        parts = Parts(problem, steps, self.splits)
        checked = k % depth > 0 or (not problem.along_k and n % width > 0)
        down = cj.div_ceil(m, self.groups * GROUP)
        layout = Layout(
            a.dtype,
            problem.along_k,
            self.tiles,
            self.groups,
            self.runs,
            self.ahead,
            checked,
            parts.count > 1,
            down == 1 and self.streamed,
        )
        launch = with_registers(multiply, self.registers)[
            (down, cj.div_ceil(n, width), parts.count), self.planes * problem.target.plane_dim
        ]
        launch(
            cj.vectorized(a.view(cj.u32), 4),
            rows_of(problem.weight, self.length),
            parts.out,
            parts.epilogue,
            steps,
            parts.steps_each,
            layout,
        )
        parts.finish()
