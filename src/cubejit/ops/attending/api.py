"""`attention`: PyTorch's many forms of it, brought to the one form of `Problem`."""

import math
from numbers import Real
from typing import Any

import numpy as np

import cubejit as cj
from cubejit.ops.arrays import apart, assign, checked_array, checked_flag, reshaped, result
from cubejit.ops.attending import choice
from cubejit.ops.attending.problem import LARGEST_HEAD, Problem
from cubejit.ops.axes import by_stride, merged
from cubejit.ops.errors import ArgumentTypeError, ShapeError

_TYPES = (cj.f16, cj.bf16, cj.f32, cj.f64)
_LONGEST = 1 << 30  # sequence; positions are counted in 32 bits
_FEW_QUERIES = 32  # that are worth a copy, so that a group of heads reads its keys once


@cj.host_function(writes="out")
def attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    out: Any = None,
) -> Any:
    """`softmax(scale * q @ k.mT + mask) @ v` on `(..., heads, length, size)`, as PyTorch has it.

    `scale` is `size ** -0.5` unless given. A boolean `mask` says which keys take part, and with `causal`,
    query i sees keys 0 to i. A query that sees none gives zeros. `k` and `v` may have fewer heads than `q`:
    neighbouring heads of `q` then share one.
    """
    shape, causal = _result_shape(q, k, v), checked_flag("attention", "causal", causal)
    mask = _broadcast_mask(mask, (*shape[:-1], k.shape[-2]))
    if not (scale is None or isinstance(scale, Real)):
        raise ArgumentTypeError(f"attention: scale is a {type(scale).__name__}, not a number")
    out = result("attention", out, shape, q.dtype, _order_like(q, len(shape)))
    if out.dtype not in _TYPES:
        raise ArgumentTypeError(f"attention: out holds {out.dtype}, and not one of {_TYPES}")
    if not out.size:
        return out
    if not k.shape[-2]:
        assign(out, out.device.zeros((), out.dtype).broadcast_to(shape))
        return out
    if not q.shape[-1]:  # the sum of no products is that of one zero
        q, k = (x.device.zeros((), x.dtype).broadcast_to((*x.shape[:-1], 1)) for x in (q, k))
    if causal:  # no query sees a later key
        k, v = (x[..., : shape[-2], :] for x in (k, v))
        mask = None if mask is None else mask[..., : shape[-2]]
    with apart(out, (q, k, v, mask)) as target:
        scale = 1 / math.sqrt(q.shape[-1]) if scale is None else float(scale)
        _run(*_in_groups(q, k, v, target, mask), scale=scale, causal=causal)
    return out


def _result_shape(q: Any, k: Any, v: Any) -> tuple[int, ...]:
    for name, x in zip("qkv", (q, k, v), strict=True):
        checked_array("attention", name, x)
    if q.dtype not in _TYPES or not q.dtype is k.dtype is v.dtype:
        raise ArgumentTypeError(
            f"attention: q, k and v hold {q.dtype}, {k.dtype} and {v.dtype}, but must have the same type, "
            f"one of {_TYPES}"
        )

    def refusal(reason: str) -> ShapeError:
        return ShapeError(
            f"attention: q, k and v have the shapes {q.shape}, {k.shape} and {v.shape}; {reason}"
        )

    if min(q.ndim, k.ndim, v.ndim) < 2:
        raise refusal("each needs at least the axes (length, size)")
    if q.shape[-1] != k.shape[-1]:
        raise refusal("q and k must have the same last axis")
    if k.shape[-2] != v.shape[-2]:
        raise refusal("k and v must have the same length")
    if max(q.shape[-1], v.shape[-1]) > LARGEST_HEAD:
        raise refusal(f"a head's size can be at most {LARGEST_HEAD}")
    if max(q.shape[-2], k.shape[-2]) > _LONGEST:
        raise refusal(f"a length can be at most {_LONGEST}")
    heads = _heads(q)
    batches = [
        (*x.shape[:-3], heads) if 1 < _heads(x) < heads and heads % _heads(x) == 0 else x.shape[:-2]
        for x in (q, k, v)
    ]
    try:
        return *np.broadcast_shapes(*batches), q.shape[-2], v.shape[-1]
    except ValueError:
        raise refusal(
            "the heads of k and v must divide those of q, and the axes before them broadcast"
        ) from None


def _heads(x: cj.Array) -> int:
    return x.shape[-3] if x.ndim > 2 else 1


def _broadcast_mask(mask: Any, shape: tuple[int, ...]) -> cj.Array | None:
    if mask is None:
        return None
    given = checked_array("attention", "mask", mask)
    if given.dtype not in (cj.bool_, *_TYPES):
        raise ArgumentTypeError(f"attention: mask holds {given.dtype}, and not bools or one of {_TYPES}")
    try:
        return (given.view(cj.u8) if given.dtype is cj.bool_ else given).broadcast_to(shape)
    except ValueError:
        raise ShapeError(
            f"attention: mask has the shape {given.shape}, which does not broadcast to {shape}"
        ) from None


def _order_like(q: cj.Array, ndim: int) -> tuple[int, ...]:
    """The result keeps each position's heads together if `q` does."""
    heads_inside = q.ndim == ndim > 2 and min(q.shape[-3:-1]) > 1 and by_stride(q, (-3, -2))[0] == -2
    return (*range(ndim - 3), ndim - 2, ndim - 3, ndim - 1) if heads_inside else ()


def _in_groups(q: cj.Array, k: cj.Array, v: cj.Array, out: cj.Array, mask: cj.Array | None) -> list[cj.Array]:
    """The arrays that there are, broadcast to (*batch, groups, heads in a group, rows, columns)."""
    batch, heads, groups = out.shape[:-3], _heads(out), math.lcm(_heads(k), _heads(v))

    def split(x: cj.Array) -> cj.Array:
        own, matrix = _heads(x), x.shape[-2:]
        if own == heads:
            return x.broadcast_to((*batch, heads, *matrix)).reshape(*batch, groups, -1, *matrix)
        repeated = x[..., None, :, :].broadcast_to((*x.shape[:-3], own, groups // own, *matrix))
        x = reshaped(repeated, (*x.shape[:-3], groups, 1, *matrix))
        return x.broadcast_to((*batch, groups, heads // groups, *matrix))

    return [split(x) for x in (q, k, v, out, mask) if x is not None]


def _run(*arrays: cj.Array, scale: float, causal: bool) -> None:
    """Heads that share their keys become more queries of one head, where that needs no large copy."""
    q, k, v, out, *masks = (x if x.ndim > 2 else x[None] for x in merged(arrays, 0, -2))
    rows = q.shape[-3] * q.shape[-2]
    is_shared = not causal and q.shape[-3] > 1 and k.steps[-3] == v.steps[-3] == 0
    stacks = [x.shape[-2] == 1 or x.steps[-3] == x.shape[-2] * x.steps[-2] for x in (out, q, *masks)]
    is_few = q.shape[-2] <= _FEW_QUERIES and (all(stacks[2:]) or rows <= k.shape[-1])
    if not (is_shared and (all(stacks) or is_few) and rows <= _LONGEST):
        choice.run(Problem(q, k, v, masks[0] if masks else None, out, scale, causal))
        return
    target = out if stacks[0] else out.device.empty(out.shape, out.dtype)
    q, stacked, *masks = (reshaped(x, (*x.shape[:-3], rows, x.shape[-1])) for x in (q, target, *masks))
    _run(q, k[..., 0, :, :], v[..., 0, :, :], stacked, *masks, scale=scale, causal=causal)
    if target is not out:
        assign(out, target)
