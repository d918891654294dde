"""`environment.yml` alone is enough for the notebooks, with none of the Makefile's help."""

import importlib.metadata
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import tomllib
import yaml

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def installed_by(requirements):
    for requirement in requirements:
        name, extras = re.match(r"(-e \.|[\w.-]+)(?:\[(.*)\])?", requirement).groups()
        yield name
        if name in ("-e .", "tilescope"):
            yield from installed_by(PROJECT["dependencies"])
            yield from installed_by(
                each for extra in extras.split(",") for each in PROJECT["optional-dependencies"][extra]
            )


def test_the_environment_holds_all_that_the_notebooks_import():
    *conda, pip = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    texts = [file.read_text() for file in (*NOTEBOOKS, *(ROOT / "notebooks/cases").rglob("*.py"))]
    imported = {name for text in texts for name in re.findall(r'(?m)^[ "]*(?:import|from) (\w+)', text)}
    packages = importlib.metadata.packages_distributions()
    installed = set(installed_by([*conda, *pip["pip"]]))
    assert {"deepspeed", "pandas", "triton"} <= imported and {"jupyterlab", "papermill", "ipykernel"} <= installed
    assert not [name for name in imported & packages.keys() if installed.isdisjoint(packages[name])]


@pytest.mark.parametrize("start", [ROOT, ROOT / "notebooks"], ids=["papermill", "jupyterlab"])
def test_each_notebook_finds_its_cases_wherever_it_starts(start):
    cells = [["".join(cell["source"]) for cell in json.loads(path.read_text())["cells"]] for path in NOTEBOOKS]
    first_uses = [next(i for i, source in enumerate(sources) if "from cases" in source) for sources in cells]
    (set_up,) = {sources[first - 1] for sources, first in zip(cells, first_uses)}
    code = f"{set_up}\nimport importlib.util\nprint(importlib.util.find_spec('cases').origin)"
    found = subprocess.run([sys.executable, "-c", code], cwd=start, capture_output=True, text=True, check=True)
    assert Path(found.stdout.strip()).samefile(ROOT / "notebooks/cases/__init__.py")
