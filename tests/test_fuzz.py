"""Whatever our parsers are given, they answer with a result or with one of our own errors."""

import contextlib
import json
from datetime import datetime, time
from pathlib import Path
from zipfile import ZipFile

from hypothesis import given, settings
from hypothesis import strategies as st

from pipekit import DataError, PipekitError, Pipeline, PipelineError, StageError, expr
from pipekit.io import (
    read_csv,
    read_excel,
    read_jsonl,
    read_parquet,
    read_rejects,
    read_singer,
    write_excel,
    write_parquet,
    write_singer,
    write_sql,
)
from pipekit.io.http.entries import next_in_link_header
from pipekit.stages import convert, derive
from tests.effort import scaled
from tests.paths import PATHS, taking

# The deadline is no speed target: it only catches a parser that never ends.
fuzz = settings(max_examples=scaled(100), deadline=20_000)


def soup(*pieces):
    return st.lists(st.sampled_from(pieces) | st.characters(), max_size=16).map("".join)


@contextlib.contextmanager
def only_our_errors():
    try:
        yield
    except StageError as error:
        assert isinstance(error.cause, DataError)


COMMON = [
    *"()[]{},=\"'\\\n #.:-*",
    "**",
    "1",
    "1e999",
    "0.1",
    "None",
    "a",
    "f'{",
    "\0",
    "\ud800",
    '"a"',
    "row",
]
STAGES = [
    "strip",
    "truncate(",
    "derive(a=",
    "where(",
    "convert(",
    "fill(",
    "aggregate(by=",
    "fold(",
    "retry(",
    "sort(",
]
settings_ = st.recursive(
    st.sampled_from(
        [
            "a",
            '"a"',
            "1",
            "-1.5",
            "None",
            "int",
            "strip",
            "count()",
            "sum(a)",
            'Decimal("sNaN")',
            'expr("a")',
            "*a",
            "{}",
        ]
    ),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                "[{}]",
                "{{{}: {}}}",
                "({}, {})",
                "a={}",
                "by={}",
                "{}, {}",
                "{} | {}",
                "**{}",
                "min({})",
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=4,
)


@fuzz
@given(
    soup(*COMMON, *STAGES, "|") | st.builds("{}{})".format, st.sampled_from(STAGES[1:]), settings_)
)
def test_the_text_form(text):
    try:
        p = Pipeline.parse(text)
    except PipelineError:
        return
    assert Pipeline.parse(str(p)).names == p.names


expressions = st.recursive(
    st.sampled_from(
        ["n", "s", "x", "d", "row", "9", "-1", "1e300", "'%9s'", "None", "[n]", "Decimal('1e9999')"]
    ),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                "({} ** {})",
                "({} * {})",
                "({} % {})",
                "({} in {})",
                "({} < {})",
                "{}[{}]",
                "round({}, {})",
                "max({}, {})",
                "({}).zfill({})",
                'f"{{{}:{{{}}}}}"',
                "int({})",
                "({} or {})",
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=5,
)


@fuzz
@given(soup(*COMMON, " if ", " else ", " in ", "+", "lambda", "n") | expressions)
def test_expressions(text):
    try:
        p = derive(result=expr(text))
    except PipelineError:
        return
    with contextlib.suppress(StageError):
        assert len(repr(p.run([{"n": 10**9, "s": "ab", "x": None, "d": {"a": 1}}]).items)) < 10**7


@fuzz
@given(
    soup(
        *',;\t|"\n\r ', "a", "1", "2020", "Total", "sep=", "# ", "\n\n", "a,b\n", "1,2\n", "\ufeff"
    )
)
def test_csv_layout(text):
    Path("f").write_bytes(text.encode(errors="surrogatepass"))
    with only_our_errors():
        assert len({tuple(record) for record in read_csv("f").stream()}) <= 1


@fuzz
@given(soup(*'[]{},:"\n\r ', '"a"', "1", "1e999", "NaN", "\\ud800", "1" * 5_000))
def test_json_lines(text):
    Path("f").write_bytes(text.encode(errors="surrogatepass"))
    with only_our_errors():
        assert read_jsonl("f").run().read <= len(text)


@fuzz
@given(soup(*'<>;,"= ', "rel", "next", "</a>", '; rel="next"'), st.sampled_from([1, 5_000]))
def test_link_headers(header, times):
    found = next_in_link_header(header * times)
    assert found is None or found[0] in header * times


words = st.sampled_from(
    """type properties items required anyOf $ref enum minimum format id # #/properties/id
    integer string object array null date""".split()
)
values = st.recursive(
    words | st.sampled_from([None, True, 0, 1.5]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=2),
    max_leaves=5,
)
messages = st.fixed_dictionaries(
    {
        "type": st.sampled_from(["SCHEMA", "RECORD", "record", "STATE", "ACTIVATE_VERSION"]),
        "stream": st.just("s") | values,
        "schema": st.fixed_dictionaries({"properties": st.fixed_dictionaries({"id": values})})
        | values,
        "record": st.fixed_dictionaries({"id": values}) | values,
    },
    optional={"key_properties": st.just(["id"]) | values, "version": values, "value": values},
)


