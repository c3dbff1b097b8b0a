"""The cookbook's pipelines, on larger files, give what DuckDB does."""

import csv
import random
import re
import subprocess
from datetime import date, datetime, timedelta
from pathlib import Path

import duckdb
import pytest

from tests.processes import ENVIRONMENT, ROOT

PAGE = (ROOT / "docs/cookbook.md").read_text()


@pytest.fixture(autouse=True)
def _files(_own_folder):
    pick, start = random.Random(1), datetime(2024, 3, 15)
    orders = (
        f"{n},{date(2024, 1, 1) + timedelta(pick.randrange(120))},c{pick.randrange(300)},"
        f"land {pick.randrange(9)},{pick.randrange(9)},{pick.randrange(1, 10_500) / 100:.2f}\n"
        for n in range(3_000)
    )
    Path("orders.csv").write_text("id,day,customer,country,qty,price\n" + "".join(orders))
    Path("customers.csv").write_text("name,city\n" + "".join(f"c{n},x\n" for n in range(320)))
    times = (start + timedelta(seconds=40 * n) for n in range(2_000))
    line = '::1 - - [{:%d/%b/%Y:%H:%M:%S} +0100] "GET / HTTP/1.1" {} 0\n'
    Path("access.log").write_text(
        "".join(line.format(at, pick.choice([200, 404, 503])) for at in times)
    )
    Path("wide.csv").write_text(
        "country,2022,2023\n" + "".join(f"l{n},{n},{-n}\n" for n in range(99))
    )
    Path("month.pipe").write_text(re.search(r"title=month.pipe\n(.*?)```", PAGE, re.DOTALL)[1])


def cook(title):
    """Run the commands of a section, and return what the last one prints."""
    section = PAGE.partition(f"## {title}")[2].partition("\n## ")[0]
    for command in re.findall(r"^\$ (.*(?:\n> .*)*)", section, re.MULTILINE):
        words = ["bash", "-c", command.replace("\n> ", "\n")]
        done = subprocess.run(words, capture_output=True, text=True, env=ENVIRONMENT)
        assert done.returncode in (0, 3), done.stderr
    return done.stdout


ORDERS = "read_csv('orders.csv', types={'price': 'decimal(9,2)'})"


@pytest.mark.parametrize(
    ("title", "query"),
    [
        (
            "Revenue",
            "select date_trunc('month', day)::date, sum(qty * price), count(distinct customer), "
            f"round(median((qty * price)::double), 3) from {ORDERS} group by 1 order by min(id)",
        ),
        (
            "The top three",
            f"select country, id from {ORDERS} "
            "qualify row_number() over (partition by country order by price desc, id) <= 3 "
            "order by (select min(id) from 'orders.csv' o where o.country = read_csv.country), "
            "price desc, id",
        ),
        (
            "Errors an hour",
            "select strftime(strptime(column0[10:29], '%d/%b/%Y:%H:%M:%S') - interval 1 hour, "
            "'%Y-%m-%dT%H:00:00+00:00'), count_if(column0 like '% 503 0') "
            "from read_csv('access.log', header=false, delim='|', quote='') group by 1 order by 1",
        ),
        ("Wide to long", "from read_csv('wide.csv', header=true)"),
        (
            "One saved",
            f"select id from {ORDERS} where day between '2024-03-01' and '2024-03-31' and qty >= 2",
        ),
    ],
)
def test_a_table_is_duckdbs(title, query):
    def plain(rows):
        return [
            [float(c) if re.fullmatch(r"-?[\d.]+", str(c)) else str(c) for c in row] for row in rows
        ]

    [_, *rows] = csv.reader(cook(title).splitlines())
    assert plain(rows) == plain(duckdb.sql(query).fetchall()) != []


@pytest.mark.parametrize(
    ("title", "pattern", "query"),
    [
        (
            "Customers with no",
            r'"name":"(\w+)"',
            "select name from 'customers.csv' anti join 'orders.csv' on name = customer",
        ),
        ("Rules", r"csv:(\d+)", "select id + 2 from 'orders.csv' where qty <= 0 or price >= 100"),
        ("One file a", r'"n":(\d+)', "select count(*) from 'orders.csv' group by country"),
    ],
)
def test_a_list_is_duckdbs(title, pattern, query):
    expected = sorted(str(value) for [value] in duckdb.sql(query).fetchall())
    assert sorted(re.findall(pattern, cook(title))) == expected != []
