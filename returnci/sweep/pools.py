"""A sweep's workers: local processes, which never outlive it, or a Dask cluster that is running.

When a worker dies, nothing tells which of the jobs in flight killed it, if any did. Each of them is
run again alone, and fails only if its worker dies then too.
"""

import asyncio
import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent import futures
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

from returnci.core import progress
from returnci.core.errors import InputError, quote
from returnci.sweep import jobs
from returnci.sweep.jobs import Job, Outcome
from returnci.version import __version__

# Seconds to wait for the scheduler to answer, for a cluster with no workers to get one, and between
# looks at the workers. No result rests on them.
CONNECT, PATIENCE, _POLL = 10.0, 60.0, 1.0
_ON_WINDOWS = 61  # the most workers that a ProcessPoolExecutor may have there
_MEMORY = "Use a smaller model, fewer trajectories or fewer --workers."


class _Processes:
    """The workers exit once the far end of a pipe closes: on `stop`, or if this process dies."""

    death = futures.BrokenExecutor  # what a future raises if its worker died

    def __init__(self, count: int, scratch: str) -> None:
        self._count, self._scratch = count, scratch
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        lifeline, self._held = context.Pipe(duplex=False)
        setup = _start_worker, (lifeline, self._scratch)
        self._pool = futures.ProcessPoolExecutor(self._count, context, *setup)

    def submit(self, work: Callable[..., Outcome], task: jobs.Task) -> futures.Future[Outcome]:
        """Workers start here and inherit the mask, so Ctrl-C cannot hit them while they import."""
        with ExitStack() as stack:
            if sys.platform != "win32":
                mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
                stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
            return self._pool.submit(work, task)

    def capacity(self) -> int:
        return self._count

    def stop(self) -> None:
        self._held.close()
        self._pool.shutdown()

    def recover(self) -> None:
        """Get ready for more jobs after a death, with none in flight."""
        self.stop()
        self._start()


def _start_worker(lifeline: Connection, scratch: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)  # What an environment prints must not reach the JSON.
    tempfile.tempdir = scratch

    def watch() -> None:
        with suppress(OSError):
            lifeline.poll(None)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def processes(count: int) -> Iterator[_Processes]:
    """The workers' temporary files go in one folder, which is removed even if they are killed."""
    count = min(count, _ON_WINDOWS) if sys.platform == "win32" else count
    try:
        with tempfile.TemporaryDirectory(prefix="returnci-") as scratch:
            workers = _Processes(count, scratch)
            try:
                yield workers
            finally:
                workers.stop()
    except OSError as error:
        raise InputError(
            f"cannot run {count:,} local workers: {error.strerror or error}. "
            "Use fewer --workers, or set TMPDIR to a folder with room."
        ) from None


class _Cluster:
    def __init__(self, client: Any, address: str, most: int | None) -> None:
        from distributed import KilledWorker

        self._client, self._address, self._most = client, address, most
        self._checked: set[str] = set()
        self.submit = client.get_executor(pure=False).submit
        self.death: type[Exception] = KilledWorker

    def capacity(self) -> int:
        """How many jobs can run at once now."""
        deadline = time.monotonic() + PATIENCE
        while not (threads := self._threads()):
            if time.monotonic() > deadline:
                raise InputError(
                    f"the cluster has had no workers for {PATIENCE:g} seconds. "
                    f"Start one with `dask worker {self._address}`."
                )
            with progress.task(f"Waiting for a worker to join {self._address}"):
                time.sleep(_POLL)
        return min(threads, self._most or threads)

    def recover(self) -> None:
        """The cluster replaces its own workers."""

    def _threads(self) -> int:
        """How many the workers have in all. Each new worker's version is checked."""
        try:
            if self._client.status != "running":
                raise ConnectionError
            threads = self._client.nthreads()
            new = sorted(threads.keys() - self._checked)
            versions = new and self._client.run(_version_probe(), workers=new, on_error="return")
        except (OSError, RuntimeError, futures.CancelledError, AttributeError):  # when reconnecting
            raise InputError(
                f"lost the scheduler at {self._address}. Check that it is running."
            ) from None
        for worker, found in dict(versions).items():
            if not isinstance(found, OSError):  # If it is, the worker has just died.
                _require_version(found, f"the worker at {worker}")
                self._checked.add(worker)
        return sum(threads.values())


