"""The C function that launches a kernel: `int32 entry(int64 *words)`.

`words` holds the grid, then the arguments. It is called with the GIL, and gives 0, or -1 with an exception
set. For anything rare it calls a method of the Python object `host`.
"""

from functools import reduce

from cubejit.backends.cpu.codegen.grids import Grid
from cubejit.backends.cpu.codegen.kernel import write_kernel
from cubejit.backends.cpu.codegen.memory import BYTE
from cubejit.backends.cpu.codegen.plan import Plan
from cubejit.backends.cpu.codegen.streams import CACHE_LINE
from cubejit.backends.cpu.llvm import I32, I64, NULL, PTR, VOID, Builder, Node, constant, either, when, word
from cubejit.backends.cpu.machine import Machine
from cubejit.device import reports
from cubejit.ir import Over, Program, ops

ENTRY = "entry"
OUT_OF_MEMORY = -1  # what the report's CLAIMED word then holds

# In instructions, as the plan counts them.
WORTH_SHARING = 60_000
LEAST_CHUNK = 8_000
GREATEST_CHUNK = 2_000_000

ANY_NUMBER = 1 << 62

STACK_SCRATCH = 16 << 10
WORTH_FLATTENING = 4096  # units

_QUICK_TO_COMPILE = "noinline optnone"


def write_module(program: Program, plan: Plan, machine: Machine, is_flat: bool = False) -> str:
    kernel, scratch_bytes = write_kernel(program, plan, machine, is_flat)
    run = _with_scratch(kernel, scratch_bytes) if scratch_bytes else kernel
    f = kernel.module.function(ENTRY, I32, PTR, attributes=_QUICK_TO_COMPILE)
    (words,) = f.parameters
    grid = Grid(f, words, program, plan, is_flat)
    if isinstance(program.grid, Over) and program.grid.rank > 1 and program.grid.small and not is_flat:
        is_short = f.compare("ule", grid.row, plan.width * 3 // 4)
        with when(f, f.all_of(is_short, f.compare("ule", word(WORTH_FLATTENING), grid.points))):
            f.leave(f.call(_provided(f, "flat_entry"), I32, words))

    prints = [len(op.args) for op in program.body.walk() if op.code is ops.PRINT]
    report = f.slot(I64.times(reports.LOG), "report")
    if prints:
        report = f.call("malloc", PTR, word(8 * (reports.LOG + reports.LOG_WORDS + max(prints))))
        with when(f, f.compare("eq", report, NULL)):
            f.call("PyErr_NoMemory", PTR)
            f.leave(constant(I32, -1))
    flags = [f.offset(report, index, I64) for index in (reports.CLAIMED, reports.LOG_USED)]
    for flag in flags:
        f.store(word(0), flag)

    items, cost = reduce(f.mul, grid.counts), max(1, plan.cost * grid.strip)

    def alone() -> Node:
        f.call(run, VOID, words, word(0), items, report, NULL, NULL)
        return constant(I32, 0)

    def shared() -> Node:
        # A loop's length is unknown. Cubes that wait for earlier ones must start in order, one by one.
        least = 1 if plan.loops else max(1, LEAST_CHUNK // cost)
        greatest, parts = (1, 1) if plan.polls else (max(1, GREATEST_CHUNK // cost), ANY_NUMBER)
        limits = map(word, (least, greatest, parts))
        return f.call(_provided(f, "pool"), I32, run.address, words, items, report, *limits)

    status = (
        shared() if plan.loops else either(f, f.compare("ule", items, WORTH_SHARING // cost), alone, shared)
    )

    def deliver() -> Node:
        return f.resize(f.invert(_call_host(f, "deliver", report)), 32, signed=True)

    has_news = f.compare("ne", f.any_of(*(f.load(I64, flag) for flag in flags)), 0)
    status = either(f, f.all_of(has_news, f.compare("eq", status, 0)), deliver, lambda: status)
    if prints:
        f.call("free", VOID, report)
    f.leave(status)
    return f.module.render()


def _with_scratch(kernel: Builder, nbytes: int) -> Builder:
    types = [parameter.type for parameter in kernel.parameters]
    f = kernel.module.function("run", VOID, *types, linkage="internal", attributes=_QUICK_TO_COMPILE)
    *arguments, _ = f.parameters
    report = arguments[3]
    if nbytes <= STACK_SCRATCH:
        f.call(kernel, VOID, *arguments, f.slot(BYTE.times(nbytes), "scratch"))
    else:
        block = f.call("malloc", PTR, word(nbytes + CACHE_LINE))
        with when(f, f.compare("eq", block, NULL)):
            f.update("or", f.offset(report, reports.CLAIMED, I64), word(OUT_OF_MEMORY))
            f.leave()
        gap = f.binary("and", f.sub(word(0), f.convert("ptrtoint", block, I64)), CACHE_LINE - 1)
        f.call(kernel, VOID, *arguments, f.offset(block, gap, BYTE))
        f.call("free", VOID, block)
    f.leave()
    return f


def _provided(f: Builder, name: str) -> Node:
    """The function in an imported cell, which the host's `provide_<name>` fills when it is first needed."""
    cell = f.module.imported(name)
    with (
        when(f, f.compare("eq", f.load(PTR, cell), NULL)),
        when(f, f.invert(_call_host(f, f"provide_{name}"))),
    ):
        f.leave(constant(I32, -1))
    return f.load(PTR, cell)


def _call_host(f: Builder, method: str, *addresses: Node) -> Node:
    """Whether the method returned, rather than raised."""
    module = f.module
    module.declare("PyObject_CallMethod", "declare ptr @PyObject_CallMethod(ptr, ptr, ptr, ...)")
    args = [module.imported("host"), module.string(method), module.string("n" * len(addresses)), *addresses]
    fields = ", ".join(f"ptr {{{n}}}" for n in range(len(args)))
    result = f.effect(PTR, f"call ptr (ptr, ptr, ptr, ...) @PyObject_CallMethod({fields})", *args)
    f.call("Py_DecRef", VOID, result)
    return f.compare("ne", result, NULL)
