"""Singer messages into PostgreSQL, as whole processes."""

import shlex

from benchmarks.databases import sql
from benchmarks.orders import jsonl_file, orders
from benchmarks.timing import PIPEKIT, process, race, ratio
from tests import servers
from tests.interop import peers

MESSAGES = 200_000


def messages():
    types = {"id": "integer", "qty": "integer", "price": "number"}
    properties = {name: {"type": types.get(name, "string")} for name in next(orders(1))}
    schema = {"type": "object", "properties": properties}
    yield {"type": "SCHEMA", "stream": "orders", "schema": schema, "key_properties": ["id"]}
    for order in orders(MESSAGES):
        yield {"type": "RECORD", "stream": "orders", "record": order}
        if order["id"] % 10_000 == 9_999:
            yield {"type": "STATE", "value": {"id": order["id"]}}


def main():
    path = jsonl_file("orders.singer", messages())
    with servers.postgres() as server:
        url = f"{server}/postgres"
        commands = {
            "pipekit": [PIPEKIT, "run", f'read_singer | write_sql("{url}")'],
            "meltano": peers.target("meltanolabs-target-postgres", url),
        }
        times = race(
            f"Singer into PostgreSQL, {MESSAGES:,} messages, beside meltanolabs-target-postgres",
            {
                name: process("sh", "-c", f"{shlex.join(words)} <{path} 2>log")
                for name, words in commands.items()
            },
            rounds=2,
            before=lambda name: sql(url, "drop table if exists orders; checkpoint"),
            result=lambda name: sql(url, "select count(*), sum(price), max(city) from orders"),
        )
        ratio("speed, to meltano", times["meltano"] / times["pipekit"], at_least=20)
