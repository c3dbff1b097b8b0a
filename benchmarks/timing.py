"""Timing contenders in turns, and printing their ratios beside the targets."""

import gc
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
PIPEKIT = str(Path(sys.executable).with_name("pipekit"))
ENVIRONMENT = {"PYTHONPATH": str(ROOT), "RUNTIME__DLTHUB_TELEMETRY": "false"}


def race(title, contenders, *, rounds=5, result=None, before=None, agree=True):
    """The best time of each contender. `result(name)` fetches what a contender wrote."""
    best, results = dict.fromkeys(contenders, float("inf")), {}
    for number in range(1, rounds + 1):
        for name, contender in contenders.items():
            if before:
                before(name)
            gc.collect()
            start = time.perf_counter()
            value = contender()
            best[name] = min(best[name], time.perf_counter() - start)
            if number == rounds:  # reading a large output back takes longer than writing it
                results[name] = hash(repr(result(name) if result else value))
            del value
    if agree and len(set(results.values())) > 1:
        raise SystemExit(f"{title}: the results differ: {results}")
    print(f"\n{title}")
    for name, seconds in best.items():
        print(f"  {name:36}{seconds:9.3f} s")
    return best


def ratio(title, value, *, at_most=None, at_least=None):
    verdict = ""
    if at_most or at_least:
        holds = value <= at_most if at_most else value >= at_least
        target = f"≤ {at_most}" if at_most else f"≥ {at_least}"
        verdict = f"target {target}: {'met' if holds else 'MISSED'}"
    print(f"  {title:36}{value:9.2f} ×  {verdict}", flush=True)


def process(*command):
    """A contender that is a whole process. It returns what that printed."""
    return lambda: (
        subprocess.run(
            command, check=True, stdout=subprocess.PIPE, env=os.environ | ENVIRONMENT
        ).stdout
    )


def script(module, name, *arguments):
    """A contender that is a function of `benchmarks/peers/`, in a process of its own."""
    call = f"from benchmarks.peers.{module} import {name}; {name}(*{arguments!r})"
    return process(sys.executable, "-c", call)


def cpu_time(contender, used, name):
    """Run a contender that is a process, and note the CPU time that it used on all cores."""
    before = sum(os.times()[2:4])
    contender()
    used[name] = sum(os.times()[2:4]) - before


def peak_memory(*command):
    """In MB. A small helper starts it, as a child's peak counts its parent's memory at the fork."""
    helper = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    size = int(process(sys.executable, "-S", "-c", helper, *command)().split()[-1])
    return size / (2**20 if sys.platform == "darwin" else 2**10)
