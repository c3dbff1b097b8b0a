"""A user's function is watched for cells that it rewrites, and secrets that it moves."""

from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest

from pipekit import Pipeline, StageError, pure, stage

SALES = "shop;price;day\na; 1,234;03.04.2024\nb;4,70;14.04.2024\n"
SECRET = "hunter2-Zq"


def to_point(record):
    record["price"] = record["price"].replace(",", ".")
    return True


def month_first(record):
    day, month, year = record["day"].split(".")
    record["day"] = f"{month}/{day}/{year}"


def tidy(record):
    record["price"] = record["price"].strip()
    record["day"] = record["day"].replace(".", "/")
    return True


def moved(record):
    return {"user": record["user"], "plain": record.pop("password")}


@pure
def in_a_sentence(record):
    return {"user": record["user"], "plain": f"is {record['password']}"}


@stage(kind="expand")
def moved_twice(record):
    yield from [moved(record)] * 2


FUNCTIONS = {
    "to_point": to_point,
    "has_point": stage(kind="filter")(to_point),
    "month_first": month_first,
    "tidy": tidy,
    "moved": moved,
    "in_a_sentence": in_a_sentence,
    "moved_twice": moved_twice,
}


def run(text):
    return Pipeline.parse(text, use=FUNCTIONS, trusted=True).run()


@pytest.mark.parametrize(
    "stages",
    [
        "do(to_point) | convert(price=float)",
        "where(to_point) | convert(price=float)",
        "where(to_point(row)) | convert(price=float)",
        "has_point | convert(price=float)",
        'rename(shop="s") | do(to_point) | sort("s") | convert(price=float)',
        'per_group("shop", do(to_point) | convert(price=float))',
        'when(shop != "", do(to_point) | convert(price=float))',
        "parallel(do(to_point), 2) | convert(price=float)",
        "do(month_first) | convert(day=date)",
    ],
)
def test_a_rewritten_cell_is_not_read_in_the_spelling_of_its_column(stages):
    Path("sales.csv").write_text(SALES)
    with pytest.raises(StageError, match=r"the function changed \w+ from .* two readings"):
        run(f'read_csv("sales.csv") | {stages}')


@pytest.mark.parametrize("tidying", ["do(tidy)", "where(tidy)"])
def test_a_rewritten_cell_that_means_the_same_is_read(tidying):
    Path("sales.csv").write_text(SALES)
    found = run(f'read_csv("sales.csv") | {tidying} | convert(price=Decimal, day=date)').items
    assert found[0] == {"shop": "a", "price": Decimal("1.234"), "day": date(2024, 4, 3)}


def test_a_run_that_converts_nothing_may_rewrite_any_cell():
    Path("sales.csv").write_text(SALES)
    found = run('read_csv("sales.csv") | do(to_point)').items
    assert [record["price"] for record in found] == [" 1.234", "4.70"]


@pytest.mark.parametrize(
    "function", ["moved", "in_a_sentence", "moved_twice", "parallel(moved, 2)"]
)
@pytest.mark.parametrize(
    "later", ['sort("user") | convert(plain=int)', "aggregate(total=sum(plain))"]
)
def test_a_secret_that_a_function_has_moved_is_in_no_later_error(function, later):
    Path("users.csv").write_text(f"user,password\nannabel,{SECRET}\n")
    with pytest.raises(StageError, match=r"\*\*\*") as raised:
        run(f'read_csv("users.csv") | {function} | {later}')
    assert SECRET not in str(raised.value)
