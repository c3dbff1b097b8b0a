"""File jobs. Each imports only its own tool, since whole processes are timed."""


def with_petl(source, target):
    import petl

    table = petl.fromcsv(source).convert({"qty": int, "price": float})
    table = table.select(lambda row: row.qty > 0).addfield("total", lambda row: row.qty * row.price)
    table.tocsv(target, lineterminator="\n")


def with_dictreader(source, target):
    import csv

    with open(source, newline="") as given, open(target, "w", newline="") as out:
        reader = csv.DictReader(given)
        writer = csv.DictWriter(out, [*reader.fieldnames, "total"], lineterminator="\n")
        writer.writeheader()
        for row in reader:
            row["qty"], row["price"] = int(row["qty"]), float(row["price"])
            if row["qty"] > 0:
                row["total"] = row["qty"] * row["price"]
                writer.writerow(row)


def with_duckdb(source, target):
    import duckdb

    duckdb.sql(f"copy (select *, qty * price as total from '{source}' where qty > 0) to '{target}'")


def with_json(source, target):
    import json

    with open(source) as given, open(target, "w") as out:
        for line in given:
            row = json.loads(line)
            if row["qty"] > 0:
                row["total"] = row["qty"] * row["price"]
                out.write(json.dumps(row) + "\n")


def totals_with_petl(source):
    import petl

    table = (
        petl.fromcsv(source).convert({"qty": int, "price": float}).select(lambda row: row.qty > 0)
    )
    for row in table.aggregate("city", {"n": len, "revenue": ("price", sum)}).data():
        print(*row, sep=",")


def totals_with_duckdb(source):
    import duckdb

    query = f"select city, count(*), sum(price) from '{source}' where qty > 0 group by city"
    for row in duckdb.sql(query).fetchall():
        print(*row, sep=",")


def with_counter(source, target):
    import csv
    from collections import Counter

    counts = Counter()
    with open(source) as lines:
        for line in lines:
            counts.update(line.split())
    with open(target, "w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([("word", "n"), *counts.items()])
