"""CUDA's table of differences. It needs no header: what is not built into NVRTC is inline PTX."""

from functools import cache, partial, reduce

from cubejit.backends.cpp import Dialect
from cubejit.backends.cuda.atomics import atomic_function, scope_name
from cubejit.backends.cuda.instructions import statements
from cubejit.ir import Cubes, Program, instructions

_CONSTRAINTS = {"u16": "h", "i32": "r", "u32": "r", "i64": "l", "u64": "l", "f32": "f", "f64": "d"}


def _instruction(name: str, ptx: str, result: str, *operands: str) -> tuple[str, str]:
    """A helper that is one pure PTX instruction."""
    params = ", ".join(f"{ctype} x{k}" for k, ctype in enumerate(operands))
    inputs = ", ".join(f'"{_CONSTRAINTS[ctype]}"(x{k})' for k, ctype in enumerate(operands))
    statement = f'asm("{ptx};" : "={_CONSTRAINTS[result]}"(y) : {inputs});'
    return (
        name,
        f"__device__ __forceinline__ {result} {name}({params}) {{ {result} y; {statement} return y; }}",
    )


_HALVES = ("f16", "bf16")
_PTX_INTEGERS = {"i32": "s32", "u32": "u32", "i64": "s64", "u64": "u64"}

# Minimax fits, from the highest power: erf(x) / x - 1 in x * x up to 1, and log2(1 - erf(x)) from 1 on.
_ERF_NEAR = (-0.00055902265, 0.004908869, -0.026705189, 0.112800166, -0.37612313, 0.12837912)
_ERF_FAR = (-0.0016597059, 0.021320317, -0.12787208, -0.944228, -1.6121229, -0.0038544834)


def _horner(coefficients: tuple[float, ...], x: str) -> str:
    first, *rest = (f"{number}f" for number in coefficients)
    return reduce(lambda total, number: f"fmaf({total}, {x}, {number})", rest, first)


def _streams(prefetch: str) -> dict[str, str]:
    """Loads that the cache evicts first. The second keeps its place among waits and fences."""
    return {
        name: f"""\
template <class P> __device__ __forceinline__ P {name}(const void* address) {{
  u32 w[4];
  if (sizeof(P) == 8)
    {load}{prefetch}.v2.u32 {{%0, %1}}, [%2];" : "=r"(w[0]), "=r"(w[1]) : "l"(address));
  else
    {load}{prefetch}.v4.u32 {{%0, %1, %2, %3}}, [%4];"
        : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "l"(address));
  P packet;
  memcpy(&packet, w, sizeof packet);
  return packet;
}}"""
        for name, load in (("stream", 'asm("ld.global.cs.nc'), ("in_order", 'asm volatile("ld.global.cs'))
    }


_HELPERS = dict(
    [
        *(
            _instruction(f"{real}_to_{whole}", f"cvt.rzi.{ptx}.{real} %0, %1", whole, real)
            for real in ("f32", "f64")
            for whole, ptx in _PTX_INTEGERS.items()
        ),
        _instruction("min_nan", "min.NaN.f32 %0, %1, %2", "f32", "f32", "f32"),
        _instruction("max_nan", "max.NaN.f32 %0, %1, %2", "f32", "f32", "f32"),
        _instruction("with_sign", "lop3.b32 %0, %1, %2, 0x80000000, 0xd8", "f32", "f32", "f32"),
        _instruction("low_half", "cvt.u16.u32 %0, %1", "u16", "u32"),
        _instruction("reciprocalf", "rcp.approx.ftz.f32 %0, %1", "f32", "f32"),
        _instruction("normal_exp2", "ex2.approx.ftz.f32 %0, %1", "f32", "f32"),
        _instruction("f16_to_f32", "cvt.f32.f16 %0, %1", "f32", "u16"),
        _instruction("f32_to_f16", "cvt.rn.f16.f32 %0, %1", "u16", "f32"),
        *(
            _instruction(f"{half}_pair", f"cvt.rn.{half}x2.f32 %0, %2, %1", "u32", "f32", "f32")
            for half in _HALVES
        ),
        _instruction("e4m3_to_f16", "cvt.rn.f16x2.e4m3x2 %0, %1", "u32", "u16"),
        _instruction("clamp_to_e4m3", "cvt.rn.satfinite.e4m3x2.f32 %0, 0f00000000, %1", "u16", "f32"),
        _instruction("clamp_to_e5m2", "cvt.rn.satfinite.e5m2x2.f32 %0, 0f00000000, %1", "u16", "f32"),
    ],
    TensorMap="struct alignas(64) TensorMap { u64 opaque[16]; };",
    # Within 2 ulp, in two thirds of erff's instructions.
    short_erf=f"""\
__device__ __forceinline__ f32 short_erf(f32 x) {{
  f32 size = fabsf(x), square = x * x;
  f32 near = fmaf({_horner(_ERF_NEAR, "square")}, x, x);
  f32 far = with_sign(1 - normal_exp2({_horner(_ERF_FAR, "size")}), x);
  return size < 1 ? near : far;
}}""",
    **_streams(""),
    plane_product="""\
__device__ __forceinline__ u32 plane_product(u32 mask, u32 x) {
  u32 product = 1;
  if (mask == 0xffffffff) {
    for (int step = 16; step; step /= 2) x *= __shfl_xor_sync(mask, x, step);
    return x;
  }
  for (u32 left = mask; left; left &= left - 1) product *= __shfl_sync(mask, x, __ffs(left) - 1);
  return product;
}""",
)

