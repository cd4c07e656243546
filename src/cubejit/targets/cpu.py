"""The CPU as a target."""

from cubejit.targets.target import Target


def cpu_target(threads: int, vector_bytes: int, vector_registers: int, converts_f16: bool) -> Target:
    """Cubes and planes have a GPU's sizes, so that kernels written for one run here."""
    return Target(
        name="cpu",
        processors=threads,
        shared_bytes=1 << 20,
        local_bytes=1 << 19,
        max_cube_units=1024,
        max_cube_dim=(1024, 1024, 1024),
        plane_dim=32,
        vector_bytes=vector_bytes,
        vector_registers=vector_registers,
        features=frozenset({"progress", "f64", "atomic64", "fence"}),
        native=frozenset({"plane_reduce", "plane_scan", *(["cast.f16"] if converts_f16 else [])}),
    )
