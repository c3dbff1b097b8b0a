"""Configs in files."""

from pathlib import Path

import pytest

from pipekit import Pipeline, PipelineError
from pipekit.cli import main


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '["strip", {"truncate": {"n": 3}}]'),
        ("a.JSON", '{"stages": ["strip", {"truncate": 3}]}'),
        ("a.toml", 'stages = ["strip", {truncate = {n = 3}}]'),
        ("a.yaml", "# pipekit config\n- strip\n- truncate: {n: 3}"),
        ("a.yml", "stages:\n  - strip\n  - truncate(3)"),
        ("saved.yaml", "# pipekit 1\nstrip\ntruncate(3)\n"),
    ],
)
def test_the_command_line_takes_a_config(name, text):
    Path(name).write_text(text)
    assert main(["save", "out.pipe", "-f", name, "uppercase"]) == 0
    assert Pipeline.load("out.pipe")(" abcd") == "ABC"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '["strip",', "not valid JSON.*line 1"),
        ("a.json", '[{"truncate": 1, "truncate": 2}]', "'truncate' is given twice"),
        ("a.json", "[" * 5_000 + "]" * 5_000, "nested .* deep"),
        ("a.json", '["read_lines"]', "not trusted"),
        ("a.toml", "stages = [", "not valid TOML"),
        ("a.toml", 'stages = []\nrejects = "a"', "keys of this config are 'stages', 'rejects'"),
        ("a.yaml", "", "no list of stages"),
        ("a.yaml", "- truncate: 1\n  truncate: 2", "'truncate' is given twice"),
        ("a.yaml", "- !!python/name:builtins.len ''", "not valid YAML.*line 1"),
        ("a.yaml", "- fetch: {token: hunter2", "not valid YAML"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_config_is_an_error_that_names_the_file(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(PipelineError, match=f"^{name}: .*{message}") as caught:
        Pipeline.load(name)
    assert "hunter2" not in str(caught.value)
