"""The examples on PostgreSQL. The docs run them on SQLite."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.processes import ENVIRONMENT, ROOT


def example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    return subprocess.run(
        command, capture_output=True, text=True, env=ENVIRONMENT | {"no_proxy": "*"}
    )


def test_the_catalogue_gets_every_page_despite_a_rate_limit(serve, postgres):
    products = [{"title": str(n), "description": "x", "price": n or None} for n in range(100)]

    def answer(request):
        skip = int(request.query.get("skip", 0))
        page = {"products": products[skip : skip + 30], "total": 100, "skip": skip}
        return page if len(server.requests) % 2 else (429, {"Retry-After": "0"}, b"")

    server = serve(answer)
    assert "99 products" in example("catalogue.py", server.url, postgres.url).stdout
    assert postgres("select count(*) from products") == [(99,)]


@pytest.mark.parametrize("way", [[], ["--triggers"]])
def test_coffee_fills_both_tables_or_neither(postgres, way):
    good = ROOT / "examples/data/coffee.csv"
    Path("bad.csv").write_text(good.read_text().replace("Little", "Big").replace("7.00", "seven"))
    for path, status in [(good, 0), (good, 0), ("bad.csv", 1)]:
        assert example("coffee.py", path, postgres.url, *way).returncode == status
        assert postgres.column("select name from roasters order by 1") == [
            "Harbour Drum",
            "Kettle & Crow",
            "Little Lantern",
        ]
        assert postgres("select count(*) from coffees") == [(6,)]
