"""From a traced program to a code object, through HIP C++ and hiprtc. It needs no GPU and no driver."""

from functools import cache
from typing import Any

from cubejit import passes
from cubejit.backends.cpp import CppSource, prepare, print_kernel
from cubejit.backends.hip.dialect import hip_dialect
from cubejit.device.backend import Compiler, Source
from cubejit.errors import CompileError
from cubejit.ir import Program
from cubejit.targets import Target

_LONGEST_LOG = 4000
# The printer reads and writes neighbouring elements as one packet, which is of another type.
_FLAGS = ("-O3", "-std=c++17", "-w", "-fno-strict-aliasing")


class HipCompiler(Compiler):
    """The target is one of `hip_target`'s: hiprtc can crash on an architecture that it does not know."""

    def __init__(self, target: Target) -> None:
        self.target = target

    def generate(self, program: Program) -> CppSource:
        dialect = hip_dialect(self.target.plane_dim, program.fast_math)
        grid = prepare(program, self.target, dialect.max_cube_counts)
        text = print_kernel(program, self.target, grid, dialect)
        denormals = f"-f{'' if program.fast_math else 'no-'}gpu-flush-denormals-to-zero"
        version = "hiprtc {}.{}".format(*_hiprtc().hiprtcVersion()[1:])
        options = version, f"--offload-arch={self.target.architecture}", *_FLAGS, denormals
        return CppSource(program, text, options, grid, passes.pack_shared(program).nbytes)

    def assemble(self, source: Source) -> bytes:
        hiprtc, (version, *flags) = _hiprtc(), source.options
        _, unit = hiprtc.hiprtcCreateProgram(source.text.encode(), b"kernel.hip", 0, [], [])
        try:
            (status,) = hiprtc.hiprtcCompileProgram(unit, len(flags), [flag.encode() for flag in flags])
            if status:
                log = _read(unit, hiprtc.hiprtcGetProgramLogSize, hiprtc.hiprtcGetProgramLog)
                said = log[:_LONGEST_LOG].rstrip(b"\0").decode(errors="replace") or status.name
                raise CompileError(f"{version} could not compile `{source.program.name}`:\n{said}")
            return _read(unit, hiprtc.hiprtcGetCodeSize, hiprtc.hiprtcGetCode)
        finally:
            hiprtc.hiprtcDestroyProgram(unit.createRef())


@cache
def _hiprtc() -> Any:
    try:
        from rocm.bindings import hiprtc
    except ImportError as error:
        raise CompileError("Compiling for HIP needs AMD's bindings: pip install 'cubejit[hip]'") from error
    try:
        hiprtc.hiprtcVersion()  # loads the library
    except RuntimeError as error:
        raise CompileError(
            "Compiling for HIP needs hiprtc: install ROCm 6.3 or later, or conda-forge's hip-runtime-amd, "
            f"and set ROCM_PATH to its folder ({error})"
        ) from error
    return hiprtc


def _read(unit: Any, get_size: Any, get: Any) -> bytes:
    contents = bytearray(get_size(unit)[1])
    if contents:
        get(unit, contents)
    return bytes(contents)
