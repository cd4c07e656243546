"""Attention in which a plane holds the scores and the sums of a few queries in its registers."""

from collections.abc import Callable, Iterator
from typing import Any

import cubejit as cj
from cubejit.ops.attending.jobs import Job
from cubejit.ops.attending.schedule import Task
from cubejit.ops.attending.softmax import Rows
from cubejit.ops.parts.scheduler import unravel
from cubejit.ops.products.registers import added

_EARLY_MASK_BYTES = 512  # with up to so many in a unit's registers, a mask arrives during the products


@cj.func
def sweep(
    job: Job,
    task: Task,
    scores: Any,
    sums: Any,
    multiply_keys: Callable[[Any], None],
    add_values: Callable[[Any], None],
) -> None:
    """Does the plane's share of a task. The two functions take the place of a block's first key."""
    (height, keys), schedule, rows = scores.shape, job.schedule, Rows(scores, job.scoring)
    top = task.top + cj.i32(cj.PLANE_POS) * height
    has_room = (2 * len(scores) + len(sums)) * job.scoring.rate.dtype.size <= _EARLY_MASK_BYTES

    def read_mask(left: Any) -> list[Any] | None:
        if job.mask is None:
            return None
        block = job.mask[*task.batch, top:, left:]
        return [block.read_checked(scores.coords(e)) for e in range(len(scores))]

    for left in range(task.first, task.last, keys):
        early = read_mask(left) if has_room else None
        multiply_keys(left)
        rows.score(early or read_mask(left))
        rows.cut(top, cj.i32(left), schedule.keys, schedule.causal)
        rows.weigh()
        if rows.has_risen:
            rows.rescale(sums)
        add_values(left)
    rows.rescale(sums, rows.finish(lambda number, row: job.note(task, top + number, row)))
    sums.store(job.out[*task.place], (top, 0))


@cj.struct(init=False)
class Block:
    """Like an accumulator. Groups of `across` lanes take rows in turn, and a group's lanes runs of it."""

    values: list[Any]
    shape: cj.Const[tuple[int, int]]
    columns: cj.Const[int]  # of a lane
    across: cj.Const[int]
    run: cj.Const[int]

    def __init__(self, shape: tuple[int, int], dtype: cj.DType, across: int, run: int = 1) -> None:
        self.values = [dtype(0)] * (shape[0] * shape[1] // cj.PLANE_DIM)
        self.shape, self.columns, self.across, self.run = shape, shape[1] // across, across, run

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values)

    def __setitem__(self, key: slice, values: list[Any]) -> None:
        self.values[key] = values

    @property
    def _spacing(self) -> int:
        """Of a group's lanes. Shared memory serves vectors twice as fast if pairs of lanes read the same."""
        return min(2, cj.PLANE_DIM // self.across)

    @property
    def row_lanes(self) -> list[int]:
        return [self._spacing << bit for bit in range(self.across.bit_length() - 1)]

    def offset(self, e: int) -> tuple[int, int]:
        row, (runs, along) = e // self.columns, divmod(e % self.columns, self.run)
        return row * (cj.PLANE_DIM // self.across), runs * self.across * self.run + along

    def coords(self, e: int) -> tuple[Any, Any]:
        shape = cj.PLANE_DIM // (self.across * self._spacing), self.across, self._spacing
        (outer, along, inner), (row, column) = unravel(cj.UNIT_POS_PLANE, shape), self.offset(e)
        return outer * self._spacing + inner + row, along * self.run + column

    def store(self, out: cj.Tensor, at: tuple[Any, Any]) -> None:
        for e, value in enumerate(self.values):
            out.write_checked((at[0] + self.coords(e)[0], at[1] + self.coords(e)[1]), value)

    def add(self, left: list[Any], right: list[Any]) -> None:
        """The outer product of a number for each of the lane's rows, and one for each of its columns."""
        self.values[:] = added(self.values, left, right)
