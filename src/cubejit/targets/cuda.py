"""NVIDIA GPUs, from Volta to Blackwell."""

from cubejit.errors import CompileError
from cubejit.targets.target import Target

# For each architecture: KiB of shared memory that a cube can ask for, and a typical card's multiprocessors.
_ARCHITECTURES = {
    70: (96, 80),
    72: (96, 8),
    75: (64, 40),
    80: (163, 108),
    86: (99, 82),
    87: (163, 16),
    89: (99, 128),
    90: (227, 132),
    100: (227, 148),
    103: (227, 148),
    110: (227, 20),
    120: (99, 170),
    121: (99, 48),
}

# CUDA's math library has each of these within 4 ulp, in both precisions. Its f64 log2 is left out for
# missing some powers of two.
_MATH = (
    *("fmod", "rsqrt", "pow", "hypot", "erf", "exp", "exp2", "expm1", "log", "log2.f32", "log1p"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)

# What each architecture adds to the native operations of those before it.
_NATIVE_SINCE = {
    70: (*_MATH, "cast.f16", "cast.bf16"),
    80: ("plane_reduce.i32", "plane_reduce.u32"),
    89: ("cast.e4m3", "cast.e5m2", "saturating_cast.e4m3", "saturating_cast.e5m2"),
}

_FEATURES_SINCE = {
    70: ("progress", "f64", "atomic64", "fence", "ptx", "named_barrier"),
    75: ("ldmatrix",),
    80: ("barrier", "mma", "mma.f16", "mma.bf16", "mma.tf32", "mma.f64", "mma.i8", "mma.u8"),
    89: ("mma.e4m3", "mma.e5m2"),
    90: ("tma", "cluster", "stmatrix", "dependent_launch"),
}
_FEATURES_OF = {"wgmma": (90,), "fast_f64": (70, 80, 90, 100)}


def _gathered(additions: dict[int, tuple[str, ...]], arch: int) -> frozenset[str]:
    return frozenset(name for since, names in additions.items() if arch >= since for name in names)


def cuda_target(arch: int, processors: int | None = None, *, backend: str = "cuda") -> Target:
    """The target named `backend:sm_arch`. Without `processors` it has those of a typical card."""
    if arch not in _ARCHITECTURES:
        known = ", ".join(f"sm_{number}" for number in _ARCHITECTURES)
        raise CompileError(f"sm_{arch} is not a supported architecture. These are: {known}.")
    shared_kib, typical_processors = _ARCHITECTURES[arch]
    return Target(
        name=f"{backend}:sm_{arch}",
        processors=processors or typical_processors,
        shared_bytes=shared_kib << 10,
        local_bytes=511 << 10,  # the driver keeps a little of a thread's 512 KiB
        max_cube_units=1024,
        max_cube_dim=(1024, 1024, 64),
        plane_dim=32,
        mma_shapes=((16, 8, 8), (16, 8, 16), (16, 8, 32)) if arch >= 80 else (),
        features=_gathered(_FEATURES_SINCE, arch)
        | {name for name, has in _FEATURES_OF.items() if arch in has},
        native=_gathered(_NATIVE_SINCE, arch),
    )


def architecture(target: Target) -> int:
    """The number in a target's name: 90 for "cuda:sm_90"."""
    return int(target.name.rpartition("sm_")[2])
