"""Random expressions of a given type, whose value the language defines exactly.

Each depends on a run-time value, so none is left to Python at compile time. A float product is never an
operand of a sum, where it might fuse.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from fuzz.plain import FLOATS, INTEGERS, NUMBERS, TYPES
from fuzz.syntax import Node

COLUMNS = 4  # of every array; each unit has a row
ROWS = ("i", "i", "i", "j", "n - 1 - i", "i // 2", "(i + 1) % n", "0")
STRAY_ROWS = ("i + 1", "i - 1", "2 * i")
COMPARISONS = ("<", "<=", "==", "!=", ">", ">=")


def boundaries(name):
    """The values of a type at which arithmetic tends to go wrong."""
    if name in INTEGERS:
        info = np.iinfo(INTEGERS[name])
        near = (0, 1, 2, 3, 7, -1, -2, -7, 100, info.bits - 1, info.bits, 2 ** (info.bits // 2), 2**31, 2**32)
        extremes = (info.min, info.min + 1, info.max - 1, info.max, info.max // 2 + 1)
        return [number for number in near + extremes if info.min <= number <= info.max]
    info = np.finfo(FLOATS[name])
    sizes = (0.0, 0.5, 1.0, 1.5, 2.5, 0.1, 3.0, 127.5, 256.0, 2.0**15, 2.0**31, 2.0**32, 2.0**63, 2.0**64)
    sizes += (float(info.max), float(info.tiny), float(info.smallest_subnormal), 1 + float(info.eps))
    finite = [sign * size for size in sizes if size <= float(info.max) for sign in (1, -1)]
    return [*finite, math.inf, -math.inf, math.nan]


def promoted(a, b):
    """The type of arithmetic on two typed numbers; None where it is refused."""
    if (a in FLOATS) != (b in FLOATS):
        return "f64" if "f64" in (a, b) else "f32"
    dtype = np.result_type(NUMBERS[a], NUMBERS[b])
    name = f"{dtype.kind}{8 * dtype.itemsize}"
    return None if a in INTEGERS and name in FLOATS else name


@dataclass
class Helper:
    name: str
    parameters: list[str]  # types, after `state`
    result: str


@dataclass
class Scope:
    """What a function's body can name at some point."""

    places: dict[str, list[str]]  # by type: names, fields and items that can be assigned
    helpers: list[Helper]
    result: str | None = None  # the type that a helper returns; None in the kernel, which alone has arrays
    counters: list[str] = field(default_factory=list)  # small indices that can only be read
    in_loop: bool = False


