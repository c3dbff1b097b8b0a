"""Fetch two products APIs at the same time, from async code, into one CSV.

python examples/merge_products.py [FIRST_URL SECOND_URL]
"""

import asyncio
import sys

from local_api import serving

from pipekit import expr
from pipekit.io import read_http, write_csv
from pipekit.stages import derive, merge, number_rows, select


async def main(north, south):
    products = (
        merge(read_http(north, root="products"), read_http(south, root="products"))
        | number_rows("id")
        | derive(realPrice=expr("floor(price * (1 - discountPercentage / 100))"))
        | select("id", "title", "price", "realPrice", "rating")
        | write_csv("products.csv")
    )
    report = await products.run_async()
    print(report.summary())


if __name__ == "__main__":
    with serving() as api:
        urls = sys.argv[1:] or [f"{api}/north", f"{api}/south"]
        asyncio.run(main(*urls))
