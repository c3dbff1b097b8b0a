"""`explain` says what each of the user's functions is given."""

import pytest

from pipekit import Pipeline, pure
from pipekit.cli.advice import advice_on
from pipekit.core.binder import Binder
from pipekit.runtime.paths import paths_of

USE = {
    "tag": lambda a, b: a + b,
    "code": pure(lambda a, b: a + b),
}


def enrich(record):
    return record


def stages(text):
    whole = f'read_csv("in.csv") | {text} | write_csv'
    return Pipeline.parse(whole, use=USE | {"enrich": enrich}, trusted=True).stages


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("derive(t=tag(a, b))", "tag is given a, b, for each record; if it is pure, @pure"),
        ("derive(t=code(a, b))", "code is given a, b, once for each distinct input"),
        ("parallel(enrich)", "enrich is given each whole item; a function of some fields"),
        ("where(enrich)", "as in where(enrich(a, b))"),
    ],
)
def test_each_function_gets_a_line(text, advice):
    [line] = advice_on(stages(f"convert(a=int) | {text}"))
    assert advice in line


def test_a_function_of_fields_stays_on_columns_and_one_of_records_gives_them_back():
    assert list(paths_of(stages("derive(t=tag(a, b))"), Binder())) == [
        "on columns: read_csv, derive, write_csv"
    ]
    assert list(paths_of(stages("enrich"), Binder())) == [
        "on columns: read_csv",
        "on records: enrich (enrich runs your code)",
        "on columns: write_csv",
    ]
