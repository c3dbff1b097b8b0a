"""A setting that goes by position, and is given by name."""

import pytest

from pipekit import Pipeline, PipelineError, stage
from pipekit.stages import melt


def error_of(build):
    with pytest.raises(PipelineError) as caught:
        build()
    return str(caught.value)


@pytest.mark.parametrize(
    ("build", "right"),
    [
        (lambda: melt(keep="user"), 'melt("user")'),
        (lambda: melt(keep=["a", "b"], name="year"), 'melt("a", "b", name="year")'),
        (lambda: Pipeline.parse('melt(keep="user")'), 'melt("user")'),
        (lambda: Pipeline.from_names([{"melt": {"keep": ["a", "b"]}}]), 'melt("a", "b")'),
    ],
)
def test_the_error_shows_the_call_as_it_must_be_written(build, right):
    message = error_of(build)
    assert message.endswith(f"\nwrite {right}")
    assert "did you mean" not in message
    assert str(Pipeline.parse(right)) == right


def test_a_value_that_is_no_constant_gets_the_signature():
    assert "it is written melt(*keep," in error_of(lambda: Pipeline.parse("melt(keep=user)"))


def test_a_near_miss_is_not_led_to_a_name_that_cannot_be_given():
    assert "it is written melt(*keep," in error_of(lambda: melt(kep="user"))


def test_the_corrected_call_hides_secrets():
    @stage
    def log_in(item, password, /):
        return item

    message = error_of(lambda: log_in(password="hunter2"))
    assert "write log_in(" in message
    assert "hunter2" not in message
