"""`check` finds a stage whose declaration is false, and lets a true one pass."""

import itertools
import re
from functools import lru_cache

import pytest
from hypothesis import strategies as st

from benchmarks.peers import stages as peers
from benchmarks.shapes import items
from pipekit import Pipeline, stage
from pipekit.core.expression import field_node
from pipekit.core.traits import unchanged
from pipekit.io import write_jsonl
from pipekit.stages import convert, each, per_group, retry, strip
from pipekit.tables.columns import Column, Mask
from pipekit.tables.operations import masked
from pipekit.tables.stream_classes import Gatherer, Ranked, Reducer, SortOrder, TableStep
from pipekit.tables.table import Offer, RowsFailed, Table
from pipekit.testing import Finding, check
from pipekit.testing.declarations import Declarations
from pipekit.testing.walking import Route

NUMBERS = st.integers(0, 9)
RECORDS = st.builds(dict, n=NUMBERS)
calls = 0
pattern = None


def finding_of(pipeline, inputs=NUMBERS):
    with pytest.raises(Finding) as raised:
        check(pipeline, inputs, examples=80)
    return raised.value


def passes(pipeline, inputs=NUMBERS):
    check(pipeline, inputs, examples=16)


def in_a_closure():
    count = 0

    def counted(n):
        nonlocal count
        count += 1
        return n

    return counted


def in_a_global(n):
    global calls
    calls += 1
    return n


def in_a_helper(n):
    return in_a_global(n)


def in_an_attribute(n):
    in_an_attribute.count = getattr(in_an_attribute, "count", 0) + 1
    return n


def in_a_default(n, seen=[]):  # noqa: B006
    seen.append(n)
    return n


def in_the_result(n, numbers=itertools.count()):  # noqa: B008
    return n + next(numbers)


class Tally:
    count = 0

    def __call__(self, n):
        self.count += 1
        return n


@pytest.mark.parametrize(
    ("function", "place"),
    [
        (in_a_closure(), "the variable count"),
        (in_a_global, "the global calls"),
        (in_a_helper, "the global calls"),
        (in_an_attribute, "an attribute of in_an_attribute"),
        (in_a_default, "a default of in_a_default"),
        (in_the_result, "a default of in_the_result"),
        (Tally(), "an attribute of Tally"),
        (Tally().__call__, "an attribute of Tally"),
    ],
)
def test_a_pure_stage_keeps_no_count(function, place):
    finding = finding_of(stage(function, pure=True))
    assert (finding.trait, finding.input) == ("pure", [0])
    assert f"declares pure=True, but it changes {place}" in str(finding)


def test_a_count_that_starts_late_or_lives_on_the_class_is_found():
    class Fives:
        seen = 0

        def __call__(self, n):
            Fives.seen += n == 5
            return n

    assert finding_of(stage(Fives(), pure=True)).input == [5]


def test_a_stage_that_declares_nothing_may_keep_a_count():
    passes(in_a_global)


def test_a_pure_stage_does_not_change_its_setting():
    @stage(pure=True)
    def noted(n, seen):
        seen.append(n)
        return n

    assert "the setting seen" in str(finding_of(noted([])))


def test_the_result_of_a_pure_stage_does_not_depend_on_order():
    codes = {}
    finding = finding_of(stage(lambda n: codes.setdefault(n, len(codes)), pure=True))
    assert (finding.trait, sorted(finding.input)) == ("pure", [0, 1])
    assert "last to first" in str(finding)


def test_a_cache_or_a_lazy_constant_is_no_fault():
    squares = {}
    double = lru_cache(lambda n: 2 * n)

    @stage(pure=True)
    def cached(n):
        global pattern
        pattern = pattern or re.compile("1")
        return squares.setdefault(n, n * n), double(n), pattern.sub("", str(n))

    passes(cached)
    passes(stage(double, pure=True))


@pytest.mark.parametrize(
    ("around", "inputs"),
    [
        (each, st.lists(NUMBERS, max_size=3)),
        (retry, NUMBERS),
        (lambda inner: per_group("n", inner), RECORDS),
    ],
)
def test_a_stage_within_another_is_named(around, inputs):
    finding = finding_of(around(stage(in_a_global, pure=True)), inputs)
    assert (finding.stage, finding.trait) == ("in_a_global", "pure")