class Expressions:
    def __init__(self, rng, numbers, planes):
        self.rng, self.numbers, self.planes = rng, numbers, planes
        self.integers = [name for name in numbers if name in INTEGERS]
        self.strays = rng.random() < 0.3  # whether indices may be out of range

    def of(self, name, scope, depth):
        if depth <= 0 or self.rng.random() < 0.12:
            return self._leaf(name, scope)
        own = {"index": self._index, "bool_": self._bool}.get(name)
        own = own or (self._integer if name in INTEGERS else self._float)
        makers = [own, self._any_type, self._mixed if name in NUMBERS else own]
        return self.rng.choices(makers, (6, 3, 2))[0](name, scope, depth - 1)

    def literal(self, name):
        if name == "index":
            return (
                f"({self.rng.choice((0, 1, 2, 3, 4, 5, 8, 10, -1, -3, 255, 2**16, 2**31, -(2**31), 2**33))})"
            )
        return f"({self.rng.choice([number for number in boundaries(name) if math.isfinite(number)])!r})"

    def small(self, scope, depth, modulus, shift=0):
        """An index from `shift` up to `shift + modulus`."""
        text = f"({{0}} % {modulus} + {shift})" if shift else f"({{0}} % {modulus})"
        return Node("small", text, [self.of("index", scope, depth)])

    def column(self, scope, depth):
        chance = self.rng.random()
        if self.strays and chance < 0.1:
            return self.of(self.rng.choice(["index", *self.integers]), scope, depth)
        if self.strays and chance < 0.4:
            return self.small(scope, depth, COLUMNS + 2, -1)
        return (
            self.small(scope, depth, COLUMNS)
            if chance < 0.8
            else Node("small", str(self.rng.randrange(COLUMNS)))
        )

    def call(self, helper, scope, depth):
        operands = [self.of(parameter, scope, depth) for parameter in helper.parameters]
        return Node(helper.result, f"{helper.name}(state{', {}' * len(operands)})", operands)

    def _leaf(self, name, scope):
        return Node(name, self.rng.choice(scope.places[name] + (scope.counters if name == "index" else [])))

    def _fill(self, name, scope, depth, forms, **types):
        """One of some templates, in which {0}, {1} and {2} are operands: of type `name` or `types["_0"]`."""
        form = self.rng.choice(forms)
        text, plain = form if isinstance(form, tuple) else (form, None)
        count = sum(f"{{{place}}}" in text for place in range(3))
        return Node(
            name, text, [self.of(types.get(f"_{n}", name), scope, depth) for n in range(count)], plain
        )

    def _any_type(self, name, scope, depth):
        rng = self.rng
        helpers = [helper for helper in scope.helpers if helper.result == name]
        if helpers and rng.random() < 0.8:
            return self.call(rng.choice(helpers), scope, depth - 1)
        if self.planes and rng.random() < 0.6:
            return self._plane(name, scope, depth)
        if name in self.numbers and scope.result is None and rng.random() < 0.6:
            return self._load(name, scope, depth)
        if name in self.numbers and rng.random() < 0.3:
            operator = rng.choice(("+", "-", "*", "//", ">>") if name in INTEGERS else "+-/")
            parts = [*(self.of(name, scope, depth) for _ in range(3)), self.small(scope, 0, 2)]
            return Node(name, f"(cj.vector({{}}, {{}}) {operator} {{}})[{{}}]", parts)
        forms = ["({0} if {2} else {1})", "({0} if {2} else {1})", "cj.select({2}, {0}, {1})"]
        return self._fill(name, scope, depth, forms, _2="bool_")

    def _load(self, name, scope, depth):
        rng = self.rng
        row = rng.choice(ROWS + STRAY_ROWS * self.strays)
        if rng.random() < 0.3:  # behind a guard, which may be off by one
            k, slack = rng.choice(scope.counters + scope.places["index"]), self.strays and rng.random() < 0.5
            guard = f"{k} <= {COLUMNS} and {k} > -2" if slack else f"0 <= {k} < {COLUMNS}"
            return Node(name, f"(x_{name}[{row}, {k}] if {guard} else {{}})", [self.of(name, scope, depth)])
        if rng.random() < 0.2:
            return self._fill(name, scope, depth, [f"x_{name}.read_checked(({{0}}, 1))"], _0="index")
        element = rng.choice((f"x_{name}[{row}, {{}}]", f"x_{name}[{row}, {{}}]", f"out_{name}[i, {{}}]"))
        return Node(name, element, [self.column(scope, depth)])

    def _plane(self, name, scope, depth):
        if name == "bool_":
            forms = ["cj.plane.any({0})", "cj.plane.all({0})", "cj.plane.elect()"]
            return self._fill(name, scope, depth, [(form, "np.True_") for form in forms])
        texts = [
            f"cj.plane.shuffle{mode}({{0}}, {self.rng.randrange(6)})" for mode in ("", "_xor", "_up", "_down")
        ]
        if name not in FLOATS:  # the order of float sums is open
            texts += [
                f"cj.plane.{fold}({{0}})" for fold in ("sum", "min", "max", "inclusive_sum", "exclusive_sum")
            ]
        return self._fill(name, scope, depth, [(text, "{0}") for text in texts])

    def _mixed(self, name, scope, depth):
        rng = self.rng
        pairs = [(a, b) for a in self.numbers for b in self.numbers if a != b and promoted(a, b) == name]
        operator = rng.choice(("+", "-", "*", "//", "%", "&", "|", "^") if name in INTEGERS else "+-/")
        chance = rng.random()
        if pairs and chance < 0.5:
            a, b = rng.choice(pairs)
            departs = (a in FLOATS) != (b in FLOATS)
            plain = f"(cj.{name}({{0}}) {operator} cj.{name}({{1}}))" if departs else None
            return self._fill(name, scope, depth, [(f"({{0}} {operator} {{1}})", plain)], _0=a, _1=b)
        narrow = {"i32": ("i8", "i16", "u8", "u16"), "f32": ("f16",)}.get(name, ())
        if chance < 0.7 and NUMBERS[name].itemsize >= 4:  # beside an index, which widens a narrow type
            typed = self.of(rng.choice([n for n in self.numbers if n == name or n in narrow]), scope, depth)
            operator = operator.replace("/", "+") if name in FLOATS else operator
            text, plain = f"({{0}} {operator} {{1}})", f"(cj.{name}({{0}}) {operator} {{1}})"
            return Node(name, text, [typed, self.small(scope, depth, 50)], plain)
        source = rng.choice([*self.numbers, "index", "bool_"])
        forms = [f"cj.{name}({{0}})"]
        if source in INTEGERS and INTEGERS[source].itemsize == NUMBERS[name].itemsize and name in INTEGERS:
            forms.append(f"cj.reinterpret({{0}}, cj.{name})")
        return self._fill(name, scope, depth, forms, _0=source)

    def _integer(self, name, scope, depth):
        rng, literal = self.rng, self.literal(name)
        operator = rng.choice(("+", "-", "*", "//", "%", "&", "|", "^", "<<", ">>"))
        function = rng.choice(("min", "max", "cj.min", "cj.max", "cj.div_trunc", "cj.mul_hi"))
        count = rng.choice(("count_ones", "leading_zeros", "trailing_zeros", "reverse_bits"))
        forms = [f"({{0}} {operator} {{1}})", f"({{0}} {operator} {literal})"] * 4
        forms += [f"({literal} {operator} {{0}})", f"{function}({{0}}, {{1}})", f"{function}({{0}}, {{1}})"]
        forms += [
            f"cj.{name}(cj.{count}({{0}}))",
            f"cj.saturating_{rng.choice(('add', 'sub'))}({{0}}, {{1}})",
        ]
        forms += [rng.choice(("(-{0})", "(~{0})", "abs({0})", f"({{0}} ** {rng.randrange(1, 4)})"))] * 2
        forms += [
            f"divmod({{0}}, {{1}})[{rng.randrange(2)}]",
            "({0} or {1})",
            "cj.clamp({0}, cj.min({1}, 3), 9)",
        ]
        return self._fill(name, scope, depth, forms)

    def _float(self, name, scope, depth):
        rng, literal = self.rng, self.literal(name)
        operator = rng.choice("+-")
        forms = [
            f"({{0}} {operator} {{1}})",
            f"({{0}} {operator} {literal})",
            "cj.trunc({0} * {1})",
            "({0} / {1})",
        ] * 2
        forms += [
            f"({literal} {rng.choice('-/')} {{0}})",
            "({0} * {1} / {2})",
            "({0} / 3)",
            "(-{0})",
            "abs({0})",
        ]
        forms += [f"{rng.choice(('min', 'max'))}({{0}}, {{1}})", f"({{0}} {rng.choice(('%', '//'))} {{1}})"]
        forms += [f"(cj.{rng.choice(('min', 'max'))}({{0}}, {{1}}) + 0.0)"]  # which zero they give is open
        forms += [f"cj.{rng.choice(('sqrt', 'floor', 'ceil', 'trunc', 'round'))}({{0}})"] * 2
        if name == "f32":
            forms.append(f"cj.f32(cj.bf16({{0}}) {operator} cj.bf16({{1}}))")
        if name != "f16":
            forms.append(f"({{0}} {operator} scale)" if scope.result is None else "(-{0})")
        return self._fill(name, scope, depth, forms)

    def _index(self, name, scope, depth):
        rng, literal = self.rng, self.literal(name)
        if rng.random() < 0.25:
            source = rng.choice([*self.numbers, "bool_"])
            forms = ["int({0})" if TYPES[source].itemsize < 8 else "(int(cj.i64({0})) >> 30)"]
            if source in FLOATS:
                kernel, plain = rng.choice(
                    (("int", "np.trunc"), ("round", "np.rint"), ("math.floor", "np.floor"))
                )
                forms = [(f"({kernel}({{0}}) % 1000)", f"(int(cj.i64({plain}({{0}}))) % 1000)")]
            return self._fill(name, scope, depth, forms, _0=source)
        left, right = rng.choice((("{0}", "{1}"), ("{0}", literal), ("{0}", literal), (literal, "{0}")))
        operator, division = rng.choice("++--*&|^"), rng.choice(("//", "%"))
        texts = [f"({left} {operator} {right})"] * 4 + [f"{rng.choice(('min', 'max'))}({left}, {right})"]
        texts += [
            f"({{0}} {rng.choice(('<<', '>>'))} {rng.randrange(12)})",
            rng.choice(("(-{0})", "abs({0})")),
        ]
        forms = [(text, f"index({text})") for text in texts]
        forms += [(f"({left} {division} {right})", f"int(np.int64({left}) {division} {right})")] * 2
        return self._fill(name, scope, depth, forms)

    def _bool(self, name, scope, depth):
        rng = self.rng
        if rng.random() < 0.3:
            forms = ["({0} and {1})", "({0} or {1})", "({0} and {1} or {2})", "(not {0})"]
            return self._fill(
                name, scope, depth, [*forms, f"({{0}} {rng.choice(('&', '|', '^', '=='))} {{1}})"]
            )
        a = rng.choice([*self.numbers, "index", "index"])
        peers = [n for n in self.numbers if n in FLOATS] if a in FLOATS else [*self.integers, "index"]
        first, second = rng.choice(COMPARISONS), rng.choice(COMPARISONS)
        literal = self.literal(a if a in FLOATS else rng.choice([a, a, "i64"]))
        forms = [f"({{0}} {first} {{1}})"] * 3 + [f"({{0}} {first} {literal})", "bool({0})", "(not {0})"]
        forms += [f"({{0}} {first} {{1}} {second} {{2}})"]
        forms += ["cj.isnan({0})", "cj.isinf({0})"] if a in FLOATS else [f"({{0}} % 3 {first} 1)"] * 2
        return self._fill(name, scope, depth, forms, _0=a, _1=rng.choice([a, *peers]), _2=a)
