"""A ring of stages that one producer fills and consumers empty."""

from typing import Any

import cubejit as cj


@cj.struct(init=False)
class Pipeline:
    """Owns the barriers. Each unit has its own place in the ring, so producer and consumers share one object.

    Every unit of the cluster must reach the constructor. `readers` is the number of planes in a cube that
    read each stage. In a cluster a stage is free once all cubes have released it, so loads may multicast.
    """

    stages: cj.Const[int]
    full: cj.Barrier
    empty: cj.Barrier
    stage: Any
    parity: Any

    def __init__(self, stages: int, readers: int) -> None:
        self.stages, self.stage, self.parity = stages, cj.i32(0), cj.i32(0)
        self.full, self.empty = cj.Barrier(count=stages), cj.Barrier(count=stages)
        if cj.UNIT_POS == 0:
            self.full.init(1)
            self.empty.init(readers * cj.cluster_size())
        cj.sync_cluster(publish=False)

    def acquire(self, nbytes: int) -> tuple[Any, cj.Barrier]:
        """For the one producing unit: the next free stage, and the barrier that expects its bytes."""
        self.empty[self.stage].wait_parity(self.parity ^ 1, remote_data=False)
        barrier = self.full[self.stage]
        barrier.arrive_and_expect_tx(nbytes)
        return self._advance(), barrier

    def close(self) -> None:
        """The producer's last call. A cube must not end while others may still release its stages."""
        if cj.cluster_size() > 1:
            for _ in range(self.stages):
                self.empty[self.stage].wait_parity(self.parity ^ 1, remote_data=False)
                self._advance()

    def wait(self) -> Any:
        """For a consumer: the next stage, once it is full."""
        self.full[self.stage].wait_parity(self.parity, remote_data=False)
        return self._advance()

    def release(self, stage: Any) -> None:
        """For a whole plane that has finished with a stage."""
        cj.sync_plane()
        if cj.cluster_size() == 1:
            if cj.UNIT_POS_PLANE == 0:
                self.empty[stage].arrive()
        elif cj.cluster_size() > cj.UNIT_POS_PLANE:
            cj.remote(self.empty[stage], cj.UNIT_POS_PLANE).arrive(publish=False)

    def skip(self, count: Any) -> None:
        """Passes over stages that other consumers take, and must have waited for before our next `wait`."""
        laps, stage = divmod(cj.u32(self.stage + count), self.stages)
        self.stage, self.parity = cj.i32(stage), self.parity ^ cj.i32(laps & 1)

    def _advance(self) -> Any:
        stage, wraps = self.stage, self.stage == self.stages - 1
        self.stage, self.parity = cj.select(wraps, 0, stage + 1), self.parity ^ cj.i32(wraps)
        return stage
