"""Runs kernels on this computer's cores."""

import ctypes
import struct
import sys
from collections.abc import Sequence

from cubejit.backends.cpu import jit
from cubejit.backends.cpu.codegen import reporting
from cubejit.backends.cpu.codegen.entry import ENTRY, OUT_OF_MEMORY
from cubejit.backends.cpu.compiler import CpuCompiler
from cubejit.backends.cpu.pool import Pool
from cubejit.device import reports
from cubejit.device.backend import Executable, Source
from cubejit.device.device import HostDevice
from cubejit.device.tape import Int, Tape
from cubejit.ir import Program

_Entry = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_char_p)


class CpuDevice(HostDevice):
    compiler: CpuCompiler

    def __init__(self, name: str, compiler: CpuCompiler) -> None:
        super().__init__(name, compiler)
        self.pool = Pool(compiler.target.processors)

    def load(self, source: Source, binary: bytes) -> "CpuExecutable":
        return CpuExecutable(self, source.program, binary)


class CpuExecutable(Executable):
    """`entry` is the address of the C function that `codegen.entry` describes."""

    def __init__(self, device: CpuDevice, program: Program, binary: bytes) -> None:
        self._host = _Host(device, program)
        imports = {
            "host": id(self._host),
            "pool": ctypes.addressof(device.pool.cell),
            "flat_entry": ctypes.addressof(self._host.flat_cell),
        }
        self._library = jit.load(binary, [ENTRY], imports)
        self.entry = self._library[ENTRY]

    def launch(self, grid: Sequence[int], args: Sequence[int | float], stream: int) -> None:
        words = (
            struct.pack("d", n) if isinstance(n, float) else struct.pack("Q", n % 2**64)
            for n in (*grid, *args)
        )
        _Entry(self.entry)(b"".join(words))

    def record(
        self, tape: Tape, program: Program, grid: Sequence[Int], words: Sequence[Int], stream: Int
    ) -> None:
        block = tape.block([*grid, *words])
        tape.commit()
        tape.call_c(self.entry, block)


class _Host:
    """The methods that a kernel's entry calls."""

    def __init__(self, device: CpuDevice, program: Program) -> None:
        self._device, self._program = device, program
        self._sites = reporting.sites(program)
        self._flat: list[CpuExecutable] = []  # threads may each make one, and any of them may be running
        self.flat_cell = ctypes.c_void_p()

    def provide_pool(self) -> None:
        self._device.pool.start()

    def provide_flat_entry(self) -> None:
        compiler = self._device.compiler
        source = compiler.write(self._program, is_flat=True)
        self._flat.append(self._device.load(source, jit.assemble_once(source.text, compiler.machine)))
        self.flat_cell.value = self._flat[0].entry

    def deliver(self, address: int) -> None:
        """Prints a report's log, and raises its failure."""
        report = ctypes.cast(address, ctypes.POINTER(ctypes.c_int64))
        place, end = reports.LOG, reports.LOG + min(report[reports.LOG_USED], reports.LOG_WORDS)
        while place < end:
            site = self._sites[report[place]]
            sys.stdout.write(reports.render(site, report[place + 1 : place + 1 + len(site.args)]))
            place += 1 + len(site.args)
        if place < reports.LOG + report[reports.LOG_USED]:
            print(
                "cubejit: the launch printed more than its log holds; the rest is left out", file=sys.stderr
            )
        if report[reports.CLAIMED] == OUT_OF_MEMORY:
            raise MemoryError(f"no memory is left for the shared and local arrays of {self._program.name}")
        if report[reports.CLAIMED]:
            raise reports.failure(
                self._sites[report[reports.FAILURE]], report[reports.FAILURE + 1 : reports.LOG]
            )
