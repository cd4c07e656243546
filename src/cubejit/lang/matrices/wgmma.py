"""`cj.wgmma`: Hopper's asynchronous products, by a warpgroup: 128 units from a multiple of 128 on."""

from typing import Any

from cubejit.errors import CompileError
from cubejit.frontend import current
from cubejit.frontend.primitives import cast, truth
from cubejit.ir import dtypes, instructions
from cubejit.ir.dtypes import bool_, f32, f64, i32
from cubejit.lang.matrices.descriptors import SharedOperand
from cubejit.lang.matrices.fragments import Fragment
from cubejit.lang.matrices.mma import is_left_operand, new_fragment, sizes, sum_type
from cubejit.lang.matrices.registers import operand_words
from cubejit.lang.positions import PLANE_POS, UNIT_POS, cubes
from cubejit.lang.special import demand, issue, known, require
from cubejit.lang.tensor import Tensor

__all__ = ["accumulator", "commit", "execute", "fragment", "wait"]

_PLANES = 4
_ROWS = 64  # of a, in one instruction
_DEPTH_BYTES = 32  # along k, in one instruction
_MOST_ELEMENTS = 224  # in a unit, which has 255 registers at most


def accumulator(shape: tuple[int, int], dtype: Any = f32) -> Fragment:
    """An m x n sum, of f32 or i32. m is a multiple of 64, and n of 8 up to 256."""
    require("wgmma")
    m, n = sizes(shape, "m, n")
    acc = new_fragment("acc", (m, n), dtype, _PLANES)
    if acc.dtype not in (f32, i32) or n > 256 or (acc.dtype is i32 and n > 32 and n % 16):
        raise CompileError(
            f"An accumulator has up to 256 columns of f32 or i32, past 32 of i32 in steps of 16; not {n} of "
            f"{acc.dtype}."
        )
    if len(acc) > _MOST_ELEMENTS:
        raise CompileError(
            f"An accumulator of {m} x {n} takes {len(acc)} registers of each unit, and {_MOST_ELEMENTS} is "
            "the most. Give parts of it to several warpgroups."
        )
    current().accumulators.append(acc.memory.buffer)
    return acc


def fragment(shape: tuple[int, int], dtype: Any) -> Fragment:
    """An m x k left operand in registers."""
    require("wgmma")
    m, k = sizes(shape, "m, k")
    return new_fragment("a", (m, k), dtype, _PLANES)


def execute(a: Any, b: Tensor, acc: Fragment, accumulate: Any = True, *, tf32: bool = False) -> None:
    """Starts `acc += a @ b`, or without `accumulate`, `acc = a @ b`. Nothing of it is ready before `wait`.

    `b` (k x n) is in shared memory, and `a` (m x k) is there or in a fragment. An operand in shared memory is
    a box or its transpose, whose rows fill its swizzle (16 bytes with none); only for f16 and bf16 may they
    run across k. A third axis in front holds boxes that lie side by side. `tf32` lets f32 be truncated.
    """
    if not isinstance(acc, Fragment) or acc.memory.buffer not in current().accumulators:
        raise CompileError("cj.wgmma.execute adds to what cj.wgmma.accumulator made.")
    if isinstance(a, Fragment) and not is_left_operand(a, _PLANES):
        raise CompileError(
            "In registers, the left operand of wgmma comes from cj.wgmma.fragment, or is a 16-bit cast of an "
            f"accumulator with a multiple of 16 columns; not {a}."
        )
    m, n = acc.shape
    left, right = None if isinstance(a, Fragment) else SharedOperand(a, "a", m), SharedOperand(b, "b", n)
    types = [dtypes.tf32 if tf32 and x.dtype is f32 else x.dtype for x in (a, b)]
    if (total := sum_type(*types)) is not acc.dtype:
        advice = "Use cj.mma." if total is f64 else f"They need an accumulator of {total}."
        raise CompileError(f"wgmma cannot sum products of {types[0]} in {acc.dtype}. {advice}")
    shape, step = (m, left.depth) if left else a.shape, _DEPTH_BYTES // b.dtype.size
    steps, rest = divmod(right.depth, step)
    if shape != (m, right.depth) or rest or not steps:
        raise CompileError(f"{shape} times {right.depth, n} must give {m, n}, with k a multiple of {step}.")
    options: dict[str, Any] = {"n": n, "a": types[0], "b": types[1], "transpose_b": right.across_k}
    options |= {"transpose_a": bool(left and left.across_k), "keeps": [x.buffer for x in (left, right) if x]}
    # Everything is computed before the fence, so that the instructions follow each other directly.
    words, products = [] if left else operand_words(a), []
    for k in range(steps):
        rest_of = right.descriptor(0, k * step), cast(True if k else truth(accumulate), bool_)
        for i in range(m // _ROWS):
            source = [left.descriptor(i * _ROWS, k * step)] if left else words[4 * (i * steps + k) :][:4]
            products.append(([(acc.memory.buffer, i * n // 2)], *source, *rest_of))
    groups, rest = divmod(cubes("wgmma").units, _PLANES * current().target.plane_dim)
    if rest:  # such as a lone producer plane
        demand(
            groups * _PLANES > PLANE_POS, f"wgmma needs a whole warpgroup, and unit {UNIT_POS} is in none."
        )
    issue(instructions.WGMMA_FENCE, keeps=[f.memory.buffer for f in ([acc] if left else [acc, a])])
    for operands in products:
        issue(instructions.WGMMA, *operands, **options)


def commit() -> None:
    """Makes a group of the products since the last."""
    issue(instructions.WGMMA_COMMIT)


def wait(pending: int = 0) -> None:
    """Waits until all but this many of the latest groups are done."""
    pending = known(pending, "The number of pending groups")
    issue(instructions.WGMMA_WAIT, keeps=current().accumulators, pending=pending)
