"""Kernels as Python objects: their arguments, variants, caches and launches."""

from cubejit.device.array import Array
from cubejit.device.device import Device
from cubejit.device.store import cache_folder
from cubejit.ir.dtypes import as_dtype
from cubejit.runtime.catalog import best_device, device, devices
from cubejit.runtime.forwarding import Forwarded
from cubejit.runtime.host_functions import host_function, new_result
from cubejit.runtime.kernels import Compiled, Kernel, Launch, kernel
from cubejit.runtime.operands import device_of, from_dlpack
from cubejit.runtime.parameters import static
from cubejit.runtime.probing import result_type
from cubejit.runtime.timing import bench
from cubejit.runtime.tuning import autotune

__all__ = [
    "Array",
    "Compiled",
    "Device",
    "Forwarded",
    "Kernel",
    "Launch",
    "as_dtype",
    "autotune",
    "bench",
    "best_device",
    "cache_folder",
    "device",
    "device_of",
    "devices",
    "from_dlpack",
    "host_function",
    "kernel",
    "new_result",
    "result_type",
    "static",
]
