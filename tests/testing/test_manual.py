"""The manual names all that a stage can declare."""

import pytest

from pipekit.core.traits import Role, Traits
from pipekit.runtime.needs import Needs
from pipekit.testing.declarations import STREAM_CLASSES
from tests.processes import ROOT

DECLARABLE = {
    "traits": list(Traits.__dataclass_fields__),
    "roles": [f"Role.{role.name}" for role in Role],
    "needs": Needs._fields,
    "stream classes": STREAM_CLASSES,
}


@pytest.mark.parametrize("sort", DECLARABLE)
def test_each_has_a_row_on_the_pages_about_writing_stages(sort):
    pages = [(ROOT / "docs" / name).read_text() for name in ("extending.md", "connectors.md")]
    lines = "\n".join(pages).splitlines()
    first_cells = " ".join(line.split("|")[1] for line in lines if line.startswith("| "))
    assert [name for name in DECLARABLE[sort] if f"`{name}`" not in first_cells] == []
