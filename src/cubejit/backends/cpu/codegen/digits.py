"""Hints for a flat grid, whose gangs span several short rows.

They bet that arrays have the grid's shape and no gaps, so that `row * stride + column` is consecutive.
"""

from collections.abc import Sequence
from dataclasses import replace

from cubejit.backends.cpu.codegen.arithmetic import sign_letter
from cubejit.backends.cpu.codegen.values import Affine, Digits, Lanes, Uniform, Verdict
from cubejit.backends.cpu.llvm import FALSE, Builder, Node, constant
from cubejit.ir import DType, Opcode, ops


def derive(
    f: Builder, code: Opcode, dtype: DType, args: Sequence[Lanes], result: DType
) -> Digits | Verdict | None:
    """The hint for an operation on positions, if it is linear or a bounds check."""
    first, second = (arg.node if isinstance(arg, Uniform) else arg.hint for arg in (args[0], args[-1]))
    if code in (ops.ADD, ops.MUL) and isinstance(args[0], Uniform):
        first, second = second, first
    if not isinstance(first, Digits):
        return None
    axis = _axis(first)
    if (
        code is ops.CAST
        and result.is_integer
        and result.bits >= 32
        and (result.bits <= dtype.bits or axis is not None)
    ):
        base, *factors = (f.resize(node, result.bits) for node in (first.base, *first.factors))
        return replace(first, base=base, factors=tuple(factors))
    if code is ops.ADD and isinstance(second, Digits):
        return replace(
            first,
            base=f.add(first.base, second.base),
            factors=tuple(map(f.add, first.factors, second.factors)),
        )
    if not isinstance(second, Node):
        return None
    if code is ops.ADD:
        return replace(first, base=f.add(first.base, second))
    if code is ops.MUL:
        return replace(
            first, base=f.mul(first.base, second), factors=tuple(f.mul(x, second) for x in first.factors)
        )
    if code is ops.LT and axis is not None:
        size = f.resize(first.sizes[axis], dtype.bits)
        return Verdict(f.jointly(f.compare(f"{sign_letter(dtype)}le", size, second), first.is_full), FALSE)
    return None


def as_affine(f: Builder, digits: Digits, width: int) -> Affine | None:
    if any(factor.number == 0 for factor in digits.factors):
        return None
    bits, matches = digits.base.type.bits, []
    weight = constant(digits.base.type, 1)
    for factor, size in zip(digits.factors, digits.sizes, strict=True):
        matches.append(f.compare("eq", factor, weight))
        weight = f.mul(weight, f.resize(size, bits))
    return Affine(f.add(digits.base, f.resize(digits.first, bits)), tuple(range(width)), f.all_of(*matches))


def _axis(digits: Digits) -> int | None:
    """The axis whose position the value is, if it is just that."""
    numbers = [factor.number for factor in digits.factors]
    is_position = digits.base.number == 0 and numbers.count(0) == len(numbers) - 1 and 1 in numbers
    return numbers.index(1) if is_position else None