def test_a_function_within_a_record_stage_is_examined():
    assert finding_of(convert(n=stage(in_a_global, pure=True)), RECORDS).trait == "pure"


def marks(record):
    record["seen"] = True
    return record


def refills(numbers):
    record = {}
    for record["n"] in numbers:
        yield record


def until_five(numbers):
    return itertools.takewhile(lambda n: n != 5, numbers)


def first_fifty(numbers):
    return itertools.islice(numbers, 50)


def all_of(numbers):
    yield from numbers


def twice(numbers):
    for n in numbers:
        yield from (n, n)


def ordered(numbers):
    return sorted(numbers)


def running(numbers):
    return itertools.accumulate(numbers)


class Running:
    def __init__(self):
        self.total = 0

    def __call__(self, numbers):
        for n in numbers:
            self.total += n
            yield self.total


def stream(function, **traits):
    return stage(function, kind="stream", **traits)()


def with_half(record):
    return {**record, "half": record["n"] / 2}


def half_as(kind):
    return lambda schema: schema.with_fields({"half": schema.made_from("n")._replace(type=kind)})


def divided_by(divisor):
    def on_table(table):
        halves = Column([n / divisor for n in table.column("n").values])
        return Table({**table.columns, "half": halves}, len(table)), None

    return on_table


def is_odd(record):
    return record["n"] % 2 == 1


def odd_rows(table):
    return masked(table, [n % 2 == 1 for n in table.column("n").values])


def refusing(table):
    raise RowsFailed([0])


def doubled(text):
    return stage(lambda n: n * 2, pure=True, inline=lambda code, bound, item: text.format(item))


def odd_step(on_table):
    class odd(TableStep):
        def __call__(self, records):
            return filter(is_odd, records)

    odd.on_table = staticmethod(on_table)
    return stream(odd, stepwise=True)


def first_by_rank(count):
    class first(Ranked):
        def __call__(self, items):
            return itertools.islice(items, 1)

        def by_rank(self, block, ranks):
            return block.take(Mask([rank < count for rank in ranks]))

    return stream(first, stepwise=True)


def counter(rows_of):
    class count(Gatherer):
        def __call__(self, items):
            total = 0
            for item in items:
                if isinstance(item, Offer):
                    item.is_taken = True
                    total += rows_of(item.table)
                else:
                    total += 1
            yield total

    return stream(count, pure=True, gathers=True)


def by_n(*, descending):
    class by_n(Gatherer):
        sort_order = SortOrder([field_node("n")], [descending])

        def __call__(self, items):
            records = (item for item in items if not isinstance(item, Offer))
            return sorted(records, key=lambda record: record["n"])

    return stream(by_n, pure=True, gathers=True)


def total(combine):
    class total(Reducer):
        partial = staticmethod(sum)

        def finish(self, total):
            yield total

    total.combine = staticmethod(combine)
    return stream(total, gathers=True)


