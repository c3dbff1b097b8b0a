"""Files of plain lines."""

from pathlib import Path

from pipekit.io import read_lines


def test_only_line_ends_end_a_line():
    Path("f").write_bytes("a\u2028b\x0c\r\n\nc\rd".encode())
    assert read_lines("f").run().items == ["a\u2028b\x0c", "", "c", "d"]
