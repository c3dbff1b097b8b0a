"""Each package offers just its public names."""

import ast
from importlib import import_module

import pytest

from pipekit import PipelineError
from pipekit.core.extras import optional
from tests.processes import ROOT


@pytest.mark.parametrize("name", ["pipekit.stages", "pipekit.io"])
def test_an_editor_sees_the_names_that_a_package_loads_lazily(name):
    package = import_module(name)
    stub = ast.parse((ROOT / name.replace(".", "/") / "__init__.pyi").read_text()).body
    assert ast.literal_eval(stub[-1].value) == package.__all__ == dir(package)
    homes = {one.name: node.module for node in stub[1:-1] for one in node.names}
    assert sorted(homes) == package.__all__
    for public, home in homes.items():
        assert getattr(import_module(home), public) is getattr(package, public)


@pytest.mark.parametrize("name", ["pipekit", "pipekit.jobs", "pipekit.testing"])
def test_each_exported_name_exists(name):
    package = import_module(name)
    assert all(callable(getattr(package, public)) for public in package.__all__)


def test_a_missing_package_names_its_extra_and_its_versions():
    with pytest.raises(PipelineError, match=r"(?s)excel extra.*'python-calamine.*<.*' 'xlsxwriter"):
        optional("a_package_that_is_absent", "excel")
