import json
import sys
import types
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipekit import Pipeline, PipelineError, env, expr, stage
from pipekit.io import read_csv
from pipekit.stages import (
    convert,
    derive,
    fill,
    lowercase,
    rename,
    replace,
    select,
    strip,
    to_float,
    truncate,
    where,
)
from tests.effort import scaled


def module(name, text):
    made = types.ModuleType(name)
    exec(text, vars(made))
    return made


MINE = module(
    "mine",
    """
from os.path import basename
from pipekit import stage
from pipekit.stages import strip
from pipekit.stages import uppercase
def lowercase(text): return "mine"
def is_big(record): return record["n"] > 1
def shout(text, mark="!"): return text + mark
def _hidden(text): return text
@stage(kind="filter")
def is_short(text, most=3): return len(text) <= most
tidy = strip | uppercase
""",
)

literals = st.recursive(
    st.one_of(
        st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.text(), st.binary(),
        st.decimals(allow_nan=False), st.dates(), st.datetimes(), st.text().map(env),
    ),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner),
    max_leaves=4,
)  # fmt: skip
fields = st.text() | st.sampled_from(
    ["a", "class", "µg", "Nº", "record", "fields", "self", "__debug__"]
)
formulas = st.sampled_from(
    [
        *map(
            expr, ["a", "row", "is_big", "a, b", "a +\n b # sum", "µg > 0.12345678901234567890123"]
        ),
        expr("lowercase(a) + shout(b)", use=MINE),
        expr('pipekit.lowercase(f"{a!r:>4} | #")'),
        MINE.is_big,
        lowercase,
    ]
)
stages = st.one_of(
    st.sampled_from(
        [strip, lowercase | MINE.lowercase, MINE.lowercase, MINE.is_short(most=2), MINE.tidy, int]
    ),
    st.text().map(lambda text: replace(text, new=text)),
    st.builds(select, fields),
    formulas.map(where),
    st.dictionaries(fields, literals, min_size=1, max_size=2).map(lambda d: fill(**d)),
    st.dictionaries(fields, literals | formulas, min_size=1, max_size=2).map(derive),
    st.builds(lambda f: convert({f: [strip, to_float(decimal=",")]}, x=date), fields),
)


@settings(max_examples=scaled(125))
@given(st.lists(stages, max_size=4).map(Pipeline))
def test_text_reads_back_as_an_equal_pipeline(p):
    options = {"use": MINE, "trusted": True}
    assert Pipeline.from_names(json.loads(json.dumps(p.names)), **options) == p
    assert Pipeline.parse(str(p), **options) == p
    p.save("p.pipe")
    assert Pipeline.load("p.pipe", **options).names == p.names


def test_stages_are_separated_by_bars_lines_or_arguments():
    text = '\ufeff# a comment\r\nstrip |\n  truncate(\n3) # (\n\n  | replace("|", "#")\n'
    assert Pipeline.parse(text) == Pipeline.from_names(
        ["strip()", 'truncate(3) | replace("|", "#")']
    )


def test_a_saved_file_has_a_version_and_a_stage_a_line():
    (read_csv(Path("a.csv")) | rename({"a b": "c"})).save("p.pipe")
    assert Path("p.pipe").read_text() == '# pipekit 2\nread_csv("a.csv")\nrename({"a b": "c"})\n'
    with pytest.raises(PipelineError, match="newer pipekit"):
        Pipeline.parse("# pipekit 3\nstrip")


def test_long_decimals_and_odd_names_keep_their_spelling():
    p = Pipeline.parse("derive(µg=Nº * 1, x=0.1234567890123456789012)")
    assert p({"Nº": 2}) == {"Nº": 2, "µg": 2, "x": Decimal("0.1234567890123456789012")}


def test_a_users_function_never_turns_into_the_built_in():
    p = Pipeline.parse("lowercase | pipekit.lowercase | derive(x=lowercase(a))", use=MINE)
    assert p.names == ["mine.lowercase", "pipekit.lowercase", "derive(x=mine.lowercase(a))"]
    assert [step.name for step in p[:2].trace("A")] == ["lowercase", "lowercase"]
    with pytest.raises(PipelineError, match="--use mine"):
        Pipeline.parse(str(p))


def test_a_module_gives_what_it_defines_and_a_mapping_names_anything():
    assert Pipeline.parse('tidy | shout("?")', use=MINE)(" a") == "A?"
    assert Pipeline.parse("twice", use=[MINE, {"twice": lambda x: x * 2}]).names == ["twice"]
    importer = module("importer", "")
    importer.tidy = MINE.tidy
    for name, use in [
        ("basename", MINE),
        ("_hidden", MINE),
        ("tidy", importer),
        ("os.system", None),
    ]:
        with pytest.raises(PipelineError, match="nothing named"):
            Pipeline.parse(name, use=use)


