"""Fill `roasters` and `coffees` from one pass over a CSV of reviews, in one transaction.

python examples/coffee.py [REVIEWS_CSV [DATABASE_URL [--triggers]]]

With --triggers, on PostgreSQL, the rows are copied into a table whose triggers fill those two.
"""

import sys
from decimal import Decimal
from pathlib import Path

from pipekit.io import read_csv, write_sql
from pipekit.stages import branch, convert, rename, select, unique

HERE = Path(__file__).parent

reviews = convert({"100g_USD": Decimal}) | rename({"100g_USD": "price", "review": "description"})
roasters = (
    select("roaster", "loc_country")
    | rename(roaster="name", loc_country="location")
    | unique("name")
)
coffees = select("name", "price", "description", "origin")


def main(path=HERE / "data/coffee.csv", database="sqlite:///coffee.db", way=None):
    if way == "--triggers":
        tables = (HERE / "coffee_triggers.sql").read_text()
        load = write_sql(database, "coffee_import", before=tables)
    else:
        load = branch(
            roasters | write_sql(database, "roasters", mode="replace"),
            coffees | write_sql(database, "coffees", mode="replace"),
        )
    print((read_csv(path) | reviews | load).run().summary())


if __name__ == "__main__":
    main(*sys.argv[1:])
