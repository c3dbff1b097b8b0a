"""What is known of fields follows them through stages: their columns, types and secrecy."""

import json
import pickle
import traceback
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest

from pipekit import Pipeline, Sink, StageError, stage
from pipekit.expressions.conversions import NoColumn
from pipekit.tables.schema import Field, Schema

SALES = "shop;price;day\na;1.299;03.04.2024\nb;4,70;14.04.2024\na;2.500;01.02.2024\n"
CONVERT = "convert(price=Decimal, day=date)"
SECRET = "hunter2-Zq"


def log(record):
    pass


def same(record):
    return record


def parse(text):
    return Pipeline.parse(text, use={"log": log, "same": same}, trusted=True)


@pytest.mark.parametrize(
    "stages",
    [
        f"do(log) | {CONVERT}",
        f'per_group("shop", {CONVERT})',
        f'per_group("shop", sort("shop") | do(log) | {CONVERT} | take(5))',
        f'per_group("shop", take(5)) | {CONVERT}',
        'rename(price="p") | per_group("shop", convert(p=Decimal, day=date)) | rename(p="price")',
        f"parallel(do(log) | {CONVERT}, 2)",
        f'when(shop != "", {CONVERT})',
        f"retry({CONVERT})",
    ],
)
def test_a_column_keeps_its_spelling(stages):
    Path("sales.csv").write_text(SALES)
    found = parse(f'read_csv("sales.csv") | {stages}').run().items
    assert sorted((row["price"], row["day"]) for row in found) == [
        (Decimal("4.70"), date(2024, 4, 14)),
        (Decimal("1299"), date(2024, 4, 3)),
        (Decimal("2500"), date(2024, 2, 1)),
    ]


@pytest.mark.parametrize("reason", NoColumn)
def test_the_reason_why_a_field_has_no_column_survives_pickling(reason):
    schema = Schema({"x": Field(column=reason)})
    assert pickle.loads(pickle.dumps(schema))["x"].column is reason


def test_a_group_from_files_of_two_spellings_takes_neither():
    Path("a.csv").write_text("shop;price\na;4,70\na;1.299\n")
    Path("b.csv").write_text("shop;price\na;4.70\na;1.299\n")
    with pytest.raises(StageError, match="price is '4,70'"):
        parse('read_csv("*.csv") | per_group("shop", convert(price=float))').run()


def test_a_joined_field_does_not_get_the_spelling_of_ours_in_another_letter_case():
    Path("sales.csv").write_text(SALES)
    Path("costs.csv").write_text("shop,Price\na,1.234\nb,2.500\n")
    joined = 'read_csv("sales.csv") | lookup(read_csv("costs.csv"), on="shop")'
    with pytest.raises(StageError, match="'1.234', which has two readings"):
        parse(f"{joined} | convert(Price=float)").run()


def test_a_joined_field_is_not_melted_into_our_spelling():
    Path("sales.csv").write_text(SALES)
    Path("costs.csv").write_text("shop,cost\na,1.234\nb,2.500\n")
    joined = 'read_csv("sales.csv") | lookup(read_csv("costs.csv"), on="shop")'
    costs = 'melt("shop", "day") | where(name == "cost")'
    with pytest.raises(StageError, match="'1.234', which has two readings"):
        parse(f"{joined} | {costs} | convert(value=float)").run()


@pytest.mark.parametrize("source", ['read_csv("sales.csv")', 'read_jsonl("sales.jsonl")'])
@pytest.mark.parametrize(
    "stages",
    [
        'lookup(read_csv("shops.csv"), on="shop") | rename(price="value")',
        'drop("day") | rename(price="p") | melt("shop")',
    ],
)
def test_a_column_keeps_its_spelling_beside_unknown_fields(source, stages):
    Path("sales.csv").write_text(SALES)
    Path("shops.csv").write_text("shop,city\na,Oslo\n")
    parse('read_csv("sales.csv") | write_jsonl("sales.jsonl")').run()
    found = parse(f"{source} | {stages} | convert(value=float)").run().items
    assert [row["value"] for row in found] == [1299, 4.7, 2500]


def test_a_function_that_declares_nothing_ends_the_spelling():
    Path("sales.csv").write_text(SALES)
    with pytest.raises(StageError, match="price is '1.299'"):
        parse(f'read_csv("sales.csv") | same | {CONVERT}').run()


@pytest.mark.parametrize(
    ("stages", "fields", "types"),
    [
        ('do(log) | sort("shop") | unique("shop")', ["shop", "price", "day"], ["price", "day"]),
        ('rename(price="p") | drop("day") | number_rows("n")', ["n", "shop", "p"], ["p"]),
        ('when(shop == "a", derive(price=1))', ["shop", "price", "day"], ["day"]),
        ('melt("shop", "day")', ["shop", "day", "name", "value"], ["day"]),
        ("same", None, []),
    ],
)
def test_a_sink_learns_the_fields_and_their_types(stages, fields, types):
    layouts = []

    @stage(kind="sink")
    class watching(Sink):
        begin = staticmethod(layouts.append)

        def write(self, items):
            pass

    Path("sales.csv").write_text(SALES)
    (parse(f'read_csv("sales.csv") | {CONVERT} | {stages}') | watching()).run()
    assert (layouts[0].fields and list(layouts[0].fields)) == fields
    assert list(layouts[0].types) == types


