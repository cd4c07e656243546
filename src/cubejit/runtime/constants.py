"""Compile-time values, reduced to tokens that are identical exactly when the values are the same."""

import sys
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any

from cubejit import frontend
from cubejit.device.tape import Ref
from cubejit.ir import DType
from cubejit.runtime.cache import Recent

_OBJECTS_WATCHED = 256


class Constants:
    """The functions, classes and other objects that one kernel has been given, itself included."""

    def __init__(self, limit: int) -> None:
        self._tokens: Recent[Hashable, object] = Recent(limit)
        # By id and by `_identity`. The entry holds the value, so that no other can take its id.
        self._watched: dict[Hashable, tuple[Callable[[], bool], object, object]] = {}
        self._mentioned: set[str] = set()  # the values meet in one kernel, and read each other's attributes

    def pin(self, ref: Ref) -> Hashable:
        """Guards a value on its tape. What this gives is equal for the same values."""
        kind, value = ref.pin_type(), ref.value
        if value is None or kind in (bool, DType):
            return kind, id(ref.pin())
        if kind is str:
            return kind, ref.tape.call(sys.intern, ref).pin()
        if kind is float or (kind is int and value.bit_length() < 64):
            return kind, int(ref.field(0) if kind is float else ref.integer())
        token: Hashable = ref.tape.call(self.token, ref).pin()
        return token

    def token(self, value: object) -> object:
        watched = self._watched.get(id(value)) or self._watched.get(_identity(value))
        if watched is not None and watched[0]():
            return watched[1]
        return self._watch(value, None)

    def settle(self, value: object, token: object) -> None:
        """Accepts what a trace did to `value`: a kernel that appends to a list is not traced for ever."""
        if not isinstance(token, tuple):  # what `pin` gives for a value that cannot change
            self._watch(value, token)

    def _watch(self, value: Any, token: object) -> object:
        captures = frontend.Captures(value, self._mentioned)
        token = self._tokens.put(
            captures.fingerprint, token or self._tokens.get(captures.fingerprint) or object()
        )
        if len(self._watched) >= _OBJECTS_WATCHED:
            self._watched.clear()
        # The quick check takes time to make, which an object made anew for each launch would never repay.
        identity = _identity(value)
        unchanged = captures.unchanged if identity in self._watched else lambda: False
        self._watched[id(value)] = self._watched[identity] = unchanged, token, value
        return token


def _identity(value: Any) -> Hashable:
    """A function that holds nothing of its own, as most lambdas, is the same each time that it is made."""
    if type(value) is FunctionType and not (
        value.__closure__ or value.__defaults__ or value.__kwdefaults__ or value.__dict__
    ):
        return id(value.__code__), id(value.__globals__)
    return id(value)
