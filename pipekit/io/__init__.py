"""The built-in sources and sinks. Each loads, with what it needs, when it is first used."""

from typing import TYPE_CHECKING

from pipekit.model.lazy import lazy_names

if TYPE_CHECKING:
    from pipekit.io.files.csv_reader import *
    from pipekit.io.files.csv_writer import *
    from pipekit.io.files.json import *
    from pipekit.io.files.lines import *
    from pipekit.io.files.replay import *
    from pipekit.io.files.table import *
    from pipekit.io.http.source import *
    from pipekit.io.resuming.incremental import *
    from pipekit.io.singer.reading import *
    from pipekit.io.singer.routing import *
    from pipekit.io.singer.tap import *
    from pipekit.io.singer.target import *
    from pipekit.io.singer.writing import *
    from pipekit.io.sql.sink import *
    from pipekit.io.sql.source import *
    from pipekit.pipeline import env as env
else:
    __getattr__ = lazy_names(
        __name__,
        {
            ".files.lines": "read_lines write_lines",
            ".files.csv_reader": "read_csv",
            ".files.csv_writer": "write_csv",
            ".files.json": "read_json read_jsonl write_json write_jsonl",
            ".files.table": "write_table",
            ".files.replay": "read_rejects",
            ".http.source": "read_http",
            ".sql.source": "read_sql",
            ".sql.sink": "write_sql",
            ".singer.reading": "read_singer",
            ".singer.writing": "write_singer",
            ".singer.tap": "singer_tap",
            ".singer.target": "singer_target",
            ".singer.routing": "on_stream",
            ".resuming.incremental": "incremental",
            "pipekit.pipeline": "env",
        },
    )
