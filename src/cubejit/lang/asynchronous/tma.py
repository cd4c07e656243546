"""`cj.tma`: the copy engine's stores. Its loads are methods of `cj.Barrier`."""

import math
from typing import Any

from cubejit.errors import CompileError
from cubejit.frontend import conditions, is_const
from cubejit.frontend.functions import callable_in_kernel
from cubejit.frontend.primitives import cast, truth
from cubejit.ir import instructions
from cubejit.ir.dtypes import bf16, f16, f32, i32, u16, u32
from cubejit.lang.asynchronous.maps import TensorMap, require_map
from cubejit.lang.clusters import cluster_size
from cubejit.lang.special import Place, demand, issue, known, tensor_in
from cubejit.lang.subscripts import as_position, as_subscript, both, is_exactly
from cubejit.lang.swizzle import Swizzle
from cubejit.lang.views import View
from cubejit.targets import tensor_maps

__all__ = ["commit", "fence", "prefetch", "store", "wait"]


def store(src: Any, map: Any, coords: Any, *, add: bool = False) -> None:
    """Starts a copy of a box to `coords`, leaving out what lies past the array's end. `add` adds atomically.

    Each unit that wrote `src` first calls `fence`, and a barrier follows that.
    """
    map, coords = _through_views(map, coords)
    place, position, ok = _ends(map, src, coords)
    if map.boxes.corners:
        raise CompileError("An im2col map can only be loaded.")
    if add and map.dtype not in (f16, bf16, f32, i32, u32):
        raise CompileError(f"The copy engine adds f16, bf16, f32, i32 and u32, not {map.dtype}.")
    for k in position:
        ok = both(ok, demand(k >= 0, f"A box cannot be stored at a negative coordinate, such as {k}."))
    options = {"map": map._encoded(), "add": add}
    _issue_if(ok, instructions.TMA_STORE, [place], position, options)


def commit() -> None:
    """Makes a group of the unit's stores since the last."""
    issue(instructions.TMA_COMMIT)


def wait(pending: int = 0, *, read: bool = False) -> None:
    """Waits until all but this many of the unit's latest groups are done; with `read`, have been read."""
    issue(instructions.TMA_WAIT, pending=known(pending, "The number of pending groups"), read=read)


def fence() -> None:
    """Makes what the unit wrote to shared memory visible to the copy engine and to wgmma."""
    issue(instructions.PROXY_FENCE)


def prefetch(map: TensorMap) -> None:
    """Fetches the map itself ahead of its first copy."""
    require_map(map)
    issue(instructions.TMA_PREFETCH_MAP, map=map._encoded())


def load(
    map: Any, dst: Any, barrier: Place, coords: Any, offsets: Any, multicast: Any, streamed: bool
) -> None:
    map, coords = _through_views(map, coords)
    place, operands, ok = _ends(map, dst, coords)
    if (offsets is None) != (map.boxes.corners is None):
        raise CompileError("tma_load takes a tiled map, and tma_load_im2col an im2col map.")
    if map.boxes.corners:
        most = tensor_maps.greatest_offset(map.ndim)
        taps = as_position(offsets, map.ndim - 2)
        for tap in taps:
            ok = both(ok, demand((tap >= 0) & (tap <= most), f"A filter offset is 0 to {most}, not {tap}."))
        for origin, size, low, up in zip(operands[1:], map.shape[1:], *map.boxes.corners, strict=False):
            text = f"A window origin lies from {low} to {size + up - 1}, and this one is at {origin}."
            ok = both(ok, demand((origin >= low) & (origin < size + up), text))
        operands += [cast(tap, u16) for tap in taps]
    reaches_others = multicast is not None and cluster_size() > 1
    if multicast is not None:
        text = f"{multicast} is not a mask of ranks in a cluster of {cluster_size()}."
        ok = both(ok, demand((multicast > 0) & (multicast < 1 << cluster_size()), text))
    if reaches_others:
        operands.append(cast(multicast, u16))
    options = {"map": map._encoded(), "multicast": reaches_others, "streamed": streamed}
    _issue_if(ok, instructions.TMA_LOAD, [place, barrier], operands, options)


def _issue_if(ok: Any, instruction: Any, places: list[Place], operands: list[Any], options: Any) -> None:
    def send() -> None:
        issue(instruction, places, *operands, **options)

    conditions.if_(truth(ok), send, None)


def _through_views(map: Any, coords: Any) -> tuple[TensorMap, Any]:
    """The map under any views, and where their layouts put the box's first element."""
    while isinstance(map, View):
        key = as_subscript(as_position(coords, map.ndim))
        map, coords = map.tensor, callable_in_kernel(map.layout.source)(key)
    require_map(map)
    return map, coords


def _ends(map: TensorMap, tile: Any, coords: Any) -> tuple[Place, list[Any], Any]:
    """The box's place in shared memory, its coordinates, and whether they keep the hardware's rules."""
    tile = tensor_in("shared", tile, "A box")
    swizzle = Swizzle.of_bytes(map.boxes.swizzle) if map.boxes.swizzle else None
    same_kind = (tile.dtype.host_name, tile.swizzle) == (map.dtype.host_name, swizzle)
    if not same_kind or tile.buffer.align < tensor_maps.SHARED_ALIGN:
        raise CompileError(
            f"A box needs the map's type ({map.dtype}) and swizzle ({map.boxes.swizzle}), and an "
            f"alignment of {tensor_maps.SHARED_ALIGN} bytes. cj.shared_for(map) makes such an array."
        )
    inner = tile.shape[1:]
    dense = (
        [math.prod(inner[axis:]) * tile.vector_size for axis in range(tile.ndim)] if is_const(inner) else []
    )
    if not (dense and all(is_exactly(step, size) for step, size in zip(tile.steps, dense, strict=True))):
        raise CompileError("A box needs a contiguous part of a shared array.")
    start, position = tile.offset * tile.dtype.size, as_position(coords, map.ndim)
    fits = demand(
        (tile.nbytes >= map.box_bytes) & (start % tensor_maps.SHARED_ALIGN == 0),
        f"A box of {map.box_bytes} bytes must fit and start at a multiple of {tensor_maps.SHARED_ALIGN}, and "
        f"this place has {tile.nbytes} bytes from byte {start} on.",
    )
    aligned = demand(
        position[-1] * tile.dtype.size % tensor_maps.ALIGN == 0,
        f"A box must start at a multiple of {tensor_maps.ALIGN} bytes along the last axis, not at element "
        f"{position[-1]}.",
    )
    ok, (least, greatest) = both(both(fits, aligned), tile.valid), i32.limits
    for k in position:
        ok = both(ok, demand((k >= least) & (k <= greatest), f"A box's coordinates fit an i32, unlike {k}."))
    return (tile.buffer, tile.offset), list(position), ok
