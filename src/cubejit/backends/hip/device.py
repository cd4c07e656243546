"""An AMD GPU, and how kernels are launched on it."""

from collections.abc import Mapping, Sequence

from cubejit.backends.hip import runtime
from cubejit.backends.hip.compiler import HipCompiler
from cubejit.backends.hip.runtime import HipContext
from cubejit.backends.streams.device import Call, StreamDevice, StreamExecutable
from cubejit.device import dlpack
from cubejit.device.tape import Int, Tape
from cubejit.errors import CompileError, LaunchError
from cubejit.ir import Buffer, Parameter
from cubejit.targets.hip import hip_target

_MOST_UNITS = (1 << 32) - 1  # along one axis of a launch


class HipDevice(StreamDevice):
    def __init__(self, ordinal: int) -> None:
        context = HipContext(ordinal)
        # The name goes on with the GPU's modes, as in "gfx90a:sramecc+:xnack-". Our code suits any.
        arch = str(context.properties.gcnArchName).partition(":")[0]
        try:
            target = hip_target(arch, context.properties.multiProcessorCount)
        except CompileError as error:
            raise LaunchError(f"{context.name} cannot be used: {error.message}") from None
        super().__init__(context, HipCompiler(target), dlpack.ROCM)

    def launches(
        self,
        tape: Tape,
        kernel: StreamExecutable,
        grid: Sequence[Int],
        words: Mapping[Buffer | Parameter, Int],
        stream: Int,
    ) -> list[Call]:
        source, values = kernel.source, kernel.values(tape, words)
        return [
            (
                runtime.address("hipModuleLaunchKernel"),
                kernel.function,
                *launch[:6],
                source.shared_bytes,
                stream,
                tape.pointers([*values, *launch[6:]]),
                0,
            )
            for launch in source.grid.launches(grid, _MOST_UNITS)
        ]
