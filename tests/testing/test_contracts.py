"""Each law of the contracts catches a connector that breaks it."""

import gzip
import json
import os
import re
import threading
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path

import pytest

from pipekit import DataError, Layout, Part, PipelineError, Refused, Sink, stage
from pipekit.io import read_jsonl, write_jsonl
from pipekit.plugin import Table, find_files
from pipekit.testing import check_file_source, check_sink, check_source
from pipekit.testing.contracts import leaks

RECORDS = [{"group": "ab"[n % 2], "n": n, "text": f"text {n}"} for n in range(6)]
TABLE = Table.transposed(RECORDS[0], [tuple(record.values()) for record in RECORDS])
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
ON_WORKERS = ["reads_the_same_on_workers"]


@pytest.fixture(autouse=True)
def _little_patience(monkeypatch):
    monkeypatch.setattr(leaks, "_SECONDS_TO_LET_GO", 0.05)


@pytest.fixture
def kept():
    with ExitStack() as exits:
        yield exits


def broken_laws(check, *arguments, **settings):
    with pytest.raises(AssertionError) as caught:
        check(*arguments, **settings)
    return re.findall(r"^  (\w+):", str(caught.value), re.MULTILINE)


class Sound(Sink):
    def __init__(self, path, mode, by):
        self.path = path
        self.mode = mode
        self.by = by
        self.items = []

    def write(self, items):
        if "bad" in items:
            raise Refused("it is bad")
        self.items += items

    def commit(self):
        self.save()

    def save(self):
        files = {} if self.by else {self.path: []}
        for item in self.items:
            path = self.path.format(**item) if self.by else self.path
            files.setdefault(path, []).append(item)
        for path, items in files.items():
            with open(path, "a" if self.mode == "append" else "w") as file:
                file.writelines(json.dumps(item) + "\n" for item in items)


def writer(kind):
    @stage(kind="sink", takes_run=True)
    def write(context, path, mode="replace", by=None):
        return kind(path, mode, by)

    return write


def check_writer(write, **settings):
    modes = ["replace", "append"]
    check_sink(write, read_jsonl, RECORDS, modes=modes, by="group", refused="bad", **settings)


class MakesFloats(Sound):
    def save(self):
        self.items = [{**item, "n": float(item["n"])} for item in self.items]
        super().save()


class Strips(Sound):
    def save(self):
        self.items = [{**item, "text": item["text"].strip()} for item in self.items]
        super().save()


class KeepsTheLastBatch(Sound):
    def write(self, items):
        self.items = list(items)


class IgnoresTables(Sound):
    takes_tables = True

    def write(self, items):
        if isinstance(items, list):
            super().write(items)


class NeedsARecord(Sound):
    def finish(self):
        self.first = self.items[0]


class SavesAnyway(Sound):
    def rollback(self):
        self.save()


class LeavesADraft(Sound):
    def rollback(self):
        Path(f"{self.path}.draft").touch()


class SavesTooSoon(Sound):
    def prepare(self):
        self.save()

    def commit(self):
        pass


class KeepsPartOfARefusedBatch(Sound):
    def write(self, items):
        for item in items:
            super().write([item])


class AlwaysReplaces(Sound):
    def __init__(self, path, mode, by):
        super().__init__(path, "replace", by)


class IgnoresBy(Sound):
    def __init__(self, path, mode, by):
        super().__init__(path, mode, None)


def test_a_sound_sink_passes():
    check_writer(writer(Sound))


@pytest.mark.parametrize(
    ("kind", "law"),
    [
        (MakesFloats, "values_come_back"),
        (Strips, "text_comes_back"),
        (KeepsTheLastBatch, "batches_do_not_matter"),
        (IgnoresTables, "tables_equal_dicts"),
        (NeedsARecord, "takes_no_records"),
        (SavesAnyway, "failure_keeps_old_output"),
        (LeavesADraft, "failure_keeps_old_output"),
        (SavesTooSoon, "commits_with_the_run"),
        (KeepsPartOfARefusedBatch, "refused_item_is_a_reject"),
        (AlwaysReplaces, "modes_hold"),
        (IgnoresBy, "by_splits_the_records"),
    ],
)
def test_a_faulty_sink_is_caught(kind, law):
    assert law in broken_laws(check_writer, writer(kind))


def test_a_sink_that_empties_its_file_when_it_is_built_fails_the_dry_run():
    def write(path, **settings):
        Path(path).write_text("")
        return writer(Sound)(path, **settings)

    assert "dry_run_writes_nothing" in broken_laws(check_writer, write)


def test_a_sink_that_leaves_a_file_open_is_caught(kept):
    class Leaks(Sound):
        def close(self):
            kept.callback(os.close, os.open(os.devnull, os.O_RDONLY))

    assert broken_laws(check_writer, writer(Leaks)) == ["lets_go"]


def test_a_finding_names_the_law_and_shows_the_difference():
    with pytest.raises(AssertionError) as caught:
        check_writer(writer(Strips))
    assert str(caught.value).splitlines() == [
        "the sink breaks its contract",
        "  text_comes_back: with hard texts, item 1 is {'group': 'a', 'n': 0, 'text': 'padded'}",
        "    it should be {'group': 'a', 'n': 0, 'text': ' padded '}",
    ]


