"""What editors and type checkers see of the names that `__init__.py` loads lazily."""

from pipekit.core.annotations import Count, between
from pipekit.core.binder import Binder
from pipekit.core.checks import (
    Condition,
    FieldName,
    SinkPath,
    SourcePath,
    SourcePipeline,
    made_of,
)
from pipekit.core.credentials import SECRET_NAME
from pipekit.core.errors import listing, shorten, show, suggestion
from pipekit.core.expression import Node, field_node, loose
from pipekit.core.extras import optional
from pipekit.core.labels import label, quote
from pipekit.core.locations import in_bucket
from pipekit.core.quoting import in_url
from pipekit.core.references import Env
from pipekit.core.scalars import Written, as_decimal
from pipekit.core.stage import Stage, leaves, rebuild, walk
from pipekit.core.streaming import is_frame
from pipekit.core.traits import ITEM_KINDS, Role, unchanged
from pipekit.plugin.arrow_text import render_cells, render_lines, render_numerals
from pipekit.plugin.bookmarks.bookmark import Bookmark
from pipekit.plugin.bookmarks.file_field import FileNames, file_field_of, names_at_sink
from pipekit.plugin.bookmarks.identity import Environment, resolved
from pipekit.plugin.bookmarks.inbox import Changed, Inbox
from pipekit.plugin.bookmarks.partial_totals import ALLOW_PARTIAL_TOTALS, Cursor, check_totals
from pipekit.plugin.bookmarks.watermark import Watermark
from pipekit.plugin.empty_pipes import refusing_empty_pipe
from pipekit.plugin.file_sinks import BinarySink, TextSink, check_by, check_width, file_sink
from pipekit.plugin.file_sources import by_file, find_files, is_one_file, read_files, with_name
from pipekit.plugin.headers.first_rows import (
    Units,
    check_one_table,
    row_of_units,
    skipped_first_rows,
    units_error,
)
from pipekit.plugin.headers.header import (
    SAMPLE_LINES,
    HeaderRow,
    WidthError,
    header_of,
    start_of_data,
)
from pipekit.plugin.headers.total_labels import has_total_label, is_total_label
from pipekit.plugin.headers.total_stems import TOTAL_STEM, TOTAL_STEM_END, has_total_stem
from pipekit.plugin.headers.totals import (
    TotalError,
    as_totals_say,
    total_error,
    with_known_totals,
    with_totals,
    without_totals,
)
from pipekit.plugin.item_context import ItemContext
from pipekit.plugin.json_lines import parse_json_lines
from pipekit.plugin.json_schema import (
    DECIMAL_FORMATS,
    JsonCheck,
    JsonChecker,
    JsonSchema,
    read_decimal,
    resolve_refs,
    type_names,
)
from pipekit.plugin.key_files import KeyFiles, percent_escaped
from pipekit.plugin.missing import without_marks
from pipekit.plugin.references import names_in, secrets_in_config
from pipekit.plugin.rejects_file import part_of_reject, reject_entries
from pipekit.plugin.samples import sample_of
from pipekit.plugin.settings import By, Columns, Method, Mode, Skip, Totals
from pipekit.plugin.stdout import is_stdout, stdout_sinks, write_stdout
from pipekit.plugin.stream_keys import Keys, current_name, declared_schema, key_fields, key_of
from pipekit.plugin.threads import thread_count, threads_of
from pipekit.runtime.batch_spool import BatchSpool
from pipekit.runtime.context import Context
from pipekit.runtime.frames import layout_from_arrow, parts_from_arrow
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
from pipekit.tables import arrow
from pipekit.tables.arrow_types import (
    GrowingSchema,
    agrees_with,
    arrow_type_for,
    in_schema,
    to_exact_arrow,
)
from pipekit.tables.columns import (
    TEXT,
    Column,
    Gather,
    Later,
    Mask,
    Selection,
    Strided,
    Taken,
    as_column,
)
from pipekit.tables.frames import (
    MOST_TABLE_BYTES,
    ArrowCells,
    Nanoseconds,
    arrow_columns,
    arrow_durations,
    rows_per_table,
)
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
from pipekit.tables.samples import SAMPLE_ROWS, Sample
from pipekit.tables.schema import Field, Header, Schema
from pipekit.tables.sorted_runs import Block
from pipekit.tables.spool import Spool
from pipekit.tables.stream_classes import Gatherer, Ranked, Reducer, SortOrder, TableStep
from pipekit.tables.table import Offer, RowsFailed, Table
from pipekit.transport.buckets import FileInfo
from pipekit.transport.compression import Compression, Member, plain_name
from pipekit.transport.input import (
    MAX_COLUMNS,
    MAX_LINE,
    Encoding,
    Input,
    TextBlock,
    count_lines,
    open_file,
)
from pipekit.transport.listing import file_info, is_folder, list_files
from pipekit.transport.scratch import scratch_folder
from pipekit.transport.transaction import Transaction
from pipekit.values.bookmark_order import TIMED_ID, meaning, spelled_like, year_last
from pipekit.values.cells import (
    cell_text,
    cell_texts,
    has_nanoseconds,
    is_nat,
    is_quotient,
    need_records,
    number_texts,
)
from pipekit.values.dates import date_question
from pipekit.values.fields import (
    Record,
    Texts,
    get_field,
    is_blank,
    key_for,
    keyword,
    listed,
    need_record,
)
from pipekit.values.json_paths import items_at, record_lists, value_at
from pipekit.values.json_text import JsonError, decode_json, encode_json, encode_json_lines
from pipekit.values.numbers import NUMERAL, number_question, read_numeral
from pipekit.values.spellings import COMMA, POINT, WAYS, Question, Spelling

