"""What dialects share, and the form in which they state their differences."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from cubejit.backends.cpp.types import from_bits, held, literal, to_bits, type_name
from cubejit.device import reports
from cubejit.ir import Atomic, DType, Op, Program, ops

# A key is an operation's name, then perhaps its last operand's type, then perhaps its result's. A type may
# be given by name or by kind, and the most exact key wins. An expression is assigned to a variable of the
# result's type, which cuts it to size unless "cut" has a template for that type.
# Integer arithmetic is done in `U`, where it wraps.
#   T: the result's type   B: the unsigned type of its size   U: that or u32, whichever is wider
#   bits, least, greatest: the result's   f: the suffix of a math function
_TEMPLATES = {
    **{f"{name}.float": f"{{0}} {sign} {{1}}" for name, sign in (("add", "+"), ("sub", "-"), ("mul", "*"))},
    "add": "({U}){0} + ({U}){1}",
    "sub": "({U}){0} - ({U}){1}",
    "mul": "({U}){0} * ({U}){1}",
    "neg.float": "-{0}",
    "neg": "0 - ({U}){0}",
    "abs.float": "fabs{f}({0})",
    "abs.int": "{0} < 0 ? 0 - ({U}){0} : ({U}){0}",
    "abs": "{0}",
    "min.float": "{0} < {1} || {0} != {0} ? {0} : {1}",
    "max.float": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "min": "{0} < {1} ? {0} : {1}",
    "max": "{0} > {1} ? {0} : {1}",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not.bool": "!{0}",
    "not": "~{0}",
    "div": "{0} / {1}",
    "quotient": "{0} / {1}",
    "remainder": "{0} % {1}",
    "shift_left": "({U}){0} << {1}",
    "shift_right": "{0} >> {1}",
    "mul_hi.i64": "__mul64hi({0}, {1})",
    "mul_hi.u64": "__umul64hi({0}, {1})",
    "mul_hi.i32": "__mulhi({0}, {1})",
    "mul_hi.u32": "__umulhi({0}, {1})",
    "mul_hi": "({U}){0} * ({U}){1} >> {bits}",
    **{f"count_ones.{wide}": "__popcll({0})" for wide in ("i64", "u64")},
    **{f"leading_zeros.{wide}": "__clzll({0})" for wide in ("i64", "u64")},
    **{f"reverse_bits.{wide}": "__brevll({0})" for wide in ("i64", "u64")},
    "count_ones": "__popc(({B}){0})",
    "leading_zeros": "__clz(({B}){0}) - (32 - {bits})",
    "reverse_bits": "__brev(({B}){0}) >> (32 - {bits})",
    "round": "rint{f}({0})",
    "select": "{0} ? {1} : {2}",
    "cast": "({T}){0}",
    **{f"cast.{half}.f32": f"{half}_to_f32({{0}})" for half in ("f16", "bf16")},
    **{f"cast.f32.{half}": f"f32_to_{half}({{0}})" for half in ("f16", "bf16")},
    "sync_cube": "__syncthreads()",
}

_HELPERS = {
    "Packet": "template <class T, int N> struct alignas(sizeof(T) * N) Packet { T at[N]; };",
    "bf16_to_f32": "__device__ __forceinline__ f32 bf16_to_f32(u32 x) { return __uint_as_float(x << 16); }",
    "f32_to_bf16": """\
__device__ __forceinline__ u32 f32_to_bf16(f32 x) {
  u32 bits = __float_as_uint(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}""",
    "write_record": """\
template <class... Words> __device__ __forceinline__ void write_record(u64* place, Words... words) {
  ((*place++ = words), ...);
}""",
    # Looking first keeps millions of failing units from queueing at one atomic.
    "record_failure": f"""\
template <class... Words>
__device__ __forceinline__ void record_failure(u64* report, u64* flag, Words... words) {{
  u64* claimed = report + {reports.CLAIMED};
  if (*(volatile u64*)claimed == 0 && atomicExch(claimed, 1ull) == 0) {{
    write_record(report + {reports.FAILURE}, words...);
    *flag = 1;
  }}
}}""",
    "record_print": f"""\
template <class... Words>
__device__ __forceinline__ void record_print(u64* report, u64* flag, Words... words) {{
  u64* used = report + {reports.LOG_USED};
  if (*(volatile u64*)used > {reports.LOG_WORDS}) return;
  u64 start = atomicAdd(used, (u64)sizeof...(words));
  if (start + sizeof...(words) <= {reports.LOG_WORDS}) write_record(report + {reports.LOG} + start, words...);
  if (start == 0) *flag = 1;
}}""",
}


@dataclass(frozen=True)
class Names:
    """The C++ for everything that one INSTRUCTION operation names."""

    op: Op
    arrays: Sequence[str]  # its buffers
    pointers: Sequence[str]  # to the element of each buffer
    args: Sequence[str]  # those after the offsets
    results: Sequence[str]  # declared variables
    kept: Sequence[str]  # the local arrays that it keeps
    map: str | None  # a pointer to its tensor map


@dataclass(frozen=True)
class Dialect:
    """A table of differences."""

    templates: Mapping[str, str]  # these win over shared ones with the same key
    helpers: Mapping[str, str]  # definitions by name; a kernel gets those that it mentions
    # The name and the definition of `T name(T* address, T... operands)`.
    atomic: Callable[[Atomic, DType], tuple[str, str]]
    instructions: Callable[[Sequence[Names]], Iterable[str]]  # the statements for a run of special ones
    attributes: Callable[[Program, int], str]  # of a kernel whose cubes have at most that many units
    max_cube_counts: tuple[int, int, int]  # in one launch

    def template(self, *keys: str) -> str | None:
        """The template of the first key that has one."""
        return next(filter(None, (self.templates.get(key) or _TEMPLATES.get(key) for key in keys)), None)

    def statement(self, key: str, *args: str) -> str:
        """An operation that is the same for every type."""
        template = self.template(key)
        assert template is not None, key
        return template.format(*args)

    def expression(self, name: str, args: Sequence[str], source: DType, result: DType) -> str:
        """An operation on numbers. One with no template is the math function of that name."""
        spellings = [(dtype.name, dtype.kind) for dtype in (source, result)]
        keys = [*itertools.product(*spellings), *zip(spellings[0])]
        template = self.template(*(".".join((name, *key)) for key in keys), name)
        suffix = "f" * (result.size == 4)
        if template is None:
            return f"{name}{suffix}({', '.join(args)})"
        least, greatest = result.limits
        return template.format(
            *args,
            T=type_name(result),
            B=f"u{result.bits}",
            U=f"u{max(result.bits, 32)}",
            bits=result.bits,
            least=least,
            greatest=greatest,
            f=suffix,
        )

    def lanewise(self, op: Op, args: Sequence[str]) -> str:
        """One lane of an operation's result."""
        source, result = op.args[-1].dtype, op.result.dtype
        if op.code is ops.BITCAST:
            return from_bits(to_bits(args[0], held(source)), result)
        if op.code is ops.CAST and result.kind == "bool":
            return f"{args[0]} != {literal(0, source)}"
        cut = self.template(f"cut.{result}") or "{0}"
        return cut.format(self.expression(op.code.name, args, source, result))

    def definitions(self, code: str, extra: Mapping[str, str]) -> list[str]:
        """The helpers that some code needs, each after those that it needs itself."""
        known, ordered = {**_HELPERS, **self.helpers, **extra}, []

        def visit(text: str) -> None:
            for name in sorted(known.keys() & re.findall(r"\w+", text)):
                if definition := known.pop(name, None):
                    visit(definition)
                    ordered.append(definition)

        visit(code)
        return ordered
