import operator
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipekit import Checkpoint, DataError, Part, Pipeline, PipelineError, StageError, expr, stage
from pipekit.io import read_csv, write_sql
from pipekit.stages import (
    aggregate,
    batch,
    explode,
    fill,
    flatten_fields,
    fold,
    lookup,
    number_rows,
    rename,
    require,
    skip,
    sort,
    take,
    unique,
    where,
)


def run(text, items):
    return Pipeline.parse(text).run(items).items


@stage(kind="source", takes_run=True)
def in_parts(step, parts):
    return (Part(part, checkpoint=Checkpoint()) for part in parts)


@given(
    st.lists(st.lists(st.fixed_dictionaries({"n": st.integers(0, 5)}), max_size=4), max_size=5),
    st.lists(
        st.sampled_from([take(4), skip(2), unique("n"), number_rows("i"), sort("n")]), max_size=3
    ),
)
def test_results_never_depend_on_where_parts_are_cut(parts, stages):
    p = Pipeline(stages)
    for end in (p, p | batch(2)):
        assert (in_parts(parts) | end).run().items == end.run(
            [r for part in parts for r in part]
        ).items


def test_take_reads_no_further():
    numbers = iter(range(9))
    assert take(2).run(numbers).read == 2
    assert next(numbers) == 2


@given(
    st.lists(st.floats(-1e18, 1e18) | st.integers() | st.decimals(-9, 9, places=2)).flatmap(
        lambda v: st.tuples(st.just(v), st.permutations(v))
    )
)
def test_sums_do_not_depend_on_order(orders):
    first, second = ([{"n": n} for n in values] for values in orders)
    assert run("aggregate(s=sum(n), m=mean(n))", first) == run(
        "aggregate(s=sum(n), m=mean(n))", second
    )


def test_aggregates_skip_blanks_and_combine_in_expressions():
    records = [
        {"K": "a", "n": 0.1},
        {"K": "a", "n": 0.2},
        {"K": "a", "n": None},
        {"K": "b", "n": None},
    ]
    text = 'aggregate(by="k", rows=count(), known=count(n), total=sum(n), '
    text += "mid=round(mean(n), 1), low=min(n))"
    assert run(text, records) == [
        {"k": "a", "rows": 3, "known": 2, "total": 0.3, "mid": 0.1, "low": 0.1},
        {"k": "b", "rows": 1, "known": 0, "total": 0, "mid": None, "low": None},
    ]
    assert run("aggregate(n=count())", []) == [{"n": 0}]
    assert run('words | aggregate(by={"word": row}, n=count())', ["a a"]) == [{"word": "a", "n": 2}]


def test_fold_gives_each_group_and_run_its_own_start():
    p = fold(lambda seen, item: operator.iadd(seen, [item]), [], by=expr('{"odd": row % 2}'))
    assert (
        p.run([1, 2, 3]).items
        == p.run([1, 2, 3]).items
        == [{"odd": 1, "value": [1, 3]}, {"odd": 0, "value": [2]}]
    )


def test_unique_compares_by_value():
    items = [{"a": [1]}, {"a": [1]}, 4.7, Decimal("4.70"), 1, True, "a"]
    assert unique().run(items).items == [{"a": [1]}, 4.7, 1, True, "a"]


def table(*records):
    return stage(lambda: records, kind="source")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (table({"id": 1, "x": 1}, {"id": 1, "x": 2}), "different records with the key 1"),
        (table({"id": "1", "x": 1}), "can never match"),
        (table({"id": 1, "name": "Bo"}), "both the record and the source have 'name'"),
    ],
)
def test_a_lookup_that_would_be_silently_wrong_fails(source, message):
    with pytest.raises(StageError, match=message):
        lookup(source, on="id").run([{"id": 1, "name": "Ann"}])


def test_a_lookup_can_drop_what_has_no_match():
    report = lookup(table({"key": 1, "x": 9}), on={"id": "key"}, unmatched="drop").run(
        [{"id": 1}, {"id": 2}]
    )
    assert (report.items, report.stages[0].dropped) == ([{"id": 1, "x": 9}], 1)


def test_no_stage_overwrites_a_field_by_accident():
    assert rename(a="b", b="a")({"a": 1, "b": 2}) == {"b": 1, "a": 2}
    for p in (rename(a="a.b"), flatten_fields()):
        with pytest.raises(DataError, match="two fields"):
            p({"a": {"b": 1}, "a.b": 2})


def test_an_empty_list_is_a_counted_drop_unless_kept():
    assert explode("a").run([{"a": []}]).stages[0].dropped == 1
    assert explode("a", keep_empty=True).run([{"a": []}]).items == [{"a": None}]


@pytest.mark.parametrize("blank", [None, "", " "])
def test_an_empty_cell_is_as_blank_as_none(blank):
    days = [{"day": "2024-03-01"}, {"day": blank}, {"day": "2024-01-01"}]
    totals = aggregate(n=expr("count(day)"), first=expr("min(day)"))
    assert totals.run(days).items == [{"n": 2, "first": "2024-01-01"}]
    assert where('day < "2024-02-01"').run(days).items == [days[2]]
    assert where('day.strip() > ""').run(days).items == [days[0], days[2]]
    assert len(where('day >= ""').run(days).items) == (2 if blank is None else 3)
    assert sort("day").run(days).items == [days[2], days[0], days[1]]
    assert sort("day", descending=True).run(days).items == [days[0], days[2], days[1]]


def test_a_lookup_in_a_file_with_only_a_header_adds_its_fields():
    Path("codes.csv").write_text("code,country\n")
    found = lookup(read_csv("codes.csv"), on="code").run([{"code": "PE"}])
    assert found.items == [{"code": "PE", "country": None}]


def test_requiring_a_field_that_the_header_lacks_empties_no_table(sqlite):
    sqlite("create table t as select 'a' as e_mail")
    Path("in.csv").write_text("e_mail\nann@example.com\n")
    with pytest.raises(PipelineError, match="the fields are 'e_mail'"):
        (read_csv("in.csv") | require("email") | write_sql(sqlite.url, "t", "replace")).run()
    assert sqlite("select * from t") == [("a",)]
    assert (read_csv("in.csv") | fill(email=None) | require("email")).run().items == []
