"""CSV into PostgreSQL, as whole processes."""

import psycopg

from benchmarks.orders import ROWS, csv_file
from benchmarks.tables import ours
from benchmarks.timing import PIPEKIT, peak_memory, process, race, ratio, script
from tests import servers

TABLE = """
drop schema if exists dlt cascade; drop table if exists orders;
create table orders (id bigint, customer text, city text, product text, qty bigint,
    price double precision, day text, note text);
checkpoint
"""


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as link:
        for one in statement.split(";"):
            cursor = link.execute(one)
        return cursor.fetchall() if cursor.description else None


def main():
    with servers.postgres() as server:
        url = f"{server}/postgres"

        def load(rows, *steps):
            source, sink = f'read_csv("{csv_file(rows)}")', f'write_sql("{url}", "orders")'
            return PIPEKIT, "run", source, *steps, sink

        def loaded(name):
            table = "dlt.orders" if name == "dlt" else "orders"
            return sql(
                url, f"select count(*), sum(qty), sum(price::numeric), max(city) from {table}"
            )

        copy = rf"\copy orders from '{csv_file()}' csv header"
        contenders = {
            "pipekit": process(*load(ROWS)),
            "petl": script("databases", "with_petl", csv_file(), url),
            "dlt": script("databases", "with_dlt", csv_file(), url),
            "psql": process(servers.program("psql"), "-qX", url, "-c", copy),
        }
        title = f"CSV into PostgreSQL, {ROWS:,} rows"
        times = race(
            title, contenders, rounds=3, before=lambda name: sql(url, TABLE), result=loaded
        )
        ratio("speed, to petl", times["petl"] / times["pipekit"], at_least=4)
        ratio("speed, to dlt", times["dlt"] / times["pipekit"], at_least=7)
        ratio("time, to psql", times["pipekit"] / times["psql"], at_most=4)
        large = csv_file(10 * ROWS)
        contenders = ours(
            large, "convert(id=int, qty=int, price=float)", sink=f'write_sql("{url}", "orders")'
        )
        contenders["psql"] = process(
            servers.program("psql"), "-qX", url, "-c", copy.replace(csv_file(), large)
        )
        title = f"CSV with three conversions into PostgreSQL, {10 * ROWS:,} rows"
        times = race(
            title, contenders, rounds=2, before=lambda name: sql(url, TABLE), result=loaded
        )
        for name, most in [("arrow", 2), ("lists", 3)]:
            ratio(f"{name}: time, to psql", times[name] / times["psql"], at_most=most)
        small, large = (peak_memory(*load(rows)) for rows in (ROWS, 10 * ROWS))
        ratio(f"memory at 10 × ({small:.0f} MB, {large:.0f} MB)", large / small, at_most=1.2)
