"""WMMA and MFMA, through the compiler's built-in functions."""

from collections.abc import Iterator, Sequence

from cubejit.backends.cpp import Names
from cubejit.backends.cpp.types import type_name
from cubejit.ir import DType
from cubejit.ir.dtypes import bf16, f16, f64, tf32

# Those whose built-in function keeps the name that it had on earlier architectures.
_BUILTINS = {
    "v_mfma_f32_16x16x16_f16": "mfma_f32_16x16x16f16",
    "v_mfma_f32_16x16x16_bf16": "mfma_f32_16x16x16bf16_1k",
    "v_mfma_f64_16x16x4_f64": "mfma_f64_16x16x4f64",
}
_ITEMS = {f16: "_Float16", bf16: "i16", tf32: "f32"}  # of the vectors that they take


def statements(run: Sequence[Names]) -> Iterator[str]:
    for names in run:
        options, count = names.op.attr.options, len(names.results)
        name, words = options["name"], (len(names.args) - count) // 2
        is_mfma = name.startswith("v_mfma")
        operands = []
        for dtype, first in (options["a"], 0), (options["b"], words):
            if name.endswith("iu8"):
                operands.append("true" if dtype.kind == "int" else "false")  # whether it is signed
            operands.append(_operand(names.args[first : first + words], dtype, is_mfma))
        operands.append(_vector(type_name(names.op.results[0].dtype), names.args[-count:]))
        builtin = _BUILTINS.get(name, name.removeprefix("v_"))
        if is_mfma:
            operands += "0", "0", "0"  # no lanes are broadcast
        else:
            operands += ["false"] * name.endswith("iu8")  # sums wrap
            builtin += "_w32_gfx12" if options["architecture"].startswith("gfx12") else "_w32"
        results = " ".join(f"{result} = d[{k}];" for k, result in enumerate(names.results))
        yield f"{{ auto d = __builtin_amdgcn_{builtin}({', '.join(operands)}); {results} }}"


def _operand(words: Sequence[str], dtype: DType, is_mfma: bool) -> str:
    if dtype is f64:
        return words[0]
    if dtype in _ITEMS:
        wanted = f"Lanes<{_ITEMS[dtype]}, {4 * len(words) // dtype.size}>"
    else:
        wanted = f"i{32 * len(words)}" if is_mfma else f"Lanes<i32, {len(words)}>"
    return f"__builtin_bit_cast({wanted}, {_vector('u32', words)})"


def _vector(item: str, values: Sequence[str]) -> str:
    return f"Lanes<{item}, {len(values)}>{{{', '.join(f'({item}){value}' for value in values)}}}"