USERS = [{"user": "ann", "password": SECRET}, {"user": "bo", "password": SECRET}]
LEAKS = [
    'per_group("password", convert(user=int))',
    'rename(password="p") | per_group("p", convert(user=int))',
    'lookup(read_jsonl("users.jsonl"), on="password")',
    'lookup(read_jsonl("users.jsonl") | rename(password="p"), on={"user": "p"})',
    'lookup(read_jsonl("near.jsonl"), on="password")',
    'rename(password="p") | lookup(read_jsonl("near.jsonl"), on={"p": "password"})',
    'rename(password="p") | convert(p=int)',
    'rename(password="p") | sort("user") | convert(p=int)',
    'rename(password="p") | sort("user") | same | convert(p=int)',
    'rename(password="p") | take(9) | pluck("p") | int',
    'rename(password="p") | parallel(convert(p=int), 2, "threads")',
    'derive(p=password + "!") | drop("password") | sort("user") | convert(p=int)',
    'aggregate(by="user", p=first(password)) | convert(p=int)',
    'aggregate(by="user", p=collect(password)) | convert(p=int)',
    'derive(n="p") | pivot("user", "n", "password") | convert(p=int)',
    'pluck("password") | sort | to_int',
    'pluck("password") | unique | to_int',
    'pluck("password") | batch(2) | to_int',
    'melt("user") | convert(value=int)',
    'melt("user") | sort("user") | convert(value=int)',
    'melt("user") | parallel(convert(value=int), 2, "threads")',
]
SOURCES = {
    "csv": lambda: (parse('read_csv("users.csv")'), None),
    "json lines": lambda: (parse('read_jsonl("users.jsonl")'), None),
    "list": lambda: (Pipeline(), USERS),
    "iterator": lambda: (Pipeline(), iter(USERS)),
}


@pytest.fixture
def _users():
    parse('write_csv("users.csv")').run(USERS)
    parse('write_jsonl("users.jsonl")').run(USERS)
    parse('write_jsonl("near.jsonl")').run([{"password": SECRET.upper(), "n": 1}])


def assert_hidden(text):
    assert "***" in text
    assert "hunter2" not in text.lower()


@pytest.mark.usefixtures("_users")
@pytest.mark.parametrize("verb", ["run", "stream"])
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("stages", LEAKS)
def test_a_secret_field_is_in_no_error(stages, source, verb):
    start, items = SOURCES[source]()
    with pytest.raises(StageError) as raised:
        list(getattr(start | parse(stages), verb)(items))
    assert_hidden(str(raised.value))
    if not stages.endswith("| int"):  # the message of the user's own exception stays exact
        assert_hidden("".join(traceback.format_exception_only(raised.value.cause)))


@pytest.mark.usefixtures("_users")
def test_a_worker_process_hides_a_moved_secret():
    with pytest.raises(StageError) as raised:
        parse('parallel(read_csv("users.csv") | melt("user") | convert(value=int), 1)').run()
    assert_hidden(str(raised.value))


@pytest.mark.usefixtures("_users")
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    "stages", ['rename(password="p") | sort("user") | same', 'melt("user") | sort("user")']
)
def test_a_moved_secret_is_in_no_trace(stages, source, capsys):
    start, items = SOURCES[source]()
    Pipeline(start | parse(stages), verbose=True).run(items)
    assert_hidden(capsys.readouterr().err)


def test_a_call_hides_a_secret_that_a_function_has_moved():
    p = Pipeline([lambda user: {"p": user["password"]}, parse("convert(p=int)")])
    with pytest.raises(ValueError) as raised:
        p(USERS[0])
    assert_hidden("".join(traceback.format_exception_only(raised.value)))


@pytest.mark.parametrize("reader", ["read_jsonl", "read_json"])
@pytest.mark.parametrize(
    "line",
    [
        f'{{"user": "ann", "password": "{SECRET}",}}',
        f'{{"user": "ann", "password": "{SECRET}',
        f'{{"password": "{SECRET}" "user": "ann"}}',
        f'{{"user": "ann", "password": {SECRET}}}',
        f"{{'user': 'ann', 'password': '{SECRET}'}}",
    ],
)
def test_a_secret_in_broken_json_is_in_no_error(line, reader):
    Path("a.json").write_text(line + "\n")
    with pytest.raises(StageError) as raised:
        parse(f'{reader}("a.json")').run()
    assert "hunter" not in "".join(traceback.format_exception(raised.value))


def test_a_rejects_error_hides_a_moved_secret_and_its_item_keeps_it():
    parse('rename(password="p") | convert(p=int)').run(USERS[:1], rejects="bad", max_rejects=1)
    reject = json.loads(Path("bad").read_text())
    assert_hidden(reject["error"])
    assert reject["item"] == USERS[0]
