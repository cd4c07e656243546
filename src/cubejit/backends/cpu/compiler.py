"""From a traced program to an object file."""

from cubejit import passes
from cubejit.backends.cpu import jit
from cubejit.backends.cpu.codegen.entry import write_module
from cubejit.backends.cpu.codegen.plan import loop_addresses, make_plan
from cubejit.backends.cpu.machine import Machine
from cubejit.device.backend import Compiler, Source
from cubejit.ir import Cubes, Program
from cubejit.targets.cpu import cpu_target

MOST_BLOCKS = 12_000  # that are optimised: LLVM allocates registers in time quadratic in their number


class CpuCompiler(Compiler):
    def __init__(self, machine: Machine, threads: int) -> None:
        self.machine = machine
        self.target = cpu_target(
            threads, machine.vector_bytes, machine.vector_registers, machine.converts_f16
        )

    def generate(self, program: Program) -> Source:
        passes.lower(program, self.target)
        if not isinstance(program.grid, Cubes) or program.grid.units > 1:  # more lanes then fit a register
            wide = loop_addresses(program)
            passes.narrow(program, lambda value: value not in wide)
        return self.write(program)

    def write(self, program: Program, is_flat: bool = False) -> Source:
        """The code for a program that has been through the passes."""
        machine = self.machine
        text = write_module(program, make_plan(program, machine), machine, is_flat)
        return Source(program, text, (jit.LLVM_VERSION, machine.triple, machine.name, machine.features))

    def assemble(self, source: Source) -> bytes:
        return jit.assemble(source.text, self.machine, optimize=source.text.count(":\n") <= MOST_BLOCKS)
