"""The made-up records that the benchmarks read, which are the same in every run."""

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


def csv_file(count=ROWS, records=orders, line_end="\n"):
    path = f"{records.__name__}-{count}.csv"
    if not os.path.exists(path):
        with open(path, "w", newline="") as file:
            writer = csv.writer(file, lineterminator=line_end)
            writer.writerow(next(records(1)))
            writer.writerows(map(dict.values, records(count)))
    return path


def jsonl_file(path, records):
    with open(path, "w") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
    return path


NOTES = ["très bien", "leave at the door", "größer als gedacht", "call first", "ok", "¡gracias!"]
NOTES += ["will order again", "arrived late", "as described", "fine, thank you"]


def sales(count):
    """Ten columns, with signed numbers, 30% blank discounts, and 10% of notes in quotes."""
    pick = random.Random(2)
    for number in range(count):
        yield {
            "id": number,
            "customer": f"C{pick.randrange(20_000):05}",
            "city": pick.choice(CITIES).partition(",")[0],
            "day": f"2024-{pick.randint(1, 12):02}-{pick.randint(1, 28):02}",
            "at": f"{pick.randrange(24):02}:{pick.randrange(60):02}:{pick.randrange(60):02}",
            "qty": pick.randint(-2, 20),
            "price": f"{pick.randrange(100, 50_000) / 100:.2f}",
            "discount": "" if pick.random() < 0.3 else f"0.{pick.randrange(1, 40):02}",
            "product": f"SKU-{pick.randrange(5_000):05}",
            "note": pick.choice(NOTES),
        }


REMARKS = ["всё хорошо", 'he said "thanks"', "оставить у двери", "ok", "late, again", "谢谢"]
REMARKS += ["as described", "call first", "none", "will order again"]


def trips(count):
    """Nine columns, with doubled quotes and text that is not Latin. Its file has CRLF."""
    pick = random.Random(3)
    for number in range(count):
        yield {
            "id": number,
            "driver": pick.choice(["Иван", "Ольга", "Wei", "Amara"]) + str(pick.randrange(9_000)),
            "city": pick.choice(["Москва", "Київ", "Almaty", "Riga", "北京"]),
            "day": f"2025-{pick.randint(1, 12):02}-{pick.randint(1, 28):02}",
            "product": f"T{pick.randrange(5_000):04}",
            "zone": f"Z{pick.randrange(200):03}",
            "qty": pick.randint(0, 6),
            "price": f"{pick.randrange(200, 9_000) / 100:.2f}",
            "remark": pick.choice(REMARKS),
        }
