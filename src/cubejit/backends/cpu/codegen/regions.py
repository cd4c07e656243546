"""Writes what one gang does: each operation, and control flow under masks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace

from cubejit import passes
from cubejit.backends.cpu.codegen import planes
from cubejit.backends.cpu.codegen.atomics import Atomics
from cubejit.backends.cpu.codegen.carried_masks import has_lanes, stow, unstow
from cubejit.backends.cpu.codegen.loops import Kind, count_of, is_brief
from cubejit.backends.cpu.codegen.scheduler import Scheduler
from cubejit.backends.cpu.codegen.strips import Strips
from cubejit.backends.cpu.codegen.tiles import Tiles
from cubejit.backends.cpu.codegen.values import Affine, Lanes, Undefined, Uniform, Varying, Verdict, type_of
from cubejit.backends.cpu.codegen.versions import deserves_versions
from cubejit.backends.cpu.llvm import FALSE, NULL, TRUE, VOID, Fork, Loop, Node, constant, when, zero
from cubejit.ir import Op, Opcode, Program, Region, Value, ops

MAX_SPECULATED = 12  # so few pure operations cost less than a branch around them
LONGEST_BLOCK = 1500  # instructions; some of LLVM's passes take quadratic time in a block's length


class Bets:
    """Loops are written as if each argument kept its first form, and as if all lanes left together.

    Where that proves wrong, the argument or the loop is noted here, and the kernel must be written again.
    """

    def __init__(self) -> None:
        self.lost: set[Value | Op] = set()


class RegionWriter:
    def __init__(
        self,
        program: Program,
        atomics: Atomics,
        tiles: Tiles,
        scheduler: Scheduler,
        values: dict[Value, Lanes],
        positions: Mapping[tuple[Opcode, int], Lanes],
        bets: Bets,
        forward: Mapping[Op, Node],
    ) -> None:
        self.atomics, self.tiles, memory = atomics, tiles, atomics.memory
        self.gang = memory.gang
        self.f = self.gang.f
        self.memory, self.scheduler, self.reporter, self.plan = (
            memory,
            scheduler,
            scheduler.reporter,
            scheduler.plan,
        )
        self.values, self.positions, self.bets = values, positions, bets
        self.forward = forward  # for each access that may be one of a stream, whether it is
        self.started = self.gang.active
        self.used = {arg for op in program.body.walk() for arg in op.args}

    def region(self, region: Region) -> list[Lanes]:
        """Gives the operands of its last operation."""
        if self.gang.width == 1 or self.plan.is_compact or not deserves_versions(region):
            return self._operations(region)
        fork, usual, other = self.gang.versions.write(lambda: self._operations(region))
        return [self._merge(fork, a, b) for a, b in zip(usual, other, strict=True)]

    def _operations(self, region: Region) -> list[Lanes]:
        for op in region.ops[:-1]:
            if op.regions or op.code is ops.SYNC_CUBE:
                self.memory.streams.ask_ahead()
            self.values.update(zip(op.results, self._results(op), strict=False))
            if len(self.f.block.lines) > LONGEST_BLOCK:
                self._end_block()
        self.memory.streams.ask_ahead()
        return [self.values[arg] for arg in region.ops[-1].args]

    def _end_block(self) -> None:
        """With a branch that is never taken, which LLVM cannot know."""
        with when(self.f, self.f.compare("eq", self.reporter.report, NULL), "rare"):
            self.f.leave()

    def _results(self, op: Op) -> list[Lanes]:
        args = [self.values[arg] for arg in op.args]
        if op.code is ops.IF:
            return self._if(op, args[0])
        if op.code is ops.LOOP:
            with self.tiles.walking(self.plan.walks.get(op, ())):
                return self._loop(op, args)
        if op.code.effect in ("write", "collective"):
            self.memory.neighbours.forget()
        self.memory.goes_forward = self.forward.get(op, FALSE)
        value = self._operation(op, args)
        return [value] if value else []

    def _operation(self, op: Op, args: list[Lanes]) -> Lanes | None:
        gang = self.gang
        if op.code.meaning:
            return gang.apply(op.code, op.args[-1].dtype, *args, result=op.result.dtype)
        match op.code:
            case ops.CONST:
                return Uniform(constant(type_of(op.result.dtype, op.result.lanes), op.attr.item()))
            case ops.UNDEFINED:
                return Undefined(zero(type_of(op.result.dtype, op.result.lanes)))
            case ops.PACK:
                return gang.pack(args)
            case ops.EXTRACT:
                return gang.unpack(args[0], op.attr)
            case ops.LOAD if op in self.tiles.open and (offset := self.memory.scattered(args[0])):
                return self.tiles.load(op, offset, args[1])
            case ops.STORE if op in self.tiles.open and (offset := self.memory.scattered(args[0])):
                self.tiles.store(op, offset, *args[1:])
            case ops.LOAD:
                return self.memory.load(op.attr.buffer, args[0], args[1], op.result.lanes)
            case ops.STORE:
                self.memory.store(op.attr.buffer, *args)
            case ops.ATOMIC:
                return self.atomics.apply(op.attr, args, not self.used.isdisjoint(op.results))
            case ops.FENCE if op.attr != "cube":
                self.f.effect(VOID, "fence seq_cst")
            case ops.SYNC_CUBE:
                self.scheduler.barrier(op, self.started)
            case ops.BALLOT:
                return Uniform(gang.bits(gang.among_active(args[0])))
            case ops.SHUFFLE:
                return planes.shuffle(gang, op.attr, op.result.dtype, *args)
            case ops.PLANE_REDUCE:
                return Uniform(
                    planes.reduce(gang, planes.COMBINERS[op.attr], op.result.dtype, args[0], gang.active)
                )
            case ops.PLANE_SCAN:
                return planes.scan(gang, planes.COMBINERS[op.attr], op.result.dtype, args[0])
            case ops.CHECK:
                self.reporter.check({op: args})
            case ops.PRINT:
                self.reporter.print(op, args)
            case ops.DECLARE | ops.FREE | ops.FENCE | ops.SYNC_PLANE:
                pass  # arrays are laid out in advance, and one thread runs a cube's lanes in step
            case _:
                return self.positions[op.code, op.attr]
        return None

    def _if(self, op: Op, condition: Lanes) -> list[Lanes]:
        if passes.is_cold(op.regions[0]) and len(op.regions[1].ops) == 1 and not op.results:
            self._checks(op.regions[0], condition)
            return []
        if isinstance(condition, Uniform):
            fork = Fork(self.f, condition.node)
            with fork.then:
                first = self.region(op.regions[0])
            with fork.otherwise:
                second = self.region(op.regions[1])
            return [self._merge(fork, a, b) for a, b in zip(first, second, strict=True)]
        first = self._masked(op.regions[0], condition)
        second = self._masked(op.regions[1], self.gang.negate(condition))
        return [
            self.gang.choose(condition, r.dtype, a, b)
            for r, a, b in zip(op.results, first, second, strict=True)
        ]

    def _checks(self, region: Region, failing: Lanes) -> None:
        gang, outer = self.gang, self.gang.active
        mask = gang.among_active(failing)
        suspicion = gang.maybe_any(mask)
        if suspicion.number != 0:
            with when(self.f, suspicion, "rare"):
                gang.active = mask  # which may be empty
                checks = {}
                for op in region.ops[:-1]:
                    if op.code is ops.CHECK:
                        checks[op] = [self.values[arg] for arg in op.args]
                    else:
                        self.values[op.result] = self._results(op)[0]
                self.reporter.check(checks)
            gang.active = outer

    def _masked(self, region: Region, condition: Lanes) -> list[Lanes]:
        gang = self.gang
        if len(region.ops) <= MAX_SPECULATED and all(op.code.effect == "none" for op in region.ops[:-1]):
            return self.region(region)
        mask = gang.among_active(condition)
        with gang.only(mask) as fork:
            results = self.region(region)
        return [self._export(value, lambda node: self._from_arm(fork, node)) for value in results]

    def _from_arm(self, fork: Fork, node: Node) -> Node:
        return fork.merge(node, zero(node.type)) if self.f.depends_on(node, fork.then.scope) else node

    def _merge(self, fork: Fork, a: Lanes, b: Lanes) -> Lanes:
        gang = self.gang
        if a == b:
            return a
        if isinstance(b, Undefined):
            return self._export(a, lambda node: self._from_arm(fork, node))
        if isinstance(a, Undefined):
            return self._export(b, lambda node: fork.merge(zero(node.type), node))
        if isinstance(a, Uniform) and isinstance(b, Uniform):
            return Uniform(fork.merge(a.node, b.node))
        first, second = gang.hints.affine(a), gang.hints.affine(b)
        if first and second and first.is_exact and second.is_exact and first.offsets == second.offsets:
            return gang.affine(fork.merge(first.base, second.base), first.offsets)
        with fork.then:
            one = gang.vector(a)
        with fork.otherwise:
            other = gang.vector(b)
        return gang.varying(fork.merge(one, other))

    def _export(self, value: Lanes, carry: Callable[[Node], Node]) -> Lanes:
        """A value of the same form, made of what `carry` gives for its parts."""
        if isinstance(value, Uniform):
            return type(value)(carry(value.node))
        hint = value.hint
        if isinstance(hint, Affine) and hint.is_exact:
            return self.gang.affine(carry(hint.base), hint.offsets)
        vector = carry(value.vector)
        if isinstance(hint, Affine):
            return Varying(vector, replace(hint, base=carry(hint.base), holds=carry(hint.holds)))
        return Varying(
            vector, Verdict(carry(hint.all), carry(hint.none)) if isinstance(hint, Verdict) else None
        )

    def _loop(self, op: Op, initial: list[Lanes]) -> list[Lanes]:
        gang, f, (body,) = self.gang, self.f, op.regions
        outer, diverges = gang.active, op in self.bets.lost
        forms = [self._first_form(arg, value) for arg, value in zip(body.args, initial, strict=True)]
        carried = [node for form in forms for node in self._parts(form, form) or ()]
        # A loop that lanes leave one by one also carries their mask, and the results of those that have left.
        blanks = [zero(type_of(r.dtype, r.lanes * gang.width)) for r in op.results]
        state = [stow(gang, outer), gang.surely_all(outer), *blanks] if diverges else []
        kind, strips = self._watching(op, forms)
        with (
            Loop(f, *carried, *state, is_suspended=op in self.plan.suspended) as whole,
            Loop(f, *whole.args) if strips else nullcontext(whole) as loop,
        ):
            args, state = self._arguments(forms, loop)
            self.values.update(zip(body.args, args, strict=True))
            if diverges:
                gang.active = Varying(unstow(gang, state[0]), Verdict(state[1], FALSE))
            again, *outputs = self.region(body)
            carried = list(self._next_parts(body.args, args, outputs))
            results = outputs[len(args) :]
            if kind:
                self.reporter.trip(op, kind)
            if op in self.plan.polls:
                with gang.if_any(gang.among_active(again)).then:
                    self.scheduler.poll()
            if strips:
                loop.again(strips.goes_on(self._arguments(forms, whole)[0]), *carried, *state)
            elif diverges and (verdict := gang.hints.verdict(again)):
                loop.again(verdict.all, *carried, *state)
            if diverges:
                results = [
                    Varying(gang.vector(gang.choose(gang.active, result.dtype, new, Varying(old))))
                    for result, new, old in zip(op.results, results, state[2:], strict=True)
                ]
                mask = stow(gang, again, within=state[0])
                is_full = gang.surely_all(Varying(unstow(gang, mask)))
                repeats, state = has_lanes(gang, mask), [mask, is_full, *map(gang.vector, results)]
            else:
                repeats = gang.any(again)
                if isinstance(again, Varying):
                    self.bets.lost.add(op)
                    results = [Varying(gang.vector(result)) for result in results]
            if strips:
                with when(f, repeats, "even" if diverges else "rare"):
                    self.reporter.trip(op, Kind.OUTER)
                    whole.again(TRUE, *carried, *state)
            else:
                loop.again(repeats, *carried, *state)
            results = [self._export(result, lambda n: whole.result(loop.result(n))) for result in results]
        gang.active = outer
        if self.plan.loops[op] is Kind.WAITING:
            self.reporter.got_on()
        return results

    def _arguments(self, forms: list[Lanes], loop: Loop) -> tuple[list[Lanes], list[Node]]:
        """A loop's values in these forms, and what else it carries."""
        nodes = iter(loop.args)
        return [self._export(form, lambda _: next(nodes)) for form in forms], list(nodes)

    def _watching(self, loop: Op, forms: list[Lanes]) -> tuple[Kind | None, Strips | None]:
        """What each trip counts as for the watcher, or else the strips that count."""
        kind = self.plan.loops[loop]
        if kind is not Kind.COUNTED or not (count := count_of(loop)):
            return kind, None
        if is_brief(loop, count):
            return None, None
        strips = Strips(self.gang, count, self.values)
        return (
            (None, strips) if loop not in self.plan.suspended and strips.suit(loop, forms) else (kind, None)
        )

    def _first_form(self, arg: Value, value: Lanes) -> Lanes:
        if self.gang.width == 1 or (
            arg not in self.bets.lost and (arg.dtype.is_integer or arg not in self.plan.loose)
        ):
            if isinstance(value, Uniform):
                return Uniform(value.node)
            if isinstance(value.hint, Affine):
                return value
        return Varying(self.gang.vector(value))

    def _next_parts(self, args: list[Value], forms: list[Lanes], values: list[Lanes]) -> Iterable[Node]:
        for arg, form, value in zip(args, forms, values, strict=False):
            parts = self._parts(form, form if isinstance(value, Undefined) else value)
            if parts is None:
                self.bets.lost.add(arg)
            yield from parts or self._parts(form, form) or ()

    def _parts(self, form: Lanes, value: Lanes) -> list[Node] | None:
        """What `_export` would carry of `value`, if it can take the form of `form`."""
        if isinstance(form, Uniform):
            return [value.node] if isinstance(value, Uniform) else None
        if not isinstance(form.hint, Affine):
            return [self.gang.vector(value)]
        hint = self.gang.hints.affine(value)
        if not hint or hint.offsets != form.hint.offsets:
            return None
        if form.hint.is_exact:
            return [hint.base] if hint.is_exact else None
        return [self.gang.vector(value), hint.base, hint.holds]
