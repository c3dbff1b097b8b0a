"""Hypothesis strategies for inputs that are as untidy as real ones."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import filterfalse
from typing import Any, NamedTuple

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
_LONG_TEXT = "x" * 300
_ODD_TEXTS = ["", *_ODD_LETTERS, " a ", "a  B", "e\u0301", "0", "-1", _LONG_TEXT]
_NUMERAL = re.compile(r"-?\d+(\.\d+)?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_HAS_A_FORM = re.compile(
    r"""
    true | false | yes | no
    | .{0,12} \d{4}  # a date that ends in its year
    | [\W\d]+        # no letters, as in a time or an amount
    """,
    re.IGNORECASE | re.VERBOSE,
)
_ABSENT = object()
"""The new value of a field that is to be removed."""

MOST_MEMBERS = 5
"""Only this many members of a list, or rows of an array, are varied."""
MOST_CHANGES = 3
"""At most this many fields of one sample are changed at once."""
MOST_DEPTH = 20
MOST_MODELS = 20
"""Only this many of the samples are varied as a whole."""

Path = tuple[Any, ...]
"""The keys that lead to a nested field."""


def messy_text() -> st.SearchStrategy[str]:
    """Make text with Unicode spaces, combining marks, odd case mappings and control characters."""
    common = st.sampled_from("aB1 -_.,!")
    odd = st.sampled_from(_ODD_LETTERS)
    letters = common | odd | st.characters(codec="utf-8")
    texts = st.lists(letters, max_size=20).map("".join)
    return with_edges(texts, _ODD_TEXTS)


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
        return _extreme_numbers(value)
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
    if type(value) in (list, tuple):
        return [type(value)(), value[:1], value * 3]
    if isinstance(value, str):
        return _extreme_texts(value)
    return []


def _extreme_numbers(number: int | float | Decimal) -> list[Any]:
    kind: Any = float if isinstance(number, float) else type(number)
    extremes = [kind(0), kind(-1), kind(1), -number, kind(10**15)]
    if kind is not int:
        extremes.append(kind("0.000001"))
    return extremes


def _extreme_texts(text: str) -> list[str]:
    """Return odd texts. A numeral stays a numeral or becomes blank, and so does a date."""
    if _NUMERAL.fullmatch(text.strip()):
        numerals = ["", "0", "-1", "9" * 15]
        if "." in text:
            numerals.append("0.000001")
        return numerals
    if day := _ISO_DATE.match(text):
        time_of_day = text[day.end() :]
        dates = [other + time_of_day for other in ("1900-01-01", "2024-02-29", "9999-12-31")]
        return ["", *dates]
    texts = ["", " ", f" {text} "]
    if _is_free_text(text):
        texts += [text.upper(), "\u0130\u00a0e\u0301", _LONG_TEXT]
    return texts


def _is_free_text(text: str) -> bool:
    """Tell whether any text could stand in the place of this one."""
    if _NUMERAL.fullmatch(text.strip()) or _ISO_DATE.match(text):
        return False
    return not _HAS_A_FORM.fullmatch(text)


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
        return {field.name: getattr(value, field.name) for field in fields(value) if field.init}
    if type(value) in (list, tuple):
        return dict(enumerate(value[:MOST_MEMBERS]))
    return {}


def is_record(value: Any) -> bool:
    """Tell whether a value has named fields, and so is one example and not a list of them."""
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


class _Place(NamedTuple):
    """A field or a member, at any depth within a sample."""

    sample: Any
    path: Path
    value: Any
    is_in_dict: bool


def _places(sample: Any, within: Any, path: Path = ()) -> Iterator[_Place]:
    """Yield each place below `within`, which is the part of a sample at `path`."""
    if len(path) >= MOST_DEPTH:
        return
    for key, value in _members(within).items():
        inner_path = (*path, key)
        yield _Place(sample, inner_path, value, is_in_dict=isinstance(within, Mapping))
        yield from _places(sample, value, inner_path)


def _with_value_at(value: Any, path: Path, new: Any) -> Any:
    """Return a copy with a new value at a path. Only a dict can get a field that it lacks."""
    key = path[0]
    if len(path) > 1:
        new = _with_value_at(_members(value)[key], path[1:], new)
    elif not isinstance(value, Mapping) and key not in _members(value):
        raise KeyError(key)
    return _with_member(value, key, new)


def _changed(sample: Any, changes: Iterable[tuple[Path, Any]]) -> Any:
    """Return a copy of a sample, with each of the changes that can be made."""
    for path, new in changes:
        with suppress(Exception):  # it is not valid, or an earlier change took its parent away
            sample = _with_value_at(sample, path, new)
    return snapshot(sample)


def records_like(
    samples: Iterable[Mapping[str, Any]], *, gaps: bool = True
) -> st.SearchStrategy[dict[str, Any]]:
    """Make records like these, with a few fields blank, zero, negative, extreme, None or absent.

    Without `gaps`, no field is None or absent unless it is so in a sample, as in a CSV file.
    """
    records: list[Any] = [samples] if isinstance(samples, Mapping) else list(samples)
    if not records or not all(isinstance(record, Mapping) for record in records):
        raise PipelineError("records_like needs at least one sample, and each must be a dict")
    return _varied(list(map(dict, records)), gaps=gaps)


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value)


def _varied(samples: list[Any], *, gaps: bool) -> st.SearchStrategy[Any]:
    """Make samples with a few fields or members changed. Only those of a dict can have gaps."""
    places_by_path: defaultdict[Path, list[_Place]] = defaultdict(list)
    for sample in samples:
        for place in _places(sample, sample):
            places_by_path[place.path].append(place)
    if not places_by_path:
        return with_edges(st.nothing(), samples)

    edges = _with_extremes(samples)
    changes = []
    for path, places in places_by_path.items():
        values = [place.value for place in places]
        model = next(filterfalse(_is_empty, values), values[0])
        first = places[0]
        odd_values = _extremes(model)
        if gaps and first.is_in_dict:
            odd_values += [None, _ABSENT]
        edges += [_changed(first.sample, [(path, value)]) for value in odd_values]
        new_values = st.sampled_from(odd_values + values) | _like(model, values)
        changes.append(st.tuples(st.just(path), new_values))

    some_changes = st.lists(st.one_of(changes), max_size=MOST_CHANGES)
    varied = st.builds(_changed, st.sampled_from(samples), some_changes)
    return with_edges(varied, edges)


def _with_extremes(samples: list[Any]) -> list[Any]:
    """Return the samples, and after them the extremes of the first few."""
    edges = list(samples)
    for sample in samples[:MOST_MODELS]:
        edges += _extremes(sample)
    return edges


def _like(model: Any, values: list[Any]) -> st.SearchStrategy[Any]:
    """Make any value of the model's type if all are plausible, or else one of `values`."""
    if type(model) is int:
        return st.integers(-(10**15), 10**15)
    if isinstance(model, float):
        return st.floats(-1e15, 1e15)
    if isinstance(model, str) and _is_free_text(model):
        return messy_text()
    return st.sampled_from(values)


def inputs_like(examples: list[Any]) -> st.SearchStrategy[Any]:
    """Make variations of some examples, which may be of any type."""
    if any(map(_members, examples)):
        plain = [dict(example) if isinstance(example, Mapping) else example for example in examples]
        return _varied(plain, gaps=True)
    similar = [_like(example, examples) for example in examples[:MOST_MODELS]]
    return with_edges(st.one_of(similar), _with_extremes(examples))
