"""`cj.Barrier`."""

from collections.abc import Iterator
from typing import Any, Literal

from cubejit.errors import CompileError, DeadlockError
from cubejit.frontend import Scalar, current, messages, struct, with_fields
from cubejit.frontend.indexing import as_index
from cubejit.frontend.primitives import cast, describe
from cubejit.ir import instructions, ops
from cubejit.ir.dtypes import i32, index, u64
from cubejit.lang.asynchronous import copies, tma
from cubejit.lang.asynchronous.phases import HardwarePhases, new_phases
from cubejit.lang.clusters import checked_rank, cluster_size, sync_cluster
from cubejit.lang.functions import select
from cubejit.lang.memory import one_of
from cubejit.lang.positions import UNIT_POS, cubes
from cubejit.lang.special import Place, demand, has, issue, known, require

_MOST = (1 << 20) - 1  # arrivals, or bytes, that a phase can wait for


@struct(init=False, eq=False)
class Barrier:
    """A phase ends when all its arrivals and all the bytes that it expects have come; then the next begins.

    `cj.Barrier(arrivals)` is ready for use, and every unit must reach it. With `count` it is a ring, and
    `ring[i]` one of its barriers. `scope="unit"` gives each unit its own. Without `arrivals` it is not
    ready: one unit calls `init`, and a `sync_cube` or `sync_cluster` follows.
    """

    phases: Any
    first: Any
    count: int | None
    rank: Any  # of the cube whose barrier this is; None for the unit's own cube

    def __init__(
        self, arrivals: Any = None, count: int | None = None, scope: Literal["cube", "unit"] = "cube"
    ) -> None:
        private = one_of("scope of a barrier", scope, ("cube", "unit")) == "unit"
        length = 1 if count is None else known(count, "The number of barriers", least=1)
        self.phases = new_phases(length * (cubes("A barrier").units if private else 1))
        self.first, self.count, self.rank = UNIT_POS * length if private else 0, count and length, None
        if private:
            self.init(1 if arrivals is None else arrivals)
        elif arrivals is not None:
            if any(scope.op.code is ops.LOOP for scope in current().scopes):
                sync_cluster()  # some units may still be waiting on the last iteration's barrier
            if UNIT_POS == 0:
                self.init(arrivals)
            sync_cluster()

    def __len__(self) -> int:
        if self.count is None:
            raise CompileError("This is one barrier. Make a ring with cj.Barrier(arrivals, count=n).")
        return self.count

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator["Barrier"]:
        return (self[k] for k in range(len(self)))

    def __getitem__(self, k: Any) -> "Barrier":
        k, count = as_index(k), len(self)
        inside = demand((k >= 0) & (k < count), f"A ring of {count} barriers has no number {k}.")
        return with_fields(self, {"first": self.first + select(inside, k, 0), "count": None})

    def init(self, arrivals: Any) -> None:
        """Starts phase 0 of this barrier, or of each in the ring."""
        arrivals = _limited(arrivals, 1, "arrivals")
        for k in iter(range(self.count or 1)):
            self.phases.init(self.first + k, arrivals)

    def arrive(self, arrivals: Any = 1, *, publish: bool = True) -> Any:
        """Arrives, and gives a token for `wait`. What the unit wrote is visible to those who then wait.

        A remote barrier gives no token. There `publish=False` is faster, if the unit has only read.
        """
        return self._arrive(arrivals, None, publish)

    def arrive_and_expect_tx(self, nbytes: Any, arrivals: Any = 1) -> Any:
        """`expect_tx`, then `arrive`."""
        return self._arrive(arrivals, _limited(nbytes, 0, "bytes"), True)

    def expect_tx(self, nbytes: Any) -> None:
        """Makes the phase wait for this many more bytes from `tma_load` and `memcpy_async_tx`."""
        self.phases.expect(self._own, _limited(nbytes, 0, "bytes"))

    def wait(self, token: Any) -> None:
        """Waits for the end of the phase in which `arrive` gave this token."""
        if not (isinstance(token, Scalar) and token.dtype is u64):
            raise CompileError(
                f"`wait` takes the token that `arrive` gave, not {describe(token)}. For a number, use "
                "wait_parity."
            )
        self._wait(token, True, True)

    def wait_parity(self, parity: Any, *, remote_data: bool = True) -> None:
        """Waits while the phase's number has this parity: on a new barrier, 0 waits and 1 does not.

        In a cluster `remote_data=False` is faster, if other cubes send only by `tma_load`.
        """
        self._wait(as_index(parity + 0), False, remote_data)

    def arrive_and_wait(self) -> None:
        """Arrives, and waits for the phase to end."""
        self.wait(self.arrive())

    def memcpy_async(self, src: Any, dst: Any) -> None:
        """The unit copies all of `src`. The phase that it next arrives in lasts until that is done."""
        copies.copy_all(src, dst, 0, 1)
        self.commit_copy_async()

    def memcpy_async_cooperative(self, src: Any, dst: Any) -> None:
        """Likewise, but every unit of the cube calls it, with the same arguments, and copies a share."""
        copies.copy_all(src, dst, UNIT_POS, cubes("A copy").units)
        self.commit_copy_async()

    def memcpy_async_tx(self, src: Any, dst: Any) -> None:
        """One bulk copy, whose bytes the phase must expect. Ends and length are multiples of 16 bytes."""
        if copies.require_bulk(src, dst):
            if has("tma"):
                places = [(dst.buffer, dst.offset), (src.buffer, src.offset), self._place]
                issue(instructions.BULK_COPY, places, cast(src.nbytes, i32))
            else:
                copies.copy_all(src, dst, 0, 1)
                self.phases.expect(self._own, -src.nbytes)

    def commit_copy_async(self) -> None:
        """Makes the phase last until the unit's `cj.copy_async` calls so far are done. It is no arrival."""
        if isinstance(self.phases, HardwarePhases):
            issue(instructions.COPY_ARRIVE, [self._place])

    def tma_load(
        self, map: Any, dst: Any, coords: Any, multicast: Any = None, *, streamed: bool = False
    ) -> None:
        """Copies the box that begins at `coords`. Its bytes count in full, also where it is outside.

        `multicast` is a mask of ranks: each of those cubes gets the box, and the bytes on its own barrier.
        `streamed` says that it is not needed again, so that the cache keeps other things.
        """
        tma.load(map, dst, self._place, coords, None, multicast, streamed)

    def tma_load_im2col(self, map: Any, dst: Any, coords: Any, offsets: Any, multicast: Any = None) -> None:
        """Copies pixels from the window origin `coords` on, each moved by the filter tap `offsets`."""
        tma.load(map, dst, self._place, coords, offsets, multicast, False)

    def _in_cube(self, rank: Any) -> "Barrier":
        rank, exists = checked_rank(rank)
        return with_fields(self, {"rank": select(exists, rank, 0)})

    @property
    def _one(self) -> Any:
        if self.count is not None:
            raise CompileError(f"This is a ring of {self.count} barriers. Pick one: ring[i].")
        return self.first

    @property
    def _own(self) -> Any:
        if self.rank is not None:
            raise CompileError("On another cube's barrier a unit can only arrive.")
        return self._one

    @property
    def _place(self) -> Place:
        if not isinstance(self.phases, HardwarePhases):
            require("tma")
        return self.phases.place(self._own)  # type: ignore[no-any-return]

    def _arrive(self, arrivals: Any, nbytes: Any, publish: bool) -> Any:
        remote = () if self.rank is None or cluster_size() == 1 else (self.rank, publish)
        token = self.phases.arrive(self._one, _limited(arrivals, 1, "arrivals"), nbytes, *remote)
        return token if self.rank is None else None

    def _wait(self, phase: Any, token: bool, remote_data: bool) -> None:
        ended = self.phases.wait(self._own, phase, token, remote_data)
        text = "This barrier's phase never ended. Check its arrivals, its expected bytes and the parity."
        messages.check(ended, DeadlockError, text)


def _limited(number: Any, least: int, what: str) -> Any:
    number = as_index(number)
    text = f"A barrier counts {least} to {_MOST} {what}, not {number}."
    return select(demand((number >= least) & (number <= _MOST), text), cast(number, index), least)
