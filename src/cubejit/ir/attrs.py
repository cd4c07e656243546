"""What operations know at compile time."""

from dataclasses import dataclass
from typing import Literal

from cubejit.errors import KernelError
from cubejit.ir.nodes import Buffer

Order = Literal["relaxed", "acquire", "release", "acq_rel", "seq_cst"]
Scope = Literal["cube", "cluster", "device", "system"]
AtomicKind = Literal[
    "load", "store", "swap", "add", "sub", "min", "max", "and", "or", "xor", "compare_exchange"
]
Combine = Literal["sum", "prod", "min", "max"]
ShuffleMode = Literal["index", "xor", "up", "down"]


@dataclass(frozen=True)
class Access:
    buffer: Buffer
    align: int  # in bytes: what the address is known to be a multiple of


@dataclass(frozen=True)
class Atomic:
    buffer: Buffer
    kind: AtomicKind
    order: Order
    scope: Scope


@dataclass(frozen=True)
class Field:
    """Where a message shows its next value, formatted as in an f-string."""

    conversion: Literal["", "s", "r", "a"] = ""
    spec: str = ""


@dataclass(frozen=True)
class Message:
    """Text that the host completes with run-time values. It never enters generated code."""

    parts: tuple[str | Field, ...]
    error: type[KernelError] | None = None  # what a failed check raises
