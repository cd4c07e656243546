"""Small tools for reading and making syntax trees."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from cubejit.frontend.origins import GENERATED

HOOKS = f"{GENERATED}_hooks__"  # the name of the `hooks` module in rewritten code

_Node = TypeVar("_Node", bound=ast.AST)
_SCOPES = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Every node that is not inside a nested function or class, nor a comprehension's variable."""
    pending = list(nodes)[::-1]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, _SCOPES):
            pending += reversed(list(ast.iter_child_nodes(node)))


def bound_names(nodes: Iterable[ast.AST]) -> list[str]:
    names: list[str | None] = []
    for node in own_nodes(nodes):
        match node:
            case ast.Name(name, ast.Store() | ast.Del()) | ast.MatchMapping(rest=name):
                names.append(name)
            case ast.alias(name, other_name):
                names.append(other_name or name.partition(".")[0])
            case _:
                names.append(getattr(node, "name", None))
    return [name for name in dict.fromkeys(names) if name]


def name(identifier: str) -> ast.Name:
    return ast.Name(identifier, ast.Load())


def assignment(identifier: str, value: ast.expr) -> ast.NamedExpr:
    return ast.NamedExpr(ast.Name(identifier, ast.Store()), value)


def hook(function: str, *args: Any) -> ast.Call:
    """A call of a function in `hooks`. Arguments that are not nodes are constants."""
    arguments = [arg if isinstance(arg, ast.expr) else ast.Constant(arg) for arg in args]
    return ast.Call(ast.Attribute(name(HOOKS), function, ast.Load()), arguments, [])


def parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(n) for n in names], None, [], [], None, [])


def thunk(body: ast.expr, *names: str) -> ast.Lambda:
    return ast.copy_location(ast.Lambda(parameters(*names), body), body)


def define(identifier: str, body: Sequence[ast.stmt], *names: str) -> ast.FunctionDef:
    node: Any = ast.parse("def _(): pass").body[0]
    for attribute in ("lineno", "end_lineno", "col_offset", "end_col_offset"):
        delattr(node, attribute)
    node.name, node.args, node.body = identifier, parameters(*names), list(body)
    return node  # type: ignore[no-any-return]


def at_head_of(statement: ast.AST, node: _Node) -> _Node:
    """Places a node on the first line of a statement, so that errors point there."""
    ast.copy_location(node, statement)
    node.end_lineno, node.end_col_offset = node.lineno, node.col_offset  # type: ignore[attr-defined]
    return node
