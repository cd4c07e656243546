"""Takes arguments and results apart, in Python that `torch.compile` can trace."""

import dataclasses
from collections.abc import Iterator
from typing import Any, TypeAlias

from cubejit.ops.quantization.tensor import Quantized

# None for a leaf, or else a container's class by name, the names of its items if any, and their forms.
Form: TypeAlias = "tuple[str, tuple[str, ...], tuple[Form, ...]] | None"

_FIELDS = tuple(field.name for field in dataclasses.fields(Quantized))


def flattened(tree: Any, leaves: list[Any]) -> Form:
    """The form of tuples, lists, dicts and `Quantized`s, whose leaves are appended to `leaves`."""
    names: tuple[str, ...]
    if isinstance(tree, (tuple, list)):
        kind, names, items = "tuple", (), list(tree)
    elif isinstance(tree, dict):
        kind, names, items = "dict", tuple(tree), list(tree.values())
    elif isinstance(tree, Quantized):
        kind, names, items = "Quantized", _FIELDS, [getattr(tree, name) for name in _FIELDS]
    else:
        leaves.append(tree)
        return None
    return kind, names, tuple([flattened(item, leaves) for item in items])


def rebuilt(form: Form, leaves: Iterator[Any]) -> Any:
    if form is None:
        return next(leaves)
    kind, names, forms = form
    items = [rebuilt(each, leaves) for each in forms]
    if kind == "tuple":
        return tuple(items)
    if kind == "dict":
        return dict(zip(names, items, strict=True))
    struct = object.__new__(Quantized)
    for name, item in zip(names, items, strict=True):
        object.__setattr__(struct, name, item)
    return struct


def leaves_of(tree: Any) -> list[Any]:
    leaves: list[Any] = []
    flattened(tree, leaves)
    return leaves