@contextmanager
def cluster(address: str, most: int | None) -> Iterator[_Cluster]:
    """`most` caps the jobs in flight. Leaving cancels them, and leaves the cluster running."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            '--scheduler needs Dask. In a clone of returnci, run: pip install ".[dask]"'
        ) from None
    with ExitStack() as stack:
        # Dask logs tracebacks for the failures that are reported here in a sentence.
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.CRITICAL)
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "Sending large graph")
        try:
            asyncio.run(asyncio.wait_for(_shake_hands(address), 2 * CONNECT))
            client = Client(address, timeout=CONNECT, set_as_default=False)
            stack.callback(client.close)
            found = client.run_on_scheduler(_version_probe())
        except Exception as error:  # Another version's reply may fail in any way.
            why = _no_client(address, error)
            raise InputError(f"--scheduler {quote(address)}: {why}") from None
        _require_version(found, f"the scheduler at {address}")  # It unpacks each task.
        yield _Cluster(client, address, most)


async def _shake_hands(address: str) -> None:
    """Dask's timeout covers the connection alone: it waits for ever on a listener that is mute."""
    from distributed import Security
    from distributed.comm import connect

    comm = await connect(address, CONNECT, **Security().get_connection_args("client"))
    await comm.close()


def _no_client(address: str, error: Exception) -> str:
    """A connection that is refused, or times out, is all that shows no scheduler to be there."""
    from distributed import __version__ as dask
    from distributed.comm.addressing import get_address_host_port

    try:
        socket.create_connection(get_address_host_port(address), CONNECT).close()
    except (OSError, ValueError, TypeError, NotImplementedError):
        return (
            "no Dask scheduler answered. Give the address that `dask scheduler` prints, as in "
            "tcp://HOST:8786."
        )
    return (
        f"something answers there, but Dask {dask} cannot talk to it "
        f"({type(error).__name__}: {quote(str(error))}). If it is the scheduler, and not its "
        f"dashboard, it may be of another version: install distributed=={dask} on it."
    )


def _version_probe() -> Callable[[], str | None]:
    def version() -> str | None:  # Nested, so that it is sent whole to a process that lacks it.
        try:
            from returnci import __version__
        except ImportError:
            return None
        return __version__

    return version


def _require_version(version: object, holder: str) -> None:
    if version != __version__:
        has = f"returnci {version}" if isinstance(version, str) else "no returnci"
        raise InputError(
            f"{holder} has {has}, and this is {__version__}. "
            f"Install returnci=={__version__} on every worker and the scheduler, and restart them."
        )


def run_jobs(due: Iterable[Job], workers: _Processes | _Cluster) -> Iterator[tuple[Job, Outcome]]:
    """Each outcome is handed back as soon as it is known."""
    waiting = deque(due)
    while waiting:
        suspects = yield from _until_a_death(waiting, workers)
        for job in suspects:
            if (yield from _until_a_death(deque([job]), workers)):
                died = f"its worker died twice, perhaps for lack of memory. {_MEMORY}"
                yield job, {"error": died}


def _until_a_death(
    waiting: deque[Job], workers: _Processes | _Cluster
) -> Generator[tuple[Job, Outcome], None, list[Job]]:
    """Take jobs from `waiting`, and return those that were lost with a worker."""
    running: dict[futures.Future[Outcome], Job] = {}
    lost: list[Job] = []
    while running or (waiting and not lost):
        # What has finished is collected first, in case the workers are gone.
        capacity = 0 if any(future.done() for future in running) else workers.capacity()
        # Submitted only as there is room, since each task holds its input files in memory.
        while waiting and not lost and len(running) < capacity:
            job = waiting.popleft()
            try:
                running[workers.submit(jobs.evaluate, jobs.pack(job))] = job
            except InputError as error:
                yield job, {"error": str(error)}
            except workers.death:
                lost.append(job)
        for future in futures.wait(running, _POLL, futures.FIRST_COMPLETED).done:
            job = running.pop(future)
            if future.cancelled() or isinstance(future.exception(), workers.death):
                lost.append(job)
            else:
                yield job, _outcome(future)
    if lost:
        workers.recover()
    return lost


def _outcome(future: futures.Future[Outcome]) -> Outcome:
    error = future.exception()
    if isinstance(error, MemoryError):
        return {"error": f"out of memory. {_MEMORY}"}
    if isinstance(error, OSError) and error.strerror:
        return {"error": f"the worker failed: {error.strerror}. Check its temporary folder."}
    if error is not None:
        return {
            "error": f"the worker raised {type(error).__name__}: {error}. "
            "Try this point with `returnci run` to see where."
        }
    outcome = future.result()
    if "report" in outcome:  # A worker may have joined since the versions were checked.
        _require_version(outcome["report"]["provenance"]["versions"]["returnci"], "a worker")
    return outcome
