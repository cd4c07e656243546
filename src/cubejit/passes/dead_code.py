"""Removes what no effect depends on. Loops stay, since one may never end."""

from itertools import compress

from cubejit.ir import Op, Program, Region, Value, ops
from cubejit.passes.rewriting import merges

_REMOVABLE = ("none", "read")


def remove_dead_code(program: Program) -> None:
    needed: list[Value] = []
    sources: dict[Value, list[Value]] = {}
    kept: set[Op] = set()

    def find_effects(region: Region) -> bool:
        before = len(kept)
        for op in region.ops[:-1]:
            if op.code.effect in _REMOVABLE:
                continue
            if op.code is ops.IF:
                sources.update((result, values + op.args) for result, values in merges(op))
                if not find_effects(op.regions[0]) | find_effects(op.regions[1]):
                    continue
            if op.code is ops.LOOP:
                sources.update(merges(op))
                find_effects(op.regions[0])
                needed.append(op.regions[0].ops[-1].args[0])
            else:
                needed.extend(op.args)
            kept.add(op)
        return len(kept) > before

    find_effects(program.body)
    live: set[Value] = set()
    while needed:
        value = needed.pop()
        if value not in live:
            live.add(value)
            if value.op is not None:
                kept.add(value.op)
            needed += sources.get(value) or (value.op.args if value.op else ())
    _sweep(program.body, kept, live, [])


def _sweep(region: Region, kept: set[Op], live: set[Value], carried: list[bool]) -> None:
    terminator = region.ops[-1]
    terminator.args = list(compress(terminator.args, carried))
    region.ops = [op for op in region.ops if op in kept]
    for op in region.ops:
        if op.regions:
            mask = [result in live for result in op.results]
            op.results = list(compress(op.results, mask))
            if op.code is ops.LOOP:
                body = op.regions[0]
                used = [arg in live for arg in body.args]
                op.args, body.args = list(compress(op.args, used)), list(compress(body.args, used))
                mask = [True, *used, *mask]
            for inner in op.regions:
                _sweep(inner, kept, live, mask)
    region.ops.append(terminator)
