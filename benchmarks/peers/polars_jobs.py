"""The file jobs as polars' users would write them: lazily, from a scan to a sink."""

import polars
from polars import col


def _with_total(frame):
    return frame.filter(col("qty") > 0).with_columns(total=col("qty") * col("price"))


def derive(source, target):
    _with_total(polars.scan_csv(source)).sink_csv(target)


def select(source, target):
    frame = polars.scan_csv(source).filter(col("city") == "Oslo")
    frame.select("id", "day", "price").sink_csv(target)


def totals(source, target, key):
    groups = polars.scan_csv(source).group_by(key)
    groups.agg(n=polars.len(), revenue=col("price").sum()).sink_csv(target)


def printed_totals(source):
    groups = polars.scan_csv(source).filter(col("qty") > 0).group_by("city")
    for row in groups.agg(polars.len(), col("price").sum()).collect().rows():
        print(*row, sep=",")


def lookup(source, target):
    products = polars.scan_csv("products.csv")
    frame = polars.scan_csv(source).join(products, on="product", how="left", maintain_order="left")
    frame.sink_csv(target)


def sort(source, target, count=None):
    frame = polars.scan_csv(source).sort("city", "price", maintain_order=True)
    if count:
        frame = frame.head(count)
    frame.sink_csv(target)


def json_lines(source, target):
    _with_total(polars.scan_ndjson(source)).sink_ndjson(target)


def csv_to_parquet(source, target):
    polars.scan_csv(source, schema_overrides={"day": polars.Date}).sink_parquet(target)


def parquet_to_parquet(source, target):
    _with_total(polars.scan_parquet(source)).sink_parquet(target)
