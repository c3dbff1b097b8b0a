"""What editors and type checkers see of the names that `__init__.py` loads lazily."""

from pipekit.core.annotations import Count, between
from pipekit.core.checks import (
    Condition,
    FieldName,
    SinkPath,
    Size,
    SourcePath,
    SourcePipeline,
    made_of,
)
from pipekit.core.errors import listing, shorten, show, suggestion
from pipekit.core.expression import Node, field_node
from pipekit.core.labels import quote
from pipekit.core.traits import Role, unchanged
from pipekit.plugin.bookmarks.bookmark import Bookmark
from pipekit.plugin.empty_pipes import refusing_empty_pipe
from pipekit.plugin.file_sinks import BinarySink, TextSink, check_by, check_width, file_sink
from pipekit.plugin.file_sources import by_file, find_files, is_one_file, read_files
from pipekit.plugin.headers.header import Row as HeaderRow
from pipekit.plugin.headers.header import WidthError, header_of, start_of_data
from pipekit.plugin.headers.totals import as_totals_say
from pipekit.plugin.key_files import KeyFiles
from pipekit.plugin.missing import without_marks
from pipekit.plugin.settings import Mode
from pipekit.runtime.context import Context
from pipekit.runtime.frames import parts_of_frame as parts_from_arrow
from pipekit.runtime.messages import (
    Batch,
    Counts,
    End,
    Failure,
    Message,
    Note,
    Operator,
    Pause,
    end_of,
)
from pipekit.runtime.needs import Grouping, Needs, Output
from pipekit.runtime.protocols import Pieces
from pipekit.tables.arrow_types import GrowingSchema, in_schema
from pipekit.tables.arrow_types import arrow_table as to_arrow
from pipekit.tables.columns import Column
from pipekit.tables.operations import (
    Applied,
    Become,
    Change,
    Expect,
    Keep,
    Operation,
    Reshape,
    Set,
    masked,
)
from pipekit.tables.record_stage import record_stage
from pipekit.tables.schema import Field, Header, Schema
from pipekit.tables.spool import Spool
from pipekit.tables.stream_classes import Gatherer, Ranked, Reducer, SortOrder, TableStep
from pipekit.tables.table import Offer, RowsFailed, Table
from pipekit.transport.input import Block as TextBlock
from pipekit.transport.input import Compression, Encoding, Input
from pipekit.transport.transaction import Transaction
from pipekit.values.cells import cell_text, need_records
from pipekit.values.fields import Record, Texts, get_field, is_blank, key_for, listed
from pipekit.values.json_text import decode as decode_json
from pipekit.values.json_text import encode as encode_json

NAMES_BY_JOB: dict[str, dict[str, str]]

__all__ = [
    "Applied", "Batch", "Become", "BinarySink", "Bookmark", "Change", "Column", "Compression",
    "Condition", "Context", "Count", "Counts", "Encoding", "End", "Expect", "Failure", "Field",
    "FieldName", "Gatherer", "Grouping", "GrowingSchema", "Header", "HeaderRow", "Input", "Keep",
    "KeyFiles", "Message", "Mode", "Needs", "Node", "Note", "Offer", "Operation", "Operator",
    "Output", "Pause", "Pieces", "Ranked", "Record", "Reducer", "Reshape", "Role", "RowsFailed",
    "Schema", "Set", "SinkPath", "Size", "SortOrder", "SourcePath", "SourcePipeline", "Spool",
    "Table", "TableStep", "TextBlock", "TextSink", "Texts", "Transaction", "WidthError",
    "as_totals_say", "between", "by_file", "cell_text", "check_by", "check_width", "decode_json",
    "encode_json", "end_of", "field_node", "file_sink", "find_files", "get_field", "header_of",
    "in_schema", "is_blank", "is_one_file", "key_for", "listed", "listing", "made_of", "masked",
    "need_records", "parts_from_arrow", "quote", "read_files", "record_stage",
    "refusing_empty_pipe", "shorten", "show", "start_of_data", "suggestion", "to_arrow",
    "unchanged", "without_marks",
]  # fmt: skip
