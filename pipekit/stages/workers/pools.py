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
from pipekit.runtime.garbage import collect_less_often
from pipekit.transport.processes import end_group, end_with_parent

NO_WORKERS_SECONDS = 60


def cores() -> int:
    from loky import cpu_count  # it knows the limits of a container

    return int(cpu_count())


class Pool:
    """Someone else's executor. The subclasses start their own, when the first chunk comes."""

    chunk_seconds = 0.03
    """How long a chunk should take, for the cost of sending it to be small."""
    is_remote = False

    def __init__(self, workers: int | None, given: Any = None) -> None:
        self.asked, self.given, self.exits = workers, given, ExitStack()
        self.shares_memory = isinstance(given, ThreadPoolExecutor)

    @cached_property
    def executor(self) -> Executor:
        return self.start()

    def start(self) -> Executor:
        return self.given  # type: ignore[no-any-return]

    @cached_property
    def workers(self) -> int:
        return self.asked or getattr(self.given, "_max_workers", None) or cores()

    def submit(self, *call: Any) -> Future[Any]:
        executor = self.executor
        try:
            return executor.submit(*call)
        except RuntimeError as error:  # it broke since the last chunk
            future: Future[Any] = Future()
            future.set_exception(error)
            return future

    def recover(self, broken: Executor | None) -> bool:
        """Get ready to run again a chunk whose worker has died. False if that cannot be."""
        return False

    def check_alive(self) -> None:
        """Raise if waiting has become pointless."""


class Threads(Pool):
    chunk_seconds = 0.005

    def __init__(self, workers: int | None) -> None:
        super().__init__(workers or 16)
        self.shares_memory = True

    def start(self) -> Executor:
        pool = ThreadPoolExecutor(self.workers, "pipekit")
        self.exits.callback(
            lambda: pool.shutdown(wait=sys.exception() is None, cancel_futures=True)
        )
        return pool


def _serve(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's business
    collect_less_often(has_unknown_code=True)
    end_with_parent(parent)


def _let_feeders_end(others: set[threading.Thread]) -> None:
    """A thread of loky's frees its semaphores. If Python exits first, loky warns of a leak."""
    for thread in set(threading.enumerate()) - others:
        if thread.name == "QueueFeederThread":
            thread.join(0.2)


class Processes(Pool):
    def start(self) -> Executor:
        from loky import ProcessPoolExecutor

        # loky would take a large model that a stage has loaded for a leak, and replace the worker.
        no_limit = {"LOKY_MAX_MEMORY_LEAK_SIZE": str(sys.maxsize)}
        pool = ProcessPoolExecutor(
            self.workers, initializer=_serve, initargs=(os.getpid(),), env=no_limit
        )
        self.exits.callback(_let_feeders_end, set(threading.enumerate()))
        self.exits.callback(pool.shutdown, kill_workers=True)
        return pool  # type: ignore[no-any-return]

    def recover(self, broken: Executor | None) -> bool:
        if broken is self.executor:
            self.exits.close()
            del self.executor
        return True


class Dask(Pool):
    """The scheduler at an address, or a local cluster. Dask retries a dead worker's chunk."""

    chunk_seconds = 0.2

    def __init__(self, workers: int | None, address: str | None) -> None:
        super().__init__(workers, address)
        self.distributed = optional("distributed", "dask")
        self.is_remote = address is not None
        self.last_seen = self.last_asked = time.monotonic()

    def start(self) -> Executor:
        cluster = self.given or self._local_cluster()
        self.client = self.exits.enter_context(
            self.distributed.Client(cluster, set_as_default=False)
        )
        return self.client.get_executor(pure=False)  # type: ignore[no-any-return]

    def _local_cluster(self) -> Any:
        """The workers are `dask worker` commands: a LocalCluster's own would run the user's script
        again, unless it has a `__main__` guard."""
        last = self.exits.enter_context(ExitStack())  # the scheduler logs it if workers go first
        scratch = last.enter_context(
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
        logging.getLogger("distributed.batched").setLevel(
            logging.WARNING
        )  # it outlives that silence
        command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address]
        command += ["--nworkers", str(self.workers), "--nthreads", "1", "--death-timeout", "10"]
        command += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command += ["--local-directory", scratch]
        command += ["--memory-limit", "0"]  # a worker near its limit would pause for ever
        quiet = {"DASK_LOGGING__DISTRIBUTED": "critical", "PYTHONPATH": os.pathsep.join(sys.path)}
        workers = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, env=os.environ | quiet, start_new_session=True
        )
        last.callback(end_group, workers, timeout=0)
        return cluster

    @cached_property
    def workers(self) -> int:
        if self.asked or not self.is_remote:
            return self.asked or cores()
        assert self.executor
        return max(sum(self.client.nthreads().values()), 2)

    def check_alive(self) -> None:
        if (now := time.monotonic()) - self.last_asked < 2:
            return
        if now - self.last_asked > 10 or self.client.nthreads():
            self.last_seen = now
        self.last_asked = now
        if now - self.last_seen > NO_WORKERS_SECONDS:
            raise DataError(f"the cluster has had no worker for {NO_WORKERS_SECONDS} s\nstart one")


def pool_for(executor: Any, workers: int | None) -> Pool:
    if not isinstance(executor, str):
        return Pool(workers, executor)
    if executor in ("threads", "processes"):
        return Threads(workers) if executor == "threads" else Processes(workers)
    return Dask(workers, None if executor == "dask" else executor)
