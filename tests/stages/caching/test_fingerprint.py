"""Two different computations never have one key."""

import argparse
import functools
import sqlite3
import string
import sys
import textwrap
import threading
import time
import uuid
from collections import defaultdict, deque
from contextlib import closing
from pathlib import Path
from types import MappingProxyType, SimpleNamespace

import numpy
import pandas
import pytest
import urllib3

from pipekit import PipelineError
from pipekit.stages import cached


class Scale:
    def __init__(self, factor, token="first-s3cret"):
        self.factor = factor
        self.token = token
        self.calls = 0
        self.seen = []
        self.client = None

    def __call__(self, number):
        return self.apply(number)

    def apply(self, number):
        self.client = self.client or threading.Lock()
        self.calls += 1
        self.seen.append(number)
        return number * self.factor

    def set_factor(self, factor):
        self.factor = factor

    def summary(self):
        return self.calls, self.seen


def times(factor):
    def decorate(function):
        return functools.wraps(function)(lambda number: function(number) * factor)

    return decorate


def using(value, read):
    return lambda number: read(value)


def with_default(factor):
    def scale(number, factor=factor):
        return number * factor

    return scale


MAKERS = {
    "object": Scale,
    "method": lambda n: Scale(n).apply,
    "closure": lambda n: lambda number: number * n,
    "default": with_default,
    "decorator": lambda n: times(n)(abs),
    "partial": lambda n: functools.partial(Scale.apply, Scale(n)),
    "named object": lambda n: using(Scale(n), lambda scale: scale(1)),
    "library's method": lambda n: using(textwrap.TextWrapper(n).fill, lambda fill: fill("abcd")),
    "functions": lambda n: using({"f": [with_default(n)]}, lambda table: table["f"][0](1)),
    "defaultdict": lambda n: using(defaultdict(lambda: n), lambda table: table.default_factory()),
    "proxy": lambda n: using(MappingProxyType({1: n}), dict),
    "deque": lambda n: using(deque([n]), list),
    "namespace": lambda n: using(SimpleNamespace(n=n), repr),
    "template": lambda n: using(string.Template(str(n)), lambda text: text.substitute()),
    "array": lambda n: using(numpy.array([n]), str),
    "frame": lambda n: using(pandas.DataFrame({"a": [n], "b": ["x"]}), str),
}


@pytest.mark.parametrize("version", [None, 1])
@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_what_a_function_was_made_with_counts(make, version):
    runs = [cached(make(n), "calls.db", version=version).run([1]) for n in (2, 3, 2)]
    assert [run.items for run in runs] == [[make(n)(1)] for n in (2, 3, 2)]
    assert [run.counters["cache hits"] for run in runs] == [0, 0, 1]


def test_the_counters_and_clients_of_an_object_do_not_count():
    scale = Scale(2)
    for _ in range(2):
        cached(scale, "calls.db").run([1, 2, 1])
    assert scale.summary() == (2, [1, 2])


@pytest.mark.parametrize(("version", "hits"), [(None, 0), (1, 1)])
def test_a_secret_attribute_counts_unless_there_is_a_version(version, hits):
    cached(Scale(2), "calls.db", version=version).run([1])
    run = cached(Scale(2, "other-s3cret"), "calls.db", version=version).run([1])
    assert run.counters["cache hits"] == hits
    assert b"s3cret" not in Path("calls.db").read_bytes()


def test_two_lambdas_with_one_version_share_no_results():
    functions = [lambda number: number + 1, lambda number: number + 2]
    assert [cached(one, "calls.db", version=1)(0) for one in functions] == [1, 2]


def test_functions_of_two_packages_with_one_version_share_no_results():
    for package in "ab":
        names = {"__file__": f"{package}/steps.py", "__package__": package}
        exec(f"def clean(text): return {package!r}", names)
        assert cached(names["clean"], "calls.db", version=1)("") == package


def test_a_change_in_place_between_two_calls_is_seen():
    prompts, weights, scale = {"ask": [1]}, numpy.ones(1), Scale(1)
    p = cached(lambda number: scale(prompts["ask"][0] * int(weights[0])))
    assert p(0) == 1
    prompts["ask"][0] = 2
    assert p(0) == 2
    weights[0] = 3
    assert p(0) == 6
    scale.set_factor(5)
    assert p(0) == 30


