"""The jobs on tables. Each imports only its own tool, since whole processes are timed."""

import csv


def _read(source):
    from convtools import conversion
    from convtools.contrib.tables import Table

    return conversion, Table.from_csv(source, header=True)


def _write(table, target):
    table.into_csv(target, dialect=table.csv_dialect(lineterminator="\n"))


def derive_with_convtools(source, target):
    c, table = _read(source)
    table = table.update(qty=c.col("qty").as_type(int), price=c.col("price").as_type(float))
    _write(table.filter(c.col("qty") > 0).update(total=c.col("qty") * c.col("price")), target)


def select_with_convtools(source, target):
    c, table = _read(source)
    _write(table.filter(c.col("city") == "Oslo").take("id", "day", "price"), target)


def totals_with_convtools(source, target, key):
    c, table = _read(source)
    by, price = (c.item(table.columns.index(name)) for name in (key, "price"))
    totals = c.group_by(by).aggregate(
        (by, c.ReduceFuncs.Count(), c.ReduceFuncs.Sum(price.as_type(float)))
    )
    with open(target, "w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([key, "n", "revenue"])
        writer.writerows(totals.execute(table.into_iter_rows(tuple)))


def lookup_with_convtools(source, target):
    _, table = _read(source)
    _write(table.join(_read("products.csv")[1], on=["product"], how="left"), target)


def with_duckdb(query, target):
    import duckdb

    duckdb.sql(f"copy ({query}) to '{target}'")


def with_size(record):
    return {**record, "size": "large" if int(record["qty"]) > 5 else "small"}


def with_likeness(record):
    from difflib import SequenceMatcher

    return {**record, "likeness": SequenceMatcher(None, record["city"], record["note"]).ratio()}


def function_with_dictreader(source, target):
    with open(source, newline="") as given, open(target, "w", newline="") as out:
        reader = csv.DictReader(given)
        writer = csv.DictWriter(out, [*reader.fieldnames, "size"], lineterminator="\n")
        writer.writeheader()
        writer.writerows(map(with_size, reader))


def sqlite_with_csv(source, target):
    import sqlite3

    with open(source, newline="") as given, sqlite3.connect(target) as link:
        reader = csv.reader(given)
        names = next(reader)
        link.execute(f"create table t ({', '.join(f'{name} text' for name in names)})")
        link.executemany(f"insert into t values ({', '.join('?' * len(names))})", reader)
