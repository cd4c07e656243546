"""`cj.mma`: products of small matrices, by all the lanes of a plane together."""

import itertools
from typing import Any

from cubejit.errors import CompileError, KernelError
from cubejit.frontend import current, func, messages
from cubejit.frontend.primitives import cast, describe
from cubejit.ir import DType, instructions
from cubejit.ir.dtypes import bf16, e4m3, e5m2, f16, f32, f64, i8, i32, tf32, u8, u32
from cubejit.lang import plane
from cubejit.lang.functions import reinterpret, type_named
from cubejit.lang.matrices.fragments import Fragment
from cubejit.lang.memory import one_of
from cubejit.lang.positions import UNIT_POS_PLANE, cubes
from cubejit.lang.special import has, issue, known, result
from cubejit.targets.lanes import LaneLayout, Role

__all__ = ["execute", "fragment"]

# The types that can be multiplied with each other, and what their products are summed in.
_FAMILIES = {(f16,): f32, (bf16,): f32, (tf32,): f32, (e4m3, e5m2): f32, (i8, u8): i32, (f64,): f64}


def sum_type(a: DType, b: DType) -> DType:
    for family, total in _FAMILIES.items():
        if a in family and b in family:
            return total
    raise CompileError(
        f"The matrix units cannot multiply {a} by {b}. They take f16, bf16, tf32 or f64 on both sides, two "
        "8-bit integers or two 8-bit floats. f32 is never rounded to tf32 unasked."
    )


def new_fragment(role: Role, shape: tuple[int, int], dtype: Any, planes: int) -> Fragment:
    dtype = type_named(dtype)
    if role != "acc":
        sum_type(dtype, dtype)
    if cubes("A fragment").units % (group := planes * current().target.plane_dim):
        raise CompileError(f"A fragment is shared by {group} units, so a cube needs a multiple of {group}.")
    layout = LaneLayout(role, shape, 2 if role == "acc" else max(1, 4 // dtype.size), planes)
    tile = layout.as_seen(layout.tile[0] * planes, layout.tile[1])
    if any(size < 1 or size % unit for size, unit in zip(shape, tile, strict=True)):
        raise CompileError(f"A fragment {role!r} of {dtype} is made of tiles of {tile}, and {shape} is not.")
    return Fragment.new(layout, dtype)


def fragment(role: Role, shape: tuple[int, int, int], dtype: Any) -> Fragment:
    """The operand "a" (m x k), "b" (k x n) or "acc" (m x n) of a product of shape (m, n, k).

    m is a multiple of 16, n of 8, and k of 32 bytes or 8 elements, whichever is more.
    """
    m, n, k = (known(size, "A fragment's shape") for size in shape)
    shapes = {"a": (m, k), "b": (k, n), "acc": (m, n)}
    return new_fragment(role, shapes[one_of("role", role, tuple(shapes))], dtype, 1)


def is_left_operand(a: Any, planes: int) -> bool:
    if not isinstance(a, Fragment) or a.layout.planes != planes:
        return False
    return a.layout.role == "a" or (a.layout.role == "acc" and a.dtype.size == 2 and a.shape[1] % 16 == 0)


def execute(a: Fragment, b: Fragment, acc: Fragment) -> None:
    """acc += a @ b. Every lane of the plane must reach it."""
    roles = [(f.layout.role, f.layout.planes) if isinstance(f, Fragment) else describe(f) for f in (b, acc)]
    if not is_left_operand(a, 1) or roles != [("b", 1), ("acc", 1)]:
        raise CompileError('cj.mma.execute takes the fragments "a", "b" and "acc" of cj.mma, in that order.')
    if (a.shape[0], a.shape[1], b.shape[1]) != (acc.shape[0], b.shape[0], acc.shape[1]):
        raise CompileError(f"{a.shape} times {b.shape} cannot be added to {acc.shape}.")
    total = sum_type(a.dtype, b.dtype)
    if acc.dtype is not total and not (total is f32 and acc.dtype in (f16, bf16)):
        raise CompileError(f"Products of {a.dtype} are summed in {total}, not in {acc.dtype}.")
    if current().checked:
        together = plane.votes(True) == (1 << current().target.plane_dim) - 1
        messages.check(together, KernelError, "Every lane of a plane must reach cj.mma.execute together.")
    sums = [cast(element, total) for element in acc]
    native = (16, 8, 8 * b.layout.run) in current().target.mma_shapes and has(f"mma.{a.dtype}")
    (_on_matrix_unit if native else _portable)(a, b, sums)
    acc._set_all(sums)


def _tiles(a: Fragment, b: Fragment) -> list[tuple[slice, slice, slice]]:
    """For each instruction, its registers of a and b and its elements of the sums."""
    rows, columns, depth = a.shape[0] // 16, b.shape[1] // 8, b.shape[0] // (8 * b.layout.run)
    return [
        (_part(i * depth + k, 4), _part(j * depth + k, 2), _part(i * columns + j, 4))
        for k, i, j in itertools.product(range(depth), range(rows), range(columns))
    ]


def _part(number: int, length: int) -> slice:
    return slice(number * length, (number + 1) * length)


def _words(f: Fragment) -> list[Any]:
    return [word if f.dtype is f64 else reinterpret(word, u32) for word in f.registers]


def _on_matrix_unit(a: Fragment, b: Fragment, sums: list[Any]) -> None:
    left, right = _words(a), _words(b)
    for of_a, of_b, of_sums in _tiles(a, b):
        op = issue(instructions.MMA, (), *left[of_a], *right[of_b], *sums[of_sums], a=a.dtype, b=b.dtype)
        sums[of_sums] = [result(op, sums[0].dtype) for _ in range(4)]


@func
def _portable(a: Fragment, b: Fragment, sums: list[Any]) -> None:
    """A lane's rows of a lie in its own four lanes, and each of its two columns of b in another four."""
    left, right, total = _words(a), _words(b), sums[0].dtype
    own, columns = UNIT_POS_PLANE & ~3, (UNIT_POS_PLANE & 3) * 8
    for t in range(4):
        rows = [_numbers(plane.shuffle(word, own + t), a.dtype, total) for word in left]
        sides = [[_numbers(plane.shuffle(w, columns + t + c), b.dtype, total) for w in right] for c in (0, 4)]
        for of_a, of_b, of_sums in _tiles(a, b):
            for e, half in itertools.product(range(4), range(2)):
                pairs = zip(rows[of_a][2 * half + e // 2], sides[e % 2][of_b][half], strict=True)
                sums[of_sums.start + e] += sum(x * y for x, y in pairs)


def _numbers(word: Any, dtype: DType, total: DType) -> list[Any]:
    numbers = cast(reinterpret(word, dtype), total)
    return list(numbers) if dtype.size < 4 else [numbers]
