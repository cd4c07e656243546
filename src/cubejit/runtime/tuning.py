"""`@cj.autotune`: picks the fastest of several ways to run a function, once for each kind of arguments."""

from __future__ import annotations

import enum
import functools
import inspect
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import TYPE_CHECKING, Any

from cubejit.device import scope
from cubejit.device.device import Device
from cubejit.device.tape import Int, Ref, Tape, greatest
from cubejit.errors import Error
from cubejit.ir import DType
from cubejit.runtime import cache, dispatch
from cubejit.runtime.interpreter import MISSED
from cubejit.runtime.kernels import hidden_from_torch
from cubejit.runtime.operands import Operand
from cubejit.runtime.parameters import WIDE_ACCESS
from cubejit.runtime.replay import Replays
from cubejit.runtime.trees import Call
from cubejit.runtime.variants import holding, watcher

if TYPE_CHECKING:
    from cubejit.runtime.trials import Rehearsal, Trial

_CHOICES_KEPT = 4096
_ROUNDS, _SECONDS = 7, 0.3  # timing stops at either
_HOPELESS = 1.5  # times the best time
_QUIET_SECONDS = 2

Configs = Sequence[Any] | Callable[..., Sequence[Any]]
Key = Callable[..., object] | Sequence[str] | None


def autotune(
    configs: Configs,
    key: Key = None,
    *,
    sample: Callable[..., tuple[Any, ...]] | None = None,
    tolerance: float | None = None,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Wraps a function that takes `config=`, to pass it the fastest of `configs`.

    `configs` is a list, or a function of the arguments that gives one. The choice is made once for each
    device and `key`: a function of the arguments, or the names of those that matter (all, by default), of
    which sizes count only up to the next power of two. The trials run on copies of the arguments, or of the
    tuple that `sample` makes of them. Their floats may differ by `tolerance` of the greatest magnitude.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        tuner = _Tuner(function, configs, key, sample, tolerance)
        replays = tuner.replays

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if "config" not in kwargs:
                config = replays.run(args, kwargs)
                kwargs["config"] = (
                    hidden_from_torch(tuner.choose)(args, kwargs) if config is MISSED else config
                )
            return function(*args, **kwargs)

        return call

    return decorate


class _Tuner:
    def __init__(
        self,
        function: Callable[..., Any],
        configs: Configs,
        key: Key,
        sample: Callable[..., Any] | None,
        tolerance: float | None,
    ) -> None:
        self._function, self._sample, self._tolerance = function, sample, tolerance
        self._name = f"{function.__module__}.{function.__qualname__}"
        self._configs = configs if callable(configs) else list(configs)
        self._key = [key] if isinstance(key, str) else key
        named = self._key if isinstance(self._key, Sequence) else ()
        if missing := {"config", *named} - inspect.signature(function).parameters.keys():
            raise TypeError(
                f"{function.__name__}() has no parameter {missing.pop()!r}, which cj.autotune needs"
            )
        self._choices: cache.Recent[bytes, int] = cache.Recent(_CHOICES_KEPT)
        self._tuning = threading.RLock()
        self.replays = Replays()

    def choose(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tape = Tape()
        given = tape.input(0, args), tape.input(1, kwargs)
        tree = Call(self._function, *given, omit="config")
        device = dispatch.choose_device(tape, tree.operands)
        if callable(self._configs):  # then the list is part of the key, for which it is made at each call
            configs = list(self._configs(*args, **kwargs))
            tape.call(_described, self._configs, *given).pin()
        else:
            configs = self._configs
        if not configs:
            raise ValueError(f"{self._name} has no config for these arguments")
        labels = (
            [tape.call(_described, self._key, *given).pin()] if callable(self._key) else self._labels(tree)
        )
        key = cache.digest(self._name, device.target.name, device.target.processors, labels, configs)
        place = 0 if len(configs) == 1 else self._choices.get(key)
        if place is None and device.is_capturing():  # nothing can be timed now; a later call tunes
            scope.spoil()
            return configs[0]
        if place is None:
            with self._tuning, holding(watcher, None):
                if (place := self._choices.get(key)) is None:
                    place = self._choices.put(key, self._tune_if_room(key, device, configs, args, kwargs))
        self.replays.add(tape, tape.constant(configs[place]))
        return configs[place]

    def _labels(self, tree: Call) -> list[object]:
        """What tells kinds of arguments apart, in words that are the same in every process."""
        names = self._key if isinstance(self._key, Sequence) else tree.bound.arguments
        arrays = zip(tree.parameters, tree.operands, strict=True)
        labels = [(name, _array_label(operand)) for name, operand in arrays if name in names]
        return [*labels, *((name, _other_label(ref)) for name, ref in tree.others if name in names)]

    def _tune_if_room(self, *problem: Any) -> int:
        try:
            return self._tune(*problem)
        except (MemoryError, getattr(sys.modules.get("torch"), "OutOfMemoryError", MemoryError)):
            warnings.warn(f"{self._name} takes its first config: there is no memory to tune it", stacklevel=1)
            return 0

    def _tune(self, key: bytes, device: Device, configs: list[Any], args: Any, kwargs: Any) -> int:
        from concurrent.futures import ThreadPoolExecutor

        from cubejit.runtime.trials import Rehearsal, Trial

        if self._sample:
            args, kwargs = self._sample(*args, **kwargs), {}
        tape = Tape()
        trial = Trial(
            self._function,
            Call(self._function, tape.constant(args), tape.constant(kwargs), omit="config"),
            device,
        )
        with _progress(f"cubejit: tuning {self._function.__name__}") as show:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                rehearse = functools.cache(lambda place: Rehearsal(pool, lambda: trial.run(configs[place])))
                if (record := cache.read(key)) and record == _record(int(record.split()[0]), rehearse):
                    return int(record.split()[0])
                usable = {}
                for place, config in enumerate(configs):
                    show(f"compiling {config!r}")
                    if not rehearse(place).refusal:
                        if device.target.name.startswith("sim"):  # its times say nothing
                            return place
                        usable[place] = config
                if not usable:
                    raise rehearse(0).refusal or Error("no config can run")
                Rehearsal(pool, trial.compare_with_itself)
            winner = self._race(trial, device, usable, show)
        cache.write(key, _record(winner, rehearse))
        return winner

    def _race(
        self, trial: Trial, device: Device, configs: dict[int, Any], show: Callable[[str], None]
    ) -> int:
        from cubejit.runtime.trials import differences

        first, *others = configs
        if not others:
            return first
        expected = trial.outputs(configs[first], keep=True)
        for place in others:
            show(f"checking {configs[place]!r}")
            for difference in differences(
                expected, trial.outputs(configs[place], keep=False), self._tolerance
            ):
                raise Error(
                    f"the configs {configs[first]!r} and {configs[place]!r} of {self._name} disagree: "
                    + difference
                )
        del expected
        best, deadline = dict.fromkeys(configs, float("inf")), time.perf_counter() + _SECONDS
        for finished in range(1, _ROUNDS + 1):
            for place in best:
                show(f"timing {configs[place]!r}")
                best[place] = min(best[place], device.time_cold(functools.partial(trial.run, configs[place])))
            if finished > 1:  # the first round still pays for what is cold in the host
                best = {
                    place: seconds
                    for place, seconds in best.items()
                    if seconds <= _HOPELESS * min(best.values())
                }
                if len(best) == 1 or time.perf_counter() > deadline:
                    break
        return min(best, key=best.__getitem__)


def _record(place: int, rehearse: Callable[[int], Rehearsal]) -> bytes:
    """What is kept of a winner. It holds while that config runs the same code."""
    return f"{place} {rehearse(place).refusal or rehearse(place).version}".encode()


def _described(function: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    return sys.intern(repr(function(*args, **kwargs)))


def _bucket(size: Int) -> int:
    """The exponent of the next power of two."""
    return int(greatest(size - 1, 0).bit_length())


def _array_label(array: Operand) -> object:
    sizes = [_bucket(size) for size in array.shape]
    wide = WIDE_ACCESS // array.dtype.size
    strides = [int((stride == 1) + 2 * (stride % wide == 0)) for stride in array.strides]
    return array.dtype, sizes, strides, bool(array.address % WIDE_ACCESS)


def _other_label(ref: Ref) -> object:
    kind, value = type(ref.value), ref.value
    if kind is int and value.bit_length() < 64:
        return _bucket(ref.integer())
    if kind is str:
        return ref.tape.call(sys.intern, ref).pin()
    if kind is FunctionType:
        return ref.attr("__code__").pin().co_qualname, value.__code__.co_code
    return repr(ref.pin()) if isinstance(value, bool | DType | enum.Enum | type) else kind.__name__


@contextmanager
def _progress(title: str) -> Iterator[Callable[[str], None]]:
    """A line on a terminal, once the work has taken long enough to make someone wonder."""
    start, shown = time.perf_counter(), False

    def show(stage: str) -> None:
        nonlocal shown
        if time.perf_counter() - start > _QUIET_SECONDS and sys.stderr.isatty():
            print(f"\r{title}: {stage}"[:80] + "\x1b[K", end="", file=sys.stderr, flush=True)
            shown = True

    try:
        yield show
    finally:
        if shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
