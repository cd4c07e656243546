"""What a host function's call, or a graph's recording, changes for the arrays that are used inside it."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol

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


class Recording(Protocol):
    def uses(self, device: Device, operand: Any, written: bool) -> None:
        """Names an array that the graph's caller can reach."""

    def clears(self, device: Device, memory: Memory, address: int, nbytes: int) -> None:
        """Adds a step that writes zeros."""


current: ContextVar[Scope | None] = ContextVar("scope", default=None)
recording: ContextVar[Recording | None] = ContextVar("recording", default=None)


def spoil() -> None:
    if scope := current.get():
        scope.spoil()
