"""The source text of a pipeline: cutting it into stages, and pointing at places in it."""

import ast
import re
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate

from pipekit.core.credentials import blanked
from pipekit.core.errors import PipelineError, shorten
from pipekit.core.references import PARAM_MARK

MAX_TEXT = 1_000_000
MAX_NESTING = 60

STRING = (
    r'"""(?:[^\\]|\\.)*?"""'
    r'|"(?:[^"\\\n]|\\.)*+"'
    r"|'''(?:[^\\]|\\.)*?'''"
    r"|'(?:[^'\\\n]|\\.)*+'"
)
"""A Python string literal. The patterns below match one whole, so as to skip what is within it."""
_TOKEN = re.compile(
    STRING
    + r"|#[^\n]*"  # a comment
    + r"|\\\n"  # a backslash that continues a line
    + r"|[][(){}|\n\"']",  # a bracket, a bar, a line end, or a quote that is never closed
    re.DOTALL,
)
_SEPARATOR = re.compile(rf"{STRING}|[][(){{}}]|(?P<gap>[\s,;]+)", re.DOTALL)
"""A string, a bracket, or a gap of spaces, commas and semicolons."""
_LAYOUT = re.compile(rf"({STRING})|(?:\s|\\\n|#[^\n]*)+", re.DOTALL)
"""A string, or a stretch of spaces, line breaks and comments."""

_TOO_DEEP = f"this is nested more than {MAX_NESTING} deep\nsplit it into several stages"
_SYNTAX_HINT = (
    "a stage is name or name(settings); text and paths go in quotes, "
    'and a field with an odd name is row["first name"]\n'
    "stages are separated by |"
)


class Source:
    """The text of one stage or expression, within the text that it came in."""

    def __init__(self, whole: str, start: int, end: int) -> None:
        piece = whole[start:end]
        self.whole = whole
        self.start = end - len(piece.lstrip())
        self.text = piece.strip()
        self.bytes = self.text.encode(errors="replace")
        line_sizes = (len(line) + 1 for line in self.bytes.split(b"\n"))
        self.line_starts = list(accumulate(line_sizes, initial=0))

    def tree(self) -> ast.expr:
        """Parse the text as one Python expression."""
        try:
            with warnings.catch_warnings(action="ignore"):  # as in Python, "\d" keeps its backslash
                return ast.parse(self.text, mode="eval").body
        except SyntaxError as error:
            raise self._syntax_error(error) from None
        except (RecursionError, MemoryError):
            raise error_at(self.whole, self.start, _TOO_DEEP) from None
        except ValueError:
            raise error_at(self.whole, self.start, "the text is not valid Unicode") from None

    def _syntax_error(self, error: SyntaxError) -> PipelineError:
        lines_before = self.text.split("\n")[: (error.lineno or 1) - 1]
        line_start = sum(len(line) + 1 for line in lines_before)
        column = max((error.offset or 1) - 1, 0)
        offset = self.start + line_start + column
        return error_at(self.whole, offset, f"{error.msg}\n{_SYNTAX_HINT}")

    def span(self, node: ast.expr | ast.keyword) -> tuple[int, int]:
        """Return where a node starts and ends. Python's parser counts in bytes."""
        start = self._line_start(node.lineno) + node.col_offset
        end = self._line_start(node.end_lineno or 1) + (node.end_col_offset or 0)
        return start, end

    def _line_start(self, line_number: int) -> int:
        return self.line_starts[min(line_number, len(self.line_starts)) - 1]

    def segment(self, node: ast.expr | ast.keyword) -> str:
        """Return the text of a node."""
        start, end = self.span(node)
        return self.bytes[start:end].decode(errors="ignore")

    def spelling(self, node: ast.Name | ast.keyword) -> str:
        """Return a name as it was written. Python's parser turns `µg` into `μg`."""
        name = node.id if isinstance(node, ast.Name) else node.arg or ""
        written = self.segment(node).partition("=")[0].strip()
        return written if unicodedata.normalize("NFKC", written) == name else name

    def error(self, node: ast.expr | ast.keyword, message: str) -> PipelineError:
        """Make an error that points at a node."""
        start, _ = self.span(node)
        before = self.bytes[:start].decode(errors="ignore")
        return error_at(self.whole, self.start + len(before), message)

    @contextmanager
    def placing(self, node: ast.expr) -> Iterator[None]:
        """Make an error that is raised within the block point at a node."""
        try:
            yield
        except PipelineError as error:
            raise self.error(node, str(error)) from None

    def check_depth(self, node: ast.expr, depth: int) -> None:
        """Refuse a node that is nested too deep."""
        if depth > MAX_NESTING:
            raise self.error(node, _TOO_DEEP)


