"""Counting with `aggregate`."""

from pipekit import Pipeline


def run(text, *values):
    return Pipeline.parse(text).run([{"x": value} for value in values]).items


def test_count_of_a_condition_counts_where_it_holds():
    assert run("aggregate(n=count(x >= 500))", 500, 200, 200) == [{"n": 1}]
    assert run("aggregate(n=count(x))", True, False, None) == [{"n": 2}]


def test_words_are_counted_alike_in_lists_and_one_by_one():
    lines = ["b caf\u00e9 a", "", "cafe\u0301 a"] * 40
    counts = Pipeline.parse('words | aggregate(by={"word": row}, n=count())')
    report = counts.run(lines, stats=True)
    assert report.items == counts.run(iter(lines)).items
    assert [tuple(one.values()) for one in report.items] == [("b", 40), ("café", 80), ("a", 80)]
    assert [(one.items_out, one.dropped) for one in report.stages[-2:]] == [(200, 40), (3, 0)]
