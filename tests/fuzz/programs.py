"""Random kernels with their launches. A seed decides everything."""

import dataclasses
import itertools
import math
import random
import re

import numpy as np
from fuzz.expressions import COLUMNS, Expressions, Helper, Scope, boundaries, promoted
from fuzz.plain import FLOATS, INTEGERS, NUMBERS
from fuzz.syntax import Node, block, statement


class Statements:
    def __init__(self, rng, expressions):
        self.rng, self.expressions = rng, expressions
        self.numbers = expressions.numbers
        self._serial = itertools.count()
        self.room = 0  # for statements that hold others

    def block(self, scope, depth, most=3):
        return block(
            self._statement(scope, depth) for _ in range(self.rng.randint(1, most if self.room > 0 else 1))
        )

    def _arm(self, scope, depth):
        """A block that may end by leaving a loop, its function or the kernel."""
        arm, rng = self.block(scope, depth - 1, most=2), self.rng
        if scope.in_loop and rng.random() < 0.35:
            arm.children.append(statement(rng.choice(("break", "continue"))))
        elif scope.result and rng.random() < 0.3:
            arm.children.append(statement("return {0}", self._value(scope.result, scope)))
        elif rng.random() < 0.1:
            arm.children.append(statement("cj.terminate()" if scope.result else "return"))
        return arm

    def _value(self, name, scope):
        return self.expressions.of(name, scope, self.rng.choice((1, 1, 2, 2, 3)))

    def _condition(self, scope):
        return self._value(self.rng.choice(["bool_"] * 12 + self.numbers), scope)

    def _statement(self, scope, depth):
        makers = {
            self._assign: 5,
            self._update: 3,
            self._exchange: 1,
            self._widen: 1,
            self._total: 1,
            self._store: 2,
        }
        makers |= {self._call: 8} if scope.helpers else {}
        nesting = {self._if: 8, self._for: 5, self._while: 3, self._match: 1}
        makers |= nesting if depth > 0 and self.room > 0 else {}
        (maker,) = self.rng.choices(list(makers), list(makers.values()))
        self.room -= maker in nesting
        return maker(scope, depth)

    def _place(self, scope):
        name = self.rng.choice(list(scope.places))
        return name, self.rng.choice(scope.places[name])

    def _assign(self, scope, depth):
        name, place = self._place(scope)
        return statement(f"{place} = {{0}}", self._value(name, scope))

    def _call(self, scope, depth):
        helper = self.rng.choice(scope.helpers)
        place = self.rng.choice(scope.places[helper.result])
        return statement(f"{place} = {{0}}", self.expressions.call(helper, scope, 1))

    def _update(self, scope, depth):
        name, place = self._place(scope)
        operators = {"bool_": "&|^", "index": "+-^"}.get(name, "+-/" if name in FLOATS else "+-*%^|")
        update = statement(f"{place} {self.rng.choice(operators)}= {{0}}", self._value(name, scope))
        if name == "index":
            update.plain = f"{update.text}; index({place})"
        return update

    def _exchange(self, scope, depth):
        name, first = self._place(scope)
        second = self.rng.choice(scope.places[name])
        return statement(f"{first}, {second} = {second}, {{0}}", self._value(name, scope))

    def _widen(self, scope, depth):
        """A variable that is given two types under run-time control flow."""
        a, b = self.rng.choice(self.numbers), self.rng.choice(self.numbers)
        wide = promoted(a, b)
        if wide not in self.numbers:
            return self._assign(scope, depth)
        name, place = f"wide{next(self._serial)}", self.rng.choice(scope.places[wide])
        lines = f"{name} = {{0}}\nif {{1}}:\n    {name} = {{2}}\n{place} = {place} - "
        parts = [self._value(a, scope), self._condition(scope), self._value(b, scope)]
        return Node("statement", lines + name, parts, f"{lines}cj.{wide}({name})")

    def _total(self, scope, depth):
        """A sum that starts as a literal, which counts as an index."""
        name, element = f"total{next(self._serial)}", self.rng.choice(self.numbers)
        wide = element if NUMBERS[element].itemsize >= 4 else "f32" if element in FLOATS else "i32"
        loop = f"\nfor _ in range({{}}):\n    {name} += {{}}\n"
        result = f"{self.rng.choice(scope.places[element])} = cj.{element}({name} // 2)"
        parts = [self.expressions.small(scope, 0, 4), self._value(element, scope)]
        return Node("statement", f"{name} = 0{loop}{result}", parts, f"{name} = cj.{wide}(0){loop}{result}")

    def _store(self, scope, depth):
        rng, name = self.rng, self.rng.choice(self.numbers)
        if scope.result:
            return statement("state.blend({0})", self._value(self.numbers[0], scope))
        source = rng.choice(
            [name, *self.expressions.integers, *(self.numbers if name in FLOATS else ["index"])]
        )
        column = self.expressions.column(scope, 1)
        if name == self.numbers[0] and rng.random() < 0.4:
            text = f"scratch[{{1}}] = {{0}}\n{rng.choice(scope.places[name])} = scratch[{{2}}]"
            return statement(text, self._value(name, scope), column, self.expressions.column(scope, 1))
        operator = "+=" if source == name and rng.random() < 0.4 else "="
        return statement(f"out_{name}[i, {{1}}] {operator} {{0}}", self._value(source, scope), column)

    def _if(self, scope, depth):
        text, parts = "if {}:\n{}", [self._condition(scope), self._arm(scope, depth)]
        if self.rng.random() < 0.2:
            text, parts = text + "\nelif {}:\n{}", [*parts, self._condition(scope), self._arm(scope, depth)]
        if self.rng.random() < 0.4:
            text, parts = text + "\nelse:\n{}", [*parts, self.block(scope, depth - 1, most=2)]
        return statement(text, *parts)

    def _loop(self, head, parts, scope, depth, **names):
        inner = dataclasses.replace(scope, in_loop=True, **names)
        body = self.block(inner, depth - 1, most=2)
        if self.rng.random() < 0.5:
            body.children.insert(self.rng.randint(0, 1), self._if(inner, 1))
        if self.rng.random() < 0.1:
            return statement(head + "\n{}\nelse:\n{}", *parts, body, self.block(scope, 0, most=1))
        return statement(head + "\n{}", *parts, body)

    def _for(self, scope, depth):
        rng, name, small = self.rng, f"k{next(self._serial)}", self.expressions.small
        chance = rng.random()
        if chance < 0.1:
            places = scope.places | {self.numbers[0]: [*scope.places[self.numbers[0]], f"items[{name}]"]}
            names = {} if scope.result else {"places": places}
            return self._loop(f"for {name} in cj.unroll(range(2)):", [], scope, depth, **names)
        if chance < 0.25 and not scope.result:
            element = rng.choice(self.numbers)
            places = scope.places | {element: [*scope.places[element], name]}
            ends = [small(scope, 1, 3), small(scope, 1, COLUMNS + 2)]
            return self._loop(f"for {name} in x_{element}[i, {{}}:{{}}]:", ends, scope, depth, places=places)
        bounds, parts = rng.choice(
            (
                (str(rng.randrange(1, 4)), []),
                ("{}", [small(scope, 1, 5, -1)]),
                (f"{{}}, {{}}, {rng.randrange(1, 4)}", [small(scope, 1, 4, -2), small(scope, 1, 4)]),
                (f"{{}}, {{}}, {-rng.randrange(1, 4)}", [small(scope, 1, 4), small(scope, 1, 4, -2)]),
                ("{}, {}, 2 * {} + 1", [small(scope, 1, 5), small(scope, 1, 5), small(scope, 1, 4, -2)]),
            )
        )
        return self._loop(
            f"for {name} in range({bounds}):", parts, scope, depth, counters=[*scope.counters, name]
        )

    def _while(self, scope, depth):
        name = f"trips{next(self._serial)}"
        head = self.rng.choice(
            (
                f"{name} = 0\nwhile {name} < 3 and {{}}:\n    {name} += 1",
                f"{name} = 3\nwhile {{}} and {name}:\n    {name} -= 1",
                f"{name} = 0\nwhile True:\n    {name} += 1\n    if {name} > 3 or {{}}:\n        break",
            )
        )
        return self._loop(head, [self._condition(scope)], scope, depth)

    def _match(self, scope, depth):
        rng = self.rng
        text, parts = "match {} % 5:", [self._value(rng.choice(["index", *self.expressions.integers]), scope)]
        for pattern in [*rng.sample(("0", "1 | 2", "3", "2 | 4 if {}"), 2), *["_"] * rng.randrange(2)]:
            parts += [self._condition(scope)] if "{}" in pattern else []
            parts.append(Node("block", "", [self._arm(scope, depth)]))
            text += f"\n    case {pattern}:\n{{}}"
        return statement(text, *parts)


