"""WebGPU adapters."""

from collections.abc import Collection, Mapping

from cubejit.targets.target import Target

# What the specification promises of every adapter.
LEAST_LIMITS = {
    "max-compute-workgroup-storage-size": 16384,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
}


def wgpu_target(
    features: Collection[str] = ("long_loops",),
    limits: Mapping[str, int] = LEAST_LIMITS,
    processors: int = 16,
) -> Target:
    """Planes have 32 units on every adapter. WGSL's math functions promise too little to be used."""
    # A cube of any shape runs as a row.
    units = min(limits["max-compute-invocations-per-workgroup"], limits["max-compute-workgroup-size-x"])
    return Target(
        name="wgpu",
        processors=processors,
        shared_bytes=limits["max-compute-workgroup-storage-size"],
        local_bytes=8 << 10,  # all that the specification promises; drivers fail or stall at twice as much
        max_cube_units=units,
        max_cube_dim=(units, units, units),
        plane_dim=32,
        features=frozenset(features),
        native=frozenset({"plane_reduce", "plane_scan", *["cast.f16"] * ("exact_cast.f16" in features)}),
    )
