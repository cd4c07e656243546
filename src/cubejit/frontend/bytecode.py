"""Which names compiled code reads and assigns."""

import dis
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple

_READS_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_READS_CONSTANT = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT")
_SUBSCRIPT = ("BINARY_OP", "[]")  # from Python 3.14 on

Step = str | tuple[Any]  # the name of an attribute, or the constant key of an item


class Read(NamedTuple):
    is_global: bool  # or else a variable of an enclosing function
    name: str
    steps: tuple[Step, ...]  # taken from it straight away: ("a", ("b",)) for `name.a["b"]`


@dataclass(frozen=True)
class Names:
    """For a function together with the functions inside it."""

    reads: dict[Read, int]  # each with its line
    globals: tuple[str, ...]  # read or assigned
    assigned: frozenset[str]  # of the variables that it shares with other functions
    mentioned: frozenset[str]  # attributes that it reads, strings that may name some, and "getattr"
    imports: tuple[str, ...]  # as written, with the dots of a relative one


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


@functools.lru_cache(4096)
def names_in(code: CodeType) -> Names:
    instructions = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
    inner = [names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    reads: dict[Read, int] = {}
    for read, line in [*_own_reads(instructions, code), *(item for n in inner for item in n.reads.items())]:
        # A name that is no identifier was put there by a tool, such as a test runner.
        if read.name.isidentifier() and (read.is_global or read.name in code.co_freevars):
            reads.setdefault(read, line)
    global_names = [read.name for read in reads if read.is_global]
    global_names += [i.argval for i in instructions if i.opname in ("STORE_GLOBAL", "DELETE_GLOBAL")]
    assigned = frozenset(i.argval for i in instructions if i.opname == "STORE_DEREF")
    mentioned = [i.argval for i in instructions if i.opname in _READS_ATTRIBUTE or i.argval == "getattr"]
    mentioned += [constant for constant in code.co_consts if isinstance(constant, str)]
    imports = [
        "." * instructions[k - 2].argval + i.argval
        for k, i in enumerate(instructions)
        if i.opname == "IMPORT_NAME"
    ]
    return Names(
        reads,
        tuple(dict.fromkeys([*global_names, *(name for names in inner for name in names.globals)])),
        assigned.union(*(names.assigned for names in inner)),
        frozenset(mentioned).union(*(names.mentioned for names in inner)),
        (*imports, *(module for names in inner for module in names.imports)),
    )


def _own_reads(instructions: list[dis.Instruction], code: CodeType) -> Iterator[tuple[Read, int]]:
    for k, instruction in enumerate(instructions):
        is_global = instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")
        if is_global or (instruction.opname.startswith("LOAD") and instruction.opname.endswith("DEREF")):
            line = instruction.positions and instruction.positions.lineno
            steps = tuple(_steps(instructions, k + 1))
            yield Read(is_global, instruction.argval, steps), line or code.co_firstlineno


def _steps(instructions: list[dis.Instruction], k: int) -> Iterator[Step]:
    while True:
        if instructions[k].opname in _READS_ATTRIBUTE[:2]:
            yield instructions[k].argval
            k += 1
        elif instructions[k].opname in _READS_CONSTANT and _reads_item(instructions[k + 1]):
            yield (instructions[k].argval,)
            k += 2
        else:
            return


def _reads_item(instruction: dis.Instruction) -> bool:
    return instruction.opname == "BINARY_SUBSCR" or (instruction.opname, instruction.argrepr) == _SUBSCRIPT
