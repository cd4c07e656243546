"""Prints a lowered program as one kernel."""

import itertools
from collections.abc import Sequence

from cubejit import passes
from cubejit.backends.cpp.dialect import Dialect
from cubejit.backends.cpp.grids import Grid
from cubejit.backends.cpp.memory import Memory
from cubejit.backends.cpp.planes import PLANE_OPS, Planes
from cubejit.backends.cpp.records import Records
from cubejit.backends.cpp.types import TYPEDEFS, literal, type_name
from cubejit.backends.cpp.writer import Writer, directive
from cubejit.ir import Buffer, Op, Program, Region, Value, constant_of, instructions, ops
from cubejit.passes.coarsen import RARE
from cubejit.targets import Target

ENTRY = "cubejit_kernel"


def print_kernel(
    program: Program, target: Target, grid: Grid, dialect: Dialect, with_lines: bool = False
) -> str:
    """It takes the program's parameters, the report, its flag, the first site, the grid's words, maps."""
    return _Printer(program, target, grid, dialect).kernel(with_lines)


def _waiting_loops(region: Region) -> set[Op]:
    """The loops that drive the copy engine or wgmma, which unrolling only makes slower to compile.

    One that indexes a local array by its counter must still be unrolled, to keep the array in registers.
    """
    waits = (instructions.WGMMA, instructions.BARRIER_WAIT, instructions.TMA_LOAD, instructions.TMA_STORE)
    found = set()
    for loop in (op for op in region.walk() if op.code is ops.LOOP):
        inside = list(loop.regions[0].walk())
        local = (op for op in inside if op.code in (ops.LOAD, ops.STORE) and op.attr.buffer.space == "local")
        if any(op.code is ops.INSTRUCTION and op.attr.instruction in waits for op in inside) and all(
            constant_of(op.args[0]) is not None for op in local
        ):
            found.add(loop)
    return found


