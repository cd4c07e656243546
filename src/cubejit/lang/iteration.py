"""Ends the loops that Python runs in C, as in `list(itertools.count())`, where no statement counts steps."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

from cubejit.frontend import trace
from cubejit.frontend.overloads import stands_in_for


def bounded(items: Any) -> Any:
    """The same items. Of those that are made on demand, one too many is refused."""
    if not isinstance(items, range | Iterator):
        return items
    items = iter(items)
    return itertools.chain(itertools.islice(items, trace.MAX_STEPS), map(trace.refuse_as_endless, items))


def _consume(builtin: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    return builtin(*map(bounded, args), **options)


def _counting_steps(source: Any) -> type:
    def take(self: Any) -> Any:
        trace.step()
        return source.__next__(self)

    return type(source.__name__, (source,), {"__slots__": (), "__next__": take})


for _builtin in list, tuple, set, frozenset, dict, sorted, math.prod:
    stands_in_for(_builtin)(functools.partial(_consume, _builtin))
for _source in itertools.count, itertools.cycle, itertools.repeat:
    stands_in_for(_source)(_counting_steps(_source))
