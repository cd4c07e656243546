"""What atomic operations do to memory: the units take turns, lowest first."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cubejit.backends.sim.batch import Data, run_starts
from cubejit.ir.attrs import AtomicKind

_UPDATES: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_LONG_QUEUE = 32


def apply(kind: AtomicKind, memory: Data, items: NDArray[np.intp], *operands: Data) -> Data:
    """Applies an operation at each item in turn, and gives the value that each found."""
    if kind == "load":
        return memory[items]
    if kind == "compare_exchange":
        return _compare_exchange(memory, items, *operands)
    by_item = np.argsort(items, kind="stable")
    old = np.empty(len(items), memory.dtype)
    old[by_item] = _serve_queues(_UPDATES.get(kind), memory, items[by_item], operands[0][by_item])
    return old


def _serve_queues(update: Any, memory: Data, items: NDArray[np.intp], values: Data) -> Data:
    """Equal items are adjacent and form a queue. Without an update, a value replaces the old one."""
    starts = run_starts(items)
    ends = np.append(starts[1:], len(items))
    if update is None:
        old = np.roll(values, 1)
        old[starts] = memory[items[starts]]
        memory[items[starts]] = values[ends - 1]
        return old
    old = np.empty_like(values)
    is_long = ends - starts > _LONG_QUEUE
    for start, end in zip(starts[is_long], ends[is_long], strict=True):
        queue = np.concatenate((memory[items[start : start + 1]], values[start:end]))
        states = update.accumulate(queue, dtype=queue.dtype)
        old[start:end], memory[items[start]] = states[:-1], states[-1]
    fronts, ends = starts[~is_long], ends[~is_long]
    while len(fronts):
        old[fronts] = memory[items[fronts]]
        memory[items[fronts]] = update(old[fronts], values[fronts])
        goes_on = fronts + 1 < ends
        fronts, ends = fronts[goes_on] + 1, ends[goes_on]
    return old


def _compare_exchange(memory: Data, items: NDArray[np.intp], expected: Data, new: Data) -> Data:
    state = dict(zip(items.tolist(), memory[items].tolist(), strict=True))
    old = []
    for item, wanted, value in zip(items.tolist(), expected.tolist(), new.tolist(), strict=True):
        old.append(state[item])
        if old[-1] == wanted:
            state[item] = value
    memory[list(state)] = np.array(list(state.values()), memory.dtype)
    return np.array(old, memory.dtype)
