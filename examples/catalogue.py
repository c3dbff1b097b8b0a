"""Page through a products API, and load a list, a CSV and a table.

python examples/catalogue.py [PRODUCTS_URL [DATABASE_URL]]
"""

import sys

from local_api import serving

from pipekit.io import read_http, write_csv, write_sql
from pipekit.stages import branch, require, select


def main(url, database="sqlite:///catalogue.db"):
    products = (
        read_http(url, root="products")
        | require("description", "price")
        | select("description", "title", "price")
    )
    print(len(products.run().items), "products in a list")
    outputs = branch(write_csv("catalogue.csv"), write_sql(database, "products", mode="replace"))
    print((products | outputs).run().summary())


if __name__ == "__main__":
    with serving() as api:
        if sys.argv[1:]:
            main(*sys.argv[1:])
        else:
            main(f"{api}/north")
