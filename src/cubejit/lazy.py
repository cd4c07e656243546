"""Exports that load on first use, which shortens the way to a first result."""

import contextvars
import functools
import importlib
from collections.abc import Mapping, Sequence
from typing import Any


def attach(package: dict[str, Any], sources: Mapping[str, str | Sequence[str]]) -> None:
    """Makes these the exports of the package whose globals are given."""
    names = exported(sources)
    package.update(__all__=names, __dir__=names.copy, __getattr__=functools.partial(export, package, sources))


def export(package: dict[str, Any], sources: Mapping[str, str | Sequence[str]], name: str) -> object:
    """`name`, for the `__getattr__` of the package whose globals are given.

    `sources` lists the names that each of its modules exports, or gives the module itself one name.
    """
    for module, names in sources.items():
        if name == names or (not isinstance(names, str) and name in names):
            # A kernel may be the first to ask, and the module's own code is no part of its trace.
            loaded = contextvars.Context().run(importlib.import_module, f"{package['__name__']}.{module}")
            return package.setdefault(name, loaded if name == names else getattr(loaded, name))
    raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")


def exported(sources: Mapping[str, str | Sequence[str]]) -> list[str]:
    return [name for names in sources.values() for name in ([names] if isinstance(names, str) else names)]
