"""The made-up orders that the benchmarks read: 8 columns, the same in every run."""

import csv
import json
import os
import random

ROWS = 300_000
CITIES = ["Lima", "Oslo", "Nairobi", "São Paulo", "Taipei", "Portland, OR", "Porto", "Hanoi"]


def orders(count):
    pick = random.Random(1)
    for number in range(count):
        yield {
            "id": number,
            "customer": f"customer {pick.randrange(50_000)}",
            "city": pick.choice(CITIES),
            "product": f"SKU-{pick.randrange(5_000):05}",
            "qty": pick.randrange(10),
            "price": pick.randrange(100, 20_000) / 100,
            "day": f"2024-{pick.randint(1, 12):02}-{pick.randint(1, 28):02}",
            "note": pick.choice(["gift", "leave at the door", "call first", "none"]),
        }


def csv_file(count=ROWS):
    path = f"orders-{count}.csv"
    if not os.path.exists(path):
        with open(path, "w", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(next(orders(1)))
            writer.writerows(map(dict.values, orders(count)))
    return path


def jsonl_file(path, records):
    with open(path, "w") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
    return path
