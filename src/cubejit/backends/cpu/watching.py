"""How a launch ends early: at Ctrl-C, in a deadlock, or in an endless loop after a failed check.

Each thread has a watcher, a few words that begin with the address of `look_aside`. The pool looks between
chunks, and a kernel after so many trips of its loops. Each second it takes a closer look.
"""

from cubejit.backends.cpu.llvm import (
    FALSE,
    I1,
    I32,
    I64,
    NULL,
    PTR,
    TRUE,
    VOID,
    Builder,
    Module,
    Node,
    when,
    word,
)
from cubejit.backends.cpu.machine import Machine
from cubejit.device import reports

# A watcher's words. The kernel counts FUEL down, and sets GOT_ON whenever it does more than wait.
LOOK, FUEL, GOT_ON, SECOND, CHUNK_SECONDS, PYTHON_STATE, INTERRUPTED, REPORT, POLL, MUST_STOP = range(10)
WATCHER_WORDS = 10
# The words of a launch's poll: the threads at work; the second being voted on, and the votes that nothing
# moves; the last second in which all threads voted so, and how many such seconds came in a row.
WORKING, BALLOT, VOTES, UNANIMOUS, STREAK = range(5)
POLL_WORDS = 5

FULL_TANK = 1 << 16
PATIENCE = 4  # seconds
ABANDONED = 2  # a bit of the report's CLAIMED word: every thread is to stop
_KEEPS_REGISTERS = '"no_caller_saved_registers"'  # only x86 heeds it


def write_look(module: Module) -> Builder:
    """`look(watcher, may_be_endless)` tells whether to stop."""
    f = module.function("look", I1, PTR, I1, linkage="internal")
    watcher, may_be_endless = f.parameters

    def own(index: int) -> Node:
        return f.offset(watcher, index, I64)

    def stop_if(condition: Node) -> None:
        with when(f, condition):
            f.leave(TRUE)

    f.store(word(FULL_TANK), own(FUEL))
    claim = f.offset(f.load(PTR, own(REPORT)), reports.CLAIMED, I64)
    claimed = f.load(I64, claim, "monotonic")
    stop_if(f.compare("ne", f.binary("and", claimed, ABANDONED), 0))
    now = f.call("time", I64, NULL)
    with when(f, f.compare("ne", now, f.load(I64, own(SECOND)))):
        f.store(now, own(SECOND))
        state = f.load(PTR, own(PYTHON_STATE))
        with when(f, f.compare("ne", state, NULL)):
            f.call("PyEval_RestoreThread", VOID, state)
            status = f.call("PyErr_CheckSignals", I32)
            f.call("PyEval_SaveThread", PTR)
            with when(f, f.compare("ne", status, 0)):
                f.store(word(-1), own(INTERRUPTED))
                f.update("or", claim, word(ABANDONED))
                f.leave(TRUE)
        seconds = f.add(f.load(I64, own(CHUNK_SECONDS)), 1)
        f.store(seconds, own(CHUNK_SECONDS))
        stop_if(
            f.all_of(may_be_endless, f.compare("ne", claimed, 0), f.compare("ule", word(PATIENCE), seconds))
        )
        with when(f, f.compare("eq", f.update("xchg", own(GOT_ON), word(0)), 0)):
            stop_if(_vote(f, f.load(PTR, own(POLL)), now))
    f.leave(FALSE)
    return f


def write_look_aside(look: Builder, machine: Machine) -> Builder:
    """`look` for kernels. It saves every register, or a loop that calls it would keep its sums in memory."""
    # LLVM would clear the upper halves of the registers that it has just restored.
    features = f'"target-features"="{machine.features},-vzeroupper"' if machine.is_x86 else ""
    f = look.module.function(
        "look_aside", VOID, PTR, I1, linkage="internal", attributes=f"{_KEEPS_REGISTERS} {features}"
    )
    f.store(f.resize(f.call(look, I1, *f.parameters), 64), f.offset(f.parameters[0], MUST_STOP, I64))
    f.leave()
    return f


def look_aside(f: Builder, watcher: Node, may_be_endless: Node) -> Node:
    """Whether a kernel is to stop."""
    address = f.load(PTR, f.offset(watcher, LOOK, I64))
    f.effect(
        VOID, f"call void {{0}}(ptr {{1}}, i1 {{2}}) {_KEEPS_REGISTERS}", address, watcher, may_be_endless
    )
    return f.compare("ne", f.load(I64, f.offset(watcher, MUST_STOP, I64)), 0)


def _vote(f: Builder, poll: Node, now: Node) -> Node:
    """Says that this thread only waits, and tells whether all have for long. A race only loses a vote."""

    def read(index: int) -> Node:
        return f.load(I64, f.offset(poll, index, I64), "seq_cst")

    def write(index: int, value: Node) -> None:
        f.store(value, f.offset(poll, index, I64), "seq_cst")

    with when(f, f.compare("ne", read(BALLOT), now)):
        write(VOTES, word(0))
        write(BALLOT, now)
    votes = f.add(f.update("add", f.offset(poll, VOTES, I64), word(1)), 1)
    with when(f, f.compare("eq", votes, read(WORKING))):
        write(
            STREAK, f.select(f.compare("eq", read(UNANIMOUS), f.sub(now, 1)), f.add(read(STREAK), 1), word(1))
        )
        write(UNANIMOUS, now)
    return f.compare("ule", word(PATIENCE), read(STREAK))
