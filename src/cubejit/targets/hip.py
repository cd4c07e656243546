"""AMD GPUs: RDNA 3 and 4, whose planes have 32 lanes, and CDNA 2 and 3, whose planes have 64."""

import itertools
from typing import NamedTuple

from cubejit.errors import CompileError
from cubejit.ir.dtypes import bf16, e4m3, e5m2, f16, f64, i8, tf32, u8
from cubejit.targets.lanes import MatrixUnit
from cubejit.targets.target import Target


class _Architecture(NamedTuple):
    plane_dim: int
    processors: int  # of a typical card
    matrix_units: tuple[MatrixUnit, ...]


_BYTE_PAIRS = [(i8, i8), (i8, u8), (u8, i8), (u8, u8)]
_SMALL_FLOATS = {e4m3: "fp8", e5m2: "bf8"}

_ARCHITECTURES = {
    "gfx1100": _Architecture(
        32,
        48,
        (
            MatrixUnit("v_wmma_f32_16x16x16_f16", (f16, f16), 16, run=8, sum_run=1, whole_rows=True),
            MatrixUnit("v_wmma_f32_16x16x16_bf16", (bf16, bf16), 16, run=8, sum_run=1, whole_rows=True),
            *(
                MatrixUnit("v_wmma_i32_16x16x16_iu8", pair, 16, run=8, sum_run=1, whole_rows=True)
                for pair in _BYTE_PAIRS
            ),
        ),
    ),
    "gfx1201": _Architecture(
        32,
        32,
        (
            MatrixUnit("v_wmma_f32_16x16x16_f16", (f16, f16), 16, run=4, sum_run=8),
            MatrixUnit("v_wmma_f32_16x16x16_bf16", (bf16, bf16), 16, run=4, sum_run=8),
            *(MatrixUnit("v_wmma_i32_16x16x16_iu8", pair, 16, run=8, sum_run=8) for pair in _BYTE_PAIRS),
            *(
                MatrixUnit(f"v_wmma_f32_16x16x16_{first}_{second}", (a, b), 16, run=8, sum_run=8)
                for (a, first), (b, second) in itertools.product(_SMALL_FLOATS.items(), repeat=2)
            ),
        ),
    ),
    "gfx90a": _Architecture(
        64,
        104,
        (
            MatrixUnit("v_mfma_f32_16x16x16f16", (f16, f16), 16, run=4, sum_run=4),
            MatrixUnit("v_mfma_f32_16x16x16bf16_1k", (bf16, bf16), 16, run=4, sum_run=4),
            MatrixUnit("v_mfma_i32_16x16x16i8", (i8, i8), 16, run=4, sum_run=4),
            MatrixUnit("v_mfma_f64_16x16x4f64", (f64, f64), 4, run=1, sum_run=1),
        ),
    ),
    # Its 8-bit floats are not e4m3 and e5m2: they have another bias.
    "gfx942": _Architecture(
        64,
        304,
        (
            MatrixUnit("v_mfma_f32_16x16x16_f16", (f16, f16), 16, run=4, sum_run=4),
            MatrixUnit("v_mfma_f32_16x16x16_bf16", (bf16, bf16), 16, run=4, sum_run=4),
            MatrixUnit("v_mfma_i32_16x16x32_i8", (i8, i8), 32, run=8, sum_run=4),
            MatrixUnit("v_mfma_f32_16x16x8_xf32", (tf32, tf32), 8, run=2, sum_run=4),
            MatrixUnit("v_mfma_f64_16x16x4_f64", (f64, f64), 4, run=1, sum_run=1),
        ),
    ),
}

# ROCm's math library keeps to OpenCL's bounds, which for these are at most 4 ulp.
_NATIVE = (
    *("fmod", "rsqrt", "hypot", "exp", "exp2", "expm1", "log", "log2.f32", "log1p"),
    *("sin", "cos", "asin", "acos", "sinh", "cosh", "asinh", "acosh", "cast.f16", "cast.bf16"),
)


def hip_target(arch: str, processors: int | None = None, *, backend: str = "hip") -> Target:
    """The target named `backend:arch`. Without `processors` it has those of a typical card."""
    if arch not in _ARCHITECTURES:
        raise CompileError(f"{arch} is not a supported architecture. These are: {', '.join(_ARCHITECTURES)}.")
    plane_dim, typical_processors, units = _ARCHITECTURES[arch]
    features = {"progress", "f64", "atomic64", "fence", "mma_16x16", *["fast_f64"] * (plane_dim == 64)}
    return Target(
        name=f"{backend}:{arch}",
        processors=processors or typical_processors,
        shared_bytes=64 << 10,
        local_bytes=120 << 10,  # of a stack of 128 KiB, which also takes spilled registers
        max_cube_units=1024,
        max_cube_dim=(1024, 1024, 1024),
        plane_dim=plane_dim,
        mma_shapes=tuple(sorted({(16, 16, unit.depth) for unit in units})),
        matrix_units=units,
        features=frozenset(features | {f"mma.{unit.types[0]}" for unit in units}),
        native=frozenset(_NATIVE),
    )
