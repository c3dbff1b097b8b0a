import contextlib
import copy
import io
from decimal import Decimal

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pipekit import Pipeline, StageError, expr
from pipekit.core.binder import Binder
from pipekit.core.loops import Probes, fuse
from pipekit.stages import (
    convert,
    derive,
    drop,
    explode,
    fill,
    pluck,
    rename,
    replace,
    require,
    select,
    strip,
    where,
)


@pytest.fixture(autouse=True)
def _drop_is_as_in_a_call(monkeypatch):
    """In a run it minds only a name that no record has, which is tested with that stage."""
    monkeypatch.setattr("pipekit.runtime.preparation._watched", lambda _, stage, is_strict: stage)


def naive(pipeline, item, whole=None):
    """The meaning of map, filter and expand, with no code generation."""
    if not len(pipeline):
        yield item
        return
    [stage] = pipeline[0].stages
    _, func, args, kwargs = Binder((whole := whole or pipeline).stages).bind(stage)
    result = func(item, *args, **kwargs)
    for each in {"map": [result], "filter": [item] * bool(result), "expand": result}[stage.kind]:
        yield from naive(pipeline[1:], each, whole)


def outcome(items):
    results = []
    try:
        results.extend(items)
    except Exception as error:
        cause = error.cause if isinstance(error, StageError) else error
        return repr(results), type(cause), str(cause)
    return repr(results), None, None


names = st.sampled_from(["a", "b", "c", "A", " b"])
values = st.sampled_from([0, 1, 2, 2.5, Decimal("2.5"), None, "3", " x", "", [1, 2], []])
records = st.dictionaries(names, values) | st.fixed_dictionaries(dict.fromkeys("abc", values))
formulas = st.sampled_from(
    [
        *map(
            expr,
            ["a + 1", "A * b", "a if c else 0", "a > 0 and b < 2", "b is None", "row", "len(row)"],
        ),
        *map(expr, ["[a, c]", 'f"{a}-{c}"', "a in (1, 2)", "to_int(c)"]),
        len,
        lambda record: record,
    ]
)
stages = st.one_of(
    formulas.map(where),
    st.dictionaries(names, formulas | values, min_size=1, max_size=3).map(derive),
    st.dictionaries(names, st.sampled_from([int, str, [str, strip]]), min_size=1).map(convert),
    st.dictionaries(names, values, min_size=1).map(fill),
    st.dictionaries(names, names, min_size=1, max_size=1).map(rename),
    *(
        st.lists(names, min_size=1, max_size=2).map(lambda n, f=f: f(*n))
        for f in (select, drop, require)
    ),
    names.map(explode),
    names.map(pluck),
    st.just(dict),
)
pipelines = st.lists(stages, max_size=5).map(Pipeline)


@settings(max_examples=1500)
@given(pipelines, st.lists(records, min_size=1, max_size=3))
def test_compiled_equals_naive_and_leaves_its_input_alone(pipeline, items):
    before = copy.deepcopy(items)
    expected = outcome(result for item in items for result in naive(pipeline, item))
    assert outcome(pipeline.stream(items)) == expected
    assert items == before


@settings(max_examples=300)
@given(pipelines, st.lists(records, max_size=3))
def test_verbose_equals_quiet(pipeline, items):
    with contextlib.redirect_stderr(io.StringIO()):
        loud = outcome(Pipeline(pipeline, verbose=True).stream(items))
    assert loud == outcome(pipeline.stream(items))


@settings(max_examples=300)
@given(pipelines, records)
def test_a_failure_holds_what_its_stage_was_given(pipeline, item):
    try:
        pipeline.run([item])
    except StageError as error:
        number = int(str(error).split(",")[0].split()[1])
        inputs = []
        with contextlib.suppress(Exception):
            inputs.extend(naive(pipeline[: number - 1], item, whole=pipeline))
        assert error.item in inputs


def source_of(pipeline):
    return fuse(list(map(Binder().bind, pipeline.stages)), Probes()).source()


def source_with(text):
    pipeline = (
        derive({text: text, "x": expr(f"row[{text!r}] == {text!r}")})
        | convert({text: replace(text, text)})
        | fill(**{text: text})
        | rename({text: "y"})
        | select(text)
    )
    return source_of(pipeline)


@given(
    st.text().filter(lambda text: text != "x") | st.sampled_from(["'); import os #", "\n", "{a}"])
)
def test_no_string_can_change_the_generated_code(text):
    assume("*" not in text)  # a pattern has code of its own
    assert source_with(text) == source_with("plain")


def test_record_stages_share_one_copy_and_quiet_code_has_no_tracing():
    pipeline = convert(a=int) | where("a > 0") | derive(b=expr("a + 1")) | drop("a")
    source = source_of(pipeline)
    assert source.count("{**item}") == 1
    assert "watch" not in source


def test_a_field_that_is_only_read_is_found_in_each_record_by_its_own_spelling():
    records = [{"qty": 1}, {"QTY": 2}, {"Qty": 9, "qty": 3}, {"a": 0, " qty": 4}]
    pipeline = Pipeline.parse('where(qty > 0) | pluck("qty")')
    assert list(pipeline.stream(records)) == [1, 2, 3, 4]
    with pytest.raises(StageError, match="could be any of"):
        list(pipeline.stream([{"Qty": 1, "QTY": 2}]))
