"""Processes that compile a run's rows at the same time, and then time them in turn."""

import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any, Self

import cubejit as cj
from cubejit.benchmarking.bench import Bench
from cubejit.benchmarking.plan import PEERS, Job
from cubejit.benchmarking.results import Result

# A process that has used a GPU cannot fork, so the workers come from a server that never does.
_PROCESSES: Any = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver")
_PATIENCE = 0.2  # seconds


class Failure(cj.Error):
    """What went wrong in a worker."""


class _Worker:
    """A `Bench` in a process of its own. After a failure, which may have lost the GPU, it starts anew."""

    def __init__(self, device: str, peers: Sequence[str]) -> None:
        self._setting = device, peers
        self._process: Any = None

    def ask(self, method: Callable[..., Any], *args: Any) -> Any:
        if not self._process:
            self._pipe, theirs = _PROCESSES.Pipe()
            process = _PROCESSES.Process(target=_serve, args=(theirs, *self._setting))
            process.start()
            self._process = process
            theirs.close()
        process = self._process
        try:
            self._pipe.send((method, args))
            answer, has_ended = self._pipe.recv()
        except (EOFError, ConnectionError):
            process.join()
            answer, has_ended = Failure(f"its process ended with status {process.exitcode}"), True
        if has_ended:
            self.stop()
        if isinstance(answer, Failure):
            raise answer
        return answer

    def stop(self, patience: float = 0) -> None:
        """An idle one may have some seconds to tidy up."""
        if process := self._process:
            self._process = None
            if patience:
                self._pipe.close()
                process.join(patience)
            process.kill()


def _serve(pipe: Connection, device: str, peers: Sequence[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends it
    bench = None
    with suppress(EOFError, ConnectionError):  # the parent has ended
        while True:
            method, args = pipe.recv()
            try:
                bench = bench or Bench(device, peers)
                answer, is_lost = method(bench, *args), False
            except Exception as error:
                answer, is_lost = Failure(_explained(error)), _is_lost(device)
            pipe.send((answer, is_lost))


def _explained(error: Exception) -> str:
    place = traceback.extract_tb(error.__traceback__)[-1]
    return str(error) if isinstance(error, cj.Error) else f"{error!r} at {place.filename}:{place.lineno}"


def _is_lost(device: str) -> bool:
    try:
        cj.device(device).sync()
    except cj.Error:
        return True
    return False


class Crew:
    def __init__(self, jobs: Sequence[Job], device: cj.Device, peers: Sequence[str], size: int) -> None:
        # The peers get as many threads as cubejit, and OpenBLAS the kernels that it picks for this processor.
        threads = str(cj.device("cpu").target.processors)
        os.environ.update(OPENBLAS_NUM_THREADS=threads, OMP_NUM_THREADS=threads, MKL_NUM_THREADS=threads)
        for forced in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
            os.environ.pop(forced, None)
        _PROCESSES.set_forkserver_preload([__name__, *(PEERS[name] for name in peers)])
        self._jobs = jobs
        self._workers = [_Worker(device.name, peers) for _ in range(min(size, len(jobs)))]
        self._compiled: dict[int, _Worker | Failure] = {}  # by the job's place

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        self._jobs = ()  # so that no thread starts a worker again
        for worker in self._workers:
            worker.stop(0 if failure else _PATIENCE)

    def versions(self) -> dict[str, str]:
        return dict(self._workers[0].ask(Bench.versions))

    def compile(self) -> Iterator[Job]:
        """Gives each job once it is compiled."""
        idle: SimpleQueue[_Worker] = SimpleQueue()
        for worker in self._workers:
            idle.put(worker)

        def compile_one(place: int) -> Job:
            job, worker = self._jobs[place], idle.get()
            try:
                worker.ask(Bench.compile, job)
                self._compiled[place] = worker  # which need not trace its kernels again
            except Failure as failure:
                self._compiled[place] = failure
            idle.put(worker)
            return job

        pool = ThreadPoolExecutor(len(self._workers))
        try:
            yield from pool.map(compile_one, range(len(self._jobs)))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def measure(self) -> Iterator[Result]:
        bandwidth = self._workers[0].ask(Bench.bandwidth)
        for place, job in enumerate(self._jobs):
            try:
                worker = self._compiled.get(place, self._workers[0])
                if isinstance(worker, Failure):
                    raise worker
                yield worker.ask(Bench.measure, job, bandwidth)
            except Failure as failure:
                yield Result(job.table, job.family, str(job.row), error=str(failure))
