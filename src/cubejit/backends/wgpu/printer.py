"""Prints a shader as WGSL."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from cubejit import passes
from cubejit.backends.wgpu.lowering import Shader
from cubejit.backends.wgpu.lowering.expressions import OPAQUE, PACK_HALF, UNPACK_HALF, WORD
from cubejit.backends.wgpu.lowering.planes import ANY, VERDICT
from cubejit.backends.wgpu.lowering.records import REPORT
from cubejit.backends.wgpu.lowering.variables import Variable
from cubejit.ir import Buffer, DType, Op, Opcode, Region, Value, constant_of, dtypes, ops
from cubejit.ir.dtypes import bool_, f32, f64, i32, i64, u32, u64
from cubejit.passes.rewriting import ACCESSES, number_of, producer

# {T} is the result's type, {U} the unsigned integer of its size, and {W} the size of a plane.
_TEMPLATES: dict[Opcode, str] = {
    ops.ADD: "{0} + {1}",
    ops.SUB: "{0} - {1}",
    ops.MUL: "{0} * {1}",
    ops.DIV: "{0} / {1}",
    ops.QUOTIENT: "{0} / {1}",
    ops.REMAINDER: "{0} % {1}",
    ops.NEG: "-{0}",
    ops.NOT: "~{0}",
    ops.EQ: "{0} == {1}",
    ops.NE: "{0} != {1}",
    ops.LT: "({0} < {1})",
    ops.LE: "{0} <= {1}",
    ops.AND: "{0} & {1}",
    ops.OR: "{0} | {1}",
    ops.XOR: "{0} ^ {1}",
    ops.SHIFT_LEFT: "{0} << u32({1})",
    ops.SHIFT_RIGHT: "{0} >> u32({1})",
    **{code: code.name + "({0})" for code in (ops.ABS, ops.SQRT, ops.FLOOR, ops.CEIL, ops.TRUNC, ops.ROUND)},
    ops.MIN: "min({0}, {1})",
    ops.MAX: "max({0}, {1})",
    ops.FMA: "fma({0}, {1}, {2})",
    ops.COUNT_ONES: "countOneBits({0})",
    ops.LEADING_ZEROS: "countLeadingZeros({0})",
    ops.REVERSE_BITS: "reverseBits({0})",
    ops.SELECT: "select({2}, {1}, {0})",
    ops.CAST: "{T}({0})",
    ops.BITCAST: "bitcast<{T}>({0})",
    OPAQUE: "bitcast<{T}>(bitcast<{U}>({0}) ^ {U}(words[0].x))",
    PACK_HALF: "pack2x16float(vec2({0}, 0f))",
    UNPACK_HALF: "unpack2x16float({0}).x",
    ops.UNIT_POS: "unit",
    ops.CUBE_POS: "cube[{attr}]",
    ops.CUBE_COUNT: "cubes[{attr}]",
    ops.EXTRACT: "{0}[{attr}]",
    ANY: "subgroupAny({0})",
    ops.BALLOT: "extractBits(subgroupBallot({0})[lane / 32u], lane & (32u - {W}u), {W}u)",
    ops.SHUFFLE: "subgroupShuffle({0}, lane - lane % {W}u + {1})",
}
_SUFFIXES = {i32: "i", u32: "u", i64: "li", u64: "lu", f32: "f", f64: "lf"}
_BUILTINS = {
    "unit: u32": "local_invocation_index",
    "cube: vec3u": "workgroup_id",
    "cubes: vec3u": "num_workgroups",
}
_DEEPEST_INDENT = 20  # so that the text stays linear in the program's size


def print_shader(shader: Shader, bindings: Mapping[Buffer, int]) -> str:
    """Binding 0 holds the launch's words. Global buffers have the others, and may share one."""
    return _Printer(shader, bindings).text()


def _type(dtype: DType, lanes: int = 1) -> str:
    return "bool" if dtype is bool_ else dtype.name if lanes == 1 else f"vec{lanes}<{dtype}>"


def _literal(number: Any, dtype: DType) -> str:
    if dtype is bool_:
        return "true" if number else "false"
    if dtype.is_float and not math.isfinite(number):  # WGSL refuses these wherever it can see them
        return _hidden(number, dtype)
    if dtype.kind == "int" and number == dtype.limits[0]:
        return f"{number + 1}{_SUFFIXES[dtype]} - 1"
    return f"{float(number)!r}{_SUFFIXES[dtype]}" if dtype.is_float else f"{number}{_SUFFIXES[dtype]}"


