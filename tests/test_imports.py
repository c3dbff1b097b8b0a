"""Each package offers just its public names."""

import ast
import pkgutil
from importlib import import_module

import pytest

from pipekit import PipelineError
from pipekit.core.extras import optional
from tests.processes import ROOT


@pytest.mark.parametrize("name", ["pipekit.stages", "pipekit.io", "pipekit.plugin"])
def test_an_editor_sees_the_names_that_a_package_loads_lazily(name):
    package = import_module(name)
    stub = ast.parse((ROOT / name.replace(".", "/") / "__init__.pyi").read_text()).body
    assert sorted(ast.literal_eval(stub[-1].value)) == package.__all__ == dir(package)
    imports = [node for node in stub if isinstance(node, ast.ImportFrom)]
    homes = {
        one.asname or one.name: (node.module, one.name) for node in imports for one in node.names
    }
    assert sorted(homes) == package.__all__
    for public, (module, own_name) in homes.items():
        assert getattr(package, public) is getattr(import_module(module), own_name)


@pytest.mark.parametrize("name", ["pipekit.stages", "pipekit.io", "pipekit.plugin"])
def test_no_submodule_would_take_the_place_of_a_name_when_imported(name):
    package = import_module(name)
    submodules = {one.name for one in pkgutil.iter_modules(package.__path__)}
    assert not submodules & set(package.__all__)


@pytest.mark.parametrize("name", ["pipekit", "pipekit.jobs", "pipekit.testing"])
def test_each_exported_name_exists(name):
    package = import_module(name)
    assert all(callable(getattr(package, public)) for public in package.__all__)


def test_a_missing_package_names_its_extra_and_its_versions():
    with pytest.raises(PipelineError, match=r"(?s)excel extra.*'python-calamine>=.*' 'xlsxwriter"):
        optional("a_package_that_is_absent", "excel")
