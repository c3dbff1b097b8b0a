"""Reading dates and times by a format."""

from datetime import UTC, datetime

import pytest

from pipekit import PipelineError
from pipekit.stages import to_datetime


def test_a_zones_name_is_kept_and_a_year_is_needed():
    read = to_datetime(format="%Y-%m-%d %H:%M %Z")
    assert read("2024-01-31 09:30 UTC") == datetime(2024, 1, 31, 9, 30, tzinfo=UTC)
    with pytest.raises(PipelineError, match="no year"):
        to_datetime(format="%d %b")
