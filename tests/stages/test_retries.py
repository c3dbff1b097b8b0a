import time

import pytest

from pipekit import (
    Pipeline,
    StageError,
)
from pipekit.stages import (
    parallel,
    retry,
    throttle,
    to_int,
)


def test_retry_gives_each_attempt_a_fresh_item_and_backs_off(monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)

    def flaky(record):
        record["tries"].append(1)
        return 1 // (len(waits) >= 3) and record

    assert retry(flaky, 4)({"tries": []}) == {"tries": [1]}
    assert all(0.1 * 2**n <= wait <= 0.3 * 2**n for n, wait in enumerate(waits))
    for p, attempt in [(retry(int, 2), 2), (retry(int, errors=KeyError), 1), (retry(to_int), 1)]:
        with pytest.raises(StageError, match=f"on attempt {attempt}"):
            p.run(["x"])
    assert Pipeline.parse("retry(where(row > 1), errors=[OSError])").run([1, 2]).items == [2]


def test_throttle_holds_for_the_run_and_not_for_each_worker():
    times = parallel(throttle(50) | (lambda _: time.monotonic()), 8, "threads").run(range(26)).items
    assert max(times) - min(times) > 0.4


def test_retry_notes_the_inner_stage_and_then_the_attempt():
    for attempts in (1, 3):
        with pytest.raises(ValueError, match="invalid literal") as raised:
            retry([str.strip, int], attempts, wait=0)(" x ")
        inner, attempt, outer = raised.value.__notes__
        assert inner == "in stage 2, int, on 'x'"
        assert attempt == f"on attempt {attempts} of {attempts}"
        assert outer.startswith("in stage 1, retry(")
        assert outer.endswith("on ' x '")
        assert raised.value.__context__ is None
