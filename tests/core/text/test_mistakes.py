"""What an error offers for a mistake in a pipeline's text."""

import pytest

from pipekit import Pipeline, PipelineError


def error_of(build, text, **scope):
    with pytest.raises(PipelineError) as caught:
        build(text, **scope)
    return str(caught.value)


@pytest.mark.parametrize("name", ["frobnicate", "validate", "translate", "discard"])
def test_a_name_that_only_shares_letters_with_a_stage_gets_no_offer(name):
    message = error_of(Pipeline.parse, name)
    assert "did you mean" not in message
    assert "`pipekit stages` lists" in message


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("trunacte", "truncate"),
        ("srot", "sort"),
        ("sbu", "sub"),
        ("STRIP", "strip"),
        ("lower", "lowercase"),
        ("flatten", "flatten_fields"),
        ("sort_by", "sort"),
        ("group", "per_group"),
        ("readcsv", "read_csv"),
    ],
)
def test_a_slip_gets_the_name_that_was_meant(written, meant):
    offers = error_of(Pipeline.parse, written).partition("did you mean ")[2]
    assert meant in offers.partition("?")[0].split(" or ")


def test_a_name_is_not_offered_in_place_of_itself():
    assert "did you mean" not in error_of(Pipeline.parse, "where(a.strip(chars='x'))")


@pytest.mark.parametrize(
    ("text", "right"),
    [
        ("strip lowercase", "strip | lowercase"),
        ("strip, lowercase", "strip | lowercase"),
        ('strip replace(" ", ", ");truncate(3)', 'strip | replace(" ", ", ") | truncate(3)'),
    ],
)
def test_stages_with_no_bar_between_are_shown_as_they_must_be_written(text, right):
    assert error_of(Pipeline.parse, text).endswith(f"\nwrite {right}")
    call = error_of(Pipeline.from_names, text).partition("\nwrite ")[2]
    assert call.startswith("Pipeline.from_names([")
    assert eval(call) == Pipeline.parse(right)


def test_from_names_still_takes_one_text():
    assert Pipeline.from_names("strip | lowercase")(" A") == "a"


@pytest.mark.parametrize("text", ["truncate 3", "select name", "strip lowercse"])
def test_words_that_are_not_all_stages_get_the_rules(text):
    message = error_of(Pipeline.from_names, text)
    assert "name(settings)" in message
    assert "separated by |" in message


@pytest.mark.parametrize("build", [Pipeline.parse, Pipeline.from_names])
@pytest.mark.parametrize(
    "source", ['read_sql("postgresql://u:hunter2@h/d", "t")', 'log_in(password="hunter2")']
)
def test_the_corrected_text_hides_secrets(build, source):
    use = {"log_in": lambda item, password: item}
    message = error_of(build, f"{source} strip", use=use, trusted=True)
    assert "\nwrite " in message
    assert "hunter2" not in message
