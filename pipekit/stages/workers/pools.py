"""The executors: starting them, noticing that they have died, and leaving nothing behind."""

import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from pipekit.core.errors import DataError
from pipekit.core.extras import optional
from pipekit.runtime.console import collect_less_often
from pipekit.transport.processes import end_group, end_with_parent

NO_WORKERS_SECONDS = 60
"""A cluster that has had no worker for so long fails the run."""
_SECONDS_BETWEEN_CHECKS = 2
_LONGEST_GAP_SECONDS = 10
"""After a longer gap between checks, nothing is known of the time in between."""
_DEFAULT_THREADS = 16


def _cores() -> int:
    from loky import cpu_count  # it knows the limits of a container

    return int(cpu_count())


class Pool:
    """An executor for one run. It starts when the first chunk comes, and `exits` ends it."""

    chunk_seconds = 0.03
    """How long a chunk should take, for the cost of sending it to be small."""
    shares_memory = False
    """Its workers are threads, so nothing needs to be pickled."""
    is_remote = False
    """Its workers may be on other machines."""

    def __init__(self, workers: int | None) -> None:
        self.workers_asked = workers
        self.exits = ExitStack()

    @cached_property
    def executor(self) -> Executor:
        return self.start()

    def start(self) -> Executor:
        """Start the executor, and add to `exits` whatever ends it."""
        raise NotImplementedError

    @cached_property
    def workers(self) -> int:
        """The number of workers to keep busy."""
        return self.workers_asked or self.default_workers()

    def default_workers(self) -> int:
        """Return the number of workers for a user who has asked for none."""
        return _cores()

    def submit(self, *call: Any) -> Future[Any]:
        """Submit a function with its arguments. If the executor is broken, the future says so."""
        executor = self.executor
        try:
            return executor.submit(*call)
        except RuntimeError as error:  # it broke since the last chunk
            future: Future[Any] = Future()
            future.set_exception(error)
            return future

    def recover(self, broken: Executor | None) -> bool:
        """Get ready to run a chunk again after its worker has died, and tell whether it can be."""
        return False

    def check_alive(self) -> None:
        """Raise if waiting has become pointless."""


class UsersPool(Pool):
    """An executor that the user has given, and that outlives the run."""

    def __init__(self, workers: int | None, given: Executor) -> None:
        super().__init__(workers)
        self.given = given
        self.shares_memory = isinstance(given, ThreadPoolExecutor)

    def start(self) -> Executor:
        return self.given

    def default_workers(self) -> int:
        return getattr(self.given, "_max_workers", None) or _cores()


class Threads(Pool):
    """Threads of this process."""

    chunk_seconds = 0.005
    shares_memory = True

    def start(self) -> Executor:
        pool = ThreadPoolExecutor(self.workers, "pipekit")
        self.exits.callback(_end_threads, pool)
        return pool

    def default_workers(self) -> int:
        return _DEFAULT_THREADS


def _end_threads(pool: ThreadPoolExecutor) -> None:
    """Shut a pool down. A run that is failing does not wait for the items that are under way."""
    is_failing = sys.exception() is not None
    pool.shutdown(wait=not is_failing, cancel_futures=True)


def _prepare_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's business
    collect_less_often(has_unknown_code=True)
    end_with_parent(parent)


def _let_feeders_end(others: set[threading.Thread]) -> None:
    """Wait for the threads that free loky's semaphores, or loky would warn of a leak at exit."""
    for thread in set(threading.enumerate()) - others:
        if thread.name == "QueueFeederThread":
            thread.join(0.2)


class Processes(Pool):
    """Child processes. When one dies, all are started anew."""

    def start(self) -> Executor:
        from loky import ProcessPoolExecutor

        # loky would take a large model that a stage has loaded for a leak, and replace the worker.
        no_limit = {"LOKY_MAX_MEMORY_LEAK_SIZE": str(sys.maxsize)}
        pool = ProcessPoolExecutor(
            self.workers, initializer=_prepare_worker, initargs=(os.getpid(),), env=no_limit
        )
        self.exits.callback(_let_feeders_end, set(threading.enumerate()))
        self.exits.callback(pool.shutdown, kill_workers=True)
        return pool  # type: ignore[no-any-return]

    def recover(self, broken: Executor | None) -> bool:
        if broken is self.executor:  # or else another chunk has already replaced it
            self.exits.close()
            del self.executor
        return True


class Dask(Pool):
    """The scheduler at an address, or a local cluster. Dask retries a dead worker's chunk."""

    chunk_seconds = 0.2

    def __init__(self, workers: int | None, address: str | None) -> None:
        super().__init__(workers)
        self.address = address
        self.is_remote = address is not None
        self.distributed = optional("distributed", "dask")
        self.last_checked = time.monotonic()
        self.last_seen = self.last_checked
        """When the cluster last had a worker, as far as is known."""

    @cached_property
    def client(self) -> Any:
        cluster = self.address or self._start_local_cluster()
        return self.exits.enter_context(self.distributed.Client(cluster, set_as_default=False))

    def start(self) -> Executor:
        executor: Executor = self.client.get_executor(pure=False)
        return executor

    def _start_local_cluster(self) -> Any:
        # The workers end last, or the scheduler would log their loss.
        last_exits = self.exits.enter_context(ExitStack())
        scratch = last_exits.enter_context(
            tempfile.TemporaryDirectory(prefix="pipekit-", ignore_cleanup_errors=True)
        )
        cluster = self.distributed.LocalCluster(
            n_workers=0,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # or it still takes port 8787
            silence_logs=logging.CRITICAL,
        )
        self.exits.enter_context(cluster)
        # This logger still speaks after `silence_logs` has ended.
        logging.getLogger("distributed.batched").setLevel(logging.WARNING)
        workers = self._start_local_workers(cluster.scheduler_address, scratch)
        last_exits.callback(end_group, workers, timeout=0)
        return cluster

    def _start_local_workers(self, scheduler: str, scratch: str) -> subprocess.Popen[bytes]:
        """Start the workers with the `dask worker` command.

        A LocalCluster's own workers would run the user's script again, if it has no main guard.
        """
        command = [sys.executable, "-m", "dask", "worker", scheduler]
        command += ["--nworkers", str(self.workers), "--nthreads", "1", "--death-timeout", "10"]
        command += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command += ["--local-directory", scratch]
        command += ["--memory-limit", "0"]  # a worker near its limit would pause for ever
        environment = os.environ | {
            "DASK_LOGGING__DISTRIBUTED": "critical",
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, env=environment, start_new_session=True
        )

    def default_workers(self) -> int:
        if not self.is_remote:
            return _cores()
        threads: int = sum(self.client.nthreads().values())
        return max(threads, 2)

    def check_alive(self) -> None:
        now = time.monotonic()
        gap = now - self.last_checked
        if gap < _SECONDS_BETWEEN_CHECKS:
            return
        if gap > _LONGEST_GAP_SECONDS or self.client.nthreads():
            self.last_seen = now
        self.last_checked = now
        if now - self.last_seen > NO_WORKERS_SECONDS:
            raise DataError(f"the cluster has had no worker for {NO_WORKERS_SECONDS} s\nstart one")


def pool_for(executor: str | Executor, workers: int | None) -> Pool:
    """Make the pool for the settings of `parallel`."""
    if not isinstance(executor, str):
        return UsersPool(workers, executor)
    if executor == "threads":
        return Threads(workers)
    if executor == "processes":
        return Processes(workers)
    if executor == "dask":
        return Dask(workers, address=None)
    return Dask(workers, address=executor)
