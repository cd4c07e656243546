"""The lane layouts of the targets and of the simulator, against those that AMD publishes.

The numbers are what version 1.3.2 of ROCm's amd_matrix_instruction_calculator prints with `--matrix-layout`.
There, lane l has row l % 16 of A and column l % 16 of B and D. For each l // 16, in the order of the
registers, these are its k of A and B, and its rows of D.
"""

import numpy as np
import pytest
from amd import ARCHITECTURES

from cubejit.backends.sim.instructions.wave_products import layout_of
from cubejit.targets.hip import hip_target
from cubejit.targets.lanes import StripLayout

WHOLE = [list(range(16))] * 2
EVEN_AND_ODD = [[0, 2, 4, 6, 8, 10, 12, 14], [1, 3, 5, 7, 9, 11, 13, 15]]
HALVES = [[0, 1, 2, 3, 4, 5, 6, 7], [8, 9, 10, 11, 12, 13, 14, 15]]
QUARTERS = [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11], [12, 13, 14, 15]]
DOUBLES = [[0], [1], [2], [3]], [[0, 4, 8, 12], [1, 5, 9, 13], [2, 6, 10, 14], [3, 7, 11, 15]]
WMMA = "v_wmma_f32_16x16x16_"

PUBLISHED = {
    "gfx1100": dict.fromkeys([WMMA + "f16", WMMA + "bf16", "v_wmma_i32_16x16x16_iu8"], (WHOLE, EVEN_AND_ODD)),
    "gfx1201": {
        WMMA + "f16": ([[0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]], HALVES),
        WMMA + "bf16": ([[0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]], HALVES),
        "v_wmma_i32_16x16x16_iu8": (HALVES, HALVES),
        **{WMMA + pair: (HALVES, HALVES) for pair in ("fp8_fp8", "fp8_bf8", "bf8_fp8", "bf8_bf8")},
    },
    "gfx90a": {
        "v_mfma_f32_16x16x16f16": (QUARTERS, QUARTERS),
        "v_mfma_f32_16x16x16bf16_1k": (QUARTERS, QUARTERS),
        "v_mfma_i32_16x16x16i8": (QUARTERS, QUARTERS),
        "v_mfma_f64_16x16x4f64": DOUBLES,
    },
    "gfx942": {
        "v_mfma_f32_16x16x16_f16": (QUARTERS, QUARTERS),
        "v_mfma_f32_16x16x16_bf16": (QUARTERS, QUARTERS),
        "v_mfma_i32_16x16x32_i8": (np.arange(32).reshape(4, 8).tolist(), QUARTERS),
        "v_mfma_f32_16x16x8_xf32": ([[0, 1], [2, 3], [4, 5], [6, 7]], QUARTERS),
        "v_mfma_f64_16x16x4_f64": DOUBLES,
    },
}


def held(width, run, groups, lanes):
    layout = StripLayout("a", (16, width), run, height=16, groups=groups)
    origins = [layout.lane_origin(lane % (16 * groups), 0)[1] for lane in range(0, lanes, 16)]
    return [[origin + layout.element(e)[1] for e in range(len(layout))] for origin in origins]


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_the_targets(arch):
    target, found = hip_target(arch), {}
    lanes = target.plane_dim
    for unit in target.matrix_units:
        operands = held(unit.depth, unit.run, 1 if unit.whole_rows else lanes // 16, lanes)
        found[unit.instruction] = operands, held(16, unit.sum_run, lanes // 16, lanes)
    assert found == PUBLISHED[arch]


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_the_simulator(arch):
    for name, (k, rows) in PUBLISHED[arch].items():
        layout = layout_of(arch, name)
        groups = np.arange(layout.lanes // 16)[:, None]
        assert layout.k(groups, np.arange(len(k[0]))).tolist() == k
        assert layout.row(groups, np.arange(len(rows[0]))).tolist() == rows
