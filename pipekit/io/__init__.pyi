"""What editors and type checkers see of the names that `__init__.py` loads lazily."""

from pipekit.core.references import env
from pipekit.io.bookmarks.incremental import incremental
from pipekit.io.csv.reader import read_csv
from pipekit.io.csv.writer import write_csv
from pipekit.io.excel.reader import read_excel
from pipekit.io.excel.writer import write_excel
from pipekit.io.frames.reader import read_frame
from pipekit.io.http.fetch import fetch
from pipekit.io.http.source import read_http
from pipekit.io.json.files import read_json, read_jsonl, write_json, write_jsonl
from pipekit.io.lines.files import read_lines, write_lines
from pipekit.io.parquet.reader import read_parquet
from pipekit.io.parquet.writer import write_parquet
from pipekit.io.rejects.reader import read_rejects
from pipekit.io.singer.on_stream import on_stream
from pipekit.io.singer.reader import read_singer
from pipekit.io.singer.tap import singer_tap
from pipekit.io.singer.target import singer_target
from pipekit.io.singer.writer import write_singer
from pipekit.io.sql.sink import write_sql
from pipekit.io.sql.source import read_sql
from pipekit.io.table.writer import write_table

__all__ = [
    "env", "fetch", "incremental", "on_stream", "read_csv", "read_excel", "read_frame",
    "read_http", "read_json", "read_jsonl", "read_lines", "read_parquet", "read_rejects",
    "read_singer", "read_sql", "singer_tap", "singer_target", "write_csv", "write_excel",
    "write_json", "write_jsonl", "write_lines", "write_parquet", "write_singer", "write_sql",
    "write_table",
]  # fmt: skip
