"""Junk under the name of a file of an inbox does not remove that file's rows."""

import zipfile
from pathlib import Path

import pytest

from pipekit import Pipeline, StageError, stage
from pipekit.io import incremental, read_jsonl, write_csv, write_sql
from pipekit.plugin import SourcePath

CSV = "id,qty\n1,5\n2,6\n"
RECORD = '{"id": 1, "qty": 5}'
REFUSAL = r"had the fields .* may not replace its old rows\n.*out of the inbox"


@pytest.fixture
def load(sqlite):
    Path("in").mkdir()

    def run(reader="read_csv", settings="", stages="", reload=0, **options):
        source = f'incremental({reader}("in/*", file_field="file", {settings}), reload={reload})'
        sink = write_sql(sqlite.url, "t", mode="replace", by="file")
        (Pipeline.parse(source + stages, trusted=True) | sink).run(state=sqlite.url, **options)
        return len(sqlite.column("select file from t"))

    return run


@pytest.mark.parametrize(
    ("reader", "settings", "good", "junk"),
    [
        ("read_csv", "", CSV, "Export failed\n"),
        ("read_csv", "", CSV, "<html><body>502</body></html>"),
        ("read_csv", "", CSV, "id,q"),
        ("read_csv", "", CSV, "id,qty\nExport failed\n"),
        ("read_csv", "", CSV, "Export failed\nTry again\nlater\n"),
        ("read_csv", 'columns=["id", "qty"]', "1,5\n", "\n"),
        ("read_csv", 'columns=["id", "qty"]', "1,5\n", "Export failed\n"),
        ("read_jsonl", "", RECORD, ""),
        ("read_jsonl", "", RECORD, "Export failed\n"),
        ("read_jsonl", "", RECORD, '{"error": 502}'),
        ("read_json", "", f"[{RECORD}]", "[]"),
        ("read_json", "", f"[{RECORD}]", '{"error": 502}'),
        ("read_json", "", f"[{RECORD}]", '{"errors": []}'),
        ("read_lines", "", "one\n", ""),
    ],
)
def test_junk_fails_the_run_until_it_is_taken_away(load, reader, settings, good, junk):
    Path("in/a").write_text(good)
    rows = load(reader, settings)
    Path("in/a").write_text(junk)
    with pytest.raises(StageError, match=REFUSAL):
        load(reader, settings, rejects="bad.jsonl", max_rejects=9)
    Path("in/a").unlink()
    assert load(reader, settings) == rows > 0


@pytest.mark.parametrize("reload", [0, 1])
def test_junk_whose_rows_are_all_rejected_fails_a_large_run(load, reload):
    options = {"stages": " | convert(qty=int)", "rejects": "bad.jsonl"}
    Path("in/a").write_text(CSV)
    load(**options)
    Path("in/a").write_text("id,message\nx,failed\ny,sorry\n")
    Path("in/b").write_text("id,qty\n" + "3,7\n" * 20)
    with pytest.raises(StageError, match=REFUSAL):
        load(reload=reload, **options)
    Path("in/a").write_text("qty,id\n")
    assert load(reload=reload, **options) == 20


@pytest.mark.parametrize("format", ["parquet", "excel"])
def test_a_table_with_no_rows_needs_its_old_columns(load, format):
    def arrive(text):
        Path("new.csv").write_text(text)
        name = "a.xlsx" if format == "excel" else "a.parquet"
        Pipeline.parse(f'read_csv("new.csv") | write_{format}("{name}")', trusted=True).run()
        Path(name).replace(f"in/{name}")

    arrive(CSV)
    assert load(f"read_{format}") == 2
    arrive("error\n")
    with pytest.raises(StageError, match=REFUSAL):
        load(f"read_{format}")
    arrive("id,qty\n")
    assert load(f"read_{format}") == 0


@pytest.mark.parametrize("junk", ["x.csv", "error.csv"])
def test_an_archive_of_junk_removes_no_rows(load, junk):
    def arrive(member, text):
        with zipfile.ZipFile("in/a.zip", "w") as archive:
            archive.writestr(member, text)
        return load(settings='member="*.csv"')

    assert arrive("x.csv", CSV) == 2
    with pytest.raises(StageError, match=REFUSAL):
        arrive(junk, "Export failed\n")
    assert arrive("renamed.csv", "id,qty\n1,5\n") == 1


def test_a_correction_with_rows_may_lose_a_field(load):
    Path("in/a").write_text(CSV)
    load()
    Path("in/a").write_text("id\n1\n")
    assert load() == 1


def test_a_file_that_first_came_as_junk_can_be_corrected(load):
    options = {"stages": " | convert(qty=int)", "rejects": "bad.jsonl"}
    Path("in/a").write_text("Export failed\n")
    Path("in/b").write_text("Export failed\nsorry\n")
    Path("in/c").write_text(CSV)
    assert load(**options) == 2
    Path("in/a").write_text(CSV)
    Path("in/b").write_text(CSV)
    assert load(**options) == 6


def test_accepted_rows_whose_fields_are_all_new_need_a_reload():
    def load(text, reload=0):
        Path("a.jsonl").write_text(text)
        source = incremental(read_jsonl("a.jsonl", file_field="file"), reload=reload)
        (source | write_csv("out/{file}.csv", by="file")).run(state="state.json")

    output = Path("out/a.jsonl.csv")
    load(RECORD)
    with pytest.raises(StageError, match="reload=1"):
        load('{"error": 502}')
    assert "qty" in output.read_text()
    output.unlink()
    load('{"amount": 5}', reload=1)
    assert "amount" in output.read_text()


def test_a_source_of_the_users_is_checked_too(sqlite):
    @stage(kind="source")
    def read_words(path: SourcePath, file_field="file"):
        for word in Path(path).read_text().split():
            yield {"word": word, file_field: path}

    load = incremental(read_words("*.txt")) | write_sql(sqlite.url, "t", mode="replace", by="file")
    Path("a.txt").write_text("one")
    load.run(state=sqlite.url)
    Path("a.txt").write_text("")
    with pytest.raises(StageError, match=REFUSAL):
        load.run(state=sqlite.url)
