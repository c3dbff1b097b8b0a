"""The laws look into nested stages, lazy results and objects."""

import io
import itertools
import re
from dataclasses import dataclass
from typing import NamedTuple

import pydantic
import pytest
import toolz.curried

from pipekit import DataError, Pipeline
from pipekit.io import on_stream, read_singer, write_lines
from pipekit.stages import do, each, lowercase, recover, strip, truncate, when
from pipekit.testing import Finding, check, ensures, equivalent, idempotent


def found(law, *arguments, **settings):
    with pytest.raises(Finding) as caught:
        law(*arguments, **settings)
    return caught.value


def invert(number: int):
    return 1 / number


def test_ensures_checks_each_result():
    ensures(strip | truncate(3), lambda text: len(text) <= 3)
    finding = found(ensures, truncate(3) | str.upper | strip, lambda text: len(text) <= 3)
    assert finding.stage == "upper"
    assert len(finding.input.upper()) > 3


@pytest.mark.parametrize(
    ("p", "smallest"),
    [(each(invert), [0]), (each(when(lambda n: n < 5, invert)), [0]), (do(invert), 0)],
)
def test_the_stage_at_fault_is_found_within_a_combinator(p, smallest):
    finding = found(check, p)
    assert (finding.stage, finding.input) == ("invert", smallest)
    assert "invert() ==> raised ZeroDivisionError" in str(finding)


def test_an_impure_stage_is_found_within_a_combinator():
    numbers = itertools.count()

    def ticket(item):
        return next(numbers)

    def empty(record):
        record.clear()

    assert found(check, each([ticket, bool]), [[1]]).stage == "ticket"
    assert found(check, recover([dict, do(empty)], KeyError), [{"a": 1}]).stage == "empty"
    check(each(recover(invert, ZeroDivisionError)))


def test_lazy_results_are_compared_by_their_items():
    upper, lower = toolz.curried.map(str.upper), toolz.curried.map(str.lower)
    check([str.split, upper, " ".join])
    check([len, itertools.count, toolz.curried.take(3)])
    equivalent([str.split, upper], [str.split, lambda words: (word.upper() for word in words)])
    assert "iter([" in str(found(equivalent, [str.split, upper], [str.split, lower]))
    assert "ValueError" in str(found(check, [str.split, toolz.curried.map(int)]))


@dataclass(frozen=True)
class Member:
    age: int


class Row(NamedTuple):
    age: int


class Model(pydantic.BaseModel, frozen=True):
    age: int = pydantic.Field(ge=0)


@pytest.mark.parametrize("kind", [Member, Row, Model])
def test_the_fields_of_an_object_are_varied(kind):
    assert found(check, lambda user: 1 / user.age, [kind(age=1)]).input == kind(age=0)
    assert found(check, lambda team: 1 / team["users"][0].age, [{"users": [kind(age=1)]}],
                 allow=(LookupError, TypeError)).input == {"users": [kind(age=0)]}  # fmt: skip


def test_a_model_is_varied_only_within_its_own_rules():
    ensures(lambda user: user.age, lambda age: age >= 0, Model(age=1))


def test_the_members_of_a_list_are_varied():
    assert found(check, lambda row: 1 / row[1], [[1, 2]], allow=IndexError).input[1] == 0
    idempotent(each(strip | lowercase), [["a", "B"]])


def test_each_stream_is_checked_with_its_own_records():
    messages = []
    for name, record in [("users", {"name": "Ann"}), ("orders", {"qty": 2})]:
        messages.append({"type": "SCHEMA", "stream": name, "schema": {"properties": {}}})
        messages.append({"type": "RECORD", "stream": name, "record": record})
    write_lines("tap.singer").run(messages)
    users = read_singer("tap.singer") | on_stream("users", Pipeline.parse("convert(name=strip)"))
    check(users, allow=DataError)
    p = users | on_stream("orders", Pipeline.parse("derive(each=1 / qty)"))
    assert found(check, p, allow=DataError).input == {"qty": 0}


def test_iterators_within_iterators_and_files_are_not_used_up():
    sizes = Pipeline([itertools.groupby, lambda groups: [len(list(one)) for _, one in groups]])
    check(sizes, ["aab"])
    check([io.StringIO, lambda file: file.read()], ["a"])
    found(equivalent, sizes, [itertools.groupby, lambda groups: [0 for _ in groups]], ["aab"])


@pytest.mark.parametrize(
    "make", [lambda text: {"a": text}.values(), re.compile(".*").match, io.StringIO]
)
def test_objects_without_equality_are_told_apart(make):
    equivalent(make, lambda text: make(text), ["a"])
    found(equivalent, make, [str.upper, make], ["a"])


def test_a_predicate_may_be_an_expression_or_async():
    async def is_odd(n):
        return n % 2

    ensures(abs, "row >= 0", [2])
    assert found(ensures, abs, is_odd, [1]).input == 0
