"""Opening an adapter, and finding out what it does where WebGPU leaves that open."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from cubejit.errors import Error, LaunchError
from cubejit.ir.dtypes import as_dtype
from cubejit.targets import Target
from cubejit.targets.wgpu import wgpu_target

# Our features, and the adapter's that each needs.
_FEATURES = {
    "int64": {"shader-int64"},
    "f64": {"shader-int64", "shader-f64"},
    "atomic64": {"shader-int64", "shader-int64-atomic-all-ops"},
    "atomic_add.f32": {"shader-float32-atomic"},
    "subgroups": {"subgroup"},
}
# There a storage barrier has the whole device as its scope, and a vector's components are separate places.
_ON_VULKAN = ("fence", "component_stores")
_PROCESSORS = {"DiscreteGPU": 96, "CPU": os.cpu_count() or 1}  # WebGPU does not tell
# NVIDIA, AMD and Apple have no subgroups below 32. Others' drivers may choose a size for each shader.
_WIDE_SUBGROUPS = (0x10DE, 0x1002, 0x106B)
_PLANE = 32
_SAMPLES = 128
_TURNS = 70_000

# A row holds a, b, c and a subnormal d, and gets the fma of the first three, a / b, sqrt(a) and a * d.
_ARITHMETIC = """
  let x = rows_{T}[unit];
  rows_{T}[unit] = vec4(fma(x.x, x.y, x.z), x.x / x.y, sqrt(x.x), x.x * x.w);
"""
# A row gets its first number as an f16's bits, and the number whose f16 has the bits of its second.
_HALVES = """
  halves[unit].x = pack2x16float(vec2(bitcast<f32>(halves[unit].x), 0f));
  halves[unit].y = bitcast<u32>(unpack2x16float(halves[unit].y).x);
"""
_LOOP = """
  var turns = 0u;
  for (; turns < counts[unit].x; turns++) { counts[unit].y = counts[unit].y * 5u + turns; }
  counts[unit].x = turns;
"""
_LANES = f"""
  let votes = countOneBits(subgroupBallot(true));
  counts[unit].z = u32(lane == unit % size && size % {_PLANE}u == 0u && dot(votes, vec4(1u)) == size);
"""


def open_adapter() -> tuple[Any, Target]:
    """The `wgpu` package's device for the fastest adapter, and its target."""
    try:
        from wgpu import gpu as entry
    except ImportError as error:
        raise LaunchError(f"WebGPU needs the wgpu package: pip install 'cubejit[wgpu]' ({error})") from error
    try:
        adapter = entry.request_adapter_sync(power_preference="high-performance")
    except (RuntimeError, ValueError) as error:
        raise LaunchError(
            "WebGPU found no adapter. Install your GPU's Vulkan driver; on Debian and Ubuntu, "
            f"`apt install libvulkan1 mesa-vulkan-drivers` also brings one that needs no GPU ({error})"
        ) from error
    info = adapter.info
    features = {name for name, needs in _FEATURES.items() if needs <= adapter.features}
    needed = {need for name in features for need in _FEATURES[name]} | adapter.features & {"timestamp-query"}
    if info["vendor_id"] not in _WIDE_SUBGROUPS:
        features.discard("subgroups")
    with translated(LaunchError, f"{info['device']} cannot be used"):
        gpu = adapter.request_device_sync(required_features=sorted(needed), required_limits=adapter.limits)
        features = _probe(gpu, features)
    features.update(_ON_VULKAN if info["backend_type"] == "Vulkan" else ())
    features.update(["software"] * (info["adapter_type"] == "CPU"))
    return gpu, wgpu_target(features, gpu.limits, _PROCESSORS.get(info["adapter_type"], 16))


@contextmanager
def translated(kind: type[Error], what: str) -> Iterator[None]:
    """Raises WebGPU's errors as ours."""
    import wgpu

    try:
        yield
    except wgpu.GPUError as error:
        # The native library calls a failed allocation a validation error.
        if isinstance(error, wgpu.GPUOutOfMemoryError) or "Not enough memory" in str(error):
            raise MemoryError(f"{what}: the adapter has no room") from None
        raise kind(f"{what}:\n{str(error)[:2000]}") from None


