"""What `ensures` and `preserves` make of a predicate that raises."""

import pytest

from pipekit import DataError
from pipekit.stages import drop, strip, uppercase
from pipekit.testing import Finding, ensures, preserves


def starts_in_ascii(text):
    return text[0].isascii()


@pytest.mark.parametrize("law", [ensures, preserves])
def test_a_predicate_that_raises_fails_the_law_and_shows_the_exception(law):
    with pytest.raises(Finding, match="starts_in_ascii,? raises IndexError: string") as caught:
        law(strip, starts_in_ascii, ["a", ""], examples=0)
    assert "is not true" not in str(caught.value)
    assert isinstance(caught.value.__cause__, IndexError)
    assert caught.value.input == ""


def test_allow_skips_the_inputs_on_which_the_predicate_raises():
    with pytest.raises(Finding, match="pass allow=IndexError"):
        preserves(uppercase, starts_in_ascii)
    preserves(uppercase, starts_in_ascii, allow=IndexError)


@pytest.mark.parametrize("law", [ensures, preserves])
def test_allow_does_not_excuse_a_result_on_which_the_predicate_raises(law):
    with pytest.raises(Finding, match="for which qty > 0 raises") as caught:
        law(drop("qty"), "qty > 0", [{"qty": 1, "id": 2}], allow=DataError)
    assert caught.value.stage == 'drop("qty")'


@pytest.mark.parametrize("law", [ensures, preserves])
def test_a_predicate_need_not_apply_between_the_stages(law):
    law([len, str], str.isascii)
