"""What editors and type checkers see of the names that `__init__.py` loads lazily."""

from pipekit.stages.branches import branch
from pipekit.stages.caching.cached import cached
from pipekit.stages.calls import of_fields
from pipekit.stages.combinators import do, each, recover, when
from pipekit.stages.conversions import (
    convert,
    to_bool,
    to_date,
    to_datetime,
    to_decimal,
    to_float,
    to_int,
)
from pipekit.stages.extraction import extract
from pipekit.stages.fields import (
    derive,
    drop,
    explode,
    fill,
    flatten_fields,
    number_rows,
    pluck,
    rename,
    select,
    strip_fields,
)
from pipekit.stages.filters import expect, require, where
from pipekit.stages.forks import fallback, fork, unpack
from pipekit.stages.groups.aggregate import aggregate, fold
from pipekit.stages.groups.describe import describe
from pipekit.stages.groups.per_group import per_group
from pipekit.stages.groups.pivot import melt, pivot
from pipekit.stages.joins.join import join, lookup
from pipekit.stages.merges import merge
from pipekit.stages.order import sort
from pipekit.stages.patterns import sub
from pipekit.stages.retries import retry, throttle
from pipekit.stages.streams import batch, skip, take, unbatch, unique
from pipekit.stages.text import (
    collapse_spaces,
    join_text,
    lowercase,
    remove_accents,
    remove_spaces,
    remove_special_chars,
    replace,
    snake_case,
    strip,
    truncate,
    uppercase,
    words,
)
from pipekit.stages.timeouts import timeout
from pipekit.stages.workers.parallel import parallel

__all__ = [
    "aggregate",
    "batch",
    "branch",
    "cached",
    "collapse_spaces",
    "convert",
    "derive",
    "describe",
    "do",
    "drop",
    "each",
    "expect",
    "explode",
    "extract",
    "fallback",
    "fill",
    "flatten_fields",
    "fold",
    "fork",
    "join",
    "join_text",
    "lookup",
    "lowercase",
    "melt",
    "merge",
    "number_rows",
    "of_fields",
    "parallel",
    "per_group",
    "pivot",
    "pluck",
    "recover",
    "remove_accents",
    "remove_spaces",
    "remove_special_chars",
    "rename",
    "replace",
    "require",
    "retry",
    "select",
    "skip",
    "snake_case",
    "sort",
    "strip",
    "strip_fields",
    "sub",
    "take",
    "throttle",
    "timeout",
    "to_bool",
    "to_date",
    "to_datetime",
    "to_decimal",
    "to_float",
    "to_int",
    "truncate",
    "unbatch",
    "unique",
    "unpack",
    "uppercase",
    "when",
    "where",
    "words",
]  # fmt: skip
