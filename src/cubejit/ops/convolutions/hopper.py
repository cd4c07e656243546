"""Convolutions on Hopper: the copy engine unfolds the images for wgmma."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import cubejit as cj
from cubejit.ops.convolutions.hopper_operands import Filters, Images, Taps
from cubejit.ops.convolutions.problem import Convolution, by_group
from cubejit.ops.parts import packing, splitting
from cubejit.ops.parts.epilogues import Epilogue
from cubejit.ops.parts.loaders import ROW_BYTES
from cubejit.ops.parts.plans import Plan, Work
from cubejit.ops.parts.warpgroups import MatrixOperand
from cubejit.ops.parts.writers import route_for

_SIZE = 2  # of f16 and bf16
_BLOCKS = (128, 64, 32)  # the bytes of channels that a box can have
_CORNER_BITS = {1: 16, 2: 8, 3: 5}  # that the copy engine has for a corner or a tap, by spatial axes
_LONGEST_STRIDE = 8
_ENOUGH_SPLITS = 32


def can_run(problem: Convolution) -> bool:
    window, limit = problem.window, 1 << _CORNER_BITS[len(problem.taps)] - 1
    corners = [*(-padding for padding in window.padding), *_upper(problem)]
    reaches = [(taps - 1) * dilation for taps, dilation in zip(problem.taps, window.dilation, strict=True)]
    in_range = all(-limit <= corner < limit for corner in corners) and max(reaches) < 2 * limit
    # A block of channels must not reach into the next group, where an infinity would spoil the sums.
    apart = problem.groups == 1 or not (problem.w.shape[-1] * _SIZE % _BLOCKS[-1] or _filters(problem) % 8)
    is_able = problem.target.has("wgmma") and problem.x.dtype in (cj.f16, cj.bf16)
    return is_able and in_range and apart and max(window.stride) <= _LONGEST_STRIDE and problem.rows < 2**30


def suits(problem: Convolution) -> bool:
    """Unless it needs more scratch memory than the arrays have."""
    return _work(problem).most_splits >= problem.of_weights


def candidates(problem: Convolution) -> list[Any]:
    return Hopper.likeliest(_work(problem))


@dataclass(frozen=True)
class Hopper(Plan):
    def run(self, problem: Convolution) -> None:
        (self._of_weights if problem.of_weights else self._forward)(problem, _work(problem))

    def _forward(self, problem: Convolution, work: Work) -> None:
        w, backwards = _forwards(problem.w)
        w, k_major = packing.oriented(w, self.tiling.n)
        with packing.Copies() as copies:
            images = _images(problem, copies)
            filters = Filters(copies.packed(w), cj.i32(work.n), _taps(problem), backwards, k_major)
        if self.parts(work) == 1:
            out, row_axes = _as_written(problem)
            epilogue = _ByGroup(problem.epilogue, cj.i32(work.n), problem.groups > 1)
            self.launch(work, images, filters, out, epilogue, row_axes)
        else:
            parts = splitting.new_parts(problem.y, self.parts(work), cj.f32)
            matrices = parts.reshape(len(parts), work.m, problem.groups, work.n).transpose(0, 2, 1, 3)
            self.launch_parts(work, images, filters, matrices if problem.groups > 1 else matrices[:, 0])
            splitting.add_up(parts, problem.y, problem.epilogue)

    def _of_weights(self, problem: Convolution, work: Work) -> None:
        shares, w, copies = _shares(problem), problem.w, packing.Copies()
        if len(shares) == self.parts(work) == 1 and _flattens(w) and w[0].size == work.n:
            gradients, images = _operands_of_weights(problem, copies)
            out = w.reshape(*gradients.array.shape[:-2], work.m, work.n)
            self.launch(work, gradients, images, out, Epilogue())
            return
        each = self.parts(work)
        parts = w.device.empty((len(shares) * each, problem.groups, work.m, work.n), cj.f32)
        for number, share in enumerate(shares):
            own = parts[number * each : (number + 1) * each]
            operands = _operands_of_weights(share, copies)
            self.launch_parts(work, *operands, own if problem.groups > 1 else own[:, 0])
        by_tap = parts.reshape(len(parts), *problem.w.shape[:-1], -1)
        splitting.add_up(by_tap[..., : problem.w.shape[-1]], problem.w, Epilogue())


@cj.struct(frozen=True)
class _ByGroup:
    """The epilogue of a result whose first axis, if it is `grouped`, is the group."""

    epilogue: Epilogue
    group_filters: Any
    grouped: cj.Const[bool]

    def __call__(self, value: Any, position: tuple[Any, ...]) -> Any:
        return self.epilogue(
            value, (position[-1] + position[0] * self.group_filters,) if self.grouped else position
        )


def _work(problem: Convolution) -> Work:
    x, w, y = problem.x, problem.w, problem.y
    blocks, filters = math.prod(problem.taps) * _blocks(problem), _filters(problem)
    nbytes = x.nbytes + w.nbytes + y.nbytes
    common = problem.target, x.dtype, problem.groups
    if problem.of_weights:
        shares = _shares(problem)
        steps, splits = cj.div_ceil(shares[0].rows * _SIZE, ROW_BYTES), _most_splits(problem, shares)
        return Work(*common, filters, _columns(problem), steps, splits, nbytes, "tma", cj.f32.size, n_unit=64)
    # A filter that runs across k needs tiles of whole boxes, or else a copy that turns it.
    w, n_unit = _forwards(w)[0], 16
    if not packing.oriented(w)[1] and filters % 64 == 0 and (filters <= 256 or filters % 128 == 0):
        n_unit = 64
    room = problem.room - packing.scratch_bytes(x)
    room -= max(packing.scratch_bytes(packing.oriented(w, width)[0]) for width in (n_unit, 64))
    return Work(
        *common,
        problem.rows,
        filters,
        steps=blocks,
        most_splits=room // splitting.part_bytes(y.shape, cj.f32),
        nbytes=nbytes,
        route=route_for(*_as_written(problem)),
        out_size=y.dtype.size,
        has_function=problem.epilogue.function is not None,
        n_unit=n_unit,
        depth_bytes=_block_bytes(problem),
    )


def _shares(problem: Convolution) -> list[Convolution]:
    """A filter's gradient is summed in two halves of the batch if whole copies leave no room to split k."""
    half = cj.div_ceil(len(problem.x), 2)
    whole = _most_splits(problem, [problem])
    if half == len(problem.x) or whole >= _ENOUGH_SPLITS:
        return [problem]
    halves = [replace(problem, x=problem.x[s], y=problem.y[s]) for s in (slice(half), slice(half, None))]
    return halves if _most_splits(problem, halves) > whole else [problem]


