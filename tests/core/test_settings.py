"""How a setting reaches a stage's function, and comes back from text."""

import enum
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

import pytest

from pipekit import Pipeline, PipelineError, env, stage
from pipekit.stages import each, lowercase, recover, replace


class Language(enum.Enum):
    ENGLISH = "en"
    FRENCH = "fr"


@stage
def given(
    item,
    path: Path = Path(),
    name: str = "",
    language: Language | None = None,
    stop: frozenset[str] = frozenset(),
    factor: float = 1,
    other=None,
):
    return locals()[item]


@stage
def mask(text, token="<LINK>"):
    return token


@stage(secrets=())
def mark(text, token="<LINK>"):
    return token


@stage(secrets=("pin",))
def unlock(text, pin):
    raise ValueError(pin)


USE = {"given": given, "mark": mark}


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("path", Path("a/b"), Path("a/b")),
        ("path", "a/b", Path("a/b")),
        ("other", Path("a/b"), Path("a/b")),
        ("name", Path("a"), "a"),
        ("language", "en", Language.ENGLISH),
        ("language", "FRENCH", Language.FRENCH),
        ("language", Language.FRENCH, Language.FRENCH),
        ("stop", ["a", "b"], frozenset("ab")),
        ("stop", [], frozenset()),
        ("other", set(), set()),
        ("factor", Decimal("3.14159265358979323846"), 3.141592653589793),
    ],
)
def test_a_setting_arrives_as_its_annotation_says_and_round_trips(name, value, expected):
    p = given(**{name: value})
    again = Pipeline.parse(str(p), use=USE)
    assert again == p
    for result in (p(name), again(name)):
        assert (result, type(result)) == (expected, type(expected))


@pytest.mark.parametrize(("name", "value"), [("path", Path("a")), ("language", Language.FRENCH)])
def test_a_variable_is_converted_too(monkeypatch, name, value):
    monkeypatch.setenv("GIVEN", "a" if name == "path" else "fr")
    assert given(**{name: env("GIVEN")})(name) == value


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"language": "de"}, "'en' or 'fr'"),
        ({"stop": "cat"}, "a frozenset"),
        ({"stop": [1]}, "a frozenset"),
        ({"path": 3}, "a path"),
    ],
)
def test_a_setting_that_does_not_convert_is_refused(settings, message):
    with pytest.raises(PipelineError, match=message):
        given(**settings)


def test_a_member_is_not_saved_where_it_would_come_back_as_its_value():
    with pytest.raises(PipelineError, match="annotate the setting with Language"):
        given(other=Language.FRENCH).save("p.pipe")


@pytest.mark.parametrize("value", [["a"], {"a"}, {"a": 1}])
def test_a_plain_container_is_copied_once(value):
    p, before = given(other=value), value.copy()
    value.clear()
    assert p("other") == before
    assert p("other") is next(p.stream(["other"])) is p[0]("other")


def test_any_other_object_arrives_as_it_was_given():
    value = bytearray(b"a")
    assert given(other=[value])("other")[0] is value


def test_a_large_setting_is_not_walked_again_for_a_run():
    class Counting(str):
        looks = 0

        def __contains__(self, part):
            Counting.looks += 1
            return False

    p = given(other=[Counting("word")] * 100_000)
    assert p.run(["name"]).items == list(p.stream(["name"])) == [""]
    assert Counting.looks < 10_000


def test_a_stage_says_which_of_its_settings_are_secret():
    assert repr(mask(token="<URL>")) == 'Pipeline(mask(token="***"))'
    with pytest.raises(PipelineError, match="would be saved as plain text"):
        each(mask(token="<URL>")).save("p.pipe")
    mark(token="<URL>").save("p.pipe")
    assert str(Pipeline.load("p.pipe", use=USE).trace("a")) == "mark(token=\"<URL>\") ==> '<URL>'"
    with pytest.raises(ValueError) as caught:
        unlock("8675309")("a")
    assert "8675309" not in f"{caught.value} {caught.value.__notes__}"


def test_recover_does_not_hide_a_mistake_in_the_pipeline():
    with pytest.raises(PipelineError, match="NOT_SET"):
        recover(replace("a", env("NOT_SET")) | lowercase, ValueError)("a")


def test_none_is_allowed_where_it_is_the_default_and_nested_literals_are_converted():
    def show(item, path: Path = None, paths: Sequence[Path] = (), rates: dict[str, Decimal] = {}):  # noqa: B006, RUF013
        return path, paths, rates

    assert stage(show)(None, ["a"], {"a": 0.1})(0) == (None, [Path("a")], {"a": Decimal("0.1")})
