"""The threads that share a launch with its caller. They run native code and never touch Python.

The caller posts a job and starts on it, and a helper joins if the job is still open a moment later. The
items are cut into parts. Each thread claims chunks from its own part, which its cache may hold from the last
launch, and then from the others. One launch has the helpers at a time; another runs on its caller alone.
"""

import ctypes
from collections.abc import Callable

from cubejit.backends.cpu import jit, watching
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
    Loop,
    Module,
    Node,
    constant,
    counting,
    either,
    when,
    word,
)
from cubejit.device import forks

# In pauses, each some tens of nanoseconds.
SPIN = 3000
HESITATION = 24
NAP = 200_000  # microseconds, after which a caller that waits for the helpers looks for signals

# The pool's state is words, in groups that each have a cache line: who has the helpers; what they watch;
# how many are in the job, and the lock that the caller sleeps on; then for each helper whether it sleeps,
# and on which lock.
LINE = 16
BUSY, EPOCH, JOB, INSIDE, FINISHED, HELPERS = 0, LINE, LINE + 1, 2 * LINE, 2 * LINE + 1, 3 * LINE
CALLER_SLEEPS = 1 << 32  # a bit of INSIDE

# A job's first words. Each further cache line is a part's: its next item, and its end.
FUNCTION, WORDS, ITEMS, REPORT, LEAST, GREATEST, PARTS, POLL = range(8)


class Pool:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.cell = ctypes.c_void_p()  # the address of `run`, once the helpers have been started
        self._state = (ctypes.c_int64 * (HELPERS + LINE * threads))()
        self._library: jit.Library | None = None
        self._starting = forks.new_lock()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # the helpers outlive the interpreter
        forks.in_child(self._forget_helpers)

    def start(self) -> None:
        with self._starting:
            if self.cell.value:
                return
            if self._library is None:
                binary = jit.assemble_once(_Code(self.threads).text(), jit.host_machine(), optimize=False)
                self._library = jit.load(binary, ["start", "run"], {"state": ctypes.addressof(self._state)})
            ctypes.PYFUNCTYPE(None)(self._library["start"])()
            self.cell.value = self._library["run"]

    def _forget_helpers(self) -> None:
        self.cell.value = None
        ctypes.memset(self._state, 0, ctypes.sizeof(self._state))


