"""Short runs of accesses are written twice: without masks for the usual case, and with them for the rest.

One test then stands for the tests of all the accesses, as far as those can be made before the run.
"""

from collections.abc import Callable
from typing import TypeVar

from cubejit import passes
from cubejit.backends.cpu.llvm import TRUE, Builder, Fork, Node
from cubejit.ir import Region, ops

MAX_OPERATIONS = 100
LEAST_ACCESSES = 3

Result = TypeVar("Result")


def deserves_versions(region: Region) -> bool:
    body = [op for op in region.ops[:-1] if op.code is not ops.CONST]
    is_straight = all(op.code.effect != "collective" and all(map(_is_minor, op.regions)) for op in body)
    accesses = sum(op.code in (ops.LOAD, ops.STORE) and op.attr.buffer.space == "global" for op in body)
    return is_straight and accesses >= LEAST_ACCESSES and len(body) <= MAX_OPERATIONS


def _is_minor(region: Region) -> bool:
    return (len(region.ops) == 1 and not region.ops[0].args) or passes.is_cold(region)


class Versions:
    def __init__(self, f: Builder) -> None:
        self._f = f
        self._depth = 0  # of the version being written, if any
        self._assumed: list[Node] | None = None  # in the usual version

    def write(self, code: Callable[[], Result]) -> tuple[Fork, Result, Result]:
        fork = Fork(self._f, TRUE, "usual")
        self._depth, self._assumed = fork.then.scope.depth, []
        with fork.then:
            usual = code()
        assumed, self._assumed = self._assumed, None
        fork.decide(lambda: self._f.jointly(TRUE, *assumed))
        with fork.otherwise:
            other = code()
        self._depth = 0
        return fork, usual, other

    def assume(self, condition: Node) -> Node:
        """What is left to test of a condition that usually holds."""
        if self._assumed is None or condition.depth >= self._depth or condition.number is not None:
            return condition
        self._assumed.append(condition)
        return TRUE

    def is_doubtful(self, condition: Node) -> bool:
        """Whether this is the other version, and `condition` one of those that may have led here."""
        return self._assumed is None and condition.depth < self._depth and condition.number is None