_TEMPLATES = {
    # ptxas gives +32768 for neg.s16 of -32768. This keeps the compiler from ever working in 16 bits.
    **{f"cut.{short}": "low_half({0})" for short in ("i16", "u16")},
    # cvt saturates, but gives 0 for NaN only from f32 to 32 bits.
    **{f"cast.f32.{whole}": "f32_to_{T}({0})" for whole in ("i32", "u32")},
    **{
        f"cast.{real}.{whole}": f"{{0}} == {{0}} ? {real}_to_{whole}({{0}}) : 0"
        for real, wholes in (("f32", ("i64", "u64")), ("f64", _PTX_INTEGERS))
        for whole in wholes
    },
    **{
        key: template
        for kind in ("int", "uint")
        for key, template in (
            (f"cast.f32.{kind}", "min(max(f32_to_i32({0}), {least}), {greatest})"),
            (f"cast.f64.{kind}", "{0} == {0} ? min(max(f64_to_i32({0}), {least}), {greatest}) : 0"),
        )
    },
    "cast.e4m3.f32": "f16_to_f32(e4m3_to_f16({0}))",
    "cast.e5m2.f32": "f16_to_f32({0} << 8)",
    # The code after the greatest finite one is NaN in e4m3 and infinity in e5m2: where overflow belongs.
    "cast.f32.e4m3": "clamp_to_e4m3({0}) + (fabsf({0}) > 464.0f)",
    "cast.f32.e5m2": "clamp_to_e5m2({0}) + (fabsf({0}) >= 61440.0f)",
    "saturating_cast.f32.e4m3": "clamp_to_e4m3({0})",
    "saturating_cast.f32.e5m2": "clamp_to_e5m2({0})",
    "map_parameter": "const __grid_constant__ TensorMap {0}",
    "copysign.f32": "with_sign({0}, {1})",  # copysignf takes four instructions
    "erf.f32": "short_erf({0})",
    "streamed_load": "stream<{0}>(&{1})",
    "ordered_streamed_load": "in_order<{0}>(&{1})",
    "sync_plane": "__syncwarp({0})",
    "ballot": "__ballot_sync({0}, {1})",
    "shuffle.index": "__shfl_sync({0}, {1}, {2})",
    **{f"shuffle.{mode}": f"__shfl_{mode}_sync({{0}}, {{1}}, {{2}})" for mode in ("xor", "up", "down")},
    "plane_reduce.sum": "__reduce_add_sync({0}, {1})",
    "plane_reduce.min": "__reduce_min_sync({0}, {1})",
    "plane_reduce.max": "__reduce_max_sync({0}, {1})",
    "plane_reduce.prod": "plane_product({0}, {1})",
}

# exp2f misses some subnormal powers of two.
_EXACT_TEMPLATES = {"exp2.f32": "normal_exp2({0} < -126 ? {0} + 64 : {0}) * ({0} < -126 ? 0x1p-64f : 1)"}
# Not __powf, which takes no negative base.
_FAST_TEMPLATES = {f"{name}.f32": f"__{name}f({{0}})" for name in ("sin", "cos", "tan", "exp", "log", "log2")}
# The paired form runs on a faster unit than the single one.
_HELPERS_SINCE_AMPERE = dict(
    [_instruction("f32_to_bf16", "cvt.rn.bf16x2.f32 %0, 0f00000000, %1", "u32", "f32")],
    **_streams(".L2::128B"),  # a stream will need the rest of the line too
)
_TEMPLATES_SINCE_AMPERE = {
    **{f"pair.{half}": f"{half}_pair({{0}}, {{1}})" for half in _HALVES},
    "min.f32": "min_nan({0}, {1})",
    "max.f32": "max_nan({0}, {1})",
}


def _attributes(program: Program, units: int) -> str:
    if program.max_registers:  # CUDA takes this or launch bounds, never both
        text = f"__maxnreg__({program.max_registers:d})"
    else:  # ptxas moves registers between warps only if it knows how many each starts with
        alone = instructions.SET_MAX_REGISTERS in {
            issue.instruction for issue in instructions.issues(program)
        }
        text = f"__launch_bounds__({units}{', 1' * alone})"
    if isinstance(program.grid, Cubes) and program.grid.cluster != (1, 1, 1):
        text += " __cluster_dims__({:d}, {:d}, {:d})".format(*program.grid.cluster)
    return text


@cache
def cuda_dialect(arch: int, fast_math: bool) -> Dialect:
    fences = {
        f"fence.{scope}": f'asm volatile("fence.sc.{scope_name(scope, arch)};" ::: "memory")'
        for scope in ("cube", "cluster", "device", "system")
    }
    return Dialect(
        templates={
            **_TEMPLATES,
            **fences,
            **(_TEMPLATES_SINCE_AMPERE if arch >= 80 else {}),
            **(_FAST_TEMPLATES if fast_math else _EXACT_TEMPLATES),
        },
        helpers={**_HELPERS, **(_HELPERS_SINCE_AMPERE if arch >= 80 else {})},
        atomic=partial(atomic_function, arch=arch, fast_math=fast_math),
        instructions=partial(statements, arch=arch),
        attributes=_attributes,
        max_cube_counts=((1 << 31) - 1, 65535, 65535),
    )
