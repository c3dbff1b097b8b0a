"""Loading again, in plain scripts that only import what they use."""

import csv
from itertools import islice


def _by_new_days(rows, delete):
    """Yield the rows in chunks, and before each delete the days that are new in it."""
    deleted = set()
    while chunk := list(islice(rows, 4_096)):
        if days := {row[6] for row in chunk} - deleted:
            delete(list(days))
            deleted |= days
        yield chunk


def replace_in_sqlite(path, database):
    import sqlite3

    def delete(days):
        link.execute(f"delete from orders where day in ({','.join('?' * len(days))})", days)

    with open(path, newline="") as file, sqlite3.connect(database) as link:
        for chunk in _by_new_days(islice(csv.reader(file), 1, None), delete):
            link.executemany("insert into orders values (?, ?, ?, ?, ?, ?, ?, ?)", chunk)


def replace_in_postgres(path, url):
    import psycopg

    def delete(days):
        link.execute("delete from orders where day = any(%s)", [days])

    with open(path, newline="") as file, psycopg.connect(url) as link:
        for chunk in _by_new_days(islice(csv.reader(file), 1, None), delete):
            with link.cursor().copy("copy orders from stdin") as copy:
                for row in chunk:
                    copy.write_row(row)


def load_new_files(pattern, database):
    import glob
    import hashlib
    import os
    import sqlite3

    with sqlite3.connect(database) as link:
        link.execute("create table if not exists files (path, size, modified, hash)")
        known = set(link.execute("select path, size, modified from files"))
        for path in sorted(glob.glob(pattern)):
            status = os.stat(path)
            facts = path, status.st_size, status.st_mtime_ns
            if facts in known:
                continue
            with open(path, "rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            with open(path, newline="") as file:
                rows = islice(csv.reader(file), 1, None)
                link.executemany("insert into orders values (?, ?, ?, ?, ?, ?, ?, ?)", rows)
            link.execute("insert into files values (?, ?, ?, ?)", [*facts, digest])


def load_in_batches(path, database, seconds):
    import sqlite3
    import time

    insert = (
        "insert into orders values (:id, :customer, :city, :product, :qty, :price, :day, :note)"
    )
    with open(path, newline="") as file, sqlite3.connect(database) as link:
        records = csv.DictReader(file)
        due = time.monotonic() + seconds
        while batch := list(islice(records, 500)):
            link.executemany(insert, batch)
            if time.monotonic() >= due:
                link.commit()
                due = time.monotonic() + seconds
