"""An NVIDIA GPU, and how kernels are launched on it."""

import ctypes
from collections.abc import Mapping, Sequence

from cubejit.backends.cuda import driver, maps
from cubejit.backends.cuda.compiler import CudaCompiler, CudaSource
from cubejit.backends.cuda.driver import CudaContext
from cubejit.backends.streams.device import Call, StreamDevice, StreamExecutable
from cubejit.device import dlpack
from cubejit.device.tape import Int, Tape, Word
from cubejit.ir import Buffer, Parameter
from cubejit.targets.cuda import cuda_target

# The CUlaunchAttribute for programmatic stream serialisation: the kernel itself waits for the one before.
_MAY_START_EARLY = (ctypes.c_int64 * 9)(6, 1)


class CudaDevice(StreamDevice):
    def __init__(self, ordinal: int) -> None:
        context = CudaContext(ordinal)
        major, minor = (context.attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        target = cuda_target(10 * major + minor, context.attribute("MULTIPROCESSOR_COUNT"))
        super().__init__(context, CudaCompiler(target), dlpack.CUDA)

    def launches(
        self,
        tape: Tape,
        kernel: StreamExecutable,
        grid: Sequence[Int],
        words: Mapping[Buffer | Parameter, Int],
        stream: Int,
    ) -> list[Call]:
        source, values = kernel.source, kernel.values(tape, words)
        assert isinstance(source, CudaSource)
        encoded = [maps.encode(tape, map, words) for map in source.maps]
        return [
            (
                driver.address("cuLaunchKernelEx"),
                _config(tape, source, launch, stream),
                kernel.function,
                tape.pointers([*values, *launch[6:]], encoded),
                0,
            )
            for launch in source.grid.launches(grid)
        ]


def _config(tape: Tape, source: CudaSource, launch: Sequence[Int], stream: Int) -> Word:
    """A CUlaunchConfig."""
    numbers = [*launch[:6], source.shared_bytes, 0]
    pairs = [low + high * (1 << 32) for low, high in zip(numbers[::2], numbers[1::2], strict=True)]
    return tape.block([*pairs, stream, ctypes.addressof(_MAY_START_EARLY), int(source.waits_for_previous)])
