"""Bringing the operands of wgmma into shared memory with the copy engine."""

from typing import Any

import cubejit as cj

ROW_BYTES = 128  # of a box: the widest swizzle


@cj.struct(init=False)
class TmaLoader:
    """Stages of `width` rows or columns of a matrix, each `depth` long along k.

    `x` is a whole argument with its contiguous axis last: (*batch, width, k), or (*batch, k, width) if not
    `k_major`. A batch axis of size 1 is broadcast. If the cubes of a cluster need the same tile, it is
    `shared`: each loads a part for all. If `x` is read only once, `streamed` spares the cache.
    """

    map: cj.TensorMap
    boxes: cj.Tensor
    width: cj.Const[int]
    k_major: cj.Const[bool]
    sharers: cj.Const[int]
    streamed: cj.Const[bool]

    def __init__(
        self,
        x: cj.Tensor,
        width: int,
        stages: int,
        k_major: bool = True,
        shared: bool = False,
        streamed: bool = False,
    ):
        self.streamed = streamed
        self.width, self.k_major, self.sharers = width, k_major, cj.cluster_size() if shared else 1
        row = ROW_BYTES // x.dtype.size
        rows = width // self.sharers if k_major else row
        self.map = cj.TensorMap.tiled(x, (1,) * (x.ndim - 2) + (rows, row), swizzle=ROW_BYTES)
        shape = (width, row) if k_major else (width // row, row, row)
        self.boxes = cj.shared((stages, *shape), x.dtype, swizzle=ROW_BYTES)

    @property
    def depth(self) -> int:
        return ROW_BYTES // self.boxes.dtype.size

    @property
    def nbytes(self) -> int:
        """Of one stage."""
        return self.width * ROW_BYTES

    def load(self, barrier: cj.Barrier, stage: Any, batch: tuple[Any, ...], start: Any, k: Any) -> None:
        """Fills a stage with the tile that begins at `start` across and `k` along."""
        outer = [cj.min(index, size - 1) for index, size in zip(batch, self.map.shape, strict=False)]
        everyone = (1 << self.sharers) - 1 if self.sharers > 1 else None
        rank = cj.cluster_rank() if self.sharers > 1 else 0

        def copy(box: cj.Tensor, *coords: Any) -> None:
            barrier.tma_load(self.map, box, (*outer, *coords), everyone, streamed=self.streamed)

        if self.k_major:
            first = rank * (self.width // self.sharers)
            copy(self.boxes[stage, first:], start + first, k)
            return
        count = self.width // self.depth
        for first in cj.unroll(range(0, count, self.sharers)):
            if (box := first + rank) < count:
                copy(self.boxes[stage, box], k, start + box * self.depth)

    def left(self, stage: Any, first: Any = 0, count: int | None = None) -> Any:
        """`count` rows of a stage from `first` on, as the `a` of `cj.wgmma.execute`."""
        count = count or self.width
        if self.k_major:
            return self.boxes[stage, first : first + count]
        return self.boxes[stage, first // self.depth : (first + count) // self.depth].transpose(0, 2, 1)

    def right(self, stage: Any) -> Any:
        """A stage as the `b` of `cj.wgmma.execute`."""
        return self.boxes[stage].T if self.k_major else self.boxes[stage]