def test_two_functions_of_one_name_stay_apart():
    other = module("other", "def shout(text): return text * 2")
    p = Pipeline([MINE.shout, other.shout])
    assert Pipeline.from_names(p.names, use=[MINE, other]) == p
    with pytest.raises(PipelineError, match="mine.shout or other.shout"):
        Pipeline.parse("shout", use=[MINE, other])


def test_a_plug_in_is_found_and_its_sources_need_trust(tmp_path, monkeypatch):
    Path("extra-1.dist-info").mkdir()
    Path("extra-1.dist-info/METADATA").write_text("Name: extra\nVersion: 1\n")
    Path("extra-1.dist-info/entry_points.txt").write_text("[pipekit.stages]\nextra = extra\n")
    Path("extra.py").write_text(
        "from pipekit import stage\ndef twice(x): return x * 2\n"
        "@stage(kind='source')\ndef dice(): return [4]"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "extra", raising=False)
    assert Pipeline.parse("dice | twice", trusted=True).run().items == [8]
    with pytest.raises(PipelineError, match="not trusted"):
        Pipeline.parse("dice")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lowercse", "did you mean lowercase"),
        ("strip\n  truncate(3 4)", "line 2, column 12"),
        ("strip | truncate(3", r"column 17: this \( is never closed"),
        ("strip || strip", "no stage before"),
        ("select(name)", 'put it in quotes: "name"'),
        ("truncate(size=3)", "no setting 'size'"),
        ("truncate(1 + 2)", "must be a literal"),
        ("sub('(', '')", "not a regular expression"),
        ('sub("\\bcat", "")', 'write it as r"'),
        ('aggregate(m=max("p"))', r'write row\["p"\]'),
        ('where("p" == "5")', "no field"),
        ("where(2020 > 45)", "names no field"),
        ("where(a = 1)", "no setting 'a'"),
        ("where(a.__class__)", "cannot read the attribute"),
        ("where(a.format(b))", "not a listed method"),
        ("where([x for x in a])", "not allowed"),
        ("where(__import__('os'))", "nothing named"),
        ("where(count() > 1)", "use it in aggregate"),
        ("where(a is 1)", "only with None"),
        ("aggregate(n=price)", "many values in a group"),
        ("read_csv('a.csv')", "not trusted"),
        ("lookup(read_csv('a.csv'), on='a')", "not trusted"),
        ("fill(a=[env('HOME')])", "not trusted"),
        ("derive(a=env('HOME'))", "not trusted"),
        ("where(\"a == env('HOME')\")", "not trusted"),
        ("convert(a=env)", "not trusted"),
        ("fold(read_csv, 0)", "not trusted"),
        pytest.param("strip\n" * 200_000, "the limit is", id="long"),
        pytest.param("fill(a=" + "[" * 999 + "]" * 999 + ")", "nested", id="brackets"),
        pytest.param("where(" + "-" * 50_000 + "a)", "nested", id="signs"),
        pytest.param("where(" + "a+" * 100 + "a)", "nested", id="sum"),
    ],
)
def test_bad_text_is_refused_with_its_cause(text, message):
    with pytest.raises(PipelineError, match=message):
        Pipeline.parse(text)


def test_a_declared_effect_needs_trust_even_from_use():
    use = {"send": stage(print, effects=True), "cut": truncate}
    assert Pipeline.parse("cut(1)", use=use)("ab") == "a"
    with pytest.raises(PipelineError, match="not trusted"):
        Pipeline.parse("send", use=use)


def test_an_error_in_text_hides_the_secrets_on_its_line():
    with pytest.raises(PipelineError) as caught:
        Pipeline.parse('reed("pg://u:hunter2@h", token="hunter3")')
    assert "hunter" not in str(caught.value)


def test_saving_keeps_the_files_mode_and_a_failure_keeps_the_old_pipeline(monkeypatch):
    path = Path("new/p.pipe")
    Pipeline.parse("strip").save(path)
    path.chmod(0o640)
    Path("link").symlink_to(path)
    Pipeline.parse("lowercase").save("link")
    assert path.stat().st_mode & 0o777 == 0o640

    def fill_the_disk(self, data):
        self.write_text("")
        raise OSError("the disk is full")

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match="full"):
        Pipeline.parse("uppercase").save("link")
    assert (Pipeline.load(path).names, list(path.parent.iterdir())) == (["lowercase"], [path])
