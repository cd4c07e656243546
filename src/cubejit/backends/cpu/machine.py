"""What the code generator needs to know about a processor."""

from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Machine:
    """A processor, in LLVM's words."""

    triple: str
    name: str
    features: str  # "+avx2,-avx512f"

    @cached_property
    def _present(self) -> frozenset[str]:
        return frozenset(feature[1:] for feature in self.features.split(",") if feature.startswith("+"))

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def has_mask_registers(self) -> bool:
        return "avx512bw" in self._present

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has_mask_registers else 32 if "avx2" in self._present else 16

    @property
    def vector_registers(self) -> int:
        return 32 if self.has_mask_registers or self.is_arm else 16

    @property
    def converts_f16(self) -> bool:
        return self.is_arm or "f16c" in self._present

    def masks_accesses(self, item_bytes: int) -> bool:
        """Whether it has loads and stores that leave out some items of a vector."""
        return self.has_mask_registers or (item_bytes >= 4 and "avx2" in self._present)
