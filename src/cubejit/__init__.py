"""Write a kernel once, as a Python function, and run it at hardware speed on GPUs and CPUs."""

from typing import Any

from cubejit.errors import (
    BoundsError,
    CompileError,
    DeadlockError,
    Error,
    KernelError,
    LaunchError,
    RaceError,
)
from cubejit.frontend import Const, Vector, func, is_const, struct, terminate
from cubejit.ir.dtypes import (
    DType,
    bf16,
    bool_,
    e2m1,
    e2m1x2,
    e2m3,
    e3m2,
    e4m3,
    e5m2,
    f16,
    f32,
    f64,
    flex32,
    i8,
    i16,
    i32,
    i64,
    index,
    real,
    tf32,
    u8,
    u16,
    u32,
    u64,
    ue8m0,
)
from cubejit.lang import atomic, cube, plane
from cubejit.lang import positions as _positions
from cubejit.lang.builtins import unroll
from cubejit.lang.divmod import FastDivmod
from cubejit.lang.functions import (
    abs,
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cast,
    ceil,
    clamp,
    copysign,
    cos,
    cosh,
    count_ones,
    degrees,
    div_ceil,
    div_trunc,
    erf,
    exp,
    exp2,
    expm1,
    find_first_set,
    floor,
    fma,
    fmod,
    hypot,
    is_multiple_of,
    isinf,
    isnan,
    leading_zeros,
    log,
    log1p,
    log2,
    max,
    min,
    mul_hi,
    pow,
    radians,
    recip,
    reinterpret,
    reverse_bits,
    rhypot,
    round,
    rsqrt,
    saturating_add,
    saturating_sub,
    select,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    trailing_zeros,
    trunc,
)
from cubejit.lang.layouts import Im2colLayout, PermutedLayout, SwizzledLayout, TiledLayout
from cubejit.lang.memory import fence, local, shared, sync_cube, sync_plane
from cubejit.lang.positions import (
    ABSOLUTE_POS,
    ABSOLUTE_POS_X,
    ABSOLUTE_POS_Y,
    ABSOLUTE_POS_Z,
    CUBE_COUNT,
    CUBE_COUNT_X,
    CUBE_COUNT_Y,
    CUBE_COUNT_Z,
    CUBE_POS,
    CUBE_POS_X,
    CUBE_POS_Y,
    CUBE_POS_Z,
    PLANE_POS,
    UNIT_POS,
    UNIT_POS_PLANE,
    UNIT_POS_X,
    UNIT_POS_Y,
    UNIT_POS_Z,
    position,
    target,
)
from cubejit.lang.swizzle import Swizzle
from cubejit.lang.tensor import Tensor, vectorized
from cubejit.lang.vectors import dot, magnitude, normalize, vector, vector_sum
from cubejit.lang.views import View
from cubejit.runtime import (
    Array,
    Compiled,
    Device,
    Kernel,
    Launch,
    bench,
    best_device,
    cache_folder,
    device,
    device_of,
    devices,
    from_dlpack,
    kernel,
    static,
)
from cubejit.targets import Target

CUBE_DIM: int
CUBE_DIM_X: int
CUBE_DIM_Y: int
CUBE_DIM_Z: int
PLANE_DIM: int


def __getattr__(name: str) -> Any:
    if name in _positions.SIZES:
        return _positions.size_named(name)
    raise AttributeError(f"module 'cubejit' has no attribute {name!r}")
