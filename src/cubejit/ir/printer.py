"""Programs as text, for people to read."""

from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from pathlib import PurePath
from typing import Any

from cubejit.ir import ops
from cubejit.ir.attrs import Message
from cubejit.ir.nodes import Buffer, Op, Parameter, Program, Region, Value


def format_program(program: Program) -> str:
    return "\n".join(_Printer().program(program)) + "\n"


class _Printer:
    def __init__(self) -> None:
        self.numbers: dict[Value, int] = {}
        self.labels: dict[Op, str] = {}
        self.buffers: dict[Buffer, str] = {}
        self.lines: list[str] = []

    def program(self, program: Program) -> list[str]:
        self.lines.append(f"kernel {program.name} on {program.grid}{' fast_math' * program.fast_math}")
        for param in program.params:
            text = self.buffer(param) if isinstance(param, Buffer) else self.parameter(param)
            self.lines.append(f"  param {text}")
        self.region(program.body, "  ")
        return self.lines

    def name(self, value: Value) -> str:
        return f"%{self.numbers.setdefault(value, len(self.numbers))}"

    def typed(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.name(v)}: {v.dtype}{f'x{v.lanes}' * (v.lanes > 1)}" for v in values)

    def parameter(self, param: Parameter) -> str:
        bounds = " in {}..{}".format(*param.bounds) if param.bounds else ""
        multiple = f" multiple of {param.multiple}" * (param.multiple > 1)
        return f"{self.typed([param.value])}{bounds}{multiple}  # {param.name}"

    def buffer(self, buffer: Buffer) -> str:
        shape, strides = (", ".join(map(self.attr, sizes)) for sizes in (buffer.shape, buffer.strides))
        return f"{self.attr(buffer)}: {buffer.space} {buffer.dtype}[{shape}] strides [{strides}]"

    def attr(self, attr: Any) -> str:
        if isinstance(attr, Buffer):
            return self.buffers.setdefault(attr, f"@{attr.name}.{len(self.buffers)}")
        if isinstance(attr, Parameter):
            return self.name(attr.value)
        if isinstance(attr, Op):
            return self.labels.setdefault(attr, f"^{len(self.labels)}")
        if isinstance(attr, Message):
            return repr("".join(part if isinstance(part, str) else "{}" for part in attr.parts))
        if is_dataclass(attr):
            return " ".join(self.attr(getattr(attr, field.name)) for field in fields(attr))
        return str(attr)

    def words(self, op: Op) -> Iterator[str]:
        if op.results:
            yield f"{self.typed(op.results)} ="
        yield op.code.name
        if op.code in (ops.BLOCK, ops.LOOP):
            yield self.attr(op)
        if op.attr is not None:
            yield self.buffer(op.attr) if op.code is ops.DECLARE else self.attr(op.attr)
        if op.args:
            yield ", ".join(map(self.name, op.args))
        if op.code is ops.LOOP and op.args:
            yield f"as {self.typed(op.regions[0].args)}"

    def region(self, region: Region, indent: str) -> None:
        line = None
        for op in region.ops:
            where = f"  # {PurePath(op.line.file).name}:{op.line.number}" * (op.line != line)
            line = op.line
            self.lines.append(indent + " ".join(self.words(op)) + where)
            for index, inner in enumerate(op.regions):
                if index:
                    self.lines.append(f"{indent}else")
                self.region(inner, indent + "  ")
