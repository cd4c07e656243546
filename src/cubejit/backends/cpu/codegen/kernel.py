"""The function that runs a range of a grid's items."""

import itertools

from cubejit import passes
from cubejit.backends.cpu.codegen.atomics import MAX_TALLY, Atomics, accumulations
from cubejit.backends.cpu.codegen.gang import Gang
from cubejit.backends.cpu.codegen.grids import Grid
from cubejit.backends.cpu.codegen.memory import BYTE, Memory, Scratch
from cubejit.backends.cpu.codegen.plan import Plan
from cubejit.backends.cpu.codegen.regions import Bets, RegionWriter
from cubejit.backends.cpu.codegen.reporting import Reporter
from cubejit.backends.cpu.codegen.scheduler import Scheduler
from cubejit.backends.cpu.codegen.streams import advancing, own_operations
from cubejit.backends.cpu.codegen.tiles import Tiles
from cubejit.backends.cpu.codegen.values import Uniform, type_of
from cubejit.backends.cpu.llvm import I64, PTR, TRUE, VOID, Builder, Module, Node
from cubejit.backends.cpu.machine import Machine
from cubejit.ir import Buffer, Program, Value, dtypes, ops


def write_kernel(program: Program, plan: Plan, machine: Machine, is_flat: bool) -> tuple[Builder, int]:
    """Gives `kernel(words, begin, end, report, watcher, scratch)` in a new module, and scratch's size."""
    bets = Bets()
    for attempt in itertools.count(1):
        known = len(bets.lost)
        f = Module().function("kernel", VOID, PTR, I64, I64, PTR, PTR, PTR, linkage="internal")
        scratch = _write(Gang(f, machine, plan.width, program.fast_math), program, plan, is_flat, bets)
        if len(bets.lost) == known:
            break
        if attempt == 3:  # a chain of variables could otherwise lose one bet per attempt
            bets.lost |= plan.loose
    return f, scratch.nbytes


def _write(gang: Gang, program: Program, plan: Plan, is_flat: bool, bets: Bets) -> Scratch:
    f = gang.f
    words, begin, end, report, watcher, scratch_base = f.parameters
    grid = Grid(f, words, program, plan, is_flat)
    values, addresses = _arguments(f, program, grid.arguments)
    scratch = Scratch(f, scratch_base)
    addresses |= _shared_arrays(gang, program, scratch)
    memory = Memory(gang, scratch, addresses, values, plan.is_compact)
    scheduler = Scheduler(gang, plan, scratch, Reporter(gang, report, watcher, program))
    atomics = Atomics(memory)
    for attr in accumulations(program):
        affordable = f.mul(f.sub(end, begin), min(MAX_TALLY, 1 + plan.cost // 16))
        atomics.open_tally(attr, f.intrinsic("umin", memory.span(attr.buffer), affordable))
    tiles = Tiles(memory)
    forward = dict.fromkeys(own_operations(program.body), grid.has_long_rows)
    forward |= {op: TRUE for loop in plan.loops for op in advancing(loop)}
    with (
        tiles.walking(() if is_flat else plan.walks.get(None, ())),
        grid.gangs(gang, scheduler, begin, end) as (number, positions),
    ):
        for op in program.body.walk():
            if op.code is ops.DECLARE and op.attr not in addresses:
                memory.declare_local(op.attr, number, plan.gangs if plan.suspended else 1)
        RegionWriter(program, atomics, tiles, scheduler, {**values}, positions, bets, forward).region(
            program.body
        )
    atomics.merge_tallies()
    f.leave()
    return scratch


def _arguments(f: Builder, program: Program, words: Node) -> tuple[dict[Value, Uniform], dict[Buffer, Node]]:
    values: dict[Value, Uniform] = {}
    addresses = {}
    for n, param in enumerate(program.params):
        address = f.offset(words, n, I64)
        if isinstance(param, Buffer):
            addresses[param] = f.load(PTR, address)
        elif (type_ := type_of(param.value.dtype)).is_float:
            values[param.value] = Uniform(f.convert("fptrunc", f.load(type_of(dtypes.f64), address), type_))
        else:
            values[param.value] = Uniform(f.resize(f.load(I64, address), type_.bits))
    return values, addresses


def _shared_arrays(gang: Gang, program: Program, scratch: Scratch) -> dict[Buffer, Node]:
    """They have a margin on each side, which a gang's widest access cannot cross."""
    layout = passes.pack_shared(program)
    if not layout.offsets:
        return {}
    accessed = (
        v for op in program.body.walk() if op.code in (ops.LOAD, ops.STORE) for v in (*op.args, *op.results)
    )
    margin = gang.width * max((value.lanes * value.dtype.size for value in accessed), default=0)
    scratch.reserve(margin)
    first = scratch.reserve(layout.nbytes + margin)
    return {buffer: gang.f.offset(first, offset, BYTE) for buffer, offset in layout.offsets.items()}
