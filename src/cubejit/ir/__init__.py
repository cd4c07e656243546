"""The typed, structured form of a kernel that the frontend makes and every backend reads."""

from cubejit.ir import dtypes, ops
from cubejit.ir.attrs import Access, Atomic, Field, Message
from cubejit.ir.builder import Builder, constant_of, evaluate
from cubejit.ir.dtypes import DType
from cubejit.ir.nodes import Buffer, Cubes, Op, Opcode, Over, Parameter, Program, Region, Value

__all__ = [
    "Access",
    "Atomic",
    "Buffer",
    "Builder",
    "Cubes",
    "DType",
    "Field",
    "Message",
    "Op",
    "Opcode",
    "Over",
    "Parameter",
    "Program",
    "Region",
    "Value",
    "constant_of",
    "dtypes",
    "evaluate",
    "ops",
]
