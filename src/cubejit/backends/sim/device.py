"""The simulator as a device."""

import dataclasses
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from cubejit.backends.sim.launch import Simulation
from cubejit.backends.sim.traffic import Traffic
from cubejit.backends.sim.undefined import check_undefined
from cubejit.backends.sim.unwritten import Allocation
from cubejit.device.backend import Compiler, Executable, Source
from cubejit.device.device import HostDevice
from cubejit.errors import CompileError, LaunchError
from cubejit.ir import Program
from cubejit.targets import Target
from cubejit.targets.cuda import cuda_target
from cubejit.targets.hip import hip_target

Passes = Callable[[Program, Target], None]


@dataclass(frozen=True)
class _Source(Source):
    simulation: Simulation


@dataclass
class _Compiler(Compiler):
    target: Target
    passes: Passes | None

    def generate(self, program: Program) -> Source:
        if self.passes:
            self.passes(program, self.target)
            check_undefined(program)
        return _Source(program, "", (), Simulation(program, self.target))

    def assemble(self, source: Source) -> bytes:
        return b""


class Simulator(HostDevice):
    """Stands for a GPU. To test the compiler, it can run `passes` first, and leave math to the fallbacks."""

    def __init__(
        self, arch: int | str = 90, *, passes: Passes | None = None, fallbacks: bool = False
    ) -> None:
        native = frozenset(() if fallbacks else "*")
        gpu = cuda_target(arch, backend="sim") if isinstance(arch, int) else hip_target(arch, backend="sim")
        target = dataclasses.replace(gpu, native=native, features=gpu.features - {"ptx"} | {"always_checked"})
        super().__init__(target.name, _Compiler(target, passes))
        self._allocations: weakref.WeakValueDictionary[int, Allocation] = weakref.WeakValueDictionary()
        self._traffic: Traffic | None = None

    @contextmanager
    def profile(self) -> Iterator[Traffic]:
        """Runs the block's launches here, then prints each line's bank conflicts and wasted sectors."""
        outer, self._traffic = self._traffic, Traffic()
        try:
            with self:
                yield self._traffic
            print(self._traffic)
        finally:
            self._traffic = outer

    def allocate(self, nbytes: int) -> tuple[Allocation, int]:
        memory, address = super().allocate(nbytes)
        self._allocations[address] = allocation = Allocation(memory.owner, address, nbytes)
        return allocation, address

    def load(self, source: Source, binary: bytes) -> Executable:
        assert isinstance(source, _Source)
        return _Executable(self, source.simulation)

    def run(self, simulation: Simulation, grid: Sequence[int], args: Sequence[int | float]) -> None:
        held = [reference() for reference in self._allocations.valuerefs()]  # other threads may allocate
        simulation.run(grid, args, [each for each in held if each is not None], self._traffic)


@dataclass(eq=False)
class _Executable(Executable):
    device: Simulator
    simulation: Simulation

    def launch(self, grid: Sequence[int], args: Sequence[int | float], stream: int) -> None:
        self.device.run(self.simulation, grid, args)


def open_device(name: str) -> Simulator:
    if not (match := re.fullmatch(r"sim:(?:sm_(\d+)|(gfx\w+))", name)):
        raise LaunchError(
            f"there is no device {name!r}; a simulator is named like 'sim:sm_90' or 'sim:gfx942'"
        )
    try:
        return Simulator(match[2] or int(match[1]))
    except CompileError as error:
        raise LaunchError(error.message) from None


def open_compiler(target_name: str) -> Compiler:
    return open_device("sim:sm_90" if target_name == "sim" else target_name).compiler