def test_a_constant_that_the_code_both_changes_and_reads_counts():
    def asking(prompts):
        return lambda text: prompts.setdefault("ask", "?")

    assert [cached(asking({"ask": one}), "calls.db")("") for one in "ab"] == ["a", "b"]


def test_an_array_that_cannot_be_read_is_refused():
    with pytest.raises(PipelineError, match="cannot read a ndarray"):
        cached(using(numpy.array([lambda: 1]), len))(1)


def test_frames_as_items_count_by_their_cells_and_labels():
    frames = [pandas.DataFrame({name: [cell]}) for name in "ab" for cell in (1, True, 1.0, "x")]
    assert cached(str).run([[one] for one in frames]).items == [str([one]) for one in frames]


@pytest.mark.parametrize(
    "body",
    [
        "return helpers.clean()",
        "return getattr(helpers, 'clean')()",
        "return MODULES[0].clean()",
        "return helpers.Rules().lazy",
        "return helpers.dispatched(1)",
        "from own_helpers import clean; return clean()",
    ],
)
def test_an_edit_is_seen_however_the_function_is_reached(body, monkeypatch):
    helpers = """
import functools
def clean(): return RESULT
class Rules:
    @functools.cached_property
    def lazy(self): return RESULT
@functools.singledispatch
def dispatched(value): pass
@dispatched.register(int)
def _(value): return RESULT
"""
    job = f"import own_helpers as helpers\nMODULES = [helpers]\ndef work(item):\n    {body}\n"
    Path("own_job.py").write_text(job)
    for result in (1, 22):
        Path("own_helpers.py").write_text(helpers.replace("RESULT", str(result)))
        monkeypatch.syspath_prepend(Path.cwd())
        work = __import__("own_job").work
        try:
            assert cached(work, "calls.db")(0) == result
        finally:
            del sys.modules["own_job"], sys.modules["own_helpers"]


class Config:
    model = "default"

    def __init__(self, **options):
        vars(self).update(options)

    def prompt(self):
        return f"ask {self.model}"


READERS = {
    "attribute": (lambda model: Config(model=model), lambda config: config.model),
    "method": (lambda model: Config(model=model), lambda config: config.prompt()),
    "getattr": (lambda model: Config(a=model), lambda config: getattr(config, "A".lower())),
    "nested": (lambda model: Config(llm=Config(model=model)), lambda config: config.llm.model),
    "function": (lambda model: Config(get=with_default(model)), lambda config: config.get(1)),
    "argparse": (lambda model: argparse.Namespace(model=model), lambda config: config.model),
    "vars": (lambda model: argparse.Namespace(model=model), lambda config: str(vars(config))),
}


@pytest.mark.parametrize(("make", "read"), READERS.values(), ids=READERS)
def test_an_attribute_that_the_code_reads_counts(make, read):
    configs = [make(model) for model in ("small", "large", "small")]
    runs = [cached(using(config, read), "calls.db").run([1]) for config in configs]
    assert [run.items for run in runs] == [[read(config)] for config in configs]
    assert [run.counters["cache hits"] for run in runs] == [0, 0, 1]


def test_an_attribute_that_is_assigned_between_two_calls_is_seen():
    config = Config()
    p = cached(lambda text: config.model)
    assert p("a") == "default"
    for model in ("small", "large"):
        config.model = model
        assert p("a") == model


class Client:
    def __init__(self, connection):
        self.connection = connection
        self.lock = threading.Lock()
        self.pool = urllib3.PoolManager()
        self.token = uuid.uuid4().hex
        self.never_read = uuid.uuid4()
        self.last_call = time.monotonic()

    def ask(self, text):
        with self.lock:
            assert self.token
            self.pool.clear()
            self.last_call = max(self.last_call, time.monotonic())
            return self.connection.execute("select upper(?)", [text]).fetchone()


def test_a_client_that_the_code_only_calls_makes_no_run_miss():
    def hits():
        with closing(sqlite3.connect(":memory:")) as connection:
            client = Client(connection)
            p = cached(lambda text: (client.ask(text), connection.commit()), "calls.db")
            return [p.run(["a"]).counters["cache hits"] for _ in range(2)]

    assert [hits(), hits()] == [[0, 1], [1, 1]]