class _Code:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.module = Module()
        self.state = self.module.imported("state")
        self.look = watching.write_look(self.module)
        self.look_aside = watching.write_look_aside(self.look, jit.host_machine())

    def text(self) -> str:
        work, wake = self._work(), self._wake()
        self._run(work, wake)
        self._start(self._helper(work, wake))
        return self.module.render()

    def _work(self) -> Builder:
        """`work(job, thread, watcher)` runs chunks until none is left, or the watcher says to stop."""
        f = self.module.function("work", VOID, PTR, I64, PTR, linkage="internal")
        job, thread, watcher = f.parameters
        function, words, report = (f.load(PTR, f.offset(job, n, I64)) for n in (FUNCTION, WORDS, REPORT))
        least, greatest, parts = (f.load(I64, f.offset(job, n, I64)) for n in (LEAST, GREATEST, PARTS))
        working = f.offset(job, POLL + watching.WORKING, I64)
        f.update("add", working, word(1))
        with Loop(f, thread) as loop:
            (turn,) = loop.args
            cursor, end = _part(f, job, f.binary("urem", turn, parts))
            end, seen = f.load(I64, end), f.load(I64, cursor, "monotonic")
            share = f.binary("sdiv", f.sub(end, seen), 4)
            chunk = f.intrinsic("smin", f.intrinsic("smax", share, least), greatest)
            begin = either(
                f, f.compare("slt", seen, end), lambda: f.update("add", cursor, chunk), lambda: end
            )
            is_spent, following = f.compare("sle", end, begin), f.add(turn, 1)
            loop.again(f.all_of(is_spent, f.compare("ne", following, f.add(thread, parts))), following)

            def run_chunk() -> Node:
                stop = f.intrinsic("smin", f.add(begin, chunk), end)
                f.call(function, VOID, words, begin, stop, report, watcher, NULL)
                return f.invert(self._glance(f, watcher))

            loop.again(either(f, is_spent, lambda: FALSE, run_chunk), turn)
        f.update("sub", working, word(1))
        f.leave()
        return f

    def _new_watcher(self, f: Builder, job: Node, python_state: Node) -> Node:
        """One with a Python thread's state also lets Python handle signals."""
        watcher = f.slot(I64.times(watching.WATCHER_WORDS), "watcher")
        for index, value in {
            watching.LOOK: self.look_aside.address,
            watching.FUEL: word(watching.FULL_TANK),
            watching.GOT_ON: word(1),
            watching.SECOND: f.call("time", I64, NULL),
            watching.CHUNK_SECONDS: word(0),
            watching.PYTHON_STATE: python_state,
            watching.INTERRUPTED: word(0),
            watching.REPORT: f.load(PTR, f.offset(job, REPORT, I64)),
            watching.POLL: f.offset(job, POLL, I64),
        }.items():
            f.store(value, f.offset(watcher, index, I64))
        return watcher

    def _glance(self, f: Builder, watcher: Node) -> Node:
        """Whether to stop, for a thread that is in no chunk."""
        got_on = f.offset(watcher, watching.GOT_ON, I64)
        f.store(word(1), got_on)
        must_stop = f.call(self.look, I1, watcher, FALSE)
        f.store(word(1), got_on)
        f.store(word(0), f.offset(watcher, watching.CHUNK_SECONDS, I64))
        return must_stop

    def _wake(self) -> Builder:
        """`wake(n)` wakes the helpers n and n + 1. Each helper wakes two more, so the caller pays for few."""
        f = self.module.function("wake", VOID, I64, linkage="internal")
        for number in (f.parameters[0], f.add(f.parameters[0], 1)):
            asleep, lock = self._bed(f, number)
            with (
                when(f, f.compare("slt", number, self.threads - 1)),
                when(f, _is_set(f, f.load(I64, asleep, "seq_cst"))),
                when(f, _is_set(f, f.update("xchg", asleep, word(0)))),
            ):
                f.call("PyThread_release_lock", VOID, f.load(PTR, lock))
        f.leave()
        return f

    def _run(self, work: Builder, wake: Builder) -> None:
        """`run(function, words, items, report, least, greatest, parts)` is called with the GIL.

        A chunk has from `least` to `greatest` items. In a single part they are started in increasing order.
        """
        f = self.module.function("run", I32, PTR, PTR, I64, PTR, I64, I64, I64)
        job = f.slot(I64.times(LINE * (1 + self.threads)), "job")
        *arguments, most_parts = f.parameters
        items = arguments[ITEMS]
        parts = f.intrinsic("umin", f.intrinsic("umin", most_parts, items), word(self.threads))
        for n, value in enumerate([*arguments, parts, *[word(0)] * watching.POLL_WORDS]):
            f.store(value, f.offset(job, n, I64))
        size, extra = f.binary("udiv", items, parts), f.binary("urem", items, parts)
        with counting(f, word(0), parts) as part:
            for n, cell in enumerate(_part(f, job, part)):
                f.store(f.add(f.mul(f.add(part, n), size), f.intrinsic("umin", f.add(part, n), extra)), cell)
        busy, epoch, posted, inside = (self._word(f, n) for n in (BUSY, EPOCH, JOB, INSIDE))
        python_state = f.call("PyEval_SaveThread", PTR)
        is_divisible = f.compare("slt", f.parameters[LEAST], f.parameters[ITEMS])
        has_helpers = either(
            f, is_divisible, lambda: f.compare("eq", f.update("xchg", busy, word(1)), 0), lambda: FALSE
        )
        with when(f, has_helpers):
            f.store(job, posted, "release")
            f.update("add", epoch, word(1))
            f.call(wake, VOID, word(0))
        watcher = self._new_watcher(f, job, python_state)
        f.call(work, VOID, job, word(0), watcher)
        with when(f, has_helpers):
            f.store(NULL, posted, "seq_cst")
            with when(f, _spin(f, SPIN, lambda: _is_set(f, f.load(I64, inside, "seq_cst")))):
                f.update("add", inside, word(CALLER_SLEEPS))
                with when(f, f.invert(_finds_job_empty(f, inside))), Loop(f) as naps:
                    finished = f.load(PTR, self._word(f, FINISHED))
                    woken = f.call("PyThread_acquire_lock_timed", I32, finished, word(NAP), constant(I32, 0))
                    self._glance(f, watcher)
                    naps.again(f.compare("eq", woken, 0))
            f.store(word(0), busy, "release")
        f.call("PyEval_RestoreThread", VOID, python_state)
        f.leave(f.resize(f.load(I64, f.offset(watcher, watching.INTERRUPTED, I64)), 32))

    def _helper(self, work: Builder, wake: Builder) -> Builder:
        f = self.module.function("helper", VOID, I64, linkage="internal")
        (number,) = f.parameters
        epoch, posted, inside = (self._word(f, n) for n in (EPOCH, JOB, INSIDE))
        asleep, lock = self._bed(f, number)

        def is_open() -> Node:
            return f.compare("ne", f.load(PTR, posted, "seq_cst"), NULL)

        with Loop(f, word(0)) as loop:

            def is_quiet() -> Node:
                return f.compare("eq", f.load(I64, epoch, "seq_cst"), loop.args[0])

            with when(f, _spin(f, SPIN, is_quiet)):
                f.store(word(1), asleep, "seq_cst")
                # If a job came just now, whoever clears the flag first decides whether the lock is used.
                woken = either(
                    f, is_quiet(), lambda: TRUE, lambda: f.compare("eq", f.update("xchg", asleep, word(0)), 0)
                )
                with when(f, woken):
                    _sleep(f, lock)
            seen = f.load(I64, epoch, "seq_cst")
            _spin(f, HESITATION, lambda: TRUE)
            with when(f, f.all_of(is_open(), f.compare("eq", f.load(I64, epoch, "seq_cst"), seen))):
                f.call(wake, VOID, f.add(f.mul(number, 2), 2))
                f.update("add", inside, word(1))
                job = f.load(PTR, posted, "seq_cst")
                with when(f, f.compare("ne", job, NULL)):
                    f.call(work, VOID, job, f.add(number, 1), self._new_watcher(f, job, NULL))
                is_last = f.compare("eq", f.update("sub", inside, word(1)), CALLER_SLEEPS + 1)
                with when(f, is_last), when(f, _finds_job_empty(f, inside)):
                    f.call("PyThread_release_lock", VOID, f.load(PTR, self._word(f, FINISHED)))
            loop.again(TRUE, seen)
        return f

    def _start(self, helper: Builder) -> None:
        """A helper that the system refuses is simply never there."""
        f = self.module.function("start", VOID)

        def make_lock(cell: Node) -> None:
            f.store(f.call("PyThread_allocate_lock", PTR), cell)
            _sleep(f, cell)

        make_lock(self._word(f, FINISHED))
        if self.threads > 1:
            with counting(f, word(0), word(self.threads - 1)) as number:
                make_lock(self._bed(f, number)[1])
                f.call("PyThread_start_new_thread", I64, helper.address, number)
        f.leave()

    def _word(self, f: Builder, index: Node | int) -> Node:
        return f.offset(self.state, index, I64)

    def _bed(self, f: Builder, number: Node) -> tuple[Node, Node]:
        """Where a helper says that it sleeps, and where its lock is."""
        first = f.add(f.mul(number, LINE), HELPERS)
        return self._word(f, first), self._word(f, f.add(first, 1))


