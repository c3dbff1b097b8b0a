"""Print pip constraints that hold each dependency, and those of the extras, to its lower bound."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
requirements = list(project["dependencies"])
for extra, own in project["optional-dependencies"].items():
    if extra != "dev":
        requirements += own
for requirement in requirements:
    bound = re.match(r"([\w.-]+)(?:\[\w+\])?>=([\d.]+)", requirement)
    if bound:
        print(f"{bound[1]}=={bound[2]}")
