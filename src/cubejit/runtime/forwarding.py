"""Numbers that go through a host function to its kernels, unseen."""

import enum
from typing import Any, NoReturn

import numpy as np

from cubejit.device.tape import Ref


class Forwarded:
    """Stands for a number among a host function's `forwards`. It can only be passed to kernels."""

    __slots__ = ("_source", "_value")

    def __init__(self, source: Ref) -> None:
        self._source, self._value = source, source.value

    def _refuse(self, *_: Any) -> NoReturn:
        raise TypeError("a host function cannot look at a number that it forwards; pass it to a kernel")

    __bool__ = __eq__ = __ne__ = __index__ = __float__ = _refuse

    def __repr__(self) -> str:
        return "<a forwarded number>"


def is_number(ref: Ref) -> bool:
    kind = ref.pin_type()
    return issubclass(kind, int | float | np.generic) and not issubclass(kind, enum.Enum | str | bytes)


def unsealed(ref: Ref) -> tuple[Ref, Ref]:
    """The number in a `Forwarded`: on the launch's tape, and on the host function's."""
    return ref.attr("_value"), ref.value._source
