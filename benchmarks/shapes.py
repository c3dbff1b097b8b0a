"""Made-up items of many kinds and shapes, which are the same in every run."""

import random
from datetime import date, timedelta

PROSE = "Москва доставка 東京 配送済み Αθήνα παράδοση café Größe unitPrice (USD) 42 mail, it's OK"
WORDS = PROSE.split()
QUOTED = ['say "yes"', "a, b and c", "two\nlines", '5" nail, steel', "plain"]


def text(pick, n):
    return " ".join(pick.choices(WORDS, k=pick.randint(2, 9)))


def day(pick, n):
    return date(2015, 1, 1) + timedelta(pick.randrange(3_650))


def record(pick, n):
    return {
        "id": n,
        "shop": pick.choice(WORDS),
        "buyer": f"B{pick.randrange(30_000)}",
        "units": pick.randint(0, 30),
        "cost": pick.randrange(10**6) / 100,
        "remark": pick.choice([None, " late ", "ok", "ποτέ"]),
    }


def cells(pick, n):
    return {name: "" if one is None else str(one) for name, one in record(pick, n).items()}


def nested(pick, n):
    place = {"city": pick.choice(WORDS), "at": {"x": pick.randrange(90), "y": pick.randrange(90)}}
    return {"id": n, "place": place, "tags": pick.choices(WORDS, k=pick.randint(1, 4))}


MAKERS = {
    "texts": text,
    "lists": lambda pick, n: text(pick, n).split(),
    "ints": lambda pick, n: str(pick.randrange(-(10**6), 10**6)),
    "fractions": lambda pick, n: f"{pick.randrange(10**7) / 100:.2f}",
    "flags": lambda pick, n: pick.choice(["true", "false", "yes", "no"]),
    "days": lambda pick, n: day(pick, n).isoformat(),
    "times": lambda pick, n: f"{day(pick, n)}T{pick.randrange(24):02}:{pick.randrange(60):02}:00",
    "records": record,
    "cells": cells,
    "nested": nested,
    "narrow": lambda pick, n: {"id": n},
    "wide": lambda pick, n: {f"c{place}": pick.randrange(1_000) for place in range(100)},
    "quoted": lambda pick, n: {"id": n} | {name: pick.choice(QUOTED) for name in "abcd"},
    "non-Latin": lambda pick, n: {"id": n, "a": text(pick, n), "b": text(pick, n)},
    "sparse": lambda pick, n: {"id": n} | {f"f{one}": n for one in pick.sample(range(20), 3)},
}
SHAPES = ["narrow", "wide", "quoted", "non-Latin", "nested", "sparse"]


def items(kind, count):
    """Wide records come in a tenth of the number, as each has a hundred cells."""
    pick, make = random.Random(3), MAKERS[kind]
    return [make(pick, n) for n in range(max(count // 10, 10) if kind == "wide" else count)]
