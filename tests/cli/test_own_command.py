"""`run_main`, with which a script becomes a command."""

import subprocess
import sys

import pytest

from tests.processes import ENVIRONMENT, ROOT

SCRIPT = """
import pathlib, sys
from pipekit.cli import run_main

def patched(
    text,
    name="ls",  # a method that fastcore adds
):
    return hasattr(pathlib.Path, name)

statuses = [run_main({"patched": patched}, words.split(), builtins=False) for words in sys.argv[1:]]
print(statuses)
"""


def python(*arguments, text=""):
    return subprocess.run(
        [sys.executable, *arguments], input=text, text=True, capture_output=True, env=ENVIRONMENT
    )


@pytest.mark.parametrize(
    ("words", "status", "output"),
    [
        (["hide_links", "tidy", "drop_words"], 0, "cafe at <link>\n"),
        (['drop_words(["at"]) | truncate(8)'], 0, "The Café\n"),
        (["int"], 1, ""),
        (["drop_word"], 2, ""),
        (["--wrong"], 2, ""),
    ],
)
def test_it_runs_stages_from_argv(words, status, output):
    done = python(ROOT / "examples/normalise.py", *words, text="The  Café at http://a.b/c\n")
    assert (done.returncode, done.stdout) == (status, output)


def test_help_describes_the_settings_and_leaves_pathlib_alone():
    with open("tool.py", "w") as file:
        file.write(SCRIPT)
    output = python("tool.py", "--help", "--value a patched", "--value a strip").stdout
    assert '  patched(name="ls")\n        name: a method that fastcore adds\n' in output
    assert output.endswith("false\n[0, 0, 2]\n")
