"""HIP's table of differences. It needs no header."""

from functools import cache

from cubejit.backends.cpp import Dialect
from cubejit.backends.hip.atomics import atomic_function
from cubejit.backends.hip.instructions import statements

_HELPERS = {
    "Lanes": "template <class T, int N> using Lanes = T __attribute__((ext_vector_type(N)));",
    "f16_to_f32": """\
__device__ __forceinline__ f32 f16_to_f32(u16 x) { return __builtin_bit_cast(_Float16, x); }""",
    # The empty statement keeps the operation before from being fused with the rounding.
    "f32_to_f16": """\
__device__ __forceinline__ u16 f32_to_f16(f32 x) {
  asm("" : "+v"(x));
  return __builtin_bit_cast(u16, (_Float16)x);
}""",
    # As a float, `greatest` is exact or rounds up.
    "saturated": """\
template <class T, class F> __device__ __forceinline__ T saturated(F x, T greatest) {
  T least = ~greatest;
  return x >= (F)greatest ? greatest : x > (F)least ? (T)x : x == x ? least : 0;
}""",
    "by_words": """\
template <class T, class Move> __device__ __forceinline__ T by_words(T x, Move move) {
  struct Words { i32 at[sizeof(T) / 4]; } words = __builtin_bit_cast(Words, x);
  for (i32& word : words.at) word = move(word);
  return __builtin_bit_cast(T, words);
}""",
    "from_lane": """\
template <class T> __device__ __forceinline__ T from_lane(T x, u32 source) {
  return by_words(x, [=](i32 word) { return __builtin_amdgcn_ds_bpermute(source * 4, word); });
}""",
    "from_other_half": """\
template <class T> __device__ __forceinline__ T from_other_half(T x) {
  return by_words(x, [](i32 word) {
    return __builtin_amdgcn_permlanex16(word, word, 0x76543210, 0xfedcba98, false, false);
  });
}""",
    # A plane's lanes run in step, so only the compiler needs to be held back.
    "sync_plane": """\
__device__ __forceinline__ void sync_plane() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}""",
}

_SCOPES = {"cube": "workgroup", "cluster": "agent", "device": "agent", "system": ""}

_TEMPLATES = {
    **{
        f"cast.{real}.{kind}": "saturated<{T}>({0}, {greatest}ull)"
        for real in ("f32", "f64")
        for kind in ("int", "uint")
    },
    **{
        f"fence.{scope}": f'__builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "{name}")'
        for scope, name in _SCOPES.items()
    },
    "sqrt": "__builtin_sqrt{f}({0})",
    "sync_plane": "sync_plane()",
    # All lanes that take part are active, so a shuffle needs no mask.
    "shuffle.index": "from_lane({1}, {2})",
    "shuffle.xor": "from_lane({1}, lane ^ {2})",
    "shuffle.up": "from_lane({1}, lane < {2} ? lane : lane - {2})",
}

_WAVE32_TEMPLATES = {"shuffle.xor": "{2} == 16 ? from_other_half({1}) : from_lane({1}, lane ^ {2})"}
_FAST_TEMPLATES = {
    **{f"{name}.f32": f"__{name}f({{0}})" for name in ("exp", "log", "log2")},
    "div.f32": "{0} * __builtin_amdgcn_rcpf({1})",
    "sqrt.f32": "__builtin_amdgcn_sqrtf({0})",
}


@cache
def hip_dialect(plane_dim: int, fast_math: bool) -> Dialect:
    return Dialect(
        templates={
            **_TEMPLATES,
            "ballot": f"(__builtin_amdgcn_ballot_w{plane_dim}({{1}}) & {{0}})",
            "shuffle.down": f"from_lane({{1}}, lane + {{2}} < {plane_dim} ? lane + {{2}} : lane)",
            **(_WAVE32_TEMPLATES if plane_dim == 32 else {}),
            **(_FAST_TEMPLATES if fast_math else {}),
        },
        helpers=_HELPERS,
        atomic=atomic_function,
        instructions=statements,
        attributes=lambda program, units: f"__launch_bounds__({units})",
        max_cube_counts=((1 << 31) - 1, 65535, 65535),
    )