@fuzz
@given(
    st.lists(messages | values, max_size=4),
    st.sampled_from([write_singer(), write_sql("sqlite:///f.db")]),
)
def test_singer_messages(messages, sink):
    start = {"type": "SCHEMA", "stream": "s", "schema": {"properties": {"id": {}}}}
    Path("f").write_text("".join(json.dumps(message) + "\n" for message in [start, *messages]))
    Path("f.db").unlink(missing_ok=True)
    with only_our_errors():
        assert (read_singer("f") | sink).run().read <= len(messages)


NUMERAL = [*"0123456789", *"-+.,' ()%e$€\u00a0", "000", "EUR", "kr", "9" * 20]
DAY = [*"-/.:, TZ+", "2024", "24", "1", "02", "13", "31", "00", "Jan", "mon", "pm", "st", "UTC"]


@fuzz
@given(soup(*NUMERAL), st.sampled_from(["int", "float", "Decimal", "to_float(percent=True)"]))
def test_numerals(text, kind):
    with only_our_errors():
        [number] = Pipeline.parse(f'convert(x={kind}) | pluck("x")').run([{"x": text}]).items
        assert number is not None or not text.strip()
        if kind == "Decimal" and number and "e" not in text.lower():
            digits = "".join(str(int(one)) for one in text if one.isdecimal())
            assert "".join(map(str, number.as_tuple().digits)) == digits.lstrip("0")


@fuzz
@given(
    soup(*DAY) | st.lists(st.sampled_from(DAY), max_size=9).map("".join),
    st.sampled_from(["", 'zone="Europe/Oslo"', 'format="epoch"', 'format="%d %b %Y %z"']),
)
def test_dates(text, settings):
    with only_our_errors():
        [moment] = Pipeline.parse(f"to_datetime({settings})").run([text]).items
        assert isinstance(moment, datetime) or not text.strip()


@fuzz
@given(
    soup(*",;\"'\\#\n\r ", "a", "1", "NULL", "Total", "a,b\n", "1,2\n", "\n\n", '""'),
    st.fixed_dictionaries(
        {},
        optional={
            "comment": st.just("#"),
            "escape": st.just("\\"),
            "pad": st.just(True),
            "missing": st.just(["NULL"]),
            "totals": st.sampled_from(["keep", "drop"]),
        },
    ),
    st.sampled_from(PATHS),
)
def test_csv_with_settings(text, settings, path):
    Path("f").write_bytes(f"a,b\n1,2\n{text}".encode(errors="surrogatepass"))

    def outcome():
        source = read_csv("f", skip=0, delimiter=",", **settings)
        with only_our_errors():
            return source.run(rejects="bad", max_rejects=1.0).items

    expected = outcome()
    with taking(path, 8):
        assert outcome() == expected


configs = st.recursive(
    st.sampled_from(["strip", "truncate", "each", "where", "n", "row > 1", "", None, 3, True]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["truncate", "each", "where", "n", 1]), inner, max_size=2)
    ),
    max_leaves=5,
)


@fuzz
@given(st.lists(configs, max_size=2))
def test_configs(config):
    try:
        p = Pipeline.from_names(config)
    except PipelineError:
        return
    assert Pipeline.parse(str(p)).names == p.names


@fuzz
@given(soup(*"./\\~:*?[]{} \n", "..", "a", "%2e"))
def test_a_parameter_in_a_path(text):
    with contextlib.suppress(PipekitError):
        Pipeline.parse("""write_lines(f"out/{param('p')}.txt")""", trusted=True).run(
            [], params={"p": text}
        )
        assert Path("out", f"{text}.txt").is_file()
    assert {path.parent.name for path in Path().rglob("*.txt")} <= {"out"}


@fuzz
@given(
    st.fixed_dictionaries(
        {
            "format": st.just(1),
            "item": values,
            "holds": st.sampled_from(["record", "unread text", "stage input"]) | values,
        },
        optional={
            "types": st.lists(st.tuples(values, st.sampled_from(["date", "set", "UUID"]))) | values,
            "spellings": values,
            "stage_number": values,
            "error": values,
        },
    )
)
def test_rejects_that_were_edited(entry):
    Path("f").write_text(json.dumps(entry))
    with only_our_errors():
        assert (read_rejects("f") | convert(id=int)).run().read == 1


def damaged(data, changes):
    data = bytearray(data)
    for place, piece in changes:
        data[place % len(data) : place % len(data) + 1] = piece
    return bytes(data)


def changes(pieces):
    return st.lists(st.tuples(st.integers(0, 5_000), pieces), min_size=1, max_size=3)


@fuzz
@given(changes(st.binary(min_size=1, max_size=1)))
def test_parquet_files(changes):
    write_parquet("f").run([{"n": n, "text": f"t{n}", "tags": [n]} for n in range(9)])
    Path("f").write_bytes(damaged(Path("f").read_bytes(), changes))
    with contextlib.suppress(DataError), only_our_errors():  # a column is read when it is used
        assert len(read_parquet("f").run().items) == 9


@settings(fuzz, max_examples=60)
@given(changes(st.sampled_from([b"", b"<", b'"', b"9", b"Z", b"-", b"<f>A1</f>", b"\xff"])))
def test_sheets(changes):
    write_excel("f.xlsx").run([{"n": n, "text": "a", "at": time(n)} for n in range(9)])
    with ZipFile("f.xlsx") as book, ZipFile("g.xlsx", "w") as copy:
        for name in book.namelist():
            data = book.read(name)
            copy.writestr(name, damaged(data, changes) if "sheet1.xml" in name else data)
    with only_our_errors():
        assert read_excel("g.xlsx").run().read <= 18