def _hidden(number: Any, dtype: DType) -> str:
    """A float whose value no compiler can see."""
    word = dtypes.unsigned(dtype)
    return f"bitcast<{dtype}>({_literal(number.view(word.dtype), word)} ^ {word}(words[0].x))"


def _array(variable: Variable) -> str:
    length = math.ceil(variable.nbytes / (variable.word.size * variable.width))
    return f"array<{variable.item}, {max(length, 1)}>"


def _orders_storage(shader: Shader) -> bool:
    """Whether a barrier may come after an access to global memory that the kernel writes."""
    written = {shader.variables[buffer] for buffer in passes.written_buffers(shader.program) - {REPORT}}
    loops = (list(op.regions[0].walk()) for op in shader.program.body.walk() if op.code is ops.LOOP)

    def touches(op: Op) -> bool:
        buffer = op.attr.buffer if op.code in ACCESSES else None
        return buffer in shader.arguments and shader.variables[buffer] in written

    after = itertools.dropwhile(lambda op: not touches(op), shader.program.body.walk())
    return any(op.code is ops.SYNC_CUBE for op in after) or any(
        any(map(touches, inside)) and any(op.code is ops.SYNC_CUBE for op in inside) for inside in loops
    )


class _Printer:
    def __init__(self, shader: Shader, bindings: Mapping[Buffer, int]) -> None:
        self.shader = shader
        self.lines: list[str] = []
        self.depth = 1
        self.names: dict[Value, str] = {}
        self.arrays: dict[Buffer, str] = {}
        self.declared: dict[str, str] = {}
        self.orders_storage = _orders_storage(shader)
        numbers = {variable: number for number, variable in enumerate(shader.variables.values())}
        for buffer, variable in shader.variables.items():
            name = self.arrays[buffer] = f"{buffer.space}_{bindings.get(buffer, numbers[variable])}"
            if buffer.space == "local":
                self.line(f"var {name}: {_array(variable)};")
            elif buffer.space == "shared":
                self.declared[name] = f"var<workgroup> {name}: {_array(variable)};"
            else:
                head = f"@group(0) @binding({bindings[buffer]}) var<storage, read_write>"
                self.declared[name] = f"{head} {name}: array<{variable.item}>;"

    def text(self) -> str:
        shader, builtins = self.shader, dict(_BUILTINS)
        self.region(shader.program.body)
        if any(op.code in (ops.BALLOT, ops.SHUFFLE) for op in shader.program.body.walk()):
            builtins["lane: u32"] = "subgroup_invocation_id"
        inputs = ", ".join(f"@builtin({builtin}) {name}" for name, builtin in builtins.items())
        words = f"@group(0) @binding(0) var<uniform> words: array<vec4u, {math.ceil(shader.word_count / 2)}>;"
        head = f"\n@compute @workgroup_size({shader.grid.units})\nfn main({inputs}) {{"
        return "\n".join([words, *self.declared.values(), head, *self.lines, "}\n"])

    def line(self, text: str) -> None:
        self.lines.append("  " * min(self.depth, _DEEPEST_INDENT) + text)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{")
        self.depth += 1
        yield
        self.depth -= 1
        self.line("}")

    def define(self, value: Value, expression: str | None = None, keyword: str = "let") -> str:
        """Without an expression, it is a variable that starts as zero."""
        name = self.names[value] = f"v{len(self.names)}"
        self.line(f"{keyword} {name} = {expression};" if expression else f"var {name} = {self.zero(value)};")
        return name

    def zero(self, value: Value) -> str:
        return f"{_type(value.dtype, value.lanes)}()"

    def assign(self, variables: Sequence[Value], values: Sequence[Value]) -> None:
        for variable, value in zip(variables, values, strict=True):
            self.line(f"{self.names[variable]} = {self.names[value]};")

    def region(self, region: Region) -> Sequence[Value]:
        """Prints all but the terminator, and gives that one's operands."""
        for place, op in enumerate(region.ops[:-1]):
            if op.code is ops.SYNC_CUBE or op.code is ops.FENCE:
                self.barrier(op, [region.ops[place - 1], region.ops[place + 1]])
            elif op.code in ACCESSES:
                self.access(op)
            elif op.regions:
                (self.branch if op.code is ops.IF else self.loop)(op)
            else:
                self.define(op.result, self.expression(op))
        return region.ops[-1].args

    def expression(self, op: Op) -> str:
        code, result, args = op.code, op.result, [self.names[arg] for arg in op.args]
        if code is ops.CONST or code is ops.UNDEFINED:
            scalar = _literal(op.attr if code is ops.CONST else 0, result.dtype)
            return scalar if result.lanes == 1 else f"vec{result.lanes}({scalar})"
        if code is ops.PACK:
            return f"vec{result.lanes}({', '.join(args)})"
        if code is WORD:
            return f"words[{op.attr // 4}][{op.attr % 4}]"
        if code is ops.CAST and result.dtype in (i64, u64) and op.args[0].dtype in (i32, u32):
            # naga extends by the result's sign. Mesa 22 and NVIDIA 580 miscompile extensions that they see.
            wide = i64 if op.args[0].dtype is i32 else u64
            args = [f"{wide}({args[0]}) ^ {wide}(words[0].x)"]
        if code is ops.DIV:  # where Mesa sees a 0 on either side, it makes the quotient 0
            args = [
                _hidden(constant_of(arg), arg.dtype) if number_of(arg) == 0 else name
                for arg, name in zip(op.args, args, strict=True)
            ]
        template = "!{0}" if code is ops.NOT and result.dtype is bool_ else _TEMPLATES[code]
        word, width = dtypes.unsigned(result.dtype), self.shader.target.plane_dim
        return template.format(*args, T=_type(result.dtype), U=word, W=width, attr=op.attr)

    def barrier(self, op: Op, neighbours: Sequence[Op]) -> None:
        if op.code is ops.FENCE or self.orders_storage:
            self.line("storageBarrier();")
        # Reading the verdict has barriers of its own.
        if not any(other.code is ops.LOAD and other.attr.buffer is VERDICT for other in neighbours):
            self.line("workgroupBarrier();")

    def access(self, op: Op) -> None:
        _, when, *operands = op.args
        place, values = self.place(op), [self.names[operand] for operand in operands]
        kind = op.attr.kind if op.code is ops.ATOMIC else op.code.name
        if kind == "load" and op.attr.buffer is VERDICT:
            statement = f"workgroupUniformLoad(&{place})"
        elif self.shader.variables[op.attr.buffer].is_atomic:
            function = {"swap": "Exchange", "compare_exchange": "CompareExchangeWeak"}.get(kind, kind.title())
            statement = f"atomic{function}({', '.join([f'&{place}', *values])})"
        else:
            statement = " = ".join([place, *values])
        if kind == "compare_exchange":
            old = self.define(op.result)
            ended = f"tried.exchanged || {old} != {values[0]}"
            statement = (
                f"loop {{ let tried = {statement}; {old} = tried.old_value; if {ended} {{ break; }} }}"
            )
        elif op.results and number_of(when):
            self.define(op.result, statement)
            return
        else:
            statement = f"{self.define(op.result)} = {statement};" if op.results else f"{statement};"
        self.line(statement if number_of(when) else f"if {self.names[when]} {{ {statement} }}")

    def place(self, op: Op) -> str:
        array, width = self.arrays[op.attr.buffer], self.shader.variables[op.attr.buffer].width
        at, shift = self.names[op.args[0]], width.bit_length() - 1
        if width == 1:
            return f"{array}[{at}]"
        vector = f"{at} >> {shift}u"
        if (
            (total := producer(op.args[0], ops.ADD))
            and (step := number_of(total.args[1]))
            and step % width == 0
        ):
            at = self.names[total.args[0]]
            vector = f"({at} >> {shift}u) + {step // width}"
        return f"{array}[{vector}]" + f"[{at} & {width - 1}]" * ((op.results or op.args)[-1].lanes == 1)

    def branch(self, op: Op) -> None:
        for result in op.results:
            self.define(result)
        for head, arm in zip((f"if {self.names[op.args[0]]}", "else"), op.regions, strict=True):
            if head != "else" or op.results or len(arm.ops) > 1:
                with self.block(head):
                    self.assign(op.results, self.region(arm))

    def loop(self, op: Op) -> None:
        (body,) = op.regions
        # The body reads copies of these, so that it can set them in any order.
        carried = [Value(arg.dtype, arg.lanes) for arg in body.args]
        for variable, initial in zip(carried, op.args, strict=True):
            self.define(variable, self.names[initial], "var")
        for result in op.results:
            self.define(result)
        with self.block("loop"):
            for arg, variable in zip(body.args, carried, strict=True):
                self.define(arg, self.names[variable])
            again, *values = self.region(body)
            self.assign([*carried, *op.results], values)
            self.line(f"if !{self.names[again]} {{ break; }}")
