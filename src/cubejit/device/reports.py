"""How failed checks and prints reach the host: as records in an array of 64-bit words.

A record is a site's number, then one word for each shown value, with its bits in the low end. A report
holds one failure, written by whoever first sets CLAIMED, and a log of prints. A print adds its length to
LOG_USED and writes its record at that place in the log if all of it fits.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from cubejit.errors import KernelError
from cubejit.ir import DType, Field, Op, Program, ops

CLAIMED = 0
LOG_USED = 1
FAILURE = 2
LOG = 80
LOG_WORDS = 1 << 20

_CONVERSIONS: dict[str, Any] = {"": lambda number: number, "s": str, "r": str, "a": str}


def sites(program: Program) -> list[Op]:
    """The checks and prints of a program. A site's number is its place in this list."""
    return [op for op in program.body.walk() if op.code in (ops.CHECK, ops.PRINT)]


def shown_types(site: Op) -> list[DType]:
    return [value.dtype for value in site.args[site.code is ops.CHECK :]]


def render(site: Op, words: Iterable[int]) -> str:
    """A site's message, completed with the words of its record that follow the site's number."""
    numbers = map(_number, shown_types(site), words)
    return "".join(
        format(_CONVERSIONS[part.conversion](next(numbers)), part.spec) if isinstance(part, Field) else part
        for part in site.attr.parts
    )


def failure(site: Op, words: Iterable[int]) -> KernelError:
    error: type[KernelError] = site.attr.error
    return error(render(site, words), site.line)


def _number(dtype: DType, word: int) -> Any:
    low_bytes: Sequence[int] = (int(word) % (1 << 64)).to_bytes(8, "little")[: dtype.size]
    return np.frombuffer(bytes(low_bytes), dtype.dtype)[0]
