"""The calls that go beneath the `wgpu` package's Python classes, and so depend on its version."""

from collections.abc import Iterable
from typing import Any

Launch = tuple[
    Any, Any, int, int, int, int
]  # a pipeline, its bindings, the offset of its words, three counts


class Native:
    def __init__(self, gpu: Any) -> None:
        from wgpu.backends.wgpu_native import _api

        self._gpu, self._api = gpu, _api

    def module(self, text: str) -> Any:
        """A shader without wgpu's clamp on every index and count in every loop: kernels check themselves."""
        api = self._api
        source = api.new_struct_p("WGPUShaderSourceWGSL *", code=api.to_c_string_view(text))
        source.chain.sType = api.lib.WGPUSType_ShaderSourceWGSL
        chain = api.ffi.cast("WGPUChainedStruct *", source)
        descriptor = api.new_struct_p("WGPUShaderModuleDescriptor *", nextInChain=chain)
        handle = api.libf.wgpuDeviceCreateShaderModuleTrusted(self._gpu._internal, descriptor, 0)
        return api.GPUShaderModule("", handle, self._gpu)

    def encode(self, launches: Iterable[Launch], timestamps: Any) -> Any:
        """A command buffer. The package's methods take several times as long as these C functions."""
        lib, encoder = self._api.lib, self._gpu.create_command_encoder()
        compute = encoder.begin_compute_pass(timestamp_writes=timestamps)
        handle, offsets, current = compute._internal, self._api.ffi.new("uint32_t[1]"), None
        for pipeline, group, offset, x, y, z in launches:
            if pipeline is not current:
                lib.wgpuComputePassEncoderSetPipeline(handle, (current := pipeline)._internal)
            offsets[0] = offset
            lib.wgpuComputePassEncoderSetBindGroup(handle, 0, group._internal, 1, offsets)
            lib.wgpuComputePassEncoderDispatchWorkgroups(handle, x, y, z)
        compute.end()
        return encoder.finish()

    def tick(self) -> float:
        """The seconds in which a timestamp grows by 1."""
        return float(self._api.lib.wgpuQueueGetTimestampPeriod(self._gpu.queue._internal)) * 1e-9

    def poll(self, wait: bool) -> bool:
        """Whether all that was submitted has finished."""
        return bool(self._api.lib.wgpuDevicePoll(self._gpu._internal, wait, self._api.ffi.NULL))