def _part(f: Builder, job: Node, number: Node) -> tuple[Node, Node]:
    """Where a part's next item is, and its end."""
    cursor = f.offset(job, f.mul(f.add(number, 1), LINE), I64)
    return cursor, f.offset(cursor, 1, I64)


def _is_set(f: Builder, number: Node) -> Node:
    return f.compare("ne", number, 0)


def _finds_job_empty(f: Builder, inside: Node) -> Node:
    """Of the sleepy caller and the helpers, exactly one does."""
    return f.compare("eq", f.compare_exchange(inside, word(CALLER_SLEEPS), word(0)), CALLER_SLEEPS)


def _sleep(f: Builder, lock: Node) -> None:
    f.call("PyThread_acquire_lock", I32, f.load(PTR, lock), constant(I32, 1))


def _spin(f: Builder, pauses: int, must_wait: Callable[[], Node]) -> Node:
    """Waits for at most so many pauses, and tells whether that was not enough."""
    machine = jit.host_machine()
    with Loop(f, word(pauses)) as loop:
        waits = must_wait()
        with when(f, waits):
            if machine.is_x86:
                f.call("llvm.x86.sse2.pause", VOID)
            elif machine.is_arm:
                f.call("llvm.aarch64.isb", VOID, constant(I32, 15))
        loop.again(f.all_of(waits, _is_set(f, loop.args[0])), f.sub(loop.args[0], 1))
        return loop.result(waits)
