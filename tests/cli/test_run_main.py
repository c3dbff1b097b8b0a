"""`run_main`, with which a script becomes a command."""

import subprocess
import sys

import pytest

from pipekit import stage
from pipekit.cli import run_main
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


def test_help_leads_with_the_stages_and_has_only_the_options_that_they_can_use(capsys):
    assert run_main({"loud": lambda text: text.upper()}, ["--help"]) == 0
    output = capsys.readouterr().out
    assert output.index("  loud\n") < output.index("--value TEXT")
    for option in ("--state", "--commit-every", "--now", "--set", "--use"):
        assert option not in output

    assert run_main({"rows": stage(lambda: [1], kind="source")}, ["--help"]) == 0
    output = capsys.readouterr().out
    assert "--state" in output
    assert "--commit-every" in output