ZERO, ONE = {"n": 0}, {"n": 1}
STEP = {"stepwise": True}
CASES = [
    # The trait, a stage for which it is false, one for which it is true, and the smallest input.
    ("mutates", stage(marks, mutates=False), stage(with_half, mutates=False), [ZERO]),
    ("pure", stage(marks, pure=True), stage(with_half, pure=True), [ZERO]),
    ("mutates", stream(refills, mutates=False), stream(all_of, mutates=False), [0, 1]),
    ("may_stop", stream(until_five, may_stop=False), stream(all_of, may_stop=False), [5, 0]),
    ("gathers", stream(all_of, gathers=True), stream(ordered, gathers=True), [0, 0]),
    ("stepwise", stream(ordered, **STEP), stream(twice, **STEP), [0]),
    ("splits", stream(twice, splits=False), stream(ordered, splits=False), [0]),
    (
        "state",
        stream(running, state="instance", **STEP),
        stream(Running, state="instance", **STEP),
        [1, 0],
    ),
    ("state", stream(Running, state="none", **STEP), stream(twice, state="none", **STEP), [1, 0]),
    ("state", stream(Running, state="none"), stream(running, state="none"), [1]),
    (
        "keeps",
        stream(all_of, keeps=lambda: slice(2)),
        stream(first_fifty, keeps=lambda: slice(50)),
        [0, 0, 0],
    ),
    (
        "fields",
        stage(with_half, fields=lambda names: names),
        stage(with_half, fields=lambda names: names and [*names, "half"]),
        [ZERO],
    ),
    ("schema", stage(with_half, schema=unchanged), stage(dict, schema=unchanged), [ZERO]),
    (
        "schema",
        stage(with_half, schema=half_as(int)),
        stage(with_half, schema=half_as(float)),
        [ZERO],
    ),
    (
        "on_table",
        stage(with_half, pure=True, on_table=divided_by(3)),
        stage(with_half, pure=True, on_table=divided_by(2)),
        [ONE],
    ),
    (
        "on_table",
        stage(is_odd, kind="filter", on_table=lambda table: (odd_rows(table)[0], None)),
        stage(is_odd, kind="filter", on_table=odd_rows),
        [ZERO],
    ),
    ("inline", doubled("({} + 2)"), doubled("({0} + {0})"), [0]),
    ("TableStep", odd_step(lambda table: (table, None)), odd_step(odd_rows), [ZERO]),
    (
        "TableStep",
        odd_step(lambda table: masked(table, [False] * len(table))),
        odd_step(refusing),
        [ONE],
    ),
    ("Ranked", first_by_rank(2), first_by_rank(1), [0, 0]),
    ("Gatherer", counter(lambda table: 0), counter(len), [ZERO]),
    ("Gatherer", by_n(descending=True), by_n(descending=False), [ZERO, ONE]),
    ("Reducer", total(max), total(int.__add__), [1, 1]),
]


@pytest.mark.parametrize(("trait", "false", "true", "smallest"), CASES, ids=[c[0] for c in CASES])
def test_a_false_trait_is_named_with_the_smallest_input(trait, false, true, smallest):
    inputs = RECORDS if isinstance(smallest[0], dict) else NUMBERS
    finding = finding_of(false, inputs)
    assert finding.trait == trait
    assert trait in str(finding).splitlines()[0]
    assert sorted(map(repr, finding.input)) == sorted(map(repr, smallest))
    passes(true, inputs)


def test_a_stage_that_stops_late_is_found():
    finding = finding_of(stream(first_fifty, may_stop=False))
    assert (finding.trait, len(finding.input)) == ("may_stop", 51)


def test_fields_must_cope_with_unknown_names():
    finding = finding_of(stage(with_half, fields=lambda names: [*names, "half"]), RECORDS)
    assert "raises TypeError" in str(finding)


def test_a_stage_that_keeps_spelling_keeps_a_comma():
    finding = finding_of(stage(lambda text: text.replace(",", "."), keeps_spelling=True), ["a"])
    assert (finding.trait, finding.input) == ("keeps_spelling", ["4,70"])
    passes(stage(lambda text: text.lstrip(), keeps_spelling=True), ["a"])


def test_a_finding_shows_the_way_to_the_stage():
    finding = finding_of(strip | stream(twice, splits=False), ["a"])
    assert str(finding).splitlines()[:3] == [
        "stage 2, twice, declares splits=False, but it makes several items of one: it gives '', ''",
        "  input: ''",
        "  strip() ==> ''",
    ]


def test_given_inputs_are_tried_together_and_may_be_an_iterator():
    with pytest.raises(Finding, match="gathers=True"):
        check(stream(all_of, gathers=True), iter([1, 2]), examples=0)
    check(stream(ordered, gathers=True), iter([1, 2]), examples=0)


@pytest.mark.parametrize("name", sorted(peers.STAGES.keys() - {"parallel"}))
def test_each_built_in_does_what_it_declares(name):
    text, kind, _ = peers.STAGES[name]
    write_jsonl("shops.jsonl").run(peers.SHOPS)
    pipeline = Pipeline.parse(text, trusted=True, use=[peers])
    given = items(kind, 12)
    assert Declarations(Route(pipeline))(given, []), "no stage fails on them, so all are examined"
    check(pipeline, given, examples=0)
