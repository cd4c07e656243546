"""Reads the grid of a launch."""

import ctypes
import dataclasses
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from cubejit.device import scope
from cubejit.device.tape import Int, Ref, peek
from cubejit.errors import CompileError, LaunchError
from cubejit.ir import Cubes, Over, dtypes
from cubejit.runtime.operands import Operand, product, read_operand
from cubejit.targets import Target


class Grid(NamedTuple):
    form: Cubes | Over
    counts: Sequence[Int]  # cubes, x first, or the extent of each axis
    counted_by: Operand | None = None  # an array that holds the counts instead, on a GPU or in a graph
    is_from_memory: bool = False  # whether the counts were read from a host array

    def is_empty(self) -> bool:
        return not product(self.counts)

    def in_clusters(self, cluster: tuple[int, int, int]) -> "Grid":
        if cluster == (1, 1, 1):
            return self
        if not isinstance(self.form, Cubes) or self.counted_by:
            raise LaunchError("a kernel with clusters is launched as kernel[cube_count, cube_dim], with ints")
        if any(count % size for count, size in zip(self.counts, cluster, strict=True)):
            raise LaunchError(
                f"cube_count is {tuple(self.counts)}, which clusters of {cluster} do not divide"
            )
        return self._replace(form=dataclasses.replace(self.form, cluster=cluster))

    def check_limits(self, target: Target) -> None:
        if isinstance(self.form, Cubes):
            if self.form.cluster != (1, 1, 1) and not target.has("cluster"):
                raise CompileError(f'{target.name} lacks the feature "cluster", which cluster= needs.')
            dim, most = self.form.dim, target.max_cube_dim
            if self.form.units > target.max_cube_units or any(map(operator.gt, dim, most)):
                raise LaunchError(
                    f"cube_dim is {dim}, but a cube on {target.name} has at most {target.max_cube_units} "
                    f"units, and at most {most} along x, y and z"
                )


def read_over(shape: Ref) -> Grid:
    extents = _sizes("the shape of .over()", shape)
    return Grid(Over(len(extents), _is_small(extents)), extents)


def read_cubes(index: Ref) -> Grid:
    parts = index.items() if index.pin_type() is tuple else []
    if len(parts) != 2:
        raise LaunchError("a launch is written kernel[cube_count, cube_dim](...)")
    x, y, z, *_ = [*map(int, _axes("cube_dim", parts[1])), 1, 1]
    if not x * y * z:
        raise LaunchError(f"cube_dim is {(x, y, z)}, but a cube has at least one unit")
    counts = parts[0]
    if array := read_operand("cube_count", counts):
        if array.dtype is not dtypes.i32 or len(array.shape) > 1 or not 0 < int(array.size) <= 3:
            raise array.refusal(f"must hold one to three i32, not {tuple(array.shape)} of {array.dtype}")
        if array.is_on_gpu or scope.recording.get():
            return Grid(Cubes((x, y, z), small=False, axes=int(array.size)), (1, 1, 1), array)
        (step,) = array.odd_strides or [stride * dtypes.i32.size for stride in array.strides] or [0]
        counts = index.tape.call(_host_counts, array.address, array.size, step)
    sizes = _axes("cube_count", counts)
    form = Cubes((x, y, z), _is_small([*sizes, x * y * z]), len(sizes))
    return Grid(form, [*sizes, 1, 1][:3], is_from_memory=array is not None)


def _host_counts(address: int, size: int, step: int) -> tuple[int, ...]:
    return tuple(ctypes.c_int32.from_address(address + axis * step).value for axis in range(size))


def _axes(what: str, ref: Ref) -> list[Int]:
    sizes = _sizes(what, ref)
    if not 1 <= len(sizes) <= 3:
        raise LaunchError(f"{what} has {len(sizes)} axes, but takes one to three")
    return sizes


def _sizes(what: str, ref: Ref) -> list[Int]:
    kind = ref.pin_type()
    listed = ref.tape.call(tuple, ref) if kind is list else ref
    items = listed.items() if isinstance(listed.value, tuple) else [ref]
    try:
        sizes: list[Int] = [item.integer() for item in items]
    except TypeError:
        raise LaunchError(f"{what} must be an int or a tuple of ints, not {ref.value!r:.80}") from None
    except OverflowError:
        raise LaunchError(f"{what} does not fit 64 bits") from None
    if any(size < 0 for size in sizes):
        raise LaunchError(f"{what} is {ref.value!r}, but cannot be negative")
    return sizes


def _is_small(sizes: Sequence[Int]) -> bool:
    if (units := math.prod(map(peek, sizes))) >= 2**63:  # a replay gives up when a product overflows
        raise LaunchError(f"the launch has {units} units, but the most is 2**63 - 1")
    return bool(product(sizes) < 2**31)
