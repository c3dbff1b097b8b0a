"""Inputs that are as untidy as real ones."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import toolz
from hypothesis import strategies as st

from pipekit.core.copies import snapshot
from pipekit.core.errors import PipelineError
from pipekit.testing import arrays

_ODD_LETTERS = (
    " \t\n\r\u00a0\u2003\u2028\u3000\u200b\ufeff"  # spaces, and what only looks like nothing
    "\u0301\u0308\u200d"  # combining marks
    "\u212a\u0130\u0131\u00df\u1e9e\u017f\u01c5\u03a3\u03c2\ufb01"  # surprising case mappings
    "\0\x1b\x1c\x7f\x85"  # control characters
    "\u00b2\u0663\u00e9\u4e2d\U0001f600'\"\\%"
)
_ODD_TEXTS = ["", *_ODD_LETTERS, " a ", "a  B", "e\u0301", "0", "-1", "x" * 300]
_ABSENT = object()
MOST_MEMBERS = 5

Path = tuple[Any, ...]


def messy_text() -> st.SearchStrategy[str]:
    """Text with Unicode spaces, combining marks, odd case mappings and control characters."""
    common, odd = st.sampled_from("aB1 -_.,!"), st.sampled_from(_ODD_LETTERS)
    letters = common | odd | st.characters(codec="utf-8")
    return with_edges(st.lists(letters, max_size=20).map("".join), _ODD_TEXTS)


def with_edges(strategy: st.SearchStrategy[Any], edges: list[Any]) -> st.SearchStrategy[Any]:
    """Add edge cases to a strategy. The laws try each of them before they search."""
    both = (strategy | st.sampled_from(edges)).map(snapshot)
    both.edges = edges  # type: ignore[attr-defined]
    return both


def _extremes(value: Any) -> list[Any]:
    """Return values of the same type and form at which code tends to break."""
    if arrays.is_array(value):
        return arrays.shorter(value)
    if isinstance(value, bool):
        return [False, True]
    if isinstance(value, int | float | Decimal):
        kind: Any = float if isinstance(value, float) else type(value)
        tiny = [] if kind is int else [kind("0.000001")]
        return [kind(0), kind(-1), kind(1), -value, kind(10**15), *tiny]
    if isinstance(value, datetime):
        return [value.replace(year, 2, 29, 23, 59, 59) for year in (1904, 2400)]
    if isinstance(value, date):
        return [date(1900, 1, 1), date(2024, 2, 29), date(9999, 12, 31)]
    if isinstance(value, time):
        return [value.replace(0, 0, 0, 0), value.replace(23, 59, 59)]
    if type(value) is timedelta:
        return [timedelta(0), -value, timedelta(microseconds=1), timedelta(days=36_500)]
    if type(value) is bytes:
        return [b"", value[:1], value * 3, b"\0", b"\xff"]
    if type(value) in (set, frozenset):
        return [type(value)(), type(value)(sorted(value, key=repr)[:1])]
    if not isinstance(value, str):
        return [type(value)(), value[:1], value * 3] if type(value) in (list, tuple) else []
    if re.fullmatch(r"-?\d+(\.\d+)?", value.strip()):
        return ["", "0", "-1", "9" * 15, *(["0.000001"] if "." in value else [])]
    if re.match(r"\d{4}-\d\d-\d\d", value):
        return ["", *(day + value[10:] for day in ("1900-01-01", "2024-02-29", "9999-12-31"))]
    has_a_form = re.fullmatch(r"(?i)true|false|yes|no|.{0,12}\d{4}|[\W\d]+", value)
    free_text = [] if has_a_form else [value.upper(), "\u0130\u00a0e\u0301", "x" * 300]
    return ["", " ", f" {value} ", *free_text]


def _members(value: Any) -> Mapping[Any, Any]:
    """Return the fields of a dict or an object, or the first members of a list or an array."""
    if arrays.is_array(value):
        return arrays.first_cells(value, MOST_MEMBERS)
    if isinstance(value, Mapping):
        return value
    if hasattr(value, "_asdict"):
        return value._asdict()  # type: ignore[no-any-return]
    if hasattr(type(value), "model_fields"):
        return {name: getattr(value, name) for name in type(value).model_fields}
    if is_dataclass(value) and not isinstance(value, type):
        return {one.name: getattr(value, one.name) for one in fields(value) if one.init}
    return dict(enumerate(value[:MOST_MEMBERS])) if type(value) in (list, tuple) else {}


def is_record(value: Any) -> bool:
    if type(value) in (list, tuple) or arrays.is_array(value):
        return False
    return isinstance(value, Mapping) or bool(_members(value))


def _with_member(value: Any, key: Any, new: Any) -> Any:
    """Return a changed copy. An object's own validation may refuse the change."""
    if arrays.is_array(value):
        return arrays.with_cell(value, key, new)
    if isinstance(value, Mapping):
        return toolz.dissoc(value, key) if new is _ABSENT else {**value, key: new}
    if hasattr(value, "_asdict"):
        return value._replace(**{key: new})
    if hasattr(type(value), "model_fields"):
        return value.__pydantic_validator__.validate_assignment(value.model_copy(), key, new)
    if type(value) in (list, tuple):
        return type(value)([*value[:key], new, *value[key + 1 :]])
    return replace(value, **{key: new})


