"""A plain script for each built-in stage: its text in pipekit, its input, and the same by hand."""

import math
import re
from collections import Counter, defaultdict
from datetime import date, datetime
from decimal import Decimal
from itertools import count, islice
from operator import itemgetter

from benchmarks.peers.text import BY_HAND

SHOPS = [{"shop": shop, "floor": floor} for floor, shop in enumerate(["café", "OK", "東京"])]
NUMBER = re.compile("B(?P<number>[0-9]+)")
FLAGS = {"true": True, "yes": True, "false": False, "no": False}


def mapping(function):
    def script(items):
        return (function(item) for item in items)

    script.function = function
    return script


def heavy(text):
    return sum(math.sqrt(ord(letter)) for letter in text * 8)


def longest(best, text):
    return max(best, len(text))


def flat(record, prefix=""):
    result = {}
    for name, value in record.items():
        if isinstance(value, dict):
            result.update(flat(value, f"{prefix}{name}."))
        else:
            result[prefix + name] = value
    return result


def checked(record):
    if not record["cost"] >= 0:
        raise ValueError(record)
    return record


def widest(*texts):
    return max(map(len, texts), default=0)


def worth(units, cost):
    return units * cost


async def echo(text):
    return text


def in_time(text):
    import asyncio

    from fastcore.aio import run_sync

    return run_sync(asyncio.wait_for(echo(text), 60))


def recovered(text):
    try:
        return int(text)
    except ValueError:
        return None


def seen(item):
    len(item)
    return item


def distinct(records):
    known = set()
    for record in records:
        if record["buyer"] not in known:
            known.add(record["buyer"])
            yield record


def batches(items):
    items = iter(items)
    while batch := list(islice(items, 100)):
        yield batch


def totals(records):
    counts, sums = Counter(), Counter()
    for record in records:
        counts[record["shop"]] += 1
        sums[record["shop"]] += record["units"]
    return ({"shop": shop, "n": n, "units": sums[shop]} for shop, n in counts.items())


def folded(texts):
    best = 0
    for text in texts:
        best = longest(best, text)
    return [best]


def looked_up(records):
    by_shop = {one["shop"]: one["floor"] for one in SHOPS}
    return ({**record, "floor": by_shop.get(record["shop"])} for record in records)


def joined(records):
    by_shop = defaultdict(list)
    for one in SHOPS:
        by_shop[one["shop"]].append(one)
    return ({**record, **one} for record in records for one in by_shop.get(record["shop"], ()))


def firsts(records):
    groups = defaultdict(list)
    for record in records:
        groups[record["buyer"]].append(record)
    return (one for own in groups.values() for one in sorted(own, key=itemgetter("cost"))[:2])


def pivoted(records):
    rows, names = {}, {}
    for record in records:
        rows.setdefault(record["id"], {})[record["shop"]] = record["units"]
        names[record["shop"]] = None
    return ({"id": key, **names, **row} for key, row in rows.items())


def described(records):
    columns = defaultdict(list)
    for record in records:
        for name, value in record.items():
            columns[name].append(value)
    for name, values in columns.items():
        filled = [value for value in values if value is not None and value != ""]
        kinds = Counter(type(value).__name__ for value in filled)
        yield name, kinds, len(values) - len(filled), len(set(filled)), min(filled), max(filled)


def in_processes(texts):
    from multiprocessing import Pool

    with Pool(2) as pool:
        yield from pool.imap(heavy, texts, 500)


