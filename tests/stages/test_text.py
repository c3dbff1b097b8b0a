"""The text stages keep their Unicode rules, whatever shortcut they take."""

import unicodedata

from fastcore.basics import to_snake
from hypothesis import given, settings
from hypothesis import strategies as st

from pipekit.stages import remove_accents, remove_spaces, remove_special_chars, snake_case
from pipekit.testing import messy_text

texts = messy_text() | st.text("aAbB1 _-Σé\ud83d", max_size=12)


def is_kept(letter):
    return unicodedata.category(letter)[0] in "LMN"


@given(texts)
@settings(max_examples=500)
def test_the_stages_agree_with_their_definitions(text):
    assert remove_special_chars(text) == "".join(filter(is_kept, text))
    spaced = "".join(letter if is_kept(letter) else " " for letter in text)
    assert snake_case(text) == to_snake(" ".join(spaced.split()))


def test_whatever_python_calls_alphanumeric_is_a_letter_or_a_digit():
    assert all(map(is_kept, filter(str.isalnum, map(chr, range(0x110000)))))


def test_strokes_count_as_accents_and_a_zero_width_space_as_a_space():
    assert remove_accents("a ≠ b, Łódź") == "a ≠ b, Lodz"
    assert remove_spaces("a\u200b b") == "ab"
