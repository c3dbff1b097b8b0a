"""A real Dask cluster on this machine, for tests."""

import contextlib
import subprocess

from pipekit.stages.workers import pools
from tests.processes import ENVIRONMENT
from tests.servers import free_port


@contextlib.contextmanager
def cluster(folder):
    """A real scheduler and two workers, in a folder without the user's code."""
    folder.mkdir(exist_ok=True)
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", address, "--nthreads", "1", "--no-nanny", *local]
    options = {"cwd": folder, "env": ENVIRONMENT, "stderr": subprocess.DEVNULL}
    commands = [["scheduler", "--port", str(port), *local], worker, worker]
    processes = [subprocess.Popen(["dask", *words], **options) for words in commands]
    try:
        with pools.optional("distributed", "dask").Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()
