"""`@cj.autotune`: picks the fastest of several ways to run a function, once for each kind of arguments."""

from __future__ import annotations

import enum
import functools
import inspect
import math
import operator
import os
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from cubejit.device import forks, scope, store
from cubejit.device.device import Device
from cubejit.device.tape import Int, Ref, Tape, greatest
from cubejit.ir import DType
from cubejit.runtime import cache, dispatch, stopwatch
from cubejit.runtime.interpreter import MISSED
from cubejit.runtime.kernels import hidden_from_torch
from cubejit.runtime.operands import Operand
from cubejit.runtime.parameters import WIDE_ACCESS
from cubejit.runtime.replay import Replays
from cubejit.runtime.trees import Call
from cubejit.runtime.variants import holding, watcher

if TYPE_CHECKING:
    from cubejit.runtime.trials import Rehearsal

_CHOICES_KEPT = 4096
_QUIET_SECONDS = 2

Configs = Sequence[Any] | Callable[..., Sequence[Any]]
Key = Callable[..., object] | Sequence[str] | None

_is_ahead: ContextVar[bool] = ContextVar("is_ahead", default=False)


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
    tuple that `sample` makes of them. `tolerance` is how far their floats may differ, as a share of the
    greatest magnitude.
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


def compiling_ahead() -> AbstractContextManager[None]:
    """Inside it, tuners compile all their configs, run the first that fits, and leave the tuning for later.

    It is for when the device is busy with other work, so that times would mean nothing.
    """
    return holding(_is_ahead, True)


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
        code = inspect.unwrap(function).__code__
        self._identity = self._name, code.co_code, code.co_consts, code.co_names
        self._configs = configs if callable(configs) else list(configs)
        self._key = [key] if isinstance(key, str) else key
        named = self._key if isinstance(self._key, Sequence) else ()
        if missing := {"config", *named} - inspect.signature(function).parameters.keys():
            raise TypeError(
                f"{function.__name__}() has no parameter {missing.pop()!r}, which cj.autotune needs"
            )
        self._choices: cache.Recent[str, int] = cache.Recent(_CHOICES_KEPT)
        self._tuning = forks.new_lock()
        self.replays = Replays(_CHOICES_KEPT)

    def choose(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tape = Tape()
        given = tape.input(0, args), tape.input(1, kwargs)
        tree = Call(self._function, *given, omit="config")
        device = dispatch.choose_device(tape, tree.operands)
        if callable(self._configs):  # then the list is part of the key, for which it is made at each call
            listed = tape.call(_listed, self._configs, *given)
            tape.call(_described, listed).pin()
        else:
            listed = tape.constant(self._configs)
        configs = listed.value
        if not configs:
            raise ValueError(f"{self._name} has no config for these arguments")
        labels, target = self._labels(tree, *given), device.target
        kind = repr((self._identity, target.name, target.processors, labels, configs))
        key = re.sub(r" at 0x[0-9a-fA-F]+", "", kind)  # addresses differ between processes
        place = 0 if len(configs) == 1 else self._choices.get(key)
        if place is None and device.is_capturing():  # nothing can be timed now; a later call tunes
            scope.spoil()
            return configs[0]
        if place is None and _is_ahead.get():
            scope.spoil()
            with holding(watcher, None):
                return configs[self._tune_if_room(key, device, configs, args, kwargs)]
        if place is None:
            with self._tuning, holding(watcher, None):
                if (place := self._choices.get(key)) is None:
                    place = self._choices.put(key, self._tune_if_room(key, device, configs, args, kwargs))
        chosen = tape.call(operator.getitem, listed, place)
        self.replays.add(tape, chosen)
        return chosen.value

    def _labels(self, tree: Call, args: Ref, kwargs: Ref) -> list[object]:
        """What tells kinds of arguments apart, in words that are the same in every process."""
        if callable(self._key):
            return [args.tape.call(_key_of, self._key, args, kwargs).pin()]
        names = self._key if isinstance(self._key, Sequence) else tree.bound.arguments
        arrays = zip(tree.parameters, tree.operands, strict=True)
        labels = [(name, _array_label(operand)) for name, operand in arrays if name in names]
        return [*labels, *((name, _other_label(ref)) for name, ref in tree.others if name in names)]

    def _tune_if_room(self, *problem: Any) -> int:
        try:
            with holding(stopwatch.is_paused, True):
                return self._tune(*problem)
        except (MemoryError, getattr(sys.modules.get("torch"), "OutOfMemoryError", MemoryError)):
            warnings.warn(f"{self._name} takes its first config: there is no memory to tune it", stacklevel=1)
            return 0

    def _tune(self, key: str, device: Device, configs: list[Any], args: Any, kwargs: Any) -> int:
        from concurrent.futures import ThreadPoolExecutor

        from cubejit.runtime.trials import Trial

        if self._sample:
            args, kwargs = self._sample(*args, **kwargs), {}
        tape = Tape()
        tree = Call(self._function, tape.constant(args), tape.constant(kwargs), omit="config")
        with _progress(f"cubejit: tuning {self._function.__name__}") as show:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                trial = Trial(self._function, tree, device, pool)
                rehearse = functools.cache(lambda place: trial.rehearse(configs[place]))
                for place, record in _stored(key):
                    if place < len(configs) and record == _record(place, rehearse):
                        return place
                usable = {}
                for place, config in enumerate(configs):
                    show(f"compiling {config!r}")
                    if not rehearse(place).refusal:
                        trial.back_up(config, rehearse(place))
                        usable[place] = config
                if (refusal := rehearse(0).refusal) and not usable:
                    raise refusal
                trial.rehearse_comparison()
            winner = min(usable)
            if _is_ahead.get():
                return winner
            try:
                if len(usable) > 1 and self._tolerance != math.inf:
                    trial.check([*usable.values()], self._tolerance, show)
                if len(usable) > 1 and not device.target.name.startswith("sim"):  # its times say nothing
                    winner = trial.race(usable, show)
            finally:
                trial.restore()
        store.write(_movable_digest(key), store.TUNING, _record(winner, rehearse))
        return winner


def _movable_digest(key: str) -> bytes:
    """A nested function's code names its file, which may lie elsewhere in a deployment."""
    return store.digest(re.sub(r'(<code object \S+), file ".*?", line \d+>', r"\1>", key))


def _stored(key: str) -> Iterator[tuple[int, bytes]]:
    """The records of winners. An import may have added some, and the first release kept the file's name."""
    for digest in dict.fromkeys([_movable_digest(key), store.digest(key)]):
        for record in (store.read(digest, store.TUNING) or b"").splitlines():
            if place := re.match(rb"[0-9]+", record):
                yield int(place[0]), record


def _record(place: int, rehearse: Callable[[int], Rehearsal]) -> bytes:
    """What is kept of a winner. It holds while that config runs the same code."""
    return f"{place} {rehearse(place).refusal or rehearse(place).version}".encode()


def _listed(
    function: Callable[..., Sequence[Any]], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[Any]:
    return list(function(*args, **kwargs))


def _described(value: object) -> str:
    return sys.intern(repr(value))


_described_once = functools.lru_cache(_CHOICES_KEPT)(_described)  # a dtype's repr takes microseconds


def _key_of(function: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    key = function(*args, **kwargs)
    try:
        return _described_once(key)
    except TypeError:  # it is not hashable
        return _described(key)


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
    if (kind is int or issubclass(kind, np.integer)) and int(value).bit_length() < 64:
        return _bucket(ref.integer())
    if kind is str:
        return ref.tape.call(sys.intern, ref).pin()
    if kind is FunctionType:
        return ref.attr("__code__").pin().co_qualname, value.__code__.co_code
    return repr(ref.pin()) if isinstance(value, bool | DType | enum.Enum | type) else kind.__name__


@contextmanager
def _progress(title: str) -> Iterator[Callable[[str], None]]:
    """A line on a terminal, once the work has taken long enough to make someone wonder."""
    latest, is_late = "starting", False

    def show(stage: str) -> None:
        nonlocal latest
        latest = stage
        if is_late:
            print(f"\r{title}: {stage}"[:80] + "\x1b[K", end="", file=sys.stderr, flush=True)

    def begin() -> None:
        nonlocal is_late
        is_late = bool(sys.stderr) and sys.stderr.isatty()
        show(latest)

    timer = threading.Timer(_QUIET_SECONDS, begin)  # one stage may take long
    timer.start()
    try:
        yield show
    finally:
        timer.cancel()
        timer.join()
        if is_late:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
