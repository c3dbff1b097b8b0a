"""CSV into PostgreSQL, as whole processes."""

import psycopg

from benchmarks.orders import ROWS, csv_file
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
            "pipekit, with convert": process(*load(ROWS, "convert(id=int, qty=int, price=float)")),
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
        ratio("with convert, to psql", times["pipekit, with convert"] / times["psql"])
        small, large = (peak_memory(*load(rows)) for rows in (ROWS, 10 * ROWS))
        ratio(f"memory at 10 × ({small:.0f} MB, {large:.0f} MB)", large / small, at_most=1.2)
