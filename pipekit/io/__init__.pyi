"""What editors and type checkers see of the names that `__init__.py` loads lazily."""

from pipekit.definition import env
from pipekit.io.excel.reading import read_excel
from pipekit.io.excel.writing import write_excel
from pipekit.io.files.csv_reader import read_csv
from pipekit.io.files.csv_writer import write_csv
from pipekit.io.files.json import read_json, read_jsonl, write_json, write_jsonl
from pipekit.io.files.lines import read_lines, write_lines
from pipekit.io.files.parquet_reader import read_parquet
from pipekit.io.files.parquet_writer import write_parquet
from pipekit.io.files.replay import read_rejects
from pipekit.io.files.table import write_table
from pipekit.io.frames import read_frame
from pipekit.io.http.fetching import fetch
from pipekit.io.http.source import read_http
from pipekit.io.resuming.incremental import incremental
from pipekit.io.singer.reading import read_singer
from pipekit.io.singer.routing import on_stream
from pipekit.io.singer.tap import singer_tap
from pipekit.io.singer.target import singer_target
from pipekit.io.singer.writing import write_singer
from pipekit.io.sql.sink import write_sql
from pipekit.io.sql.source import read_sql

__all__ = [
    "env", "fetch", "incremental", "on_stream", "read_csv", "read_excel", "read_frame",
    "read_http", "read_json", "read_jsonl", "read_lines", "read_parquet", "read_rejects",
    "read_singer", "read_sql", "singer_tap", "singer_target", "write_csv", "write_excel",
    "write_json", "write_jsonl", "write_lines", "write_parquet", "write_singer", "write_sql",
    "write_table",
]  # fmt: skip
