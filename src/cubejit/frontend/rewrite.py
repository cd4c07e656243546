"""Rewrites a function so that its control flow asks `hooks`, which may then record both ways.

The body of each `if` and loop becomes a nested function over the same variables, and `break`, `continue`
and `return` become values that it returns. Source positions are kept, so errors show the user's lines.
"""

import ast
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from cubejit.frontend import syntax
from cubejit.frontend.origins import GENERATED
from cubejit.frontend.patterns import MatchToIf
from cubejit.frontend.source import Definition
from cubejit.frontend.syntax import at, hook, name, thunk

RETURN = "return"
_ITEMS = f"{GENERATED}_items__"
_JUMP = f"{GENERATED}_jump__"


def rewrite(node: Definition, control_flow: bool) -> Definition:
    """Without `control_flow`, calls may then take run-time values, and loops count their steps."""
    rewritten: Definition = (_ControlFlow() if control_flow else _Calls()).visit(node)
    return syntax.located(rewritten)


class _Calls(syntax.Transformer):
    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        is_hook = isinstance(node.func, ast.Attribute) and getattr(node.func.value, "id", "") == syntax.HOOKS
        if not is_hook:
            node.func = at(node.func, hook("callable_in_kernel", node.func))
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        inner = node.value
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Store) and isinstance(inner, ast.Subscript):
            inner.value = at(inner, hook("in_place", inner.value))
        return node

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        self.generic_visit(node)
        if node.conversion < 0 or not node.format_spec:
            return node
        return at(
            node,
            ast.FormattedValue(hook("converted", node.value, chr(node.conversion), node.format_spec), -1),
        )

    def visit_For(self, node: ast.For) -> Any:
        return _counting_steps(self.generic_visit(node))

    def visit_While(self, node: ast.While) -> Any:
        return _counting_steps(self.generic_visit(node))

    def visit_comprehension(self, node: ast.comprehension) -> ast.comprehension:
        self.generic_visit(node).ifs.insert(0, at(node.iter, hook("step")))
        return node

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.ExceptHandler:
        self.generic_visit(node)
        node.type = hook("catchable", *filter(None, [node.type]))
        return node

    def visit_With(self, node: ast.With) -> ast.With:
        self.generic_visit(node)
        node.items.append(ast.withitem(hook("unsuppressed")))
        return node

    def visit_arg(self, node: ast.arg) -> ast.arg:
        # Annotations were perhaps postponed where the function was written, so they must not be evaluated.
        node.annotation = None
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        node.returns = None
        return self.generic_visit(node)


