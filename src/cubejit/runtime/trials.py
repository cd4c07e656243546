"""Runs the candidates of a tuner on copies of the arguments: compiles, checks and times them."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any

from cubejit.device.array import Array
from cubejit.device.device import Device
from cubejit.device.tape import Tape
from cubejit.errors import LaunchError
from cubejit.ir import dtypes
from cubejit.lang import positions
from cubejit.runtime import cache, catalog, frameworks
from cubejit.runtime.arguments import Arguments
from cubejit.runtime.grids import Grid
from cubejit.runtime.kernels import kernel
from cubejit.runtime.operands import Operand
from cubejit.runtime.staging import Mirror
from cubejit.runtime.trees import Call, Tree
from cubejit.runtime.variants import Variant, holding, watcher

_LONGEST_REHEARSAL = 64  # launches
_UNITS_PER_PROCESSOR = 512
# By the size of a float: how far two results may differ, as a share of the first one's greatest magnitude.
_TOLERANCES = {8: 1e-9, 4: 1e-3, 2: 2e-2, 1: 0.25}


class _Enough(Exception):
    pass


class Rehearsal:
    """A call whose kernels are not run. Each is compiled in `pool` while the next is traced."""

    def __init__(self, pool: Executor, work: Callable[[], object]) -> None:
        self._pool = pool
        self.variants: list[Variant] = []
        self.refusal: LaunchError | None = None
        try:
            # Anything else may come of the results that are missing; if not, the real run raises it too.
            with (
                holding(watcher, self),
                contextlib.suppress(_Enough, ArithmeticError, AssertionError, ValueError),
            ):
                work()
        except LaunchError as refusal:
            self.refusal = refusal

    def sees(self, tape: Tape, variant: Variant, grid: Grid, arguments: Arguments) -> bool:
        if variant not in self.variants:
            self._pool.submit(variant.load)  # what fails here fails again in the run, with a traceback
        self.variants.append(variant)
        if len(self.variants) == _LONGEST_REHEARSAL:  # it may be waiting for a result
            raise _Enough
        return False

    @property
    def version(self) -> str:
        """Changes with the code that the call would run."""
        return cache.digest(*((each.source.options, each.source.text) for each in self.variants)).hex()


class Trial:
    """A function's arguments, with every array that it could write replaced by a copy."""

    def __init__(self, function: Callable[..., Any], tree: Call, device: Device) -> None:
        self._function = function
        device.sync()
        operands = tree.operands
        places = [place for place, operand in enumerate(operands) if not operand.read_only]
        self._mirror = _copied([operands[place] for place in places])
        arrays = [operand.ref.value for operand in operands]
        self._copies = {operands[place].name: self._mirror.array(copy) for copy, place in enumerate(places)}
        for place, copy in zip(places, self._copies.values(), strict=True):
            arrays[place] = frameworks.convert(copy, type(operands[place]), arrays[place])
        self._args, self._kwargs = tree.with_arrays(arrays)

    def run(self, config: Any) -> Any:
        return self._function(*self._args, **self._kwargs, config=config)

    def compare_with_itself(self) -> None:
        """Launches the kernels that `differences` will need."""
        for _ in differences(self._copies, self._copies, None):
            pass

    def outputs(self, config: Any, keep: bool) -> dict[str, Array]:
        """All that a run from the original arguments leaves; unless `keep`, only until the next run."""
        self._mirror.refresh()
        made = _operands({"the result": self.run(config)})
        if keep:
            made = _operands(self._copies) + made
        mirror = _copied(made)
        return ({} if keep else self._copies) | {
            each.name: mirror.array(place) for place, each in enumerate(made)
        }


def _operands(named: dict[str, Any]) -> list[Operand]:
    tape = Tape()
    return Tree({name: tape.constant(value) for name, value in named.items()}).operands


def _copied(operands: Sequence[Operand]) -> Mirror:
    return Mirror(next((each.device for each in operands if each.device), catalog.device("cpu")), operands)


def differences(first: dict[str, Array], second: dict[str, Array], tolerance: float | None) -> Iterator[str]:
    for name, (a, b) in ((name, (first.get(name), second.get(name))) for name in first | second):
        if a is None or b is None or (a.shape, a.dtype) != (b.shape, b.dtype):
            yield f"{name} is {a} and {b}"
        elif a.size:
            wide = dtypes.f64 if a.dtype is dtypes.f64 else dtypes.f32
            found = a.device.empty((2, min(a.size, _UNITS_PER_PROCESSOR * a.device.target.processors)), wide)
            _measure.over(found.shape[1])(a, b, found)
            gap, peak = found.numpy().max(axis=1)
            share = _TOLERANCES[a.dtype.size] if tolerance is None else tolerance
            if gap > share * peak:
                yield (
                    f"{name} differs by {gap:.3g}, where its values reach {peak:.3g}"
                    if a.dtype.is_float
                    else f"{name} differs"
                )


@kernel
def _measure(a: Any, b: Any, found: Any) -> None:
    """Each unit's greatest difference, and the greatest finite magnitude that it met."""
    (unit,) = positions.position()
    gap = peak = found.dtype(0)
    for place in range(unit, a.size, found.shape[1]):
        x, y = a.flat[place], b.flat[place]
        if not a.dtype.is_float:
            gap = max(gap, found.dtype(x != y))
        else:
            x, y = found.dtype(x), found.dtype(y)
            if x != y and not (math.isnan(x) and math.isnan(y)):
                gap = max(gap, math.inf if math.isnan(x - y) else abs(x - y))
            if abs(x) < math.inf:
                peak = max(peak, abs(x))
    found[0, unit], found[1, unit] = gap, peak
