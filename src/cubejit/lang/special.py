"""Issuing special instructions, and those that need no page of their own."""

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from cubejit.errors import CompileError, KernelError
from cubejit.frontend import Scalar, current, func, is_const, messages
from cubejit.frontend.functions import callable_in_kernel
from cubejit.frontend.indexing import as_index
from cubejit.frontend.primitives import cast, common_type, describe, truth
from cubejit.ir import Buffer, DType, Op, Value, instructions, ops
from cubejit.ir.dtypes import i32, index
from cubejit.ir.instructions import Instruction, Issue
from cubejit.lang.conversions import type_named
from cubejit.lang.positions import cubes
from cubejit.lang.subscripts import is_exactly
from cubejit.lang.tensor import Tensor

Place = tuple[Buffer, Any]  # and an offset

_MOST_PREFETCHED = 1 << 20  # bytes


def has(feature: str) -> bool:
    return current().target.has(feature)


def require(feature: str) -> None:
    if not has(feature):
        advice = f"Test cj.target().has({feature!r}), and give such targets another path."
        advice = "Give cj.ptx a `fallback=` function." if feature == "ptx" else advice
        raise CompileError(f"{current().target.name} lacks the feature {feature!r}. {advice}")


def issue(
    instruction: Instruction,
    places: Sequence[Place] = (),
    *operands: Any,
    keeps: Sequence[Buffer] = (),
    **options: Any,
) -> Op:
    """Python numbers and indices among the operands become i32."""
    require(instruction.feature)
    if instruction is not instructions.PTX:
        cubes(f"`{instruction.name}`")
    for buffer in (*keeps, *(buffer for buffer, _ in places)):
        if buffer in current().freed:
            raise CompileError(f"This uses {buffer.name} after its free().")
    offsets = [cast(offset, index).value for _, offset in places]
    attr = Issue(instruction, tuple(buffer for buffer, _ in places), options, tuple(keeps))
    return current().op(ops.INSTRUCTION, *offsets, *map(_operand, operands), attr=attr)


def hint(instruction: Instruction, **options: Any) -> None:
    """Issues an instruction that targets without it have no need of."""
    cubes(f"`{instruction.name}`")
    if has(instruction.feature):
        issue(instruction, **options)


def _operand(thing: Any) -> Value:
    dtype = common_type(thing)
    return cast(thing, i32 if dtype is index else dtype).value  # type: ignore[no-any-return]


def result(op: Op, dtype: DType) -> Scalar:
    return Scalar(op.add_result(dtype))


def demand(condition: Any, text: str) -> Any:
    """A rule of the hardware: refused now if it is known to be broken, and else checked like a bound."""
    ok = truth(condition)
    if ok is False:
        raise CompileError(text)
    if not (current().checked or has("always_checked")):
        return True
    messages.check(ok, KernelError, text)
    return ok


def tensor_in(space: str, x: Any, what: str) -> Tensor:
    if not isinstance(x, Tensor) or x.buffer.space != space:
        found = f"in {x.buffer.space} memory" if isinstance(x, Tensor) else describe(x)
        raise CompileError(f"{what} must be a tensor in {space} memory, not {found}.")
    return x


def known(number: Any, what: str, least: int = 0) -> int:
    if not is_const(number):
        raise CompileError(f"{what} must be known at compile time.")
    if (whole := operator.index(number)) < least:
        raise CompileError(f"{what} must be at least {least}, not {whole}.")
    return whole


def sync_named(id: Any, units: int, *, wait: bool = True) -> None:
    """A barrier, numbered 1 to 15, for this many units in whole planes. Without `wait` it only arrives."""
    width, most = current().target.plane_dim, cubes("cj.sync_named").units
    if known(units, "The number of units") % width or not 0 < units <= most:
        raise CompileError(f"A named barrier takes a multiple of {width} units up to {most}, not {units}.")
    id = as_index(id)
    demand((id >= 1) & (id <= 15), f"Named barriers are numbered 1 to 15, not {id}.")
    issue(instructions.SYNC_NAMED, (), id & 15, units=int(units), wait=bool(wait))


def set_max_registers(count: int) -> None:
    """Gives each unit of the warpgroup this many registers, once. More must first be given up by others."""
    if known(count, "The number of registers") % 8 or not 24 <= count <= 256:
        raise CompileError(f"A unit can have 24 to 256 registers, in steps of 8, not {count}.")
    units = cubes("cj.set_max_registers").units
    at_start = current().program.max_registers or min(65536 // units, 255) // 8 * 8
    issue(instructions.SET_MAX_REGISTERS, count=int(count), more=bool(count > at_start))


def wait_for_previous() -> None:
    """Lets this kernel start early. Until here it must not touch global memory that earlier kernels use."""
    hint(instructions.WAIT_FOR_PREVIOUS)


def allow_next() -> None:
    """Once every cube has called this, a following kernel with `cj.wait_for_previous()` may start."""
    hint(instructions.ALLOW_NEXT)


@func
def prefetch(x: Tensor) -> None:
    """A hint that some unit will soon read this row of an argument, which the shared cache may fetch now."""
    if not isinstance(x, Tensor) or x.buffer.space != "global" or x.ndim != 1:
        raise CompileError("cj.prefetch takes one row of an array that was passed to the kernel, as x[a:b].")
    cubes("cj.prefetch")
    is_dense = is_exactly(x.steps[0], x.vector_size) and is_exactly(x.lane_stride, 1)
    if is_dense and has(instructions.BULK_PREFETCH.feature) and x.valid and x.nbytes >= 16:
        issue(instructions.BULK_PREFETCH, [(x.buffer, x.offset)], min(x.nbytes, _MOST_PREFETCHED))


def ptx(
    text: str, *inputs: Any, outputs: Any = (), pure: bool = False, fallback: Callable[..., Any] | None = None
) -> Any:
    """Inline PTX. `%0`, `%1`, ... are the outputs, then the inputs: scalars of 16 to 64 bits.

    `outputs` is a type or a tuple of them. Targets without PTX, the simulator too, call `fallback(*inputs)`.
    `pure` says that it touches no memory, so that it may be moved or dropped.
    """
    several = isinstance(outputs, tuple | list)
    types = [type_named(dtype) for dtype in (outputs if several else [outputs])]
    operands = [cast(x, current().concrete(common_type(x))) for x in inputs]
    if any(t.size < 2 or t.weak for t in types) or any(
        x.dtype.size < 2 or x.value.lanes > 1 for x in operands
    ):
        raise CompileError("The operands of cj.ptx are scalars of 16, 32 or 64 bits, with a fixed type.")
    if messages.readable(text) != text:
        raise CompileError("The text of cj.ptx cannot show a run-time value. Pass it as an operand.")
    if any(int(number) >= len(types) + len(inputs) for number in re.findall(r"%(\d+)", text)):
        raise CompileError(f"The text names an operand past the {len(types) + len(inputs)} it is given.")
    if fallback and not has("ptx"):
        answer = callable_in_kernel(fallback)(*operands)
        answers = answer if isinstance(answer, tuple | list) else [] if answer is None else [answer]
        if len(answers) != len(types):
            raise CompileError(f"The fallback gives {len(answers)} values for {len(types)} outputs.")
        results = [cast(x, dtype) for x, dtype in zip(answers, types, strict=True)]
    else:
        op = issue(instructions.PTX, (), *operands, text=text, pure=bool(pure))
        results = [result(op, dtype) for dtype in types]
    return tuple(results) if several else results[0]
