"""The pipelines whose stored files each release must open. Add to them, and change none."""

import json
import sys
from pathlib import Path

from pipekit import Pipeline, stage

VARIABLES = {"TOKEN": "first-token", "SHOP": "sqlite:///shop.db", "PLACE": "north"}

OLD = [
    {"id": 1, "at": "2024-01-01T09:00:00Z", "price": "4.70"},
    {"id": 2, "at": "2024-01-01T10:00:00Z", "price": "3.20"},
]
NEW = [
    {"id": 3, "at": "2024-01-01T10:00:00Z", "price": "1.00"},
    {"id": 4, "at": "2024-01-02T08:00:00Z", "price": "2.50"},
]

_ORDERS = 'read_jsonl("orders.jsonl")'
_API = 'api("https://ann:a-password@example.com/v1?region=eu&key=a-key", token=env("TOKEN"))'
_QUERY = 'read_sql(env("SHOP"), "select * from orders where at > :since")'

RESUMING = {
    "plain": f'incremental({_ORDERS}, by="at")',
    "key": f'incremental({_ORDERS}, by="at", key="id")',
    "lookback": f'incremental({_ORDERS}, "at", "id", lookback=7200)',
    "name": f'incremental({_ORDERS}, by="id", name="orders")',
    "converted": f'incremental({_ORDERS} | convert(at=datetime, price=Decimal), by="at")',
    "filtered": f'incremental({_ORDERS}, by="id") | where(id > 0 and price != env("PLACE"))',
    "secrets": f'incremental({_API}, by="at", key="id")',
    "query": f'incremental({_QUERY} | convert(at=datetime), by="at", key="id", param="since")',
    "tap": 'singer_tap(["python", "tap.py"], {"account": 7, "password": "a-password"})',
    "named_tap": 'singer_tap("python tap.py", config="tap.json", name="tap")',
}

_FILES = 'read_jsonl("orders*.jsonl", file_field="file")'
_TABLE = 'read_sql(env("SHOP"), "select * from orders where id > :least", params={"least": 0})'

RESUMING_SINCE_0_2 = {
    "glob": f'incremental({_FILES} | drop("file"), by="id")',
    "csv": 'incremental(read_csv("all.csv", missing=["-"], totals="keep") | convert(id=int), "id")',
    "workbook": 'incremental(read_excel("all.xlsx", sheet=0, units="keep"), by="id")',
    "parquet": 'incremental(read_parquet("all.parquet"), by="at", key="id")',
    "bound": f'incremental({_TABLE}, by="id")',
    "parameter": f'incremental({_ORDERS}, by="id") | where(id > param("least", 0))',
    "zone": f'incremental({_ORDERS} | convert(at=to_datetime(zone="Europe/Oslo")), "at", "id")',
    "blanks": f'incremental({_ORDERS} | convert(price=to_float(missing=["NA"])), by="id")',
}

STATES = {"file": "state.json", "table": "sqlite:///shop.db"}

TAP = """
import argparse, json
parser = argparse.ArgumentParser()
for name in ("--config", "--state"):
    parser.add_argument(name, type=lambda path: json.load(open(path)), default={})
done = parser.parse_args().state.get("id", 0)
print(json.dumps({"type": "SCHEMA", "stream": "orders", "schema": {"properties": {}}}))
for order in map(json.loads, open("orders.jsonl")):
    if order["id"] > done:
        print(json.dumps({"type": "RECORD", "stream": "orders", "record": order}))
        print(json.dumps({"type": "STATE", "value": {"id": order["id"]}}))
"""

SAVED = """
read_csv("orders.csv", delimiter=";", columns=["id", "at", "price", "first name"])
convert({"first name": strip | lowercase}, id=int, at=datetime, price=to_decimal(decimal=","))
where(price >= Decimal("1.50") and at > datetime("2024-01-01T00:00") and id not in [7, 8])
derive(label=f"{row['first name']} of {env('PLACE')}", due=date("2024-02-01"), most=float("inf"))
drop("most")
parallel(retry(shout, errors=OSError), workers=2, executor="threads")
branch(write_jsonl("all.jsonl"), aggregate(n=count(), top=max(price)) | write_csv("top.csv"))
"""

SAVED_SINCE_0_2 = """
read_csv(f"{param('name', 'sales')}.csv", missing=["-"], comment="#", totals="drop")
rename(snake_case)
convert(day=date, price=Decimal, tags=str.split | each(lowercase | where(len(row) > 2)))
convert(tags=join_text("+"), qty=recover(to_int, DataError, 0))
when(qty == 0, derive(note="none"), otherwise=derive(note=cast(qty, float)))
expect(price > 0, "it has a price")
derive(month=start_of(day, "month"), due=day + timedelta(days=30), old=day < today())
do(len)
per_group("month", sort("price", descending=True) | take(1))
melt("shop", "month", "due", "old")
where(name != "day")
write_jsonl("out/{shop}.jsonl", by="shop")
"""

SALES = """\
Shop;Day;Price;Qty;Tags
north;14.03.2024;1.299;2;A Big TV Set
north;15.03.2024;4,70;x;Red Pen
south;01.04.2024;3,20;x;Blue Ink
"""

JOBS = """
[jobs.good]
pipeline = 'read_jsonl("orders.jsonl") | write_csv("orders.csv")'

[jobs.bad]
pipeline = 'read_jsonl("orders.jsonl") | convert(price=int)'
"""


@stage(kind="source")
def api(url, token):
    return map(json.loads, Path("orders.jsonl").read_text().splitlines())


def shout(record):
    return record | {"label": record["label"].upper()}


@stage
def cast(value, kind):
    return kind(value)


@stage(kind="expand")
def pieces(record):
    yield {"piece": 1}
    if record["id"] == 2:
        raise ValueError("the second piece is broken")


def parse(text):
    return Pipeline.parse(text, use=sys.modules[__name__], trusted=True)


def resuming(name, kept_in):
    """With state in the table, the sink is a table beside it."""
    sinks = {
        "file": f'write_jsonl("{name}.jsonl", mode="append")',
        "table": f'write_sql("sqlite:///shop.db", "{name}")',
    }
    return parse(f"{(RESUMING | RESUMING_SINCE_0_2)[name]} | {sinks[kept_in]}")


def arrive(orders):
    """Add orders to the file and to the table that the sources read."""
    Path("tap.py").write_text(TAP)
    Path("tap.json").write_text('{"account": 7}')
    parse('write_jsonl("orders.jsonl", mode="append")').run(orders)
    parse('write_sql("sqlite:///shop.db", "orders")').run(orders)
    for sink in ('write_csv("all.csv")', 'write_excel("all.xlsx")', 'write_parquet("all.parquet")'):
        parse(f"{_ORDERS} | {sink}").run()


def inbox(kept_in):
    """The outputs are not stored with the state, so they may be missing."""
    reader = 'read_jsonl("inbox/*.jsonl", file_field="file")'
    sinks = {
        "file": 'write_jsonl("inbox.jsonl", mode="append")',
        "table": 'write_sql("sqlite:///shop.db", "inbox", mode="replace", by="file")',
    }
    return parse(f"incremental({reader}, allow_missing_output=True) | {sinks[kept_in]}")


def arrive_in_inbox(name, orders):
    Path("inbox").mkdir(exist_ok=True)
    Path("inbox", name).write_text("".join(json.dumps(order) + "\n" for order in orders))