def _probe(gpu: Any, features: set[str]) -> set[str]:
    """Runs one shader, and gives the features that it confirms or finds."""
    types = ["f32", *["f64"] * ("f64" in features)]
    rng, counts = np.random.default_rng(0), np.zeros((_SAMPLES, 4), np.uint32)
    counts[0, 0] = _TURNS
    wide, narrow = _hard_casts()
    arrays: dict[str, Any] = {"counts": counts, "halves": np.zeros_like(counts)}
    arrays["halves"].T[:2] = wide.view(np.uint32), narrow.view(np.uint16)
    for name in types:
        rows = arrays[f"rows_{name}"] = rng.uniform(1, 4, (_SAMPLES, 4)).astype(f"float{name[1:]}")
        rows[:, 2], rows[:, 3] = -rows[:, 0] * rows[:, 1], np.finfo(rows.dtype).smallest_normal / 8
    inputs = "@builtin(local_invocation_index) unit: u32"
    body = _LOOP + _HALVES + "".join(f"{{{_ARITHMETIC.format(T=name)}}}" for name in types)
    if "subgroups" in features:
        inputs += ", @builtin(subgroup_invocation_id) lane: u32, @builtin(subgroup_size) size: u32"
        body = _LANES + body
    counts, halves, *results = _run(
        gpu, arrays, f"@compute @workgroup_size({_SAMPLES}) fn main({inputs}) {{{body}}}"
    )
    found = {"long_loops": counts[0, 0] == _TURNS, "subgroups": counts[:, 2].all()}
    packed, unpacked = halves[:, 0].astype(np.uint16).view(np.float16), halves[:, 1].view(np.float32)
    found["exact_cast.f16"] = str([packed.tolist(), unpacked.tolist()]) == str([narrow.tolist()] * 2)
    for name, (fused, quotient, root, tiny) in zip(types, (result.T for result in results), strict=True):
        a, b, *_ = arrays[f"rows_{name}"].T
        found[f"exact_fma.{name}"] = fused.any()  # what the product's rounding lost
        found[f"exact_div.{name}"] = np.array_equal(quotient, a / b)
        found[f"exact_sqrt.{name}"] = np.array_equal(root, np.sqrt(a))
        found[f"subnormals.{name}"] = tiny.all()
    return features - found.keys() | {name for name, holds in found.items() if holds}


def _hard_casts() -> tuple[Any, Any]:
    """Numbers in f32 and rounded to f16: those that are not finite, that overflow, tie or are subnormal."""
    ties = np.multiply.outer([1, 3, 2049, 2051, 2049.001, 4095], 2.0 ** np.array([-26, -25, -24, -11, 4, 5]))
    sizes = [0, np.inf, np.nan, 65519, 1e30, *ties.flat]
    wide = np.resize(np.outer(sizes, [1, -1]), _SAMPLES).astype(np.float32)
    with np.errstate(over="ignore"):
        return wide, wide.astype(np.float16)


def _run(gpu: Any, arrays: dict[str, Any], function: str) -> list[Any]:
    declarations = [
        f"@group(0) @binding({k}) var<storage, read_write> {name}: array<vec4<{as_dtype(x.dtype)}>>;"
        for k, (name, x) in enumerate(arrays.items())
    ]
    module = gpu.create_shader_module(code="\n".join([*declarations, function]))
    pipeline = gpu.create_compute_pipeline(layout="auto", compute={"module": module, "entry_point": "main"})
    buffers = [gpu.create_buffer_with_data(data=x, usage="STORAGE|COPY_SRC") for x in arrays.values()]
    entries = [{"binding": k, "resource": buffer} for k, buffer in enumerate(buffers)]
    encoder = gpu.create_command_encoder()
    compute = encoder.begin_compute_pass()
    compute.set_pipeline(pipeline)
    compute.set_bind_group(
        0, gpu.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
    )
    compute.dispatch_workgroups(1)
    compute.end()
    gpu.queue.submit([encoder.finish()])
    return [
        np.frombuffer(gpu.queue.read_buffer(buffer), x.dtype).reshape(x.shape)
        for buffer, x in zip(buffers, arrays.values(), strict=True)
    ]