def _places(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any, bool]]:
    """Yield the path and value of each nested field, and whether that is in a dict."""
    for key, inner in _members(value).items() if len(path) < 20 else ():
        yield (*path, key), inner, isinstance(value, Mapping)
        yield from _places(inner, (*path, key))


def _changed(sample: Any, changes: Iterable[tuple[Path, Any]]) -> Any:
    def at(value: Any, key: Any, *rest: Any, new: Any) -> Any:
        is_new = isinstance(value, Mapping) and not rest
        old = None if is_new else _members(value)[key]
        return _with_member(value, key, at(old, *rest, new=new) if rest else new)

    for path, new in changes:
        with suppress(Exception):  # it is not valid, or an earlier change took its parent away
            sample = at(sample, *path, new=new)
    return snapshot(sample)


def records_like(
    samples: Iterable[Mapping[str, Any]], *, gaps: bool = True
) -> st.SearchStrategy[dict[str, Any]]:
    """Records like these, with a few fields blank, zero, negative, extreme, None or absent.

    Without `gaps`, no field is None or absent unless it is so in a sample, as in a CSV file.
    """
    records: list[Any] = [samples] if isinstance(samples, Mapping) else list(samples)
    if not records or not all(isinstance(record, Mapping) for record in records):
        raise PipelineError("records_like needs at least one sample, and each must be a dict")
    return _varied(list(map(dict, records)), gaps=gaps)


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value)


def _varied(samples: list[Any], *, gaps: bool) -> st.SearchStrategy[Any]:
    """Change up to three fields or members of a sample. Only those of a dict can have gaps."""
    seen: dict[Path, list[Any]] = {}
    first_with: dict[Path, tuple[Any, bool]] = {}
    for sample in samples:
        for path, value, is_in_dict in _places(sample):
            seen.setdefault(path, []).append(value)
            first_with.setdefault(path, (sample, is_in_dict))
    if not seen:
        return with_edges(st.nothing(), samples)
    edges, changes = [odd for sample in samples[:20] for odd in _extremes(sample)], []
    for path, values in seen.items():
        model = next((value for value in values if not _is_empty(value)), values[0])
        sample, is_in_dict = first_with[path]
        odd = [*_extremes(model), *([None, _ABSENT] if gaps and is_in_dict else [])]
        edges += [_changed(sample, [(path, value)]) for value in odd]
        new_values = st.sampled_from(odd + values) | like(model, values)
        changes.append(st.tuples(st.just(path), new_values))
    varied = st.builds(_changed, st.sampled_from(samples), st.lists(st.one_of(changes), max_size=3))
    return with_edges(varied, [*samples, *edges])


def like(model: Any, values: list[Any]) -> st.SearchStrategy[Any]:
    """Draw any value of the model's type if all are plausible, or else one of `values`."""
    if type(model) is int:
        return st.integers(-(10**15), 10**15)
    if isinstance(model, float):
        return st.floats(-1e15, 1e15)
    is_free_text = isinstance(model, str) and "x" * 300 in _extremes(model)
    return messy_text() if is_free_text else st.sampled_from(values)


def inputs_like(examples: list[Any]) -> st.SearchStrategy[Any]:
    if any(map(_members, examples)):
        plain = [dict(one) if isinstance(one, Mapping) else one for one in examples]
        return _varied(plain, gaps=True)
    edges = [*examples, *(odd for example in examples[:20] for odd in _extremes(example))]
    return with_edges(st.one_of([like(example, examples) for example in examples[:20]]), edges)