def test_a_law_can_be_skipped_by_its_exact_name():
    check_writer(writer(Strips), skip=["text_comes_back"])
    with pytest.raises(PipelineError, match="did you mean text_comes_back"):
        check_writer(writer(Strips), skip=["text_come_back"])


def test_too_few_records_would_prove_nothing():
    with pytest.raises(PipelineError, match="at least four"):
        check_sink(writer(Sound), read_jsonl, RECORDS[:3])
    with pytest.raises(PipelineError, match="at least two"):
        check_source(source_of(list), [])


def source_of(parts, **traits):
    @stage(kind="source", takes_run=True, **traits)
    def read(context):
        return parts()

    return read()


def broken_by(parts, *, records=RECORDS, traits=None, **settings):
    source = source_of(parts, **traits or {})
    return broken_laws(check_source, source, records, skip=ON_WORKERS, **settings)


def test_a_sound_source_passes():
    check_source(source_of(lambda: [Part(RECORDS)]), RECORDS)


def test_a_source_that_loses_a_record_is_caught():
    assert "gives_the_records" in broken_by(lambda: [Part(RECORDS[:-1])])


def test_a_source_that_changes_between_runs_is_caught():
    numbers = count()
    assert "reads_the_same_twice" in broken_by(lambda: [Part([next(numbers), 1])], records=[0, 1])


def test_pieces_that_overlap_are_caught():
    def split(context, start=0, stop=6):
        return [((0, 4), {}), ((3, 6), {})]

    @stage(kind="source", split=split)
    def read(start=0, stop=6):
        return range(start, stop)

    assert broken_laws(check_source, read(), range(6)) == ON_WORKERS


def test_a_source_that_closes_its_file_only_at_the_end_is_caught(kept):
    def parts():
        file = kept.enter_context(open(os.devnull))  # noqa: SIM115
        yield from (Part([record]) for record in RECORDS)
        file.close()

    assert "stops_early" in broken_by(parts)


def test_a_source_that_leaves_a_thread_running_is_caught(kept):
    done = threading.Event()
    kept.callback(done.set)

    def parts():
        threading.Thread(target=done.wait).start()
        return [Part(RECORDS)]

    assert "lets_go" in broken_by(parts)


def test_a_wrong_or_absent_position_is_caught():
    first = Part(RECORDS[:3], origin="a", lines=range(3))
    assert broken_by(lambda: [first, Part(RECORDS[3:])]) == ["errors_have_positions"]
    whole = Part(RECORDS, origin="a", lines=range(6))
    assert broken_by(lambda: [whole], position="a:1") == ["errors_have_positions"]


@pytest.mark.parametrize("parts", [list, lambda: [Part({}["items"])]])
def test_a_missing_input_that_is_silent_or_cryptic_is_caught(parts):
    laws = broken_by(lambda: [Part(RECORDS)], missing=source_of(parts))
    assert laws == ["missing_input_is_an_error"]


@pytest.mark.parametrize(("gives", "items"), [("tables", RECORDS), ("records", TABLE)])
def test_a_false_gives_is_caught(gives, items):
    assert broken_by(lambda: [Part(items)], traits={"gives": gives}) == ["gives_is_true"]


def test_a_false_one_header_is_caught():
    records = [{"a": 1}, {"b": 2}]
    laws = broken_by(lambda: [Part(records)], records=records, traits={"one_header": True})
    assert laws == ["one_header_is_true"]


@pytest.mark.parametrize("layout", [Layout(["n"]), Layout(RECORDS[0].keys(), types={"n": str})])
def test_a_false_layout_is_caught(layout):
    assert broken_by(lambda: [Part(RECORDS, layout)]) == ["layout_is_true"]


@stage(kind="source", takes_run=True)
def read_by_hand(context, path, lacks):
    if lacks == "a clear error" and not os.path.exists(path) and "*" not in path:
        raise DataError("no such file")
    for name in find_files(path)[: 1 if lacks == "globs" else None]:
        content = Path(name).read_bytes()
        if name.endswith(".gz") and lacks != "gzip":
            content = gzip.decompress(content)
        records = list(map(json.loads, content.splitlines()))
        yield Part(records, origin=None if lacks == "positions" else name)


@pytest.mark.parametrize(
    ("lacks", "law"),
    [
        ("positions", "errors_name_the_file"),
        ("a clear error", "errors_name_the_file"),
        ("globs", "reads_globs"),
        ("gzip", "reads_gzip"),
    ],
)
def test_a_file_source_that_lacks_something_is_caught(lacks, law):
    read = partial(read_by_hand, lacks=lacks)
    assert broken_laws(check_file_source, read, LINES, RECORDS, skip=ON_WORKERS) == [law]


def test_a_finding_that_several_laws_share_is_spelled_out_once():
    with pytest.raises(AssertionError) as caught:
        check_source(read_jsonl("missing.jsonl"), RECORDS, skip=ON_WORKERS)
    assert "lets_go: the same as for gives_the_records" in str(caught.value)


def test_a_sink_in_the_place_of_its_maker_is_refused():
    with pytest.raises(PipelineError, match="makes the sink from a path"):
        check_sink(write_jsonl("a.jsonl"), read_jsonl)


def test_one_mode_needs_no_list():
    check_sink(write_jsonl, read_jsonl, RECORDS, modes="append")
