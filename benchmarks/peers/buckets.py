"""The jobs of `benchmarks/buckets.py`, as plain scripts on fsspec, s3fs and pyarrow."""

import csv
from collections import defaultdict


def copy_csv(source, target):
    """Copy the rows of all files that match, from and to any place and compression."""
    import fsspec

    with fsspec.open(target, "wt", compression="infer", newline="") as output:
        writer = None
        for match in fsspec.open_files(source, "rt", compression="infer", newline=""):
            with match as file:
                reader = csv.DictReader(file)
                if writer is None:
                    writer = csv.DictWriter(output, reader.fieldnames)
                    writer.writeheader()
                writer.writerows(reader)


def split_csv(source, target, key):
    import fsspec

    groups = defaultdict(list)
    with open(source, newline="") as file:
        reader = csv.DictReader(file)
        for row in reader:
            groups[row[key]].append(row)
    for value, rows in groups.items():
        with fsspec.open(target.format(**{key: value}), "wt", newline="") as output:
            writer = csv.DictWriter(output, reader.fieldnames)
            writer.writeheader()
            writer.writerows(rows)


def pick_columns(source, target, columns):
    import pyarrow.csv
    import pyarrow.parquet
    import s3fs

    table = pyarrow.parquet.read_table(source, columns=columns, filesystem=s3fs.S3FileSystem())
    pyarrow.csv.write_csv(table, target)