class _Printer:
    def __init__(self, program: Program, target: Target, grid: Grid, dialect: Dialect) -> None:
        self.program = program
        self.grid = grid
        self.out = Writer(dialect)
        for line in grid.prologue():
            self.out.line(line)
        self.memory = Memory(self.out, program)
        self.planes = Planes(self.out, program, target.plane_dim)
        self.records = Records(self.out, program)
        self.waiting_loops = _waiting_loops(program.body)

    def kernel(self, with_lines: bool) -> str:
        out, params = self.out, []
        for number, param in enumerate(self.program.params):
            if isinstance(param, Buffer):
                params.append(self.memory.parameter(param))
            else:
                out.lanes[param.value] = [f"param_{number}"]
                params.append(f"{type_name(param.value.dtype)} param_{number}")
        params += ["u64* report", "u64* flag", *(f"u64 {word}" for word in ("first_site", *self.grid.words))]
        params += [out.dialect.statement("map_parameter", name) for name in self.memory.maps.values()]
        self.region(self.program.body, self.planes.everyone)
        attributes = out.dialect.attributes(self.program, self.grid.cube_units)
        head = f'extern "C" __global__ void {attributes} {ENTRY}('
        head += f"\n    {', '.join(params)}) {{"
        code = "\n".join([head, *out.lines, "}\n"])
        definitions = out.dialect.definitions(code, out.helpers)
        if with_lines:
            first = next(filter(None, out.origins), self.program.body.ops[-1].line)
            code = "\n".join(
                [directive(first), head.replace("\n", ""), *out.lines_with_origins(first), "}\n"]
            )
        return "\n\n".join([TYPEDEFS, *definitions, code])

    def region(self, region: Region, mask: str) -> Sequence[Value]:
        """Prints all but the terminator, and gives that one's operands."""
        *inner, terminator = region.ops
        outer = self.out.origin
        for code, group in itertools.groupby(inner, lambda op: op.code):
            run = list(group)
            self.out.origin = run[0].line
            if code is ops.CHECK:
                self.records.check(run)
            elif code is ops.INSTRUCTION:
                self.memory.instructions(run)
            else:
                for op in run:
                    self.out.origin = op.line
                    self.operation(op, mask)
        self.out.origin = outer
        return terminator.args

    def operation(self, op: Op, mask: str) -> None:
        out = self.out
        match op.code:
            case code if code.meaning is not None:
                self.lanewise(op)
            case ops.CONST | ops.UNDEFINED:
                number = op.attr if op.code is ops.CONST else 0
                out.lanes[op.result] = [literal(number, op.result.dtype)] * op.result.lanes
            case ops.PACK:
                out.lanes[op.result] = [out[arg] for arg in op.args]
            case ops.EXTRACT:
                out.lanes[op.result] = [out.lanes[op.args[0]][op.attr]]
            case ops.UNIT_POS | ops.CUBE_POS | ops.CUBE_COUNT | ops.POSITION | ops.EXTENT:
                out.define(op.result, [self.grid.position(op)])
            case ops.LOAD:
                self.memory.load(op)
            case ops.STORE:
                self.memory.store(op)
            case ops.ATOMIC:
                self.memory.atomic(op)
            case ops.DECLARE | ops.FREE:
                pass  # buffers have their places from the start
            case ops.FENCE:
                out.line(out.dialect.statement(f"fence.{op.attr}") + ";")
            case ops.SYNC_CUBE:
                out.line(out.dialect.statement("sync_cube") + ";")
            case code if code in PLANE_OPS:
                self.planes.print(op, mask)
            case ops.PRINT:
                self.records.print(op)
            case ops.IF:
                self.branch(op, mask)
            case ops.LOOP:
                self.loop(op, mask)
            case code:
                raise AssertionError(f"{code} has no place in a lowered program")

    def lanewise(self, op: Op) -> None:
        out = self.out
        lanes = list(zip(*(out.lanes[arg] for arg in op.args), strict=True))
        out.define(
            op.result, [out.pairs.shortcut(op, args) or out.dialect.lanewise(op, args) for args in lanes]
        )
        for args, name in zip(lanes, out.lanes[op.result], strict=True):
            out.pairs.follow(op, args, name)

    def branch(self, op: Op, mask: str) -> None:
        out, condition = self.out, self.out[op.args[0]]
        masks = [mask, mask]
        if self.planes.splits(op, op.args[0]):
            taken = self.planes.new_mask(self.planes.vote(mask, condition))
            masks = [taken, self.planes.new_mask(f"{mask} & ~{taken}")]
        if passes.is_cold(op.regions[0]):
            condition = f"__builtin_expect({condition}, 0)"
        for result in op.results:
            out.declare(result)
        for head, arm, arm_mask in zip((f"if ({condition})", "else"), op.regions, masks, strict=True):
            if head != "else" or op.results or len(arm.ops) > 1:
                with out.block(head):
                    self.hand_over(op.results, self.region(arm, arm_mask))

    def loop(self, op: Op, mask: str) -> None:
        out, (body,) = self.out, op.regions
        # The body reads copies of these, so that it can set them in any order.
        carried = [Value(arg.dtype, arg.lanes) for arg in body.args]
        for variable, initial in zip(carried, op.args, strict=True):
            out.define(variable, out.lanes[initial])
        for result in op.results:
            out.declare(result)
        if splits := self.planes.splits(op, body.ops[-1].args[0]):
            mask = self.planes.new_mask(mask)
        if op.attr is RARE or op in self.waiting_loops:
            out.line("#pragma unroll 1")
        with out.block("while (true)"):
            for arg, variable in zip(body.args, carried, strict=True):
                out.define(arg, out.lanes[variable])
            again, *values = self.region(body, mask)
            self.hand_over([*carried, *op.results], values)
            if splits:
                out.assign([mask], [self.planes.vote(mask, out[again])])
            out.line(f"if (!{out[again]}) break;")

    def hand_over(self, variables: Sequence[Value], values: Sequence[Value]) -> None:
        for variable, value in zip(variables, values, strict=True):
            self.out.assign(self.out.lanes[variable], self.out.lanes[value])
