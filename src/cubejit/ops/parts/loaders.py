"""Bringing the operands of wgmma into shared memory with the copy engine."""

from collections.abc import Callable
from typing import Any

import cubejit as cj

ROW_BYTES = 128  # of a box: the widest swizzle


@cj.struct(init=False)
class Stages:
    """Shared memory for tiles of `width` rows or columns of a matrix, each `depth_bytes` long along k.

    If it is `k_major`, a tile is one box whose rows run along k. Otherwise it is several boxes side by side,
    whose rows of `row_bytes` run across. If the cubes of a cluster need the same tile, it is `shared`: each
    loads a part for all.
    """

    boxes: cj.Tensor
    width: cj.Const[int]
    depth: cj.Const[int]
    k_major: cj.Const[bool]
    sharers: cj.Const[int]

    def __init__(
        self,
        dtype: cj.DType,
        width: int,
        stages: int,
        k_major: bool = True,
        shared: bool = False,
        depth_bytes: int = ROW_BYTES,
        row_bytes: int = ROW_BYTES,
    ) -> None:
        self.width, self.depth, self.k_major = width, depth_bytes // dtype.size, k_major
        self.sharers = cj.cluster_size() if shared else 1
        row = self.depth if k_major else row_bytes // dtype.size
        shape = (width, row) if k_major else (width // row, self.depth, row)
        self.boxes = cj.shared((stages, *shape), dtype, swizzle=row * dtype.size)

    @property
    def nbytes(self) -> int:
        """Of one stage."""
        return self.width * self.depth * self.boxes.dtype.size

    @property
    def box(self) -> tuple[int, int]:
        """The shape of what one copy brings."""
        return self.boxes.shape[-2] // (self.sharers if self.k_major else 1), self.boxes.shape[-1]

    @property
    def swizzle(self) -> int:
        return self.box[1] * self.boxes.dtype.size

    def fill(self, stage: Any, copy: Callable[[cj.Tensor, Any, int | None], None]) -> None:
        """Calls `copy(box, its first row or column in the tile, multicast)` for this cube's share."""
        everyone = (1 << self.sharers) - 1 if self.sharers > 1 else None
        rank = cj.cluster_rank() if self.sharers > 1 else 0
        if self.k_major:
            copy(self.boxes[stage, rank * self.box[0] :], rank * self.box[0], everyone)
            return
        count = self.width // self.box[1]
        for first in cj.unroll(range(0, count, self.sharers)):
            if (number := first + rank) < count:
                copy(self.boxes[stage, number], number * self.box[1], everyone)

    def left(self, stage: Any, first: Any = 0, count: int | None = None) -> Any:
        """`count` rows of a stage from `first` on, as the `a` of `cj.wgmma.execute`."""
        count, row = count or self.width, self.box[1]
        if self.k_major:
            return self.boxes[stage, first : first + count]
        return self.boxes[stage, first // row : (first + count) // row].transpose(0, 2, 1)

    def right(self, stage: Any) -> Any:
        """A stage as the `b` of `cj.wgmma.execute`."""
        return self.boxes[stage].T if self.k_major else self.boxes[stage]


@cj.struct(init=False)
class TmaLoader(Stages):
    """Stages of a matrix in global memory.

    `x` is a whole argument with its contiguous axis last: (*batch, width, k), or (*batch, k, width) if not
    `k_major`. A batch axis of size 1 is broadcast. If `x` is read only once, `streamed` spares the cache.
    """

    map: cj.TensorMap
    streamed: cj.Const[bool]

    def __init__(
        self, x: cj.Tensor, width: int, stages: int, *, streamed: bool = False, **layout: Any
    ) -> None:
        super().__init__(x.dtype, width, stages, **layout)
        self.map = cj.TensorMap.tiled(x, (1,) * (x.ndim - 2) + self.box, self.swizzle)
        self.streamed = streamed

    def load(self, barrier: cj.Barrier, stage: Any, batch: tuple[Any, ...], start: Any, k: Any) -> None:
        """Fills a stage with the tile that begins at `start` across and `k` along."""
        outer = [cj.min(index, size - 1) for index, size in zip(batch, self.map.shape, strict=False)]

        def copy(box: cj.Tensor, first: Any, multicast: int | None) -> None:
            inner = (start + first, k) if self.k_major else (k, start + first)
            barrier.tma_load(self.map, box, (*outer, *inner), multicast, streamed=self.streamed)

        self.fill(stage, copy)
