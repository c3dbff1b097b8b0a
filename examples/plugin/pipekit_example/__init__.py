"""An example plug-in. It uses only public names of pipekit."""

from pipekit_example.duck import read_duckdb, write_duckdb
from pipekit_example.fixed_width import read_fixed_width

__all__ = ["read_duckdb", "read_fixed_width", "write_duckdb"]
