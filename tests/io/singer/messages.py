"""Making Singer messages."""

import json
from pathlib import Path

from pipekit.io import (
    read_singer,
)


def schema(stream, key=("id",), **types):
    properties = {
        name: kind if isinstance(kind, dict) else {"type": kind}
        for name, kind in {"id": "integer", **types}.items()
    }
    return {
        "type": "SCHEMA",
        "stream": stream,
        "schema": {"properties": properties},
        "key_properties": list(key),
    }


def record(stream, version=None, **fields):
    return {"type": "RECORD", "stream": stream, "record": fields} | (
        {"version": version} if version else {}
    )


def state(n):
    return {"type": "STATE", "value": {"n": n}}


def activate(stream, version):
    return {"type": "ACTIVATE_VERSION", "stream": stream, "version": version}


def text_of(*messages):
    return "".join(f"{m if isinstance(m, str) else json.dumps(m)}\n" for m in messages)


def tap(*messages):
    Path("tap.singer").write_text(text_of(*messages))
    return read_singer("tap.singer")
