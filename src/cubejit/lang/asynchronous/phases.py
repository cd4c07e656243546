"""The two ways to keep a barrier's phases: the hardware's, and one made of atomics."""

from typing import Any

from cubejit.frontend import current, func, struct
from cubejit.frontend.primitives import cast
from cubejit.ir import instructions
from cubejit.ir.dtypes import bool_, i32, i64, u64
from cubejit.lang import atomic
from cubejit.lang.clusters import cluster_size
from cubejit.lang.memory import internal_shared
from cubejit.lang.special import Place, has, issue, require, result
from cubejit.lang.tensor import Tensor


def new_phases(count: int) -> Any:
    if has("barrier"):
        return HardwarePhases(internal_shared(count, u64, align=8))
    require("progress")
    return AtomicPhases(internal_shared((count, 3), i64).unchecked)


@struct(frozen=True, eq=False)
class HardwarePhases:
    words: Tensor

    def place(self, k: Any) -> Place:
        return self.words.buffer, k

    def init(self, k: Any, arrivals: Any) -> None:
        issue(instructions.BARRIER_INIT, [self.place(k)], cast(arrivals, i32))

    def expect(self, k: Any, nbytes: Any) -> None:
        issue(instructions.BARRIER_EXPECT, [self.place(k)], cast(nbytes, i32))

    def arrive(self, k: Any, arrivals: Any, nbytes: Any, rank: Any = None, publishes: bool = True) -> Any:
        if nbytes is not None:
            require("tma")
        operands = [cast(x, i32) for x in (arrivals, nbytes, rank) if x is not None]
        op = issue(
            instructions.BARRIER_ARRIVE,
            [self.place(k)],
            *operands,
            expects=nbytes is not None,
            remote=rank is not None,
            publishes=publishes,
        )
        return result(op, u64) if rank is None else None

    def wait(self, k: Any, phase: Any, token: bool, remote_data: bool) -> Any:
        scope = "cluster" if remote_data and cluster_size() > 1 else "cube"
        operand = cast(phase, u64) if token else cast(phase, i32) & 1
        patient = not current().checked
        op = issue(
            instructions.BARRIER_WAIT, [self.place(k)], operand, token=token, patient=patient, scope=scope
        )
        ended = result(op, bool_)
        return True if patient else ended


_OUTSTANDING, _FULL, _PHASE = range(3)
_ARRIVAL = 1 << 24  # what one arrival counts for, where a byte counts for 1
_MOST_POLLS = 1 << 22


@struct(frozen=True, eq=False)
class AtomicPhases:
    """A phase ends when nothing is outstanding. Copies are done at once, so they only pay off their bytes."""

    words: Tensor

    def init(self, k: Any, arrivals: Any) -> None:
        self.words[k, _OUTSTANDING] = self.words[k, _FULL] = i64(arrivals) * _ARRIVAL
        self.words[k, _PHASE] = 0

    def expect(self, k: Any, nbytes: Any) -> None:
        self._add(k, i64(nbytes))

    def arrive(self, k: Any, arrivals: Any, nbytes: Any) -> Any:
        token = atomic.load(self.words, (k, _PHASE), scope="cube")
        self._add(k, i64(0 if nbytes is None else nbytes) - i64(arrivals) * _ARRIVAL)
        return u64(token)

    def _add(self, k: Any, amount: Any) -> None:
        if atomic.add(self.words, (k, _OUTSTANDING), amount, order="acq_rel", scope="cube") == -amount:
            atomic.add(self.words, (k, _OUTSTANDING), self.words[k, _FULL], scope="cube")
            atomic.add(self.words, (k, _PHASE), 1, order="release", scope="cube")

    def wait(self, k: Any, phase: Any, token: bool, remote_data: bool) -> Any:
        return _poll(self.words, k, i64(phase) & 1)


@func
def _poll(words: Tensor, k: Any, parity: Any) -> Any:
    for _ in range(_MOST_POLLS):
        phase = atomic.load(words, (k, _PHASE), order="acquire", scope="cube")
        if phase < 0 or phase & 1 != parity:
            return phase >= 0
    atomic.store(words, (k, _PHASE), -(1 << 62), scope="cube")  # so that later waits give up at once
    return False
