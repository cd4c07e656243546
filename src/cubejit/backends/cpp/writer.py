"""Lines of C++, and the names that values have in them."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from cubejit.backends.cpp.dialect import Dialect
from cubejit.backends.cpp.pairs import Pairs
from cubejit.backends.cpp.types import type_name
from cubejit.errors import Line
from cubejit.ir import Value

_DEEPEST_INDENT = 20  # so that the text stays linear in the program's size


def directive(line: Line) -> str:
    """A file's name can hold anything, but PTX has no escapes, so the odd characters are replaced."""
    name = re.sub(r"[^\w /.:+@-]", "_", line.file.replace("\\", "/"), flags=re.ASCII)
    return f'#line {max(line.number, 1)} "{name}"'


class Writer:
    """Each lane of a vector has a variable of its own."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.pairs = Pairs(dialect)
        self.lines: list[str] = []
        self.origins: list[Line | None] = []  # the Python of each line
        self.origin: Line | None = None
        self.lanes: dict[Value, Sequence[str]] = {}
        self.helpers: dict[str, str] = {}  # those made for this kernel, by name
        self._depth = 1
        self._numbers = itertools.count()

    def __getitem__(self, scalar: Value) -> str:
        (name,) = self.lanes[scalar]
        return name

    def line(self, text: str) -> None:
        self.lines.append("  " * min(self._depth, _DEEPEST_INDENT) + text)
        self.origins.append(self.origin)

    def lines_with_origins(self, default: Line) -> Iterator[str]:
        """Each after a directive that names its Python."""
        for text, origin in zip(self.lines, self.origins, strict=True):
            yield f"{directive(origin or default)}\n{text}"

    @contextmanager
    def block(self, head: str, tail: str = "}") -> Iterator[None]:
        self.line(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.line(tail)

    @contextmanager
    def under(self, predicate: Value) -> Iterator[None]:
        if self[predicate] == "true":
            yield
        else:
            with self.block(f"if ({self[predicate]})"):
                yield

    def variable(self, ctype: str, expression: str) -> str:
        name = f"v{next(self._numbers)}"
        self.line(f"{ctype} {name} = {expression};")
        return name

    def define(self, value: Value, expressions: Iterable[str]) -> None:
        self.lanes[value] = [self.variable(type_name(value.dtype), lane) for lane in expressions]

    def declare(self, value: Value) -> None:
        """Defines a value as zero, until it is assigned."""
        self.define(value, ["0"] * value.lanes)

    def assign(self, variables: Sequence[str], expressions: Iterable[str]) -> None:
        for variable, expression in zip(variables, expressions, strict=True):
            self.line(f"{variable} = {expression};")
