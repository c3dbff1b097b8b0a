"""Upserts in which a key comes more than once, as one statement cannot change a row twice."""

from collections.abc import Iterator, Sequence

from pipekit.io.sql.database import Load


def keys_of(load: Load) -> list[str]:
    columns = dict(zip(load.columns, load.values, strict=True))
    return list(map(repr, zip(*(columns[name] for name in load.key), strict=True)))


def last_of_each(load: Load, keys: list[str]) -> Load:
    """The last row of each key. They keep their order, as the server may take "01" for "1"."""
    return _rows(load, sorted({key: row for row, key in enumerate(keys)}.values()))


def cut_at_repeats(load: Load, keys: list[str]) -> Iterator[Load]:
    start, seen = 0, set[str]()
    for row, key in enumerate(keys):
        if key in seen:
            yield _rows(load, range(start, row))
            start, seen = row, set()
        seen.add(key)
    yield _rows(load, range(start, len(keys)))


def _rows(load: Load, rows: Sequence[int]) -> Load:
    return load._replace(values=[[column[row] for row in rows] for column in load.values])