_TEXT = {
    re.match(r"\w+", stage)[0]: (stage, "texts", mapping(function))
    for stage, function in BY_HAND.items()
    if "|" not in stage
}
_MAPS = [
    ('join_text("-")', "lists", lambda texts: "-".join(texts)),
    ("each(lowercase)", "lists", lambda texts: [text.lower() for text in texts]),
    ("when(len(row) > 20, uppercase)", "texts", lambda t: t.upper() if len(t) > 20 else t),
    ("recover(to_int, ValueError)", "ints", recovered),
    ("fork(len, lowercase)", "texts", lambda text: (len(text), text.lower())),
    ("fallback(to_int, len)", "ints", recovered),
    ("unpack(widest)", "lists", lambda texts: widest(*texts)),
    ("of_fields(worth)", "records", lambda r: worth(r["units"], r["cost"])),
    ("timeout(echo, 60)", "texts", in_time),
    ("do(len)", "texts", seen),
    ("cached(to_int)", "ints", recovered),
    ("retry(to_int)", "ints", recovered),
    ("to_int", "ints", lambda text: int(text)),
    ("to_float", "fractions", lambda text: float(text)),
    ("to_decimal", "fractions", lambda text: Decimal(text)),
    ("to_bool", "flags", lambda text: FLAGS[text.strip().lower()]),
    ("to_date", "days", lambda text: date.fromisoformat(text)),
    ("to_datetime", "times", lambda text: datetime.fromisoformat(text)),
    (
        "convert(units=int, cost=float)",
        "cells",
        lambda r: {**r, "units": int(r["units"]), "cost": float(r["cost"])},
    ),
    ("derive(sum=units * cost)", "records", lambda r: {**r, "sum": r["units"] * r["cost"]}),
    ("expect(cost >= 0)", "records", checked),
    ('fill(remark="none")', "records", lambda r: {**r, "remark": r["remark"] or "none"}),
    ('select("id", "cost")', "records", lambda r: {"id": r["id"], "cost": r["cost"]}),
    ('drop("buyer")', "records", lambda r: {k: v for k, v in r.items() if k != "buyer"}),
    (
        'rename(shop="store")',
        "records",
        lambda r: {"store" if k == "shop" else k: v for k, v in r.items()},
    ),
    (
        "strip_fields",
        "records",
        lambda r: {k: v.strip() if isinstance(v, str) else v for k, v in r.items()},
    ),
    ('pluck("cost")', "records", lambda r: r["cost"]),
    ("flatten_fields", "nested", flat),
    (
        f'extract("{NUMBER.pattern}", "buyer")',
        "records",
        lambda r: {**r, **NUMBER.search(r["buyer"]).groupdict()},
    ),
]
_OTHERS = [
    ("words", "texts", lambda texts: (word for text in texts for word in text.split())),
    ("where(units > 9)", "records", lambda rs: (r for r in rs if r["units"] > 9)),
    ('require("remark")', "records", lambda rs: (r for r in rs if (r["remark"] or "").strip())),
    ('explode("tags")', "nested", lambda rs: ({**r, "tags": t} for r in rs for t in r["tags"])),
    (
        'melt("id")',
        "records",
        lambda rs: (
            {"id": r["id"], "name": k, "value": v} for r in rs for k, v in r.items() if k != "id"
        ),
    ),
    ('number_rows("n")', "records", lambda rs: ({"n": n, **r} for n, r in zip(count(1), rs))),
    ("take(1000000)", "records", lambda records: islice(records, 1_000_000)),
    ("skip(5)", "records", lambda records: islice(records, 5, None)),
    ("throttle(1000000000)", "texts", lambda texts: (text for text in texts)),
    ('unique("buyer")', "records", distinct),
    ("batch(100)", "texts", batches),
    ("unbatch", "lists", lambda lists: (text for texts in lists for text in texts)),
    ('sort("shop", "cost")', "records", lambda rs: sorted(rs, key=itemgetter("shop", "cost"))),
    ('aggregate(by="shop", n=count(), units=sum(units))', "records", totals),
    ("fold(longest, 0)", "texts", folded),
    ('lookup(read_jsonl("shops.jsonl"), on="shop", unmatched="keep")', "records", looked_up),
    ('join(read_jsonl("shops.jsonl"), on="shop", how="inner")', "records", joined),
    ('per_group("buyer", sort("cost") | take(2))', "records", firsts),
    ('pivot("id", "shop", "units")', "records", pivoted),
    ("describe", "records", described),
    ("parallel(heavy, workers=2)", "texts", in_processes),
]
STAGES = _TEXT | {
    re.match(r"\w+", stage)[0]: (stage, kind, script)
    for stage, kind, script in [*((s, k, mapping(f)) for s, k, f in _MAPS), *_OTHERS]
}
