"""Bringing values out of the regions that make them."""

from collections import defaultdict

import numpy as np

from cubejit.errors import CompileError
from cubejit.ir import ops
from cubejit.ir.dtypes import DType
from cubejit.ir.nodes import Op, Parameter, Program, Region, Value


def close_scopes(program: Program) -> None:
    """Where a value is used after the end of its region, makes it a result of the operation around it.

    This is how `y` gets out of `if c: y = f() else: return`. Every way out must have passed the value.
    Constants may belong to no region: those in use are declared, once each, at the start of the program.
    """
    scopes = _Scopes(program)
    scopes.close()
    program.body.ops[:0] = scopes.constants.values()


class _Scopes:
    def __init__(self, program: Program) -> None:
        self.ops: list[Op] = []  # in source order; the numbers below are places in it
        self.span: dict[Region, range] = {}
        self.owner: dict[Region, tuple[Op, Region]] = {}
        self.ways_out: dict[Op, list[int]] = defaultdict(list)
        self.home: dict[Value, tuple[Region, int]] = {
            param.value: (program.body, 0) for param in program.params if isinstance(param, Parameter)
        }
        self.exported: dict[tuple[Value, Op], Value] = {}
        self.constants: dict[tuple[DType, int, bytes], Op] = {}
        self._number(program.body, None)

    def _number(self, region: Region, owner: Op | None) -> None:
        start = len(self.ops)
        self.home.update(dict.fromkeys(region.args, (region, start)))
        for op in region.ops:
            if op.code is ops.EXIT:
                self.ways_out[op.attr].append(len(self.ops))
            elif op.code is ops.YIELD and owner and owner.code is not ops.LOOP:
                self.ways_out[owner].append(len(self.ops))
            self.ops.append(op)
            for inner in op.regions:
                self.owner[inner] = op, region
                self._number(inner, op)
            for result in op.results:
                self.home[result] = region, len(self.ops)
        self.span[region] = range(start, len(self.ops))

    def close(self) -> None:
        for place, op in enumerate(self.ops):
            for k in range(len(op.args)):
                op.args[k] = self._visible(op.args[k], place, op)

    def _visible(self, value: Value, place: int, user: Op) -> Value:
        if value.op and value.op.code is ops.CONST:
            return self._declared(value, value.op.attr, user)
        region, made = self.home.get(value, (None, 0))
        if region is None or made > place:
            raise _unavailable(user)
        if place in self.span[region]:
            return value
        owner, outer = self.owner[region]
        while place not in self.span[outer]:
            owner, outer = self.owner[outer]
        if place < self.span[owner.regions[-1]].stop:
            raise _unavailable(user)
        if (value, owner) not in self.exported:
            for way_out in self.ways_out[owner]:
                self.ops[way_out].args.append(self._visible(value, way_out, user))
            result = self.exported[value, owner] = owner.add_result(value.dtype, value.lanes)
            self.home[result] = outer, 0
        return self.exported[value, owner]

    def _declared(self, constant: Value, number: np.generic, user: Op) -> Value:
        key = constant.dtype, constant.lanes, number.tobytes()
        if key not in self.constants:
            self.constants[key] = Op(ops.CONST, [], [], user.line, number)
            self.constants[key].add_result(constant.dtype, constant.lanes)
        return self.constants[key].results[0]


def _unavailable(user: Op) -> CompileError:
    return CompileError(
        "This uses a run-time value that was made on another path or by another kernel. "
        "Keep such values in variables, struct fields or list items.",
        user.line,
    )
