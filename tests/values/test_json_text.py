"""Reading JSON text."""

from pathlib import Path

import pytest

from pipekit import StageError
from pipekit.io import read_jsonl


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1" * 5_000, "4,300 digits"),
        (r'"\ud83d"', "surrogate"),
        (r'"\ude00 and more"', "surrogate"),
    ],
    ids=["long", "high", "low"],
)
def test_json_errors_give_the_real_cause(text, cause):
    Path("a.jsonl").write_text(f'{{"a": {text}}}\n')
    with pytest.raises(StageError, match=cause):
        read_jsonl("a.jsonl").run()
