"""From a traced program to WGSL. It needs neither an adapter nor the `wgpu` package."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from cubejit.backends.wgpu.lowering import Shader, lower
from cubejit.backends.wgpu.lowering.records import REPORT
from cubejit.backends.wgpu.printer import print_shader
from cubejit.device.backend import Compiler, Source
from cubejit.ir import Buffer, Program
from cubejit.targets import Target


@dataclass(frozen=True)
class WgslSource(Source):
    """The text is for a launch whose overlapping arguments all lie in one allocation."""

    shader: Shader


class WgslCompiler(Compiler):
    def __init__(self, target: Target) -> None:
        self.target = target

    def generate(self, program: Program) -> WgslSource:
        shader = lower(program, self.target)
        return WgslSource(program, print_shader(shader, bindings(shader, {})), (), shader)

    def assemble(self, source: Source) -> bytes:
        return source.text.encode()  # WebGPU takes nothing else


def bindings(shader: Shader, allocations: Mapping[Buffer, int], gathered: bool = False) -> dict[Buffer, int]:
    """The binding of each global buffer. Those that overlap share one, if they are in one allocation.

    If all have been `gathered` into one allocation, those of a type share a binding.
    """
    keys: dict[Buffer, Hashable] = {
        b: shader.variables[b].item if gathered else allocations.get(b) if b.overlaps else b
        for b in shader.arguments
    }
    keys.update({REPORT: REPORT} if REPORT in shader.variables else {})
    numbers: dict[Hashable, int] = {}
    return {buffer: numbers.setdefault(key, 1 + len(numbers)) for buffer, key in keys.items()}
