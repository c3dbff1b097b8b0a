"""A run resumes from the stored state of an inbox."""

import shutil
from pathlib import Path

import pytest

from tests.stored import steps
from tests.stored.test_releases import restore

STORED = sorted(Path(__file__).parent.glob("**/inbox"))


@pytest.mark.parametrize("kept_in", steps.STATES)
@pytest.mark.parametrize("stored", STORED, ids=lambda path: path.parent.name)
def test_only_the_file_that_the_state_lacks_is_read(stored, kept_in):
    shutil.copy(stored / "state.json", ".")
    restore(stored / "state.sql", "shop.db")
    steps.arrive_in_inbox("b.jsonl", steps.OLD)
    steps.arrive_in_inbox("a.jsonl", steps.NEW[:1])
    load = steps.inbox(kept_in)
    assert [load.run(state=steps.STATES[kept_in]).written for _ in range(2)] == [1, 0]
