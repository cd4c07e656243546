"""What a device is made of, for people to read."""

import os
import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Hardware:
    model: str
    memory: int | None  # in bytes, if the device tells
    limits: Mapping[str, int] = field(default_factory=dict)  # on arrays, beyond the memory


def host_hardware() -> Hardware:
    model, memory = platform.machine(), None
    with suppress(OSError):  # only Linux has the file
        model = [*re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()), model][0]
    if hasattr(os, "sysconf"):
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return Hardware(model, memory)