class _Expressions(_Calls):
    """Conditions and run-time indices in expressions."""

    def __init__(self) -> None:
        self.receiver: str | None = None  # the first parameter, for `super()`
        self.steps: dict[ast.expr, int] = {}  # how many items, attributes and calls follow an expression

    def condition(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp):
            return self._chain(node, [self.condition(value) for value in node.values])
        return at(node, hook("truth", self.visit(node)))

    def _chain(self, node: ast.BoolOp, values: list[ast.expr]) -> ast.expr:
        kind = "and_" if isinstance(node.op, ast.And) else "or_"
        return at(node, hook(kind, values[0], *map(thunk, values[1:])))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return self._chain(node, [self.visit(value) for value in node.values])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return at(node, hook("not_", self.condition(node.operand)))
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        arms = thunk(self.visit(node.body)), thunk(self.visit(node.orelse))
        return at(node, hook("if_", self.condition(node.test), *arms))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        operands = [node.comparators[0], *map(thunk, node.comparators[1:])]
        links = zip((type(op).__name__ for op in node.ops), operands, strict=True)
        return at(node, hook("compare", node.left, *itertools.chain(*links)))

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        # Inside a thunk, `:=` itself would bind the thunk's own variable.
        return at(node, hook("bind", thunk(name(node.target.id)), self.visit(node.value)))

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.steps[node.value] = self.steps.get(node, 0) + 1
        super().visit_Subscript(node)
        if not isinstance(node.slice, ast.Constant | ast.Slice | ast.Tuple):
            node.value = at(node.value, hook("indexable", node.value, self.steps.get(node, 0)))
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.steps[node.value] = self.steps.get(node, 0) + 1
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        called = getattr(node.func, "id", "")
        if called == "super" and not node.args and self.receiver:
            node.args = [name("__class__"), name(self.receiver)]
        self.steps[node.func] = 1
        super().visit_Call(node)
        match node.args:
            case [ast.GeneratorExp(_, [ast.comprehension(_, items, [_step], 0) as loop]) as generator, *_]:
                if called in ("sum", "min", "max", "any", "all"):
                    loop.iter = name(_ITEMS)
                    node.args[0] = hook(
                        "generate", at(generator, ast.Lambda(syntax.parameters(_ITEMS), generator)), items
                    )
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        return _Calls().visit(node) if syntax.bound_names([node.body]) else self.generic_visit(node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.ClassDef:
        # A thunk could not see the class's variables.
        node.body = [self.visit(each) if isinstance(each, ast.FunctionDef) else each for each in node.body]
        return node


@dataclass
class _Function:
    """The function whose statements are being rewritten."""

    variables: list[str]  # those that it binds, or declares nonlocal
    globals: list[str]
    loops: list[str] = field(default_factory=list)  # the label of each enclosing loop
    jumps: set[str] = field(default_factory=set)  # the labels that its jumps have
    in_piece: bool = False


class _ControlFlow(_Expressions):
    def __init__(self) -> None:
        super().__init__()
        self.function = _Function([], [])
        self.numbers = itertools.count()

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.FunctionDef:
        own = list(syntax.own_nodes(node.body))
        if node.name.startswith(GENERATED):
            return node
        if any(isinstance(each, (ast.Yield, ast.YieldFrom)) for each in own):
            return _Calls().visit(node)  # type: ignore[no-any-return]
        if any(type(each) is ast.Match for each in own):
            own = list(syntax.own_nodes(MatchToIf().generic_visit(node).body))
        node.args, node.returns = self.visit(node.args), None
        node.decorator_list = [self.visit(each) for each in node.decorator_list]
        parameters = [each.arg for each in syntax.children(node.args) if isinstance(each, ast.arg)]
        global_names = [n for each in own if isinstance(each, ast.Global) for n in each.names]
        outer_names = [n for each in own if isinstance(each, ast.Nonlocal) for n in each.names]
        variables = [n for n in syntax.names_bound_by(own) if n not in global_names]
        local_names = [n for n in dict.fromkeys([*parameters, *variables]) if n not in outer_names]
        outer = self.function, self.receiver
        self.function = _Function(variables, global_names)
        self.receiver = next((each.arg for each in [*node.args.posonlyargs, *node.args.args]), None)
        if any(isinstance(each, ast.Return) and each not in node.body for each in own):
            piece = self._piece(node, node.body)
            call = hook("function", name(piece.name), tuple(local_names))
            body: list[ast.stmt] = [piece, syntax.at_head_of(node, ast.Return(call))]
        else:
            body = self.visit_each(node.body)
        node.body = [
            *_declarations(outer_names, global_names),
            # A bare annotation makes a name local without giving it a value.
            *(ast.AnnAssign(ast.Name(n, ast.Store()), ast.Constant(0), None, 1) for n in local_names),
            *body,
        ]
        self.function, self.receiver = outer
        return node

    def _piece(self, statement: ast.stmt, body: Sequence[ast.stmt], *parameters: str) -> ast.FunctionDef:
        """A nested function that runs these statements on the function's own variables."""
        function = self.function
        shared = [n for n in syntax.bound_names(body) if n in function.variables]
        outer, function.in_piece = function.in_piece, True
        statements = [*_declarations(shared, function.globals), *self.visit_each(body), ast.Pass()]
        function.in_piece = outer
        piece = syntax.define(f"{GENERATED}_{next(self.numbers)}__", statements, *parameters)
        return syntax.at_head_of(statement, piece)

    def _call(self, node: ast.stmt, kind: str, *args: Any) -> list[ast.stmt]:
        """Defines the pieces among the arguments, calls the hook, and passes its jump on."""
        pieces = [arg for arg in args if isinstance(arg, ast.FunctionDef)]
        call = hook(kind, *(name(arg.name) if isinstance(arg, ast.FunctionDef) else arg for arg in args))
        statement: ast.stmt = ast.Expr(call)
        if self.function.in_piece:
            statement = ast.If(syntax.assignment(_JUMP, call), [ast.Return(name(_JUMP))], [])
        return [*pieces, syntax.at_head_of(node, statement)]

    def _else(self, node: ast.If | ast.For | ast.While) -> ast.FunctionDef | None:
        return self._piece(node, node.orelse) if node.orelse else None

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        match node:
            case ast.If(ast.BoolOp(ast.And(), [first, *rest]), body, []) if syntax.bound_names(rest):
                # Nested, so that what `:=` assigns in a later operand is assigned in the body.
                test = at(rest[0], ast.BoolOp(ast.And(), rest)) if len(rest) > 1 else rest[0]
                node.test, node.body = first, [at(node, ast.If(test, body, []))]
        return self._call(
            node, "if_", self.condition(node.test), self._piece(node, node.body), self._else(node)
        )

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        item = f"{GENERATED}_item__"
        first = at(node.target, ast.Assign([node.target], name(item)))
        return self._loop(node, "for_", self.visit(node.iter), [first, *node.body], item)

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        return self._loop(node, "while_", thunk(self.condition(node.test)), node.body)

    def _loop(
        self, node: ast.For | ast.While, kind: str, head: ast.expr, body: list[ast.stmt], *item: str
    ) -> list[ast.stmt]:
        number = str(next(self.numbers))
        self.function.loops.append(number)
        piece = self._piece(node, body, *item)
        self.function.loops.pop()
        labels = [f"break{number}", f"continue{number}"]
        used = [label if label in self.function.jumps else None for label in labels]
        return self._call(node, kind, head, piece, self._else(node), *used)

    def _jump(self, node: ast.stmt, label: str, *result: ast.expr) -> ast.stmt:
        self.function.jumps.add(label)
        return at(node, ast.Return(hook("Jump", label, *result)))

    def visit_Break(self, node: ast.Break) -> ast.stmt:
        return self._jump(node, f"break{self.function.loops[-1]}")

    def visit_Continue(self, node: ast.Continue) -> ast.stmt:
        return self._jump(node, f"continue{self.function.loops[-1]}")

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        self.generic_visit(node)
        return self._jump(node, RETURN, *filter(None, [node.value])) if self.function.in_piece else node

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        message = thunk(self.visit(node.msg)) if node.msg else None
        return at(node, ast.Expr(hook("assert_", self.condition(node.test), message)))

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        plain = self.visit(ast.Assign([node.target], node.value)) if node.value else ast.Pass()
        return at(node, plain)

    def visit_Global(self, node: ast.stmt) -> ast.stmt:
        return at(node, ast.Pass())

    visit_Nonlocal = visit_Global

    def visit_With(self, node: ast.With) -> ast.With:
        super().visit_With(node).items.append(ast.withitem(hook("cleanup")))
        return node

    def visit_Try(self, node: ast.Try) -> ast.stmt:
        self.generic_visit(node)
        if not node.finalbody:
            return node
        return at(node, ast.With([ast.withitem(hook("cleanup"))], [node]))


def _counting_steps(loop: ast.For | ast.While) -> ast.stmt:
    loop.body.insert(0, syntax.at_head_of(loop, ast.Expr(hook("step"))))
    return loop


def _declarations(nonlocal_names: list[str], global_names: list[str]) -> list[ast.stmt]:
    return [
        *([ast.Nonlocal(nonlocal_names)] if nonlocal_names else []),
        *([ast.Global(global_names)] if global_names else []),
    ]
