"""Random kernels that mix barriers, planes and divergent loops, against the simulator."""

import random
import runpy

import numpy as np
import pytest

import cubejit as cj

DIMS = [1, 7, 32, 50, 96, 130, 256, (16, 4), (10, 7), (2, 40), (33, 2, 2)]
NAMES = "abcd"
PROLOGUE = """
import cubejit as cj

@cj.kernel
def kernel(table, rows, out, n):
    u = cj.UNIT_POS
    me = cj.CUBE_POS * cj.CUBE_DIM + u
    ring, own = cj.shared(cj.CUBE_DIM, cj.i32), cj.local(3, cj.i32)
    ring[u] = own[0] = own[1] = own[2] = cj.i32(u)
    a, b, c, d = cj.i32(u), cj.i32(n), cj.i32(table[me]), cj.i32(cj.CUBE_POS)
    cj.sync_cube()
"""


class Writer:
    """All of its kernels are free of races, and every unit reaches each barrier."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.dim, self.has_planes = self.random.choice(DIMS), self.random.random() < 0.3
        self.counters = 0

    def number(self, counters, depth=2):
        choice = self.random.choice
        if not depth or self.random.random() < 0.25:
            return choice([*NAMES, *(f"cj.i32({name})" for name in ("u", "me", "n", 3, 40, *counters))])
        x, y = self.number(counters, depth - 1), self.number(counters, depth - 1)
        forms = [f"({x} + {y})", f"({x} - {y})", f"({x} * 2)", f"min({x}, {y})", f"({x} % 37)", f"({x} >> 4)"]
        return choice(
            [*forms, f"table.read_checked({x})", f"own[{x} % 3]", f"cj.i32(cj.f32({x} % 99) * 1.5)"]
        )

    def condition(self, counters):
        bound = self.random.choice([0, 1, 5, 32, 64, 100])
        x, y = self.number(counters, 1), self.number(counters, 1)
        return self.random.choice(
            [f"u < {bound}", f"u > {bound}", f"{x} < {y}", f"{x} % 3 == 0", f"u < n and {x} > 9"]
        )

    def statement(self, counters, depth, together):
        choice, name, x = self.random.choice, self.random.choice(NAMES), self.number(counters)
        kinds = [
            "set",
            "set",
            "local",
            "row",
            *["branch", "loop"] * (depth > 0),
            *["plane"] * self.has_planes,
        ]
        kinds += ["exit"] * (bool(counters) and together is None)
        kinds += ["exchange", "trim", *["joint branch", "joint loop"] * (depth > 0)] * (together is True)
        kind, k = choice(kinds), f"k{self.counters}"
        self.counters += 1
        inner = None if together is None else False  # None inside a loop that a unit may leave alone
        match kind:
            case "set":
                return [f"{name} = {x}"]
            case "local":
                return [f"own[{self.number(counters, 1)} % 3] = {x}"]
            case "row":
                return [f"rows[me, {counters[-1] if counters and together is None else 0} % 512] += {x}"]
            case "plane":
                calls = [
                    f"sum({x})",
                    f"inclusive_sum({x})",
                    f"shuffle_down({x}, 3)",
                    f"shuffle({x}, {name} % 32)",
                ]
                return [f"{name} = cj.plane.{choice(calls)}"]
            case "exit":
                return [f"if {self.condition(counters)}:", f"    {choice(['break', 'continue'])}"]
            case "exchange":
                read = f"{name} = ring[(u + {choice([1, 31, 'n'])}) % cj.CUBE_DIM]"
                return [f"ring[u] = {x}", "cj.sync_cube()", read, "cj.sync_cube()"]
            case "trim":
                steps = [
                    [f"if u < {choice([1, 8, 40, 70])}:", f"    ring[u] += {x}", "cj.sync_cube()"]
                    for _ in range(2)
                ]
                return ["cj.sync_cube()", *steps[0], *steps[1], f"{name} += ring[u]"]
            case "branch":
                arms = [self.block(counters, depth - 1, inner) for _ in range(2)]
                return [f"if {self.condition(counters)}:", *arms[0], *(["else:", *arms[1]] * choice([0, 1]))]
            case "loop":
                steps = choice([f"{name} % 5", "n % 4", "u, 150, 64", "u % 3, 20", "19"])
                walk = [f"    {name} += rows[me, {k}]", f"    rows[me, {k}] = {name}"][: choice([0, 1, 2])]
                return [f"for {k} in range({steps}):", *walk, *self.block([*counters, k], depth - 1, None)]
            case "joint branch":
                arms = [self.block(counters, depth - 1, True) for _ in range(2)]
                return ["if (cj.CUBE_POS + n) % 2:", *arms[0], "else:", *arms[1]]
        return [f"for {k} in range(cj.CUBE_POS + n % 2):", *self.block([*counters, k], depth - 1, True)]

    def block(self, counters, depth, together, least=1):
        count = self.random.randint(least, least + 2)
        return [f"    {line}" for _ in range(count) for line in self.statement(counters, depth, together)]


def check(cpu, seed, folder):
    writer = Writer(seed)
    ending = (
        "    for n, value in enumerate((a, b, c, d, own[0], own[1], own[2])):\n        out[n, me] = value\n"
    )
    path = folder / f"kernel_{seed}.py"
    path.write_text(PROLOGUE + "\n".join([*writer.block([], 2, True, least=4), ending]))
    kernel, units = runpy.run_path(str(path))["kernel"], 3 * int(np.prod(writer.dim))
    results = []
    for device in cj.device("sim"), cpu:
        table, rows = (np.random.default_rng(0).integers(0, 200, s, np.int32) for s in (units, (units, 512)))
        out = np.zeros((7, units), np.int32)
        with device:
            kernel[3, writer.dim](table, rows, out, 35)
        results.append(np.concatenate([out.T, rows], axis=1))
    np.testing.assert_array_equal(*results, path.read_text())


@pytest.mark.parametrize("seed", range(4))
def test_random_kernels(cpu, seed, tmp_path):
    check(cpu, 100 * cpu.target.vector_bytes + seed, tmp_path)