def _most_splits(problem: Convolution, shares: list[Convolution]) -> int:
    copied = max(
        packing.scratch_bytes(s.x) + packing.copied_bytes(s.y) * (not _is_matrix(s.y)) for s in shares
    )
    return (problem.room - copied) // (len(shares) * len(problem.w) * _columns(problem) * cj.f32.size)


def _operands_of_weights(problem: Convolution, copies: packing.Copies) -> tuple[MatrixOperand, Images]:
    with copies:
        images = _images(problem, copies)
        y = problem.y if _is_matrix(problem.y) else copies.copied(problem.y)[..., : len(problem.w)]
    return MatrixOperand(_by_group(y.reshape(problem.rows, -1), problem.groups), False, False), images


def _columns(problem: Convolution) -> int:
    """Of the unfolded images, with the padding of each tap's channels."""
    return math.prod(problem.taps) * _blocks(problem) * _block_bytes(problem) // _SIZE


def _filters(problem: Convolution) -> int:
    return len(problem.w) // problem.groups


def _block_bytes(problem: Convolution) -> int:
    """Narrow blocks waste less on padding, but each has a cost of its own."""
    nbytes = problem.w.shape[-1] * _SIZE
    usable = [block for block in _BLOCKS if problem.groups == 1 or nbytes % block == 0]
    return min(usable, key=lambda block: cj.div_ceil(nbytes, block) * (block + 32))


def _blocks(problem: Convolution) -> int:
    return cj.div_ceil(problem.w.shape[-1] * _SIZE, _block_bytes(problem))


def _taps(problem: Convolution) -> Taps:
    """Taps a stride apart read the same pixels, so where the order is free they follow each other."""
    axes = zip(problem.window.stride, problem.taps, strict=True)
    strides = tuple(s if math.gcd(s, n) == 1 and not problem.of_weights else 1 for s, n in axes)
    return Taps(problem.taps, cj.FastDivmod(_blocks(problem)), strides)


def _upper(problem: Convolution) -> tuple[int, ...]:
    sizes = zip(
        problem.x.shape[1:-1],
        problem.y.shape[1:-1],
        problem.window.stride,
        problem.window.padding,
        strict=True,
    )
    return tuple((pixels - 1) * stride - padding - (size - 1) for size, pixels, stride, padding in sizes)


def _images(problem: Convolution, copies: packing.Copies) -> Images:
    x = copies.packed(problem.x)
    pixels, channels = tuple(map(cj.FastDivmod, problem.y.shape[1:-1])), cj.i32(problem.w.shape[-1])
    geometry = problem.window, _upper(problem), _block_bytes(problem)
    return Images(x, pixels, channels, _taps(problem), *geometry, not problem.of_weights)


def _flattens(x: cj.Array) -> bool:
    axes = [(size, step) for size, step in zip(x.shape, x.steps, strict=True) if size > 1]
    return all(outer == size * step for (_, outer), (size, step) in itertools.pairwise(axes))


def _is_matrix(y: cj.Array) -> bool:
    return packing.is_mappable(y) and _flattens(y[..., 0])


def _by_group(y: cj.Array, groups: int) -> cj.Array:
    return y if groups == 1 else by_group(y, groups)


def _as_written(problem: Convolution) -> tuple[cj.Array, int]:
    """The result as ([groups], *rows, filters) with as few axes of rows as can be, and their number."""
    out = _by_group(problem.y, problem.groups)
    batch = out.shape[: problem.groups > 1]
    if _flattens(problem.y[..., 0]):
        return out.reshape(*batch, problem.rows, out.shape[-1]), 1
    if _flattens(problem.y[0, ..., 0]):
        return out.reshape(*batch, len(problem.y), -1, out.shape[-1]), 2
    return out, problem.y.ndim - 1


def _forwards(w: cj.Array) -> tuple[cj.Array, tuple[bool, ...]]:
    """As (*taps, filters, channels) with no negative stride among the taps, and which of them were turned."""
    w = w.transpose(*range(1, w.ndim - 1), 0, w.ndim - 1)
    backwards = tuple(step < 0 for step in w.steps[:-2])
    return w[tuple(slice(None, None, -1 if back else 1) for back in backwards)], backwards
