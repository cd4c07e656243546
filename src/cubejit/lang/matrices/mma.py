"""`cj.mma`: products of small matrices, by all the lanes of a plane together."""

import itertools
from typing import Any

from cubejit.errors import CompileError
from cubejit.frontend import current, func
from cubejit.frontend.conditions import if_
from cubejit.frontend.primitives import cast, describe
from cubejit.ir import DType, instructions
from cubejit.ir.dtypes import bf16, e4m3, e5m2, f16, f32, f64, i8, i32, tf32, u8
from cubejit.lang import plane
from cubejit.lang.conversions import type_named
from cubejit.lang.matrices import strips
from cubejit.lang.matrices.blocks import in_every_lane
from cubejit.lang.matrices.fragments import Fragment
from cubejit.lang.matrices.registers import operand_words
from cubejit.lang.memory import one_of
from cubejit.lang.positions import UNIT_POS_PLANE, cubes
from cubejit.lang.special import has, issue, known, result
from cubejit.targets.lanes import LaneLayout, Role, StripLayout, in_strips

__all__ = ["execute", "fragment"]

# The types that can be multiplied with each other, and what their products are summed in.
_FAMILIES = {(f16,): f32, (bf16,): f32, (tf32,): f32, (e4m3, e5m2): f32, (i8, u8): i32, (f64,): f64}


def fragment(role: Role, shape: tuple[int, int, int], dtype: Any) -> Fragment:
    """The operand "a" (m x k), "b" (k x n) or "acc" (m x n) of a product of shape (m, n, k).

    m is a multiple of 16, n of 8, and k of 32 bytes or 8 elements, whichever is more.
    """
    m, n, k = sizes(shape, "m, n, k")
    shapes = {"a": (m, k), "b": (k, n), "acc": (m, n)}
    return new_fragment(role, shapes[one_of("role", role, tuple(shapes))], dtype, 1)


def execute(a: Fragment, b: Fragment, acc: Fragment) -> None:
    """acc += a @ b. Every lane of the plane must reach it."""
    if not (is_left_operand(a, 1) and _is(b, "b", 1) and _is(acc, "acc", 1)):
        given = ", ".join(repr(x) if isinstance(x, Fragment) else describe(x) for x in (a, b, acc))
        raise CompileError(f'cj.mma.execute takes the fragments "a", "b" and "acc" of cj.mma, not {given}.')
    if (a.shape[0], a.shape[1], b.shape[1]) != (acc.shape[0], b.shape[0], acc.shape[1]):
        raise CompileError(f"{a.shape} times {b.shape} cannot be added to {acc.shape}.")
    total = sum_type(a.dtype, b.dtype)
    if acc.dtype is not total and not (total is f32 and acc.dtype in (f16, bf16)):
        raise CompileError(f"Products of {a.dtype} are summed in {total}, not in {acc.dtype}.")
    native = (16, 8, 8 * b.layout.run) in current().target.mma_shapes and has(f"mma.{a.dtype}")

    def add() -> None:
        sums = acc.elements() if acc.dtype is total else [cast(x, total) for x in acc.elements()]
        if isinstance(acc.layout, StripLayout):
            strips.multiply(a, b, acc, sums)
        else:
            (_on_matrix_unit if native else _portable)(a, b, sums)
        acc.set_elements(sums)

    checked = current().checked or has("always_checked")
    if_(not checked or in_every_lane(True, "Every lane of a plane must reach cj.mma.execute."), add, None)


def sum_type(a: DType, b: DType) -> DType:
    for family, total in _FAMILIES.items():
        if a in family and b in family:
            return total
    raise CompileError(
        f"The matrix units cannot multiply {a} by {b}. They take f16, bf16, tf32 or f64 on both sides, two "
        "8-bit integers or two 8-bit floats. f32 is never rounded to tf32 unasked."
    )


def sizes(shape: Any, names: str) -> list[int]:
    if not isinstance(shape, tuple | list) or len(shape) != len(names.split()):
        raise CompileError(f"The shape of this fragment is ({names}), not {describe(shape)}.")
    return [known(size, "The size of a fragment", least=1) for size in shape]


def new_fragment(role: Role, shape: tuple[int, int], dtype: Any, planes: int) -> Fragment:
    dtype = current().concrete(type_named(dtype))
    if role != "acc":
        sum_type(dtype, dtype)
    if (units := cubes("A fragment").units) < (group := planes * current().target.plane_dim):
        raise CompileError(f"{group} units share a fragment, and this cube has only {units}.")
    layout = LaneLayout(role, shape, 2 if role == "acc" else max(1, 4 // dtype.size), planes)
    tile = layout.turned(*layout.tile)
    if shape[0] % tile[0] or shape[1] % tile[1]:
        raise CompileError(f"A fragment {role!r} of {dtype} is made of tiles of {tile}, and {shape} is not.")
    if (target := current().target).matrix_units:
        layout = in_strips(layout, dtype.size, target.plane_dim, target.matrix_units)
    return Fragment(layout, dtype)


def is_left_operand(a: Any, planes: int) -> bool:
    return _is(a, "a", planes) or (_is(a, "acc", planes) and a.dtype.size == 2 and a.shape[1] % 16 == 0)


def _is(f: Any, role: Role, planes: int) -> bool:
    return isinstance(f, Fragment) and (f.layout.role, f.layout.planes) == (role, planes)


def _tiles(a: Fragment, b: Fragment) -> list[tuple[slice, slice, slice]]:
    """For each instruction, its words of a and b and its elements of the sums."""
    rows, columns, depth = a.shape[0] // 16, b.shape[1] // 8, b.shape[0] // (8 * b.layout.run)
    return [
        (_part(i * depth + k, 4), _part(j * depth + k, 2), _part(i * columns + j, 4))
        for k, i, j in itertools.product(range(depth), range(rows), range(columns))
    ]


def _part(number: int, length: int) -> slice:
    return slice(number * length, (number + 1) * length)


def _on_matrix_unit(a: Fragment, b: Fragment, sums: list[Any]) -> None:
    left, right = operand_words(a), operand_words(b)
    for of_a, of_b, of_sums in _tiles(a, b):
        op = issue(instructions.MMA, (), *left[of_a], *right[of_b], *sums[of_sums], a=a.dtype, b=b.dtype)
        sums[of_sums] = [result(op, sums[0].dtype) for _ in range(4)]


@func
def _portable(a: Fragment, b: Fragment, sums: list[Any]) -> None:
    """A lane's rows of a lie in its own four lanes, and each of its two columns of b in another four."""
    left, right, total = a.words(), b.words(), sums[0].dtype
    own, columns = UNIT_POS_PLANE & ~3, (UNIT_POS_PLANE & 3) * 8
    for t in range(4):
        rows = _from_lane(own + t, a, left, total)
        sides = [_from_lane(columns + t + 4 * side, b, right, total) for side in range(2)]
        for of_a, of_b, of_sums in _tiles(a, b):
            for e, half in itertools.product(range(4), range(2)):
                for x, y in zip(rows[of_a][2 * half + e // 2], sides[e % 2][of_b][half], strict=True):
                    sums[of_sums.start + e] += x * y


def _from_lane(lane: Any, f: Fragment, words: list[Any], total: DType) -> list[list[Any]]:
    """The numbers in each of another lane's words."""
    theirs = [plane.shuffle(word, lane) for word in words]
    return [[cast(f.unpack(word, k), total) for k in range(f.packing)] for word in theirs]
