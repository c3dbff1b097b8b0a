"""Workers parse the pieces of one CSV file and render its lines, with a serial run's results."""

import random
import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from pipekit import StageError
from pipekit.io import read_csv, write_csv
from pipekit.io.csv import pieces, reader, rows
from pipekit.stages import parallel

ROWS = 1_500
LATE = 1_200
"""By this row the header is written, and the workers render."""
TEXTS = ["a", "Oslo", "é", "", "a,b", 'say ""hi""', "two\nlines", "=1+1", "\xa0=1", "-5"]
PARSE = "workers parse the input"
RENDER = "workers render the output for the sink"


@pytest.fixture(autouse=True, params=["lists", "arrow"] if find_spec("pyarrow") else ["lists"])
def _file_of_many_pieces(request, monkeypatch, _own_folder):
    chance = random.Random(0)
    lines = [f'{number},"{chance.choice(TEXTS)}"\n' for number in range(ROWS)]
    Path("in.csv").write_bytes("".join(["n,text\n", *lines]).encode())
    monkeypatch.setattr(pieces, "LEAST_BYTES", 0)
    monkeypatch.setattr(pieces, "MOST_LETTERS", 1_000)
    monkeypatch.setattr(rows, "BYTES_A_COLUMN", 0)
    monkeypatch.setattr(rows, "BLOCK_BYTES", 1_000)
    monkeypatch.setattr(reader, "SAMPLE_LINES", 1)
    monkeypatch.setattr("pipekit.transport.input._BLOCK", 1_000)
    if request.param == "arrow":
        monkeypatch.setattr(reader, "ARROW_BYTES", 0)
        monkeypatch.setattr(pieces, "LEAST_ARROW_LETTERS", 0)


def adds_a_field(record):
    return record | {"formula": f"={record['n']}"}


def adds_a_field_late(record):
    if LATE <= int(record["n"]) < LATE + 200:
        return record | {"late": "=1"}
    return record


def fails_at_times(record):
    return record | {"share": 1 / (int(record["n"]) % 700 - 400)}


def gives_half_a_letter(record):
    return record | {"letter": "\ud800" if int(record["n"]) == LATE else "x"}


def outcome(middle, **options):
    """Return all that a run leaves behind, and apart from that the paths that it took."""
    report = (read_csv("in.csv") | middle | write_csv("out.csv")).run(stats=True, **options)
    files = {}
    for path in Path().glob("out.*"):
        files[path.name] = path.read_bytes()
        path.unlink()
    counts = report.read, report.written, report.rejected, report.guarded
    return {"counts": counts, "stages": report.stages, "files": files}, report.paths


@pytest.mark.parametrize(
    ("function", "rejected"),
    [
        (adds_a_field, 0),
        (adds_a_field_late, 0),
        (fails_at_times, 2),
        (gives_half_a_letter, 1),
    ],
)
def test_workers_give_the_files_and_counts_of_a_serial_run(function, rejected):
    serial, serial_paths = outcome(function, rejects="out.jsonl")
    shared, paths = outcome(parallel(function, 1), rejects="out.jsonl")
    assert shared == serial
    assert serial["counts"][:3] == (ROWS, ROWS - rejected, rejected)
    assert paths.count(PARSE) == paths.count(RENDER) == 1
    assert not {PARSE, RENDER} & set(serial_paths)


@pytest.mark.parametrize("function", [fails_at_times, gives_half_a_letter])
def test_workers_give_the_error_of_a_serial_run(function):
    messages = []
    for middle in (function, parallel(function, 1)):
        with pytest.raises(StageError) as caught:
            outcome(middle)
        messages.append(str(caught.value))
        assert not Path("out.csv").exists()
    assert messages[1] == messages[0]
    assert re.search(r"in\.csv:\d+", messages[0])


def test_stats_do_not_say_that_workers_render_if_the_sink_does():
    pipeline = read_csv("in.csv") | parallel(adds_a_field, 1) | write_csv("out.csv", ["n"])
    paths = pipeline.run(stats=True).paths
    assert PARSE in paths
    assert RENDER not in paths
