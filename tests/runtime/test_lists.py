import pytest

from pipekit import Pipeline, StageError, pure
from pipekit.runtime.sources import MOST_LISTED
from pipekit.stages import take

RECORDS = [{"id": n, "cost": "?" if n == 2_500 else str(n)} for n in range(3 * MOST_LISTED)]


def outcome(text, items, **options):
    report = Pipeline.parse(text).run(items, **options)
    counts = [(one.items_in, one.items_out, one.dropped, one.rejected) for one in report.stages]
    return report.items, report.read, counts


@pytest.mark.parametrize(
    ("text", "stats"),
    [
        ("take(0)", False),
        (f"take({MOST_LISTED})", False),
        (f"take({MOST_LISTED + 1})", True),
        ("skip(100000)", False),
        ("skip(2100) | take(2100)", True),
        ('take(5000) | skip(3) | sort("id")', False),
        ("where(id % 2 == 0) | skip(1100) | take(1500)", False),
        ("skip(2100) | take(3000) | convert(cost=int)", False),
    ],
)
def test_take_and_skip_do_to_a_list_what_they_do_item_by_item(text, stats, tmp_path):
    options = {"stats": stats, "rejects": tmp_path / "rejects.jsonl"}
    assert outcome(text, RECORDS, **options) == outcome(text, iter(RECORDS), **options)


def test_a_failure_after_skip_names_its_record():
    with pytest.raises(StageError) as raised:
        Pipeline.parse("skip(2100) | convert(cost=int)").run(RECORDS)
    assert raised.value.record == 2_501


def test_no_item_of_a_list_is_touched_once_take_has_stopped():
    seen = []
    noting = pure(lambda number: seen.append(number) or number)
    assert (noting | take(2_100)).run(list(range(5_000))).items == list(range(2_100))
    assert seen == list(range(2_100))


def test_a_stage_that_keeps_all_items_counts_each_that_reaches_it():
    _, read, counts = outcome("where(id % 2 == 0) | throttle(1000000) | take(5)", RECORDS)
    assert (read, counts) == (9, [(9, 5, 4, 0), (5, 5, 0, 0), (5, 5, 0, 0)])
