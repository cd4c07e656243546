"""What a host function's call changes for the arrays that are made and used inside it."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

from cubejit.device.memory import Memory

if TYPE_CHECKING:
    from cubejit.device.device import Device


class Scope(Protocol):
    @property
    def device(self) -> Device: ...

    @property
    def stream(self) -> int:
        """That of the caller's arrays, which becomes the device's current one."""

    def allocate(self, nbytes: int, zeroed: bool) -> tuple[Memory, int]:
        """Scratch memory, from the caller's framework."""

    def spoil(self) -> None:
        """Says that the host has touched an array's elements, so the call cannot be replayed."""


current: ContextVar[Scope | None] = ContextVar("scope", default=None)


def spoil() -> None:
    if scope := current.get():
        scope.spoil()
