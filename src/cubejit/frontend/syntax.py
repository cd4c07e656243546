"""Small tools for reading and making syntax trees."""

import ast
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from cubejit.frontend.origins import GENERATED

HOOKS = f"{GENERATED}_hooks__"  # the name of the `hooks` module in rewritten code

_Node = TypeVar("_Node", bound=ast.AST)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_LEAVES = ("ctx", "op", "ops", "id", "attr", "type_comment")
_BRANCHES = {  # the fields that may hold statements or expressions
    kind: [field for field in kind._fields if field not in _LEAVES and kind is not ast.Constant]
    for kind in vars(ast).values()
    if isinstance(kind, type) and issubclass(kind, ast.AST)
}
_POSITION = ("lineno", "col_offset", "end_lineno", "end_col_offset")
_position_of = operator.attrgetter(*_POSITION)


def children(node: ast.AST) -> list[ast.AST]:
    """Much faster than `ast.iter_child_nodes`, which a kernel's first call would feel."""
    found: list[ast.AST] = []
    for field in _BRANCHES[type(node)]:
        value = getattr(node, field, None)
        if type(value) is list:
            found += [item for item in value if isinstance(item, ast.AST)]
        elif isinstance(value, ast.AST):
            found.append(value)
    return found


class Transformer:
    """As `ast.NodeTransformer`, but it skips operators and contexts."""

    def visit(self, node: ast.AST) -> Any:
        return getattr(self, "visit_" + type(node).__name__, self.generic_visit)(node)

    def generic_visit(self, node: _Node) -> _Node:
        for field in _BRANCHES[type(node)]:
            value = getattr(node, field, None)
            if type(value) is list:
                value[:] = self.visit_each(value)
            elif isinstance(value, ast.AST):
                setattr(node, field, self.visit(value))
        return node

    def visit_each(self, items: Iterable[Any]) -> list[Any]:
        visited: list[Any] = []
        for item in items:
            new = self.visit(item) if isinstance(item, ast.AST) else item
            visited += new if type(new) is list else [new]
        return visited


def located(root: _Node) -> _Node:
    """Gives each node that has no position its parent's."""
    pending: list[Any] = [root]
    for parent in pending:
        below = children(parent)
        for child in below:
            if "lineno" not in child.__dict__:
                at(parent, child)
        pending += below
    return root


def at(place: Any, node: _Node) -> _Node:
    """Gives a node the position of another, if that has one."""
    if "lineno" in place.__dict__:
        node.__dict__.update(zip(_POSITION, _position_of(place), strict=False))
    return node


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Every node that is not inside a nested function or class, nor a comprehension's variable."""
    pending = list(nodes)[::-1]
    while pending:
        node = pending.pop()
        yield node
        if type(node) is ast.comprehension:
            pending += [node.iter, *node.ifs]
        elif type(node) not in _SCOPES:
            pending += children(node)[::-1]


def bound_names(nodes: Iterable[ast.AST]) -> list[str]:
    return names_bound_by(own_nodes(nodes))


def names_bound_by(nodes: Iterable[ast.AST]) -> list[str]:
    """By these nodes themselves."""
    names: list[str | None] = []
    for node in nodes:
        if type(node) is ast.Name:
            names.append(None if type(node.ctx) is ast.Load else node.id)
        elif type(node) is ast.alias:
            names.append(node.asname or node.name.partition(".")[0])
        else:
            names.append(node.__dict__.get("name") or node.__dict__.get("rest"))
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


def thunk(body: ast.expr) -> ast.Lambda:
    return at(body, ast.Lambda(parameters(), body))


def define(identifier: str, body: Sequence[ast.stmt], *names: str) -> ast.FunctionDef:
    return ast.FunctionDef(name=identifier, args=parameters(*names), body=list(body), decorator_list=[])


def at_head_of(statement: ast.AST, node: _Node) -> _Node:
    """Places a node on the first line of a statement, so that errors point there."""
    at(statement, node)
    node.end_lineno, node.end_col_offset = node.lineno, node.col_offset  # type: ignore[attr-defined]
    return node
