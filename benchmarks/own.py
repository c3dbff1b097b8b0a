"""The functions that pipekit is given with `--use`."""

from benchmarks.peers import functions
from benchmarks.peers.functions import slowly_tagged, tag, tagged
from pipekit import pure

code = pure(functions.code)
pure_tag = pure(tag)

__all__ = ["code", "pure_tag", "slowly_tagged", "tag", "tagged"]
