"""AMD's WMMA and MFMA on 16 x 16 tiles, with the layouts of its manuals.

Lane l holds entries of row l % 16 of A, and of column l % 16 of B, C and D. Which ones follows from its
*group*, l // 16, and from the *slot*: an entry's place in the lane's registers, from the lowest bits on.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cubejit.backends.sim.batch import Data, Units
from cubejit.backends.sim.instructions.fragments import numbers_in, rounded
from cubejit.errors import KernelError
from cubejit.ir import Op

_SIDE = 16
Place = Callable[[Data, Data], Data]  # from the group and the slot


class Layout(NamedTuple):
    lanes: int
    k: Place  # of an entry of A or B
    row: Place  # of an entry of C or D


def layout_of(architecture: str, name: str) -> Layout:
    """That of the instruction with this mnemonic."""
    if architecture == "gfx1100":  # both halves of the plane hold all of A and B
        return Layout(32, lambda group, slot: slot + 0 * group, lambda group, slot: 2 * slot + group)
    if architecture == "gfx1201":
        if name.endswith("f16"):
            return Layout(32, lambda group, slot: 8 * (slot // 4) + 4 * group + slot % 4, _in_runs(8))
        return Layout(32, _in_runs(8), _in_runs(8))
    if "f64" in name:
        return Layout(64, _in_runs(1), lambda group, slot: 4 * slot + group)
    return Layout(64, _in_runs(8 if "x32_" in name else 2 if "x8_" in name else 4), _in_runs(4))


def _in_runs(length: int) -> Place:
    return lambda group, slot: length * group + slot


def multiply(op: Op, units: Units, *registers: Data) -> list[Data]:
    options, count = op.attr.options, len(op.results)
    layout, words = layout_of(options["architecture"], options["name"]), (len(registers) - count) // 2
    group, own = np.divmod(np.arange(layout.lanes)[:, None], _SIDE)

    def matrices(held: Data) -> Data:
        """Each plane's A, or the transpose of its B."""
        held = held.reshape(-1, layout.lanes, held.shape[-1])
        k = layout.k(group, np.arange(held.shape[-1]))
        whole = np.zeros((len(held), _SIDE, k.max() + 1))
        whole[:, own, k] = held
        if not np.array_equal(whole[:, own, k], held, equal_nan=True):
            raise KernelError(f"The halves of a plane give {options['name']} different operands.", op.line)
        return whole

    a, b = (
        matrices(numbers_in(np.stack(registers[first : first + words], axis=-1), options[name]))
        for name, first in (("a", 0), ("b", words))
    )
    products = (a @ b.mT)[:, layout.row(group, np.arange(count)), own].reshape(-1, count)
    return list(rounded(products.T + np.stack(registers[-count:]), op.results[0].dtype))
