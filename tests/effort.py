"""How many examples a slow property test takes."""

from hypothesis import settings

USUAL_EXAMPLES = 100
"""Hypothesis takes so many unless a profile says otherwise."""


def scaled(examples):
    """Return a number of examples that grows with the profile, as in `thorough`."""
    return examples * settings.default.max_examples // USUAL_EXAMPLES
