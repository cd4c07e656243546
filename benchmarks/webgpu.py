"""WebGPU beside our CUDA backend and cuBLAS on the same GPU, and its launches beside hand-written calls.

    python benchmarks/webgpu.py [launches] [kernels] [matmul]

The last two need an NVIDIA GPU, and the last CuPy. Every result is checked before it is timed.
"""

import math
import struct
import sys
import time

import numpy as np
from timing import OURS, print_ratios

import cubejit as cj
from cubejit import ops

LAUNCHES, BATCH = 2048, 256


@cj.kernel
def gelu(x: cj.Tensor, out: cj.Tensor):
    i = cj.ABSOLUTE_POS
    out[i] = x[i] * (1 + cj.erf(x[i] / math.sqrt(2))) / 2


@cj.kernel
def partial_sums(x: cj.Tensor, out: cj.Tensor):
    total = cj.Vector.fill(cj.f32(0), x.vector_size)
    for i in range(cj.ABSOLUTE_POS, len(x), cj.CUBE_COUNT * cj.CUBE_DIM):
        total += x[i]
    whole = cj.cube.sum(cj.vector_sum(total))
    if cj.UNIT_POS == 0:
        out[cj.CUBE_POS] = whole


@cj.kernel
def copy(x: cj.Tensor, out: cj.Tensor):
    out[cj.position()] = x[cj.position()]


@cj.kernel
def add(x: cj.Tensor, amount: float):
    x[cj.ABSOLUTE_POS] += amount


def run_gelu(device, host):
    x, out = device.array(host), device.empty(host.shape, host.dtype)
    return lambda: gelu.over(len(x))(x, out), out


def run_sum(device, host):
    x, partial, out = device.array(host), device.empty(2048), device.empty(1)

    def work():
        partial_sums[len(partial), 256](cj.vectorized(x, 4), partial)
        partial_sums[1, 256](cj.vectorized(partial, 4), out)

    return work, out


def run_transpose(device, host):
    x = device.array(host).reshape(8192, -1).T
    out = device.empty(x.shape)
    return lambda: copy.over(x.shape)(x, out), out


def kernels():
    devices = {OURS: cj.device("wgpu"), "our CUDA": cj.device("cuda")}
    rng, rows = np.random.default_rng(0), {}
    host = np.tile(rng.random(1 << 20, np.float32), 64)
    for name, run, data in [
        ("GELU, 2**26 f32", run_gelu, host),
        ("GELU, 2**26 f16", run_gelu, np.tile(host[: 1 << 20].astype(np.float16), 64)),
        ("sum, 2**26 f32", run_sum, host),
        ("transpose, 8192 x 8192", run_transpose, host),
    ]:
        runs = {rival: run(device, data) for rival, device in devices.items()}
        rounds = [
            {rival: cj.bench(work, devices[rival], seconds=0.05) for rival, (work, _) in runs.items()}
            for _ in range(3)
        ]
        rows[name] = {rival: min(times[rival] for times in rounds) for rival in runs}
        np.testing.assert_allclose(*(out.reshape(-1)[-9999:].numpy() for _, out in runs.values()), rtol=1e-3)
    print_ratios("WebGPU beside CUDA", rows)


def matmul():
    import cupy

    rng, rows = np.random.default_rng(0), {}
    for size in (4096, 2048):
        a, b = rng.random((2, size, size), np.float32)
        ours = [cj.device("wgpu").array(x) for x in (a, b, a)]
        theirs = [cupy.asarray(x) for x in (a, b, a)]
        rows[f"{size}**3"] = {
            OURS: cj.bench(lambda x=ours: ops.matmul(x[0], x[1], out=x[2]), "wgpu"),
            "cuBLAS": cj.bench(lambda x=theirs: cupy.matmul(x[0], x[1], out=x[2]), "cuda"),
        }
        np.testing.assert_allclose(ours[2][::61].numpy(), theirs[2][::61].get(), rtol=1e-4)
    print_ratios("f32 matmul on WebGPU", rows)


BY_HAND = """
struct Numbers { length: u32, amount: f32 }
var<immediate> numbers: Numbers;
@group(0) @binding(0) var<storage, read_write> x: array<f32>;
@compute @workgroup_size(256) fn main(@builtin(global_invocation_id) at: vec3u) {
  if at.x < numbers.length { x[at.x] += numbers.amount; }
}
"""


def launches():
    """The host's time, through submission. By hand, bindings are made once and numbers are immediates."""
    device = cj.device("wgpu")
    gpu, x = device.gpu.adapter.request_device_sync(required_features=["immediates"]), device.zeros(256)
    layout = gpu.create_bind_group_layout(
        entries=[{"binding": 0, "visibility": "COMPUTE", "buffer": {"type": "storage"}}]
    )
    pipeline = gpu.create_compute_pipeline(
        layout=gpu.create_pipeline_layout(bind_group_layouts=[layout], immediate_size=8),
        compute={"module": gpu.create_shader_module(code=BY_HAND)},
    )
    buffer = gpu.create_buffer(size=1024, usage="STORAGE|COPY_SRC")
    group = gpu.create_bind_group(layout=layout, entries=[{"binding": 0, "resource": buffer}])

    def by_hand(batch):
        for _ in range(LAUNCHES // batch):
            encoder = gpu.create_command_encoder()
            compute = encoder.begin_compute_pass()
            for _ in range(batch):
                compute.set_pipeline(pipeline)
                compute.set_bind_group(0, group)
                compute.set_immediates(0, struct.pack("If", 256, 1.0), 0, 8)
                compute.dispatch_workgroups(1)
            compute.end()
            gpu.queue.submit([encoder.finish()])

    def ours():
        for _ in range(LAUNCHES):
            add.over(256)(x, 1.0)
        device.queue.submit()

    rivals = {OURS: ours, "by hand, batched": lambda: by_hand(BATCH), "by hand": lambda: by_hand(1)}
    best, rounds = dict.fromkeys(rivals, math.inf), 4
    for _ in range(rounds):
        for name, work in rivals.items():
            device.sync()
            gpu.queue.read_buffer(buffer)
            start = time.perf_counter()
            work()
            best[name] = min(best[name], (time.perf_counter() - start) / LAUNCHES)
    assert (x.numpy() == rounds * LAUNCHES).all()
    assert (np.frombuffer(gpu.queue.read_buffer(buffer), np.float32) == 2 * rounds * LAUNCHES).all()
    print_ratios("A launch on WebGPU", {"host time": best})


if __name__ == "__main__":
    for part in sys.argv[1:] or ["launches", "kernels", "matmul"]:
        {"launches": launches, "kernels": kernels, "matmul": matmul}[part]()