def error_at(text: str, offset: int, message: str) -> PipelineError:
    """Make an error that shows the line that it is about, with a caret under the place."""
    offset = min(offset, len(text))
    line_start = text.rfind("\n", 0, offset) + 1
    line_number = text.count("\n", 0, offset) + 1
    place = f"line {line_number}, column {offset - line_start + 1}"

    shown_start = max(line_start, offset - 1_000)
    line = blanked(text[shown_start : offset + 1_000].partition("\n")[0])
    caret = offset - shown_start
    before = shorten(line[:caret][-60:], 200)
    after = shorten(line[caret:])
    pointer = f"  {before}{after}\n  {' ' * len(before)}^"

    cause, newline, hint = message.partition("\n")
    return PipelineError(f"{place}: {cause}\n{pointer}{newline}{hint}")


def checked(text: str) -> str:
    """Refuse what cannot be a pipeline's text. Return the text with plain line ends."""
    if not isinstance(text, str):
        raise PipelineError(f"a pipeline's text is a string, not {type(text).__name__}")
    if PARAM_MARK in text:
        raise PipelineError('Python has filled in a parameter\nwrite param("name") within the text')
    if len(text) > MAX_TEXT:
        raise PipelineError(f"the text has {len(text):,} characters; the limit is {MAX_TEXT:,}")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def one_line(text: str) -> str:
    """Drop the comments and line breaks of an expression."""
    return _LAYOUT.sub(lambda match: match[1] or " ", text).strip()


def split_stages(text: str) -> Iterator[Source]:
    """Cut at each `|` and line end outside brackets, strings and comments."""
    start = 0
    after_bar = False
    opened: list[int] = []
    for token in _TOKEN.finditer(text + "\n"):
        mark = token[0]
        if mark in "([{":
            opened.append(token.start())
            if len(opened) > MAX_NESTING:
                raise error_at(text, token.start(), _TOO_DEEP)
        elif mark in ")]}":
            if not opened:
                raise error_at(text, token.start(), f"this {mark} closes nothing")
            opened.pop()
        elif mark in ('"', "'"):
            raise error_at(text, token.start(), f"this {mark} is never closed")
        elif not opened and mark[0] in "|\n#\\":
            if text[start : token.start()].strip():
                yield Source(text, start, token.start())
            elif after_bar and mark == "|":
                raise error_at(text, token.start(), "there is no stage before this |")
            start = token.end()
            after_bar = mark == "|"
    if opened:
        raise error_at(text, opened[-1], f"this {text[opened[-1]]} is never closed")


def split_at_gaps(source: Source) -> list[Source]:
    """Cut at the spaces, commas and semicolons outside brackets and strings."""
    pieces = []
    start = source.start
    end = start + len(source.text)
    depth = 0
    for token in _SEPARATOR.finditer(source.whole, start, end):
        if token[0] in ("(", "[", "{"):
            depth += 1
        elif token[0] in (")", "]", "}"):
            depth -= 1
        elif token["gap"] and not depth:
            pieces.append(Source(source.whole, start, token.start()))
            start = token.end()
    pieces.append(Source(source.whole, start, end))
    return [piece for piece in pieces if piece.text]
