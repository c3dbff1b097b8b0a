"""Replacing by key, an inbox of files, and batches with commits, beside plain scripts."""

import os
import shutil
import sqlite3
from contextlib import closing, suppress

from benchmarks.databases import sql
from benchmarks.orders import ROWS, csv_file
from benchmarks.timing import PIPEKIT, process, race, ratio, script
from tests import servers

DATABASE = "reloading.db"
URL = f"sqlite:///{DATABASE}"
TABLE = """create table orders (id bigint, customer text, city text, product text, qty bigint,
    price double precision, day text, note text)"""
TOTALS = "select count(*), sum(qty), max(city), count(distinct day) from orders"
FILES = 30


def in_sqlite(statement):
    with closing(sqlite3.connect(DATABASE)) as link:
        return link.execute(statement).fetchall()


def empty_sqlite(name=None):
    with suppress(FileNotFoundError):
        os.unlink(DATABASE)
    in_sqlite(TABLE)


def compare(title, ours, plain, *, before=None, query=in_sqlite):
    contenders = {"pipekit": process(PIPEKIT, "run", *ours), "script": script("reloading", *plain)}
    times = race(title, contenders, rounds=2, before=before, result=lambda name: query(TOTALS))
    ratio("time, to the script", times["pipekit"] / times["script"], at_most=1.2)


def replacing(url):
    return [f'read_csv("{csv_file()}")', f'write_sql("{url}", "orders", mode="replace", by="day")']


def days_in_sqlite():
    empty_sqlite()
    plain = "replace_in_sqlite", csv_file(), DATABASE
    script("reloading", *plain)()
    compare(f"Replacing by day in SQLite, {ROWS:,} rows", replacing(URL), plain)


def days_in_postgres():
    with servers.postgres() as server:
        url = f"{server}/postgres"
        sql(url, TABLE)
        plain = "replace_in_postgres", csv_file(), url
        script("reloading", *plain)()
        compare(
            f"Replacing by day in PostgreSQL, {ROWS:,} rows",
            replacing(url),
            plain,
            before=lambda name: sql(url, "vacuum orders; checkpoint"),
            query=lambda statement: sql(url, statement),
        )


def inbox():
    os.makedirs("inbox", exist_ok=True)
    for number in range(FILES):
        shutil.copy(csv_file(ROWS // FILES), f"inbox/{number}.csv")
    ours = ['incremental(read_csv("inbox/*.csv"))', f'write_sql("{URL}", "orders")', "--state", URL]
    plain = "load_new_files", "inbox/*.csv", DATABASE
    compare(f"{FILES} new files into SQLite, {ROWS:,} rows", ours, plain, before=empty_sqlite)


def batches():
    steps = f'read_csv("{csv_file()}") | batch(500) | unbatch | write_sql("{URL}", "orders")'
    plain = "load_in_batches", csv_file(), DATABASE, 0.2
    title = f"Batches into SQLite, with a commit every 0.2 s, {ROWS:,} rows"
    compare(title, [steps, "--commit-every", "0.2"], plain, before=empty_sqlite)


def main():
    days_in_sqlite()
    days_in_postgres()
    inbox()
    batches()
