"""Finding the syntax tree of a function."""

import ast
import contextlib
import copy
import dis
import functools
import inspect
import itertools
import re
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from cubejit.frontend import syntax
from cubejit.frontend.bytecode import nested_code
from cubejit.frontend.origins import GENERATED

Definition = ast.FunctionDef | ast.Lambda

GENERATED_SCOPE = re.compile(rf"{GENERATED}\w*\.<locals>\.(____\w*\.)?")  # in a qualified name
_COMPARE = dis.opmap["COMPARE_OP"]
# Their argument is itself an operator or a constant.
_SELF_CONTAINED = [dis.opmap.get(name) for name in ("BINARY_OP", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT")]


def lines_of(function: FunctionType) -> list[str] | None:
    """The lines of the file, cell or prompt that defines a function, as they are now."""
    try:
        return inspect.findsource(function)[0]
    except OSError:
        return None


def definition_of(code: CodeType, lines: list[str]) -> Definition | None:
    """The definition that was compiled to `code`, without decorators, defaults and annotations.

    None if the lines do not hold it, as when a file has been edited since it was imported.
    """
    with contextlib.suppress(SyntaxError, IndexError, ValueError):
        parse = _lambda if code.co_name == "<lambda>" else _def
        node = parse(code, lines)
        has_asserts = any("assert" in line for line in lines[node.lineno - 1 : node.end_lineno])
        checked = _NoAsserts().visit(parse(code, lines)) if has_asserts else node
        if _features(compiled(checked, code)) <= _features(code):
            return node
    return None


def _def(code: CodeType, lines: list[str]) -> Definition:
    start = code.co_firstlineno - 1
    margin = _indentation(lines[start])
    head = "\n" * (start - 1) + "if 1:\n" if margin else "\n" * start
    last = max(number or 0 for *_, number in code.co_lines())
    # It ends before the next line that is no deeper than its first, unless that is in a string or brackets.
    for end in range(last, len(lines) + 1):
        if end == len(lines) or (_indentation(lines[end]) <= margin and lines[end].lstrip()[:1] not in "#"):
            with contextlib.suppress(SyntaxError):
                node: Any = ast.parse(head + "".join(lines[start:end])).body[0]
                node = node.body[0] if margin else node
                if not isinstance(node, ast.FunctionDef) or node.name != code.co_name:
                    break
                node.decorator_list, node.returns = [], None
                return _bare(node)
    raise ValueError(code.co_name)


def _indentation(line: str) -> int:
    return len(line) - len(line.lstrip())


def _lambda(code: CodeType, lines: list[str]) -> Definition:
    spans: list[Any] = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if a and (c or d)]
    for node in _lambdas("".join(lines)):
        body = node.body
        start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
        # Python 3.12 gives a lambda of a constant no columns.
        is_it = all(start <= a and b <= end for a, b in spans) if spans else _returns_constant(body, code)
        if node.lineno == code.co_firstlineno and is_it:
            return _bare(copy.deepcopy(node))
    raise ValueError(code.co_name)


def _returns_constant(body: ast.expr, code: CodeType) -> bool:
    with contextlib.suppress(ValueError):
        return repr(ast.literal_eval(body)) == repr(code.co_consts[-1])
    return False


@functools.lru_cache(8)
def _lambdas(text: str) -> list[ast.Lambda]:
    """Inner ones first."""
    return [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Lambda)][::-1]


def _bare(node: Definition) -> Definition:
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    for arg in syntax.children(node.args):
        if isinstance(arg, ast.arg):
            arg.annotation = None
    if hasattr(node, "type_params"):
        node.type_params = []
    return node


def compiled(node: Definition, original: CodeType, *free_names: str, outer: str = GENERATED) -> CodeType:
    """Compiles a definition in the place of `original`: with its free variables, inside its class.

    The qualified names of the functions inside it begin with `outer`.
    """
    classes = re.findall(r"(\w+)\.(?!<locals>)", original.co_qualname)
    names = ", ".join(dict.fromkeys([*original.co_freevars, *free_names]))
    # The class mangles private names as the real one did, and its underscores keep it from hiding that one.
    module: Any = ast.parse(f"def {outer}({names}):\n class ____{''.join(classes[-1:])}: pass")
    module.body[0].body[0].body = [node if isinstance(node, ast.stmt) else syntax.at(node, ast.Expr(node))]
    top = compile(module, original.co_filename, "exec", dont_inherit=True)
    return next(itertools.islice(nested_code(top), 3, None)).replace(co_qualname=original.co_qualname)


class _NoAsserts(syntax.Transformer):
    """`python -O` drops asserts and test runners rewrite them, so they say nothing about the source."""

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        return syntax.at(node, ast.Pass())


def _features(function: CodeType) -> set[Any]:
    return {feature for code in nested_code(function) for feature in _own_features(code)}


def _own_features(code: CodeType) -> Iterator[Any]:
    yield from (name for name in code.co_names if not name.startswith("__"))
    high = 0
    for opcode, low in zip(code.co_code[::2], code.co_code[1::2], strict=True):
        if not opcode:  # room for the interpreter's caches
            continue
        argument = high | low
        high = argument << 8 if opcode == dis.EXTENDED_ARG else 0
        if opcode in _SELF_CONTAINED:
            yield opcode, argument
        elif opcode == _COMPARE:
            yield opcode, _comparison(argument)
        elif opcode in dis.hasconst and type(number := code.co_consts[argument]) in (int, float):
            yield type(number), repr(number)


def _comparison(argument: int) -> int:
    # Later Pythons keep flags that depend on the surrounding code in the low bits.
    return argument >> {11: 0, 12: 4}.get(sys.version_info.minor, 5)
