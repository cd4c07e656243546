"""Clusters: cubes that run together and reach each other's shared memory."""

import math
from dataclasses import dataclass
from typing import Any

from cubejit.frontend import Scalar, Vector, conditions
from cubejit.frontend.indexing import as_index
from cubejit.frontend.primitives import cast, truth
from cubejit.ir import instructions
from cubejit.ir.dtypes import i32
from cubejit.lang.indexable import Checks, Derived, Element
from cubejit.lang.memory import sync_cube
from cubejit.lang.positions import CUBE_POS_X, CUBE_POS_Y, CUBE_POS_Z, cubes
from cubejit.lang.special import demand, issue, result, tensor_in
from cubejit.lang.subscripts import Position, both
from cubejit.lang.tensor import Cell, Tensor
from cubejit.lang.vectors import vector


def cluster_size() -> int:
    """The number of cubes in a cluster, as a Python int."""
    return math.prod(cubes("A cluster").cluster)


def cluster_rank() -> Any:
    """The cube's number within its cluster, x fastest."""
    width, height, depth = cubes("A cluster").cluster
    return CUBE_POS_X % width + width * (CUBE_POS_Y % height + height * (CUBE_POS_Z % depth))


def sync_cluster(*, publish: bool = True) -> None:
    """Like `sync_cube`, for every unit of the cluster.

    Without `publish` it is faster, and of what was written other cubes see only that barriers are ready.
    """
    if cluster_size() == 1:
        sync_cube()
    else:
        if not publish:
            sync_cube()
        issue(instructions.SYNC_CLUSTER, publishes=publish)


def checked_rank(rank: Any) -> tuple[Any, Any]:
    """A rank as an i32, and whether it is in the cluster."""
    rank, size = as_index(rank), cluster_size()
    exists = demand((rank >= 0) & (rank < size), f"A cluster of {size} has no rank {rank}.")
    return cast(rank, i32), exists


def remote(x: Any, rank: Any) -> Any:
    """The shared array or barrier `x` of the cube with this rank. That cube must not end while it is used."""
    if hasattr(x, "_in_cube"):
        return x._in_cube(rank)
    return _Remote(tensor_in("shared", x, "The first argument of cj.remote"), *checked_rank(rank))


@dataclass(frozen=True, eq=False, repr=False)
class _Remote(Derived):
    source: Tensor
    rank: Any
    exists: Any

    def _element(self, position: Position, active: Any, checks: Checks) -> Element:
        cell = self.source._element(position, both(active, self.exists), checks)
        return cell if cluster_size() == 1 else _RemoteCell(cell, self.rank, cell.ok)


@dataclass
class _RemoteCell(Element):
    cell: Cell
    rank: Any
    ok: Any

    def _places(self) -> list[Any]:
        tensor = self.cell.tensor
        return [[(tensor.buffer, Scalar(self.cell.address(k)[0]))] for k in range(tensor.vector_size)]

    def load(self) -> Any:
        tensor, places, rank = self.cell.tensor, self._places(), self.rank

        def read() -> list[Any]:
            return [result(issue(instructions.REMOTE_LOAD, place, rank), tensor.dtype) for place in places]

        lanes = conditions.if_(truth(self.ok), read, lambda: [cast(0, tensor.dtype)] * len(places))
        return vector(*lanes) if tensor.lanes else lanes[0]

    def store(self, value: Any) -> None:
        value, places, rank = self.cell.converted(value), self._places(), self.rank

        def write() -> None:
            for place, lane in zip(places, value if isinstance(value, Vector) else [value], strict=True):
                issue(instructions.REMOTE_STORE, place, rank, lane)

        conditions.if_(truth(self.ok), write, None)