class Program:
    """`tree` holds the random parts; the declarations and results around them follow from it."""

    def __init__(self, seed, attempt=0):
        rng = random.Random(f"{seed}.{attempt}")
        self.seed, self._data_seed = seed, rng.getrandbits(32)
        self.numbers = sorted({rng.choice(list(INTEGERS)), *rng.sample(list(NUMBERS), 2)})
        rng.shuffle(self.numbers)
        self.shape = rng.choice(((rng.randint(9, 50),), (rng.choice((16, 48)),), (3, rng.randint(3, 17))))
        self.units = math.prod(self.shape)
        self.cube_dim = rng.choice((None, None, None, None, 1, 7, 32, 48, 64))
        self.uses_planes = bool(self.cube_dim) and rng.random() < 0.35
        self._layout = rng.choice(("C", "F", "reversed"))
        self._types = [*self.numbers, "index", "bool_"]
        self._statements = Statements(rng, Expressions(rng, self.numbers, self.uses_planes))
        self._helpers = []
        self._helper_bodies = [
            self._helper(rng, f"helper{number}") for number in range(rng.choice((0, 0, 1, 1, 2)))
        ]
        owners = ("a_", "state.") if self._helpers else ("a_", "b_")
        places = {name: [owner + name for owner in owners] for name in self._types}
        places[self.numbers[0]] += ["items[0]", "items[1]"] if rng.random() < 0.4 else []
        self._statements.room = rng.choice((1, 1, 1, 2, 2, 3, 5))
        self._body = self._statements.block(Scope(places, self._helpers, counters=["i", "j", "n"]), 3)
        self.tree = Node("module", "", [self._body, *self._helper_bodies])

    def _helper(self, rng, name):
        helper = Helper(name, rng.sample(self._types, 2), rng.choice(self._types))
        places = {name: [f"state.{name}"] for name in self._types}
        for parameter in helper.parameters:
            places[parameter] += [f"p_{parameter}"] * 2
        scope = Scope(places, self._helpers[:], helper.result)
        self._statements.room = rng.choice((1, 1, 2))
        parts = [
            self._statements.block(scope, 2, most=2),
            self._statements.expressions.of(helper.result, scope, 1),
        ]
        self._helpers.append(helper)
        parameters = ", ".join(f"p_{parameter}" for parameter in helper.parameters)
        return Node("helper", f"@cj.func\ndef {name}(state, {parameters}):\n{{}}\n    return {{}}\n\n", parts)

    def source(self, plain=False):
        body, helpers = self._body.spell(plain), ""
        for helper, node in zip(self._helpers[::-1], self._helper_bodies[::-1], strict=True):
            if helper.name in body + helpers:
                helpers = node.spell(plain) + helpers
        arrays = ", ".join(f"x_{name}, out_{name}" for name in self.numbers)
        head = f"@cj.kernel\ndef kernel({arrays}, out_other, n, scale):\n    i = cj.ABSOLUTE_POS\n"
        head += "    if i >= n:\n        return\n" if self.cube_dim else ""
        along = "cj.UNIT_POS" if self.cube_dim else "cj.position()[-1]"
        head += f"    j = i % {self.cube_dim or self.shape[-1]}\n" if plain else f"    j = {along}\n"
        before, after = self._surroundings(body)
        struct = self._struct() if "state" in body else ""
        return struct + helpers + head + "".join(f"    {line}\n" for line in [*before, body[4:], *after])

    def _struct(self):
        fields = "".join(f"    {name}: object\n" for name in self._types)
        first = f"self.{self.numbers[0]}"
        method = (
            f"    def blend(self, v):\n        if v < {first}:\n            return\n        {first} -= v\n"
        )
        return f"@cj.struct\nclass State:\n{fields}\n{method}\n"

    def _surroundings(self, body):
        """The lines that declare the variables which the body names, and those that store them."""
        first, integer = self.numbers[0], self._statements.expressions.integers[0]

        def initial(name, column):
            others = {
                "index": ("i", f"int(cj.i16(x_{integer}[i, 3]))", "n - i"),
                "bool_": ("i % 2 == 0", "i > 5", "n > 20"),
            }
            return others[name][column] if name in others else f"x_{name}[i, {column}]"

        before, kept = [], []
        for name in self._types:
            for column, variable in enumerate((f"a_{name}", f"b_{name}")):
                if re.search(rf"\b{variable}\b", body):
                    before.append(f"{variable} = {initial(name, column)}")
                    kept.append((name, column, variable))
        if "state" in body:
            before.append(f"state = State({', '.join(initial(name, 2) for name in self._types)})")
            kept += [(name, 2, f"state.{name}") for name in self._types]
        if "items" in body:
            before.append(f"items = [x_{first}[i, 3], x_{first}[i, 0]]")
            kept += [(first, 3, "items[0]"), (first, 4, "items[1]")]
        if "scratch" in body:
            before.append(f"scratch = cj.local({COLUMNS}, cj.{first})")
            before.append(f"for k in range({COLUMNS}): scratch[k] = x_{first}[i, k]")
        after = [
            f"out_{name}[i, {COLUMNS + 1 + column}] = {variable}"
            if name in self.numbers
            else f"out_other[i, {column + 3 * (name == 'index')}] = int({variable})"
            for name, column, variable in kept
        ]
        return before, after

    def arguments(self):
        """Fresh arguments, the same each time."""
        rng, arrays = np.random.default_rng(self._data_seed), []
        for name in self.numbers:
            arrays += [self._array(rng, name, COLUMNS), self._array(rng, name, COLUMNS + 6)]
        return [*arrays, np.zeros((self.units, 6), np.int64), self.units, -0.375]

    def _array(self, rng, name, columns):
        dtype, shape = NUMBERS[name], (self.units, columns)
        modest = rng.integers(0, 12, shape) if name in INTEGERS else rng.normal(0, 8, shape)
        anything = rng.integers(0, 256, (self.units, columns * dtype.itemsize), np.uint8).view(dtype)
        edges = rng.choice(np.array(boundaries(name), dtype), shape)
        array = np.choose(rng.choice(3, shape, p=(0.45, 0.15, 0.4)), [modest.astype(dtype), anything, edges])
        return array[::-1] if self._layout == "reversed" else np.asarray(array, order=self._layout)

    def launcher(self, kernel):
        return (
            kernel[-(-self.units // self.cube_dim), self.cube_dim]
            if self.cube_dim
            else kernel.over(self.shape)
        )
