"""A writer of LLVM's text that folds, shares and places instructions as it goes."""

from cubejit.backends.cpu.llvm.builder import Builder, Module
from cubejit.backends.cpu.llvm.flow import Fork, Loop, counting, either, when
from cubejit.backends.cpu.llvm.nodes import (
    FALSE,
    I1,
    I32,
    I64,
    NULL,
    PTR,
    TRUE,
    VOID,
    Node,
    Type,
    constant,
    integer,
    word,
    zero,
)

__all__ = [
    "FALSE",
    "I1",
    "I32",
    "I64",
    "NULL",
    "PTR",
    "TRUE",
    "VOID",
    "Builder",
    "Fork",
    "Loop",
    "Module",
    "Node",
    "Type",
    "constant",
    "counting",
    "either",
    "integer",
    "when",
    "word",
    "zero",
]
