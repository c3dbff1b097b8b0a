"""Run all benchmarks, or those named: `python -m benchmarks calls files`."""

import compileall
import os
import platform
import sys
import tempfile
from importlib import import_module

from benchmarks.timing import ROOT

GROUPS = [
    "calls",
    "combinators",
    "caching",
    "functions",
    "text",
    "files",
    "tables",
    "verbs",
    "requests_and_rules",
    "formats",
    "buckets",
    "plugin",
    "databases",
    "reloading",
    "singer",
    "scaling",
    "baselines",
    "every",
]

if __name__ == "__main__":
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    compileall.compile_dir(ROOT / "pipekit", quiet=1)  # as installing does, and did for the peers
    groups = [import_module(f"benchmarks.{name}") for name in sys.argv[1:] or GROUPS]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for group in groups:
            group.main()
