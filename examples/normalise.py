"""A command that normalises text, made of plain functions.

echo 'The  Café, at https://example.com' | python examples/normalise.py hide_links tidy drop_words
python examples/normalise.py --help
"""

import re
import sys

from pipekit.cli import run_main
from pipekit.stages import collapse_spaces, lowercase, remove_accents

tidy = remove_accents | lowercase | collapse_spaces


def hide_links(
    text: str,
    marker: str = "<link>",  # what stands in the place of a link
) -> str:
    """Replace each web address."""
    return re.sub(r"https?://\S+", lambda _: marker, text)


def drop_words(
    text: str,
    words: frozenset[str] = frozenset({"the"}),  # the words to leave out
) -> str:
    """Leave out some words."""
    return " ".join(word for word in text.split() if word not in words)


if __name__ == "__main__":
    stages = {"tidy": tidy, "hide_links": hide_links, "drop_words": drop_words}
    sys.exit(run_main(use=stages, description="Normalise each line of stdin."))
