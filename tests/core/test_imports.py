"""The core, the text stages and the combinators work with nothing else of pipekit."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.processes import ROOT

KEPT = [
    "__init__.py",
    "stages/__init__.py",
    "stages/text.py",
    "stages/patterns.py",
    "stages/combinators.py",
    "stages/forks.py",
    "stages/timeouts.py",
]

MINE = """
from pipekit import stage

def is_long(word):
    return len(word) > 2

@stage(kind="filter")
def longer_than(word, n: int):
    return len(word) > n

@stage(kind="stream")
def backwards(items):
    return reversed(list(items))

@stage(kind="source")
def titles():
    yield from ["A Tale", "Of Two Cities"]

async def shout(text):
    return text + "!"
"""

SCRIPT = """
import asyncio, os, sys
import mine, pipekit
from pipekit import Pipeline, StageError
from pipekit.stages import do, each, join_text, lowercase, recover, snake_case, strip, when

assert pipekit.__file__.startswith(os.getcwd())
words = each(lowercase | mine.longer_than(1) | when(mine.is_long, str.title) | mine.backwards)
slug = strip | str.split | words | join_text("-") | do(len) | mine.shout
assert slug(" a TALE of two ") == asyncio.run(slug.call_async(" a TALE of two ")) == "Two-of-Tale!"
assert (recover(int, ValueError, 0) | str | snake_case)("x") == "0"

assert list((mine.titles | slug | mine.backwards).stream()) == ["Cities-Two-of!", "Tale!"]
try:
    list((strip | int).stream(["1", "x"]))
except StageError as error:
    print(error)

assert [step.output for step in slug.trace("Be")] == ["Be", ["Be"], ["be"], "be", "be", "be!"]
Pipeline(strip | lowercase, verbose=True)(" AB ")

slug.save("slug.pipe")
assert Pipeline.load("slug.pipe", use=mine) == slug
assert Pipeline.from_names(["strip", {"truncate": 2}, "when(str.isdigit, int)"])(" 123") == 12
"""


def test_functions_compose_stream_trace_save_and_load():
    shutil.copytree(ROOT / "pipekit/core", "pipekit/core")
    Path("pipekit/stages").mkdir()
    for name in KEPT:
        shutil.copy(ROOT / "pipekit" / name, Path("pipekit", name))
    Path("mine.py").write_text(MINE)
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.stderr == "strip() ==> AB\nlowercase() ==> ab\n"
    assert done.stdout.startswith("stage 2, int, failed on record 2\n  ValueError")
