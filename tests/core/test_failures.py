"""The note about an item that is not of the class that its stage is annotated to take."""

import asyncio
from typing import Annotated, Any, Protocol, TypedDict

import pytest

from pipekit import Pipeline, StageError, pure
from pipekit.stages import each, parallel

NOTE = "shout is annotated to take str, but was given int"


def shout(text: str) -> str:
    return text.upper()


def message_of(call):
    with pytest.raises((AttributeError, StageError)) as caught:
        call()
    return "\n".join([str(caught.value), *getattr(caught.value, "__notes__", ())])


@pytest.mark.parametrize(
    "verb",
    [
        lambda p: p("ab"),
        lambda p: p.trace("ab"),
        lambda p: asyncio.run(p.call_async("ab")),
        lambda p: list(p.stream(["ab"])),
        lambda p: p.run(["ab"]),
        lambda p: asyncio.run(p.run_async(["ab"])),
        lambda p: each(p).run([["ab"]]),
        lambda p: parallel(p, executor="threads").run(["ab"]),
    ],
)
def test_every_verb_says_so_once(verb):
    pipeline = Pipeline.parse("len | shout", use={"shout": shout})
    assert message_of(lambda: verb(pipeline)).count(NOTE) == 1


@pytest.mark.parametrize("text", ["derive(b=shout(a))", "derive(b=loud(a))"])
def test_a_function_within_an_expression_gets_the_note_too(text):
    pipeline = Pipeline.parse(text, use={"shout": shout, "loud": pure(shout)})
    message = message_of(lambda: pipeline.run([{"a": 1}]))
    assert message.count("is annotated to take str, but was given int") == 1


class Row(TypedDict):
    a: int


class Named(Protocol):
    name: str


@pytest.mark.parametrize(
    ("annotation", "item", "note"),
    [
        (list[str], "a", "take list, but was given str"),
        (Annotated[str, "a title"], None, "take str, but was given None"),
        (Row, [], "take dict, but was given list"),
        (Row, {}, None),
        (float, 1, None),
        (int, True, None),
        (str | None, 1, None),
        (Named, 1, None),
        (Any, 1, None),
        ("NotImported", 1, None),
    ],
)
def test_only_a_plain_class_that_does_not_fit_is_noted(annotation, item, note):
    def fail(value: annotation):
        return value.missing

    message = message_of(lambda: Pipeline([fail])(item))
    assert note in message if note else "annotated" not in message


@pytest.mark.parametrize(
    "text", ["derive(b=shout)", "where(shout)", "when(shout, len)", "convert(a=shout)"]
)
@pytest.mark.parametrize("function", [shout, pure(shout)])
def test_a_function_that_is_a_setting_gets_the_note_too(text, function):
    pipeline = Pipeline.parse(text, use={"shout": function})
    message = message_of(lambda: pipeline.run([{"a": 1}]))
    assert message.count("shout is annotated to take str, but was given") == 1
