"""Records, lists and Arrow give the same, whatever the size of blocks and the number of threads."""

import csv
import io
import re
from pathlib import Path
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from pipekit import PipekitError, Pipeline
from pipekit.runtime import sources, tables
from tests.effort import scaled
from tests.paths import PATHS, taking

WHOLE = ["0", "1", "2", "-3", "17"]
FRACTIONS = ["1.5", "0.1", "2", "-0.25", "4.70", "0.00001", "123456789.123456"]
ODD = ["", " ", "007", "-0", "1e3", "1e400", "0x10", "1,5", "1.", "+1", "9" * 20, "x", "١", "nan"]
TEXTS = [
    "a",
    "b",
    "Oslo",
    "é",
    " a ",
    "",
    "a,b",
    'say "hi"',
    "two\nlines",
    "cr\rlf\r\n",
    "=1+1",
    "-x",
]
TEXTS += ["-5", "@a(b)", "\t", "\u00a0=1", "5'1\"", "\\", "\0", "\ufeff", "10", "9"]
DAYS = ["2024-01-31", "2023-12-01", "2024-02-29"]
RAW = [
    "",
    ",,,",
    " , , , ",
    "1,2",
    "1,2,a,2024-01-31,,",
    "1,2,a,b,c",
    '1,2,"a"b,',
    '1,2,"open,',
    "Total,3,,",
]


