"""Runs the candidates of a tuner on copies of the arguments: compiles, checks and times them."""

import functools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np

from cubejit.device import store
from cubejit.device.array import Array
from cubejit.device.device import Device
from cubejit.device.memory import span
from cubejit.device.tape import Tape, peek
from cubejit.errors import Error, LaunchError
from cubejit.ir import dtypes
from cubejit.lang import positions
from cubejit.runtime import catalog, frameworks
from cubejit.runtime.arguments import Arguments
from cubejit.runtime.grids import Grid
from cubejit.runtime.kernels import kernel
from cubejit.runtime.operands import Operand
from cubejit.runtime.staging import Mirror
from cubejit.runtime.trees import Call, Tree
from cubejit.runtime.variants import Variant, holding, watcher

_LONGEST_REHEARSAL = 64  # launches
_UNITS_PER_PROCESSOR = 512
# By a float's size: two may differ by a share of their magnitude, or by a share of the array's greatest.
_TOLERANCES = {8: (1e-9, 1e-9), 4: (1e-3, 3e-5), 2: (2e-2, 1e-2), 1: (0.25, 0.05)}
_ROUNDS, _SECONDS = 7, 0.3  # timing stops at either
_HOPELESS = 1.5  # times the best time


class _Enough(Exception):
    pass


class Rehearsal:
    """A call whose kernels are not run. Each is compiled in `pool` while the next is traced."""

    def __init__(self, pool: Executor, work: Callable[[], object]) -> None:
        self._pool = pool
        self.variants: list[Variant] = []
        self.written: dict[int, Operand] = {}  # by address
        self.refusal: LaunchError | None = None
        try:
            with holding(watcher, self):
                work()
        except LaunchError as refusal:
            self.refusal = refusal.with_traceback(None)  # its frames would keep the copies
        except Error:
            raise
        except Exception:
            pass  # it may come of the results that are missing; if not, the real run raises it too

    def sees(self, tape: Tape, variant: Variant, grid: Grid, arguments: Arguments) -> bool:
        if variant not in self.variants:
            self._pool.submit(variant.load)  # what fails here fails again in the run, with a traceback
        self.variants.append(variant)
        for operand in (arguments.operands[place].original for place in variant.written):
            self.written[peek(operand.address)] = operand
        if len(self.variants) == _LONGEST_REHEARSAL:  # it may be waiting for a result
            raise _Enough
        return False

    @property
    def version(self) -> str:
        """Changes with the code that the call would run."""
        return store.digest(*((each.source.options, each.source.text) for each in self.variants)).hex()


