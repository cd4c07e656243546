"""What reports call shared and local arrays: the variables that their lines assign them to."""

import ast
import linecache
from collections import defaultdict
from itertools import cycle

from cubejit.errors import Line
from cubejit.ir import Buffer, Program, ops


def name_declared(program: Program) -> dict[Buffer, str]:
    by_line: dict[Line, dict[Buffer, None]] = defaultdict(dict)
    for op in program.body.walk():
        if op.code is ops.DECLARE:
            by_line[op.line][op.attr] = None
    names: dict[Buffer, str] = {}
    for line, buffers in by_line.items():
        variables = _assigned_from_calls(line)
        if variables and len(buffers) % len(variables) == 0:  # the line may have run several times
            names.update(zip(buffers, cycle(variables)))
        else:
            names.update((buffer, buffer.space) for buffer in buffers)
    return names


def _assigned_from_calls(line: Line) -> list[str]:
    try:
        statements = ast.parse(linecache.getline(*line).strip()).body
    except SyntaxError:  # part of a longer statement
        return []
    return [name for statement in statements for name in _targets(statement)]


def _targets(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            pairs = zip(targets, values, strict=False)
            return [ast.unparse(target) for target, value in pairs if isinstance(value, ast.Call)]
        case ast.Assign(targets=[ast.Name() | ast.Attribute() as target]):
            return [ast.unparse(target)]
    return []
