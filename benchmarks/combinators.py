"""A user's own functions in memory: combinators, streams and runs, beside the same by hand."""

import random

import toolz

from benchmarks.timing import race, ratio
from pipekit import Pipeline
from pipekit.stages import (
    batch,
    do,
    each,
    fork,
    join_text,
    lowercase,
    recover,
    skip,
    take,
    unique,
    unpack,
    when,
    where,
)  # fmt: skip

COUNT = 200_000
WORDS = "The Quick brown Fox of a Lazy Dog is On Top again".split()


def double(number):
    return number * 2


def add_one(number):
    return number + 1


def is_odd(number):
    return number % 2 == 1


def is_kept(number):
    return number % 3 != 0


def as_record(number):
    return {"id": number, "half": number / 2}


def slug(title):
    words = [word.lower() for word in title.split()]
    return "-".join([word for word in words if len(word) > 2])


def each_by_hand(numbers):
    return [double(number) for number in numbers]


def when_by_hand(number):
    return double(number) if is_odd(number) else number


def recover_by_hand(text):
    try:
        return int(text)
    except ValueError:
        return 0


def do_by_hand(number):
    double(number)
    return number


def fork_by_hand(number):
    return double(number), add_one(number)


def named_fork_by_hand(number):
    return {"twice": double(number), "next": add_one(number)}


def area(width, height):
    return width * height


def unpack_by_hand(pair):
    return area(*pair)


def unpack_dict_by_hand(record):
    return area(**record)


def both_by_hand(number):
    return area(double(number), add_one(number))


def tuple_fork_by_hand(pair):
    return min(pair), max(pair)


def versus(title, ours, theirs, most, other="by hand"):
    times = race(title, {"pipekit": ours, other: theirs}, rounds=9)
    ratio(f"time, to the same {other}", times["pipekit"] / times[other], at_most=most)


def calls(numbers):
    pick = random.Random(4)
    titles = [" ".join(pick.choices(WORDS, k=6)) for _ in range(COUNT // 4)]
    lists = [numbers[start : start + 10] for start in range(0, COUNT, 10)]
    texts = [str(number) if number % 50 else "n/a" for number in numbers]
    pairs = [(number, 2) for number in numbers]
    sizes = [{"width": number, "height": 2} for number in numbers]
    long_words = each(lowercase | where("len(row) > 2"))
    cases = {
        "the slug": (str.split | long_words | join_text("-"), slug, titles),
        "each": (each(double), each_by_hand, lists),
        "when": (when(is_odd, double), when_by_hand, numbers),
        "recover": (recover(int, ValueError, 0), recover_by_hand, texts),
        "do": (do(double), do_by_hand, numbers),
        "fork": (fork(double, add_one), fork_by_hand, numbers),
        "fork with names": (fork(twice=double, next=add_one), named_fork_by_hand, numbers),
        "fork of a tuple": (fork(min, max), tuple_fork_by_hand, pairs),
        "unpack": (unpack(area), unpack_by_hand, pairs),
        "unpack of a dict": (unpack(area), unpack_dict_by_hand, sizes),
        "fork and unpack": (fork(double, add_one) | unpack(area), both_by_hand, numbers),
    }
    for title, (pipeline, function, items) in cases.items():
        by_hand = _calling(function, items)
        versus(f"{title}, called on each item", _calling(pipeline, items), by_hand, 1.4)
        versus(f"{title}, streamed", _streaming(pipeline, items), by_hand, 1.4)


def _streaming(pipeline, items):
    return lambda: list(pipeline.stream(items))


def _calling(function, items):
    return lambda: [function(item) for item in items]


def streams(numbers):
    cases = {
        "take": (take(COUNT // 2), lambda items: toolz.take(COUNT // 2, items)),
        "skip": (skip(10), lambda items: toolz.drop(10, items)),
        "unique": (unique(), toolz.unique),
        "batch": (batch(10), lambda items: map(list, toolz.partition_all(10, items))),
    }
    for title, (last, function) in cases.items():
        _stream(title, double | where(is_kept) | last, function, numbers)


def _stream(title, pipeline, last, numbers):
    versus(
        f"stream through a map, a filter and {title}",
        lambda: list(pipeline.stream(numbers)),
        lambda: list(last(filter(is_kept, map(double, numbers)))),
        1.4,
        "with toolz",
    )


def runs(numbers):
    for title, last, most in [
        ("plain functions", add_one, 1.5),
        ("one that returns a dict", as_record, 2),
    ]:
        _run(title, last, numbers, most)
        _run_with_filter(title, last, numbers, most)


def _run(title, last, numbers, most):
    def by_hand():
        results = []
        for number in numbers:
            results.append(last(add_one(double(number))))
        return results

    pipeline = Pipeline([double, add_one, last])
    versus(f"run a list through {title}", lambda: pipeline.run(numbers).items, by_hand, most)


def _run_with_filter(title, last, numbers, most):
    def by_hand():
        results = []
        for number in numbers:
            doubled = double(number)
            if is_kept(doubled):
                results.append(last(doubled))
        return results

    pipeline = Pipeline([double, where(is_kept), last])
    versus(
        f"the same with a filter, to {title}", lambda: pipeline.run(numbers).items, by_hand, most
    )


def main():
    numbers = list(range(COUNT))
    calls(numbers)
    streams(numbers)
    runs(numbers)