def mostly(usual, odd):
    return st.sampled_from(usual * (1 + 12 * len(odd) // len(usual)) + odd)


def line_of(cells):
    text = io.StringIO()
    csv.writer(text, lineterminator="\r\n").writerow(cells)
    return text.getvalue()[:-2]


rows = st.tuples(
    mostly(WHOLE, ODD), mostly(FRACTIONS, ODD), st.sampled_from(TEXTS), mostly(DAYS, ["", "x"])
)
lines = st.integers(0, 24).flatmap(lambda n: rows.map(line_of) if n else st.sampled_from(RAW))
STAGES = [
    "convert(n=int)", "convert(N=int, x=float)", "convert(x=Decimal)", "convert(day=date)",
    'convert(x=to_float(decimal=","))', "convert(t=strip | uppercase)", "strip_fields",
    "where(n > 0)", 'where(t != "a")', 'where(day >= "2024-01-01")', 'require("t", "x")',
    "derive(y=n * x)", "derive(y=x / n, z=y + 1.5)", 'derive(t=f"{t}-{n}")', "derive(k=1, e=[n])",
    "derive(x=x * 1e15)", "derive(y=n if n else t)", 'fill(t="?", new=0)', 'select("t", "N")',
    'select("t")', 'drop("day")', 'rename(t="text")', 'unique("t")', 'unique("n", "x")', "unique",
    'number_rows("row")', "skip(3)", "take(5)", "dict", 'pluck("t")', "where(len(row) > 1)",
    'lookup(read_csv("names.csv"), on="t")',
    'lookup(read_csv("names.csv"), on="t", unmatched="drop")',
    'lookup(read_csv("names.csv") | convert(k=int) | drop("t"), on={"n": "k"})',
    'sort("n")', 'sort("t", "x", descending=True)', 'sort("day") | take(2)',
    'sort("x", descending=True) | take(3)',
    'aggregate(by="t", c=count(), s=sum(x), m=mean(n))',
    'aggregate(by=["n", "day"], c=count(x), top=max(x))',
    "aggregate(low=min(t), last=max(day), high=max(n))",
]  # fmt: skip
SINKS = [
    'write_csv("out")', 'write_csv("out", ["t", "n"], delimiter=";")', 'write_jsonl("out")',
    'write_csv("out", encoding="latin-1")', 'branch(write_csv("out"))', "",
    'write_sql("sqlite:///out.db", "t")',
]  # fmt: skip


def outcome(text, options):
    for name in ("out", "out.db", "bad"):
        Path(name).unlink(missing_ok=True)
    try:
        report = Pipeline.parse(text, trusted=True).run(**options)
    except PipekitError as error:
        # When a sink refuses a record, the source has read on to the end of its batch.
        return re.sub(r"of \d+ records", "", str(error)) if "write_" in str(error) else str(error)
    if Path("out.db").exists() and report.written:
        Pipeline.parse(
            'read_sql("sqlite:///out.db", "select * from t") | write_jsonl("out")', trusted=True
        ).run()
    files = [Path(name).read_bytes() for name in ("out", "bad") if Path(name).exists()]
    return report.stages, repr(report.items), report.guarded, files


@settings(max_examples=scaled(300))
@given(
    st.lists(lines, min_size=1, max_size=40),
    st.sampled_from(["\n", "\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8", "utf-16"]),
    st.sampled_from(["", "convert(n=int, x=float)", "convert(n=int, x=float, day=date)"]),
    st.lists(st.sampled_from(STAGES), max_size=3),
    st.sampled_from(SINKS),
    st.sampled_from([{}, *[{"rejects": "bad", "max_rejects": most} for most in (1.0, 1.0, 1)]]),
    st.sampled_from([30, 200, 5_000]),
    st.integers(1, 3),
)
def test_every_path_gives_the_same(rows, end, encoding, start, stages, sink, options, block, count):
    Path("in.csv").write_bytes(end.join(["n,x,t,day", *rows, ""]).encode(encoding))
    Path("names.csv").write_text('t,k,name\na,1,Ann\nOslo,2,"=cmd,"\n,3,blank\n')
    source = f'read_csv("in.csv", skip=0, delimiter=",", encoding="{encoding}")'
    text = " | ".join(filter(None, [source, start, *stages, sink]))
    with taking("records"):
        expected = outcome(text, options)
    for path in PATHS:
        with taking(path, block, count):
            assert outcome(text, options) == expected, path


cells = {
    "n": mostly([0, 1, 2, -3], [None, "1", True, 1.0, "x"]),
    "x": mostly([1.5, 0.1, 2], [None, "1.5", ""]),
    "t": st.sampled_from([*TEXTS[:8], "=1+1", None]),
    "day": mostly(DAYS, ["", "x"]),
    "at": mostly([{"a": 1, "b": {"c": "=x"}}, {"a": None, "b": {"c": 2}}], [{}, None, {"b": 1}]),
    "tags": mostly([["a,b", "c"], [], None, [{"k": 1}], [1, 2, 3, 4, 5]], ["a"]),
}
FOR_DICTS = [
    "flatten_fields", 'explode("tags")', 'explode("TAGS", keep_empty=True)', 'melt("t")',
    'rename(n="at.a") | flatten_fields', 'join(read_csv("names.csv"), on="t", how="left")',
    'pivot("n", "t", "x")', 'per_group("t", sort("n") | take(2))', 'extract("(?P<y>.+)-", "day")',
]  # fmt: skip


@settings(max_examples=scaled(150))
@given(
    st.lists(st.fixed_dictionaries(cells), min_size=1, max_size=12),
    st.sampled_from([[], [], [{"t": "a", "n": 1}], [5]]),
    st.lists(st.sampled_from(STAGES) | st.sampled_from(FOR_DICTS), min_size=1, max_size=3),
    st.sampled_from(SINKS),
    st.sampled_from([{}, {"rejects": "bad", "max_rejects": 1.0}]),
    st.integers(2, 8),
)
def test_a_view_of_dicts_gives_the_same(records, odd, stages, sink, options, size):
    Path("names.csv").write_text('t,k,name\na,1,Ann\nOslo,2,"=cmd,"\n,3,blank\n')
    text, items = " | ".join(filter(None, [*stages, sink])), records + odd + records[:2]
    before, options = repr(items), options | {"items": items}
    expected = outcome(text, options)
    with (
        patch.object(tables, "LEAST_RECORDS", 1),
        patch.object(sources, "MOST_LISTED", size),
        taking("lists"),
    ):
        assert outcome(text, options) == expected
    assert repr(items) == before
