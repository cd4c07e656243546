"""What the language needs to know about a device."""

from dataclasses import dataclass, field

from cubejit.ir import DType, Opcode
from cubejit.targets.lanes import MatrixUnit


@dataclass(frozen=True)
class Target:
    """A device's limits and abilities: `cj.target()` in a kernel, `device.target` on the host."""

    name: str  # "cpu", "cuda:sm_90", "sim:sm_90"
    processors: int  # multiprocessors, or CPU threads
    shared_bytes: int  # the most shared memory that one cube can have
    local_bytes: int  # the most local memory that one unit can have
    max_cube_units: int
    max_cube_dim: tuple[int, int, int]
    plane_dim: int
    mma_shapes: tuple[tuple[int, int, int], ...] = ()
    matrix_units: tuple[MatrixUnit, ...] = field(default=(), repr=False)  # AMD's, which decide the layouts
    vector_bytes: int = 0  # of a CPU's vector registers
    vector_registers: int = 0
    features: frozenset[str] = frozenset()
    # Of the operations that have a fallback, those that the backend does itself: "sin" for every type, or
    # "sin.f32" for one. The type of a conversion is its storage float: "cast.bf16". "*" is all of them.
    native: frozenset[str] = field(default=frozenset(), repr=False)

    @property
    def architecture(self) -> str:
        """What follows the backend in the name, such as "gfx942"."""
        return self.name.partition(":")[2]

    def has(self, feature: str) -> bool:
        """Whether the device has a feature, such as "progress"."""
        return feature in self.features

    def is_native(self, code: Opcode, dtype: DType) -> bool:
        """Whether the backend has an operation itself, and needs no fallback."""
        return not self.native.isdisjoint(("*", code.name, f"{code.name}.{dtype.name}"))
