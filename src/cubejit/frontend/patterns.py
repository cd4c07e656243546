"""Turns `match` statements into `if` statements, whose conditions may then be run-time values."""

import ast
import itertools
from collections.abc import Sequence

from cubejit.frontend import syntax
from cubejit.frontend.origins import GENERATED
from cubejit.frontend.syntax import assignment, name


class MatchToIf(syntax.Transformer):
    def __init__(self) -> None:
        self.numbers = itertools.count()
        self.unpackers: list[ast.stmt] = []

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.FunctionDef:
        return node  # it gets its own turn

    def visit_Match(self, node: ast.Match) -> list[ast.stmt]:
        self.generic_visit(node)
        self.unpackers = []
        subject = self._temporary()
        chain: list[ast.stmt] = []
        for case in reversed(node.cases):
            test = _all([self._test(case.pattern, subject), *filter(None, [case.guard])])
            chain = [syntax.at(case.pattern, ast.If(test, case.body, chain))]
        first = [*self.unpackers, ast.Expr(assignment(subject, node.subject))]
        statements = [*(syntax.at_head_of(node, statement) for statement in first), *chain]
        return [syntax.located(statement) for statement in statements]

    def _temporary(self) -> str:
        return f"{GENERATED}_match{next(self.numbers)}__"

    def _test(self, pattern: ast.pattern, subject: str) -> ast.expr:
        match pattern:
            case ast.MatchValue(value):
                return ast.Compare(name(subject), [ast.Eq()], [value])
            case ast.MatchSingleton(constant):
                return ast.Compare(name(subject), [ast.Is()], [ast.Constant(constant)])
            case ast.MatchOr(alternatives):
                return ast.BoolOp(ast.Or(), [self._test(each, subject) for each in alternatives])
            case ast.MatchAs(inner, capture):
                tests = [self._test(inner, subject)] if inner else []
                return _each(*([_bind(capture, name(subject))] if capture else []), *tests)
            case ast.MatchClass(cls, [], [], []):
                return ast.Call(name("isinstance"), [name(subject), cls], [])
            case ast.MatchClass(ast.Name("int" | "float" | "bool") as cls, [inner], [], []):
                # These match the subject itself, which may be a run-time value.
                return _all([self._test(each, subject) for each in (ast.MatchClass(cls, [], [], []), inner)])
        return self._test_structure(pattern, subject)

    def _test_structure(self, pattern: ast.pattern, subject: str) -> ast.expr:
        """Python takes the subject apart, at compile time, and each part is then tested by itself."""
        inner: dict[str, ast.pattern] = {}
        for patterns in (getattr(pattern, "patterns", []), getattr(pattern, "kwd_patterns", [])):
            for k, each in enumerate(patterns):
                part = self._temporary()
                starred = isinstance(each, ast.MatchStar)
                inner[part] = ast.MatchAs(None, each.name) if starred else each
                patterns[k] = ast.MatchStar(part) if starred else ast.MatchAs(None, part)
        if isinstance(pattern, ast.MatchMapping) and pattern.rest:
            inner[rest := self._temporary()] = ast.MatchAs(None, pattern.rest)
            pattern.rest = rest
        unpack = self._temporary()
        found = ast.match_case(pattern, None, [ast.Return(ast.Constant(True))])
        body = [*([ast.Nonlocal(list(inner))] if inner else []), ast.Match(name(subject), [found])]
        self.unpackers += [
            *(ast.Expr(assignment(part, ast.Constant(None))) for part in inner),
            syntax.define(f"{unpack}plain__", body),
        ]
        tests = [self._test(each, part) for part, each in inner.items()]
        return _all([ast.Call(name(f"{unpack}plain__"), [], []), _each(*tests)])


def _bind(identifier: str, value: ast.expr) -> ast.expr:
    pair = ast.Tuple([assignment(identifier, value), ast.Constant(True)], ast.Load())
    return ast.Subscript(pair, ast.Constant(1), ast.Load())


def _all(tests: Sequence[ast.expr]) -> ast.expr:
    return ast.BoolOp(ast.And(), list(tests)) if len(tests) > 1 else tests[0]


def _each(*tests: ast.expr) -> ast.expr:
    """All of them, with none skipped, so that captured names are bound on every run-time path."""
    return syntax.hook("each", *tests)
