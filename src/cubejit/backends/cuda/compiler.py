"""From a traced program to a cubin, through CUDA C++ and NVRTC. It needs no GPU and no driver."""

import os
import re
import warnings
from dataclasses import dataclass
from functools import cache
from typing import Any

from cubejit import passes
from cubejit.backends.cpp import ENTRY, CppSource, prepare, print_kernel
from cubejit.backends.cuda.dialect import cuda_dialect
from cubejit.device.backend import Compiler, Source
from cubejit.errors import CompileError
from cubejit.ir import Program, instructions
from cubejit.targets import Target
from cubejit.targets.cuda import architecture

__all__ = ["CudaCompiler", "CudaSource"]

MANY_BRANCHES = 3000  # NVRTC's optimiser and its assembler both take time quadratic in their number
_LONGEST_LOG = 4000
_SERIALISED = ("Potential Performance Loss", "warpgroup.wait is injected")  # wgmmas that cannot overlap
_ASKING_FOR_LINES = (
    "CUBEJIT_LINE_INFO",
    "NV_COMPUTE_PROFILER_PERFWORKS_DIR",
)  # Nsight Compute sets the second


@dataclass(frozen=True)
class CudaSource(CppSource):
    maps: tuple[instructions.Map, ...]  # the kernel takes them last, by value
    waits_for_previous: bool  # whether it may start before the kernel ahead of it has ended
    text_with_lines: str  # if a profiler wants the Python of each instruction

    @property
    def entry(self) -> str:
        return "cubejit_" + re.sub(r"\W", "_", self.program.name, flags=re.ASCII).strip("_")

    @property
    def labels(self) -> tuple[str, ...]:
        return self.entry, self.text_with_lines


class CudaCompiler(Compiler):
    def __init__(self, target: Target) -> None:
        self.target = target
        self._arch = architecture(target)

    def generate(self, program: Program) -> CudaSource:
        dialect = cuda_dialect(self._arch, program.fast_math)
        grid = prepare(program, self.target, dialect.max_cube_counts)
        text = print_kernel(program, self.target, grid, dialect)
        wants_lines = any(os.environ.get(name, "0") != "0" for name in _ASKING_FOR_LINES)
        with_lines = print_kernel(program, self.target, grid, dialect, with_lines=True) if wants_lines else ""
        arch = f"sm_{self._arch}{'a' * self.target.has('wgmma')}"
        flags = [f"--gpu-architecture={arch}", "--minimal", "--no-cache", "--disable-warnings"]
        if program.fast_math:
            flags += ["--ftz=true", "--prec-div=false", "--prec-sqrt=false"]
        options = ("NVRTC {}.{}".format(*_nvrtc().nvrtcVersion()[1:]), *flags)
        shared_bytes, maps = passes.pack_shared(program).nbytes, tuple(instructions.maps(program))
        waits = any(
            issue.instruction is instructions.WAIT_FOR_PREVIOUS for issue in instructions.issues(program)
        )
        return CudaSource(program, text, options, grid, shared_bytes, maps, waits, with_lines)

    def assemble(self, source: Source) -> bytes:
        nvrtc, (version, *flags) = _nvrtc(), source.options
        if self._arch not in nvrtc.nvrtcGetSupportedArchs()[1]:
            raise CompileError(f"{version} cannot compile for sm_{self._arch}. Use a newer GPU or the CPU.")
        assert isinstance(source, CudaSource)
        if (branches := source.text.count("if (")) > MANY_BRANCHES:
            warnings.warn(
                f"`{source.program.name}` has {branches:,} branches and checks once it is unrolled, so "
                f"{version} may take minutes, and Ctrl-C waits for it. Use a run-time loop, "
                "`for k in range(n)`, for the longest repetition.",
                RuntimeWarning,
                stacklevel=1,
            )
        flags += [f"-D{ENTRY}={source.entry}", *["--generate-line-info"] * bool(source.text_with_lines)]
        text = source.text_with_lines or source.text
        _, unit = nvrtc.nvrtcCreateProgram(text.encode(), b"kernel.cu", 0, [], [])
        try:
            (status,) = nvrtc.nvrtcCompileProgram(unit, len(flags), [flag.encode() for flag in flags])
            log = _read(unit, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            said, name = log[:_LONGEST_LOG].rstrip(b"\0").decode(errors="replace"), source.program.name
            if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
                raise CompileError(f"{version} could not compile `{name}`:\n{said or status.name}")
            if any(sign in said for sign in _SERIALISED):
                warnings.warn(f"`{name}` will be slow:\n{said}", RuntimeWarning, stacklevel=1)
            return _read(unit, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        finally:
            nvrtc.nvrtcDestroyProgram(unit)


@cache
def _nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()  # loads the library
    except (ImportError, RuntimeError) as error:
        raise CompileError(
            f"Compiling for CUDA needs NVRTC: pip install 'cubejit[cuda]' ({error})"
        ) from error
    return nvrtc


def _read(unit: Any, get_size: Any, get: Any) -> bytes:
    contents = bytearray(get_size(unit)[1])
    get(unit, contents)
    return bytes(contents)
