"""What editors and type checkers see of the names that `__init__.py` loads lazily."""

from pipekit.stages.branching import branch
from pipekit.stages.combinators import do, each, recover, when
from pipekit.stages.computing import derive, expect, fill, require, where
from pipekit.stages.converting import (
    convert,
    to_bool,
    to_date,
    to_datetime,
    to_decimal,
    to_float,
    to_int,
)
from pipekit.stages.describing import describe
from pipekit.stages.extracting import extract
from pipekit.stages.grouping import aggregate, fold
from pipekit.stages.joining import join, lookup
from pipekit.stages.letters import remove_accents, remove_special_chars, snake_case
from pipekit.stages.merging import merge
from pipekit.stages.patterns import sub
from pipekit.stages.pivoting import melt, pivot
from pipekit.stages.reshaping import (
    drop,
    explode,
    flatten_fields,
    number_rows,
    pluck,
    rename,
    select,
    strip_fields,
)
from pipekit.stages.retrying import retry, throttle
from pipekit.stages.scaling.parallel import parallel
from pipekit.stages.sorting import sort
from pipekit.stages.streams import batch, skip, take, unbatch, unique
from pipekit.stages.subgroups import per_group
from pipekit.stages.text import (
    collapse_spaces,
    join_text,
    lowercase,
    remove_spaces,
    replace,
    strip,
    truncate,
    uppercase,
    words,
)

__all__ = [
    "aggregate", "batch", "branch", "collapse_spaces", "convert", "derive", "describe", "do",
    "drop", "each", "expect", "explode", "extract", "fill", "flatten_fields", "fold", "join",
    "join_text", "lookup", "lowercase", "melt", "merge", "number_rows", "parallel", "per_group",
    "pivot", "pluck", "recover", "remove_accents", "remove_spaces", "remove_special_chars",
    "rename", "replace", "require", "retry", "select", "skip", "snake_case", "sort", "strip",
    "strip_fields", "sub", "take", "throttle", "to_bool", "to_date", "to_datetime", "to_decimal",
    "to_float", "to_int", "truncate", "unbatch", "unique", "uppercase", "when", "where", "words",
]  # fmt: skip
