"""The exponential for kernels that take one of every element."""

from typing import Any

import cubejit as cj


def quick_exp2(x: Any) -> Any:
    """`cj.exp2`, except that a subnormal result may be 0. On NVIDIA's GPUs that is one instruction."""
    if not (x.dtype is cj.f32 and cj.target().has("ptx")):
        return cj.exp2(x)
    if isinstance(x, cj.Vector):
        return cj.vector(*map(quick_exp2, x))
    return cj.ptx("ex2.approx.ftz.f32 %0, %1;", x, outputs=cj.f32, pure=True, fallback=cj.exp2)