NAMES_BY_JOB: dict[str, dict[str, str]]

__all__ = [
    "ALLOW_PARTIAL_TOTALS",
    "COMMA",
    "DECIMAL_FORMATS",
    "ITEM_KINDS",
    "MAX_COLUMNS",
    "MAX_LINE",
    "MOST_TABLE_BYTES",
    "NUMERAL",
    "POINT",
    "SAMPLE_LINES",
    "SAMPLE_ROWS",
    "SECRET_NAME",
    "TEXT",
    "TIMED_ID",
    "TOTAL_STEM",
    "TOTAL_STEM_END",
    "WAYS",
    "Applied",
    "ArrowCells",
    "Batch",
    "BatchSpool",
    "Become",
    "BinarySink",
    "Binder",
    "Block",
    "Bookmark",
    "By",
    "Change",
    "Changed",
    "Column",
    "Columns",
    "Compression",
    "Condition",
    "Context",
    "Count",
    "Counts",
    "Cursor",
    "Encoding",
    "End",
    "Env",
    "Environment",
    "Expect",
    "Failure",
    "Field",
    "FieldName",
    "FileInfo",
    "FileNames",
    "Gather",
    "Gatherer",
    "Grouping",
    "GrowingSchema",
    "Header",
    "HeaderRow",
    "Inbox",
    "Input",
    "ItemContext",
    "JsonCheck",
    "JsonChecker",
    "JsonError",
    "JsonSchema",
    "Keep",
    "KeyFiles",
    "Keys",
    "Later",
    "Mask",
    "Member",
    "Message",
    "Method",
    "Mode",
    "Nanoseconds",
    "Needs",
    "Node",
    "Note",
    "Offer",
    "Operation",
    "Operator",
    "Output",
    "Pause",
    "Pieces",
    "Question",
    "Ranked",
    "Record",
    "Reducer",
    "Reshape",
    "Role",
    "RowsFailed",
    "Sample",
    "Schema",
    "Selection",
    "Set",
    "SinkPath",
    "Skip",
    "SortOrder",
    "SourcePath",
    "SourcePipeline",
    "Spelling",
    "Spool",
    "Stage",
    "Strided",
    "Table",
    "TableStep",
    "Taken",
    "TextBlock",
    "TextSink",
    "Texts",
    "TotalError",
    "Totals",
    "Transaction",
    "Units",
    "Watermark",
    "WidthError",
    "Written",
    "agrees_with",
    "arrow",
    "arrow_columns",
    "arrow_durations",
    "arrow_type_for",
    "as_column",
    "as_decimal",
    "as_totals_say",
    "between",
    "by_file",
    "cell_text",
    "cell_texts",
    "check_by",
    "check_one_table",
    "check_totals",
    "check_width",
    "count_lines",
    "current_name",
    "date_question",
    "declared_schema",
    "decode_json",
    "encode_json",
    "encode_json_lines",
    "end_of",
    "field_node",
    "file_field_of",
    "file_info",
    "file_sink",
    "find_files",
    "get_field",
    "has_nanoseconds",
    "has_total_label",
    "has_total_stem",
    "header_of",
    "in_bucket",
    "in_schema",
    "in_url",
    "is_blank",
    "is_folder",
    "is_frame",
    "is_nat",
    "is_one_file",
    "is_quotient",
    "is_stdout",
    "is_total_label",
    "items_at",
    "key_fields",
    "key_for",
    "key_of",
    "keyword",
    "label",
    "layout_from_arrow",
    "leaves",
    "list_files",
    "listed",
    "listing",
    "loose",
    "made_of",
    "masked",
    "meaning",
    "names_at_sink",
    "names_in",
    "need_record",
    "need_records",
    "number_question",
    "number_texts",
    "open_file",
    "optional",
    "parse_json_lines",
    "part_of_reject",
    "parts_from_arrow",
    "percent_escaped",
    "plain_name",
    "quote",
    "read_decimal",
    "read_files",
    "read_numeral",
    "rebuild",
    "record_lists",
    "record_stage",
    "refusing_empty_pipe",
    "reject_entries",
    "render_cells",
    "render_lines",
    "render_numerals",
    "resolve_refs",
    "resolved",
    "row_of_units",
    "rows_per_table",
    "sample_of",
    "scratch_folder",
    "secrets_in_config",
    "shorten",
    "show",
    "skipped_first_rows",
    "spelled_like",
    "start_of_data",
    "stdout_sinks",
    "suggestion",
    "thread_count",
    "threads_of",
    "to_exact_arrow",
    "total_error",
    "type_names",
    "unchanged",
    "units_error",
    "value_at",
    "walk",
    "with_known_totals",
    "with_name",
    "with_totals",
    "without_marks",
    "without_totals",
    "write_stdout",
    "year_last",
]  # fmt: skip