class Trial:
    """A function's arguments, with every array that it could write replaced by a copy."""

    def __init__(self, function: Callable[..., Any], tree: Call, device: Device, pool: Executor) -> None:
        self._function, self._device, self._pool = function, device, pool
        device.sync()
        operands = tree.operands
        places = [place for place, operand in enumerate(operands) if not operand.read_only]
        self._mirror = _copied([operands[place] for place in places])
        arrays = [operand.ref.value for operand in operands]
        self._copies = {operands[place].name: self._mirror.array(copy) for copy, place in enumerate(places)}
        for place, copy in zip(places, self._copies.values(), strict=True):
            arrays[place] = frameworks.convert(copy, type(operands[place]), arrays[place])
        self._args, self._kwargs = tree.with_arrays(arrays)
        self._backups: dict[object, Mirror] = {}

    def rehearse(self, config: Any) -> Rehearsal:
        return Rehearsal(self._pool, functools.partial(self._run, config))

    def back_up(self, config: Any, rehearsal: Rehearsal) -> None:
        """Saves the arrays that a config's kernels write and that are no arguments, such as `self.total`."""
        written = {
            address: each for address, each in rehearsal.written.items() if not self._mirror.holds(address)
        }
        rehearsal.written = {}
        # The call's own scratch memory is still held, so a second call gets other addresses for it.
        for address in written.keys() & (self.rehearse(config).written if written else ()):
            self._backups[span(written[address].view())] = _copied([written[address]])

    def restore(self) -> None:
        for backup in self._backups.values():
            backup.restore()

    def rehearse_comparison(self) -> None:
        Rehearsal(self._pool, lambda: [*_differences(self._copies, self._copies, None)])

    def check(self, configs: Sequence[Any], tolerance: float | None, show: Callable[[str], None]) -> None:
        """Raises an error unless all configs give the same."""
        show(f"checking {configs[0]!r}")
        expected = self._outputs(configs[0], keep=True)
        for config in configs[1:]:
            show(f"checking {config!r}")
            for difference in _differences(expected, self._outputs(config, keep=False), tolerance):
                name = self._function.__qualname__
                raise Error(f"the configs {configs[0]!r} and {config!r} of {name} disagree: {difference}")

    def race(self, configs: dict[int, Any], show: Callable[[str], None]) -> int:
        """The key of the fastest."""
        best, deadline = dict.fromkeys(configs, math.inf), time.perf_counter() + _SECONDS
        for finished in range(1, _ROUNDS + 1):
            for place in best:
                show(f"timing {configs[place]!r}")
                seconds = self._device.time_cold(functools.partial(self._run, configs[place]), self._reset)
                best[place] = min(best[place], seconds)
            if finished > 2:  # the first rounds still pay for what is cold in the host
                limit = _HOPELESS * min(best.values())
                best = {place: seconds for place, seconds in best.items() if seconds <= limit}
            if finished > 1 and (len(best) == 1 or time.perf_counter() > deadline):
                break
        return min(best, key=best.__getitem__)

    def _run(self, config: Any) -> Any:
        return self._function(*self._args, **self._kwargs, config=config)

    def _reset(self) -> None:
        self._mirror.refresh()
        self.restore()

    def _outputs(self, config: Any, keep: bool) -> dict[str, Array]:
        """All that a run from the original arguments leaves; unless `keep`, only until the next run."""
        self._reset()
        result = _tree({"the result": self._run(config)})
        # A Python int may well say something about the config.
        numbers = [
            np.array(ref.value) for _, ref in result.others if isinstance(ref.value, float | np.number)
        ]
        made = (
            result.operands
            + _tree({"the result's numbers": numbers} | (self._copies if keep else {})).operands
        )
        outputs = dict(self._copies)
        for operand in made:
            outputs[operand.name] = _copied([operand]).array(0)
        return outputs


def _tree(named: dict[str, Any]) -> Tree:
    tape = Tape()
    return Tree({name: tape.constant(value) for name, value in named.items()})


def _copied(operands: Sequence[Operand]) -> Mirror:
    return Mirror(next((each.device for each in operands if each.device), catalog.device("cpu")), operands)


def _differences(first: dict[str, Array], second: dict[str, Array], tolerance: float | None) -> Iterator[str]:
    for name in first | second:
        a, b = first.get(name), second.get(name)
        if a is None or b is None or (a.shape, a.dtype) != (b.shape, b.dtype):
            yield f"{name} is {a} and {b}"
        elif a.size:
            of_each, of_peak = _TOLERANCES[a.dtype.size] if tolerance is None else (0, tolerance)
            wide = dtypes.f64 if a.dtype is dtypes.f64 else dtypes.f32
            found = a.device.empty((2, min(a.size, _UNITS_PER_PROCESSOR * a.device.target.processors)), wide)
            _measure.over(found.shape[1])(a, b, float(of_each), found)
            gap, peak = found.numpy().max(axis=1).tolist()
            if gap and not a.dtype.is_float:
                yield f"{name} differs"
            elif a.dtype.is_float and gap > of_peak * peak:
                yield (
                    f"{name} differs by {gap:.3g}, where its values reach {peak:.3g}; "
                    "if that is only rounding, give cj.autotune a tolerance="
                )


@kernel
def _measure(a: Any, b: Any, share: float, found: Any) -> None:
    """Each unit's greatest difference beyond a share of the value, and its greatest finite magnitude."""
    (unit,) = positions.position()
    gap = peak = found.dtype(0)
    for place in range(unit, a.size, found.shape[1]):
        x, y = a.flat[place], b.flat[place]
        if not a.dtype.is_float:
            gap = max(gap, found.dtype(x != y))
        else:
            x, y = found.dtype(x), found.dtype(y)
            if math.isfinite(x) and math.isfinite(y):
                peak = max(peak, abs(x))
                if abs(x - y) > share * abs(x):
                    gap = max(gap, abs(x - y))
            elif x != y and not (math.isnan(x) and math.isnan(y)):
                gap = found.dtype(math.inf)
    found[0, unit], found[1, unit] = gap, peak
