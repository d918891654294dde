"""`record`: runs a notebook's code cells as plain Python, and stores what they ask of the GPU. It needs no Jupyter."""

from __future__ import annotations

import json
import linecache
import os
import sys
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...gpu import driver, recordings
from ...render.notebooks import NotebookRuns, find_notebooks, read_notebook, read_parameters, source_of, tags
from ...runner.nesting import executing
from ...util.errors import TilescopeError
from ...util.files import shown
from ...util.process import child, python_running


def record(
    notebooks: Sequence[str | os.PathLike[str]] = (),
    *,
    parameters: Mapping[str, Any] | None = None,
    compile_only: bool = False,
) -> NotebookRuns:
    """With `compile_only`, no GPU is needed: it only fills the compile cache, to be copied to the GPU's machine."""
    paths = find_notebooks(notebooks)
    if not compile_only and not driver.available():
        raise TilescopeError("recording needs an NVIDIA GPU, and the package cuda-bindings (the extra `gpu`)")
    runs = NotebookRuns()
    for path in paths:
        notebook = read_notebook(path)
        if not any("Recordings" in source_of(cell) for cell in notebook["cells"] if cell["cell_type"] == "code"):
            runs.done.append(f"{shown(path)} uses no recording")
            continue
        given = read_parameters(path, notebook, parameters or {})
        environment = {**os.environ, recordings.MODE: "compile" if compile_only else "record", "MPLBACKEND": "agg"}
        environment |= executing(path)
        command = [*python_running(__name__), path.name, json.dumps(given)]
        with child(command, cwd=path.parent, env=environment) as process:
            if process.wait():
                runs.failures.append(f"{shown(path)}: see the cells named above; what did run was stored")
            else:
                runs.done.append(f"{'compiled for' if compile_only else 'recorded'} {shown(path)}")
    return runs


def main() -> None:
    """A failed cell does not stop the rest: time on a GPU is short, and a wrong claim needs its recording most."""
    path, given = Path(sys.argv[1]), json.loads(sys.argv[2])
    sys.path.insert(0, os.getcwd())
    scope: dict[str, Any] = {"__name__": "__main__", "display": lambda *objects: None}
    failed = False
    for number, cell in enumerate(read_notebook(path)["cells"], 1):
        if cell["cell_type"] == "code":
            try:
                exec(_compiled_cell(source_of(cell), f"<{path.name}, cell {number}>"), scope)
            except Exception:
                print(traceback.format_exc(limit=-3), file=sys.stderr)
                failed = True
            if "parameters" in tags(cell):
                scope.update(given)
    if not failed and not given:
        present = {file for used in recordings.used for file in used.parent.glob("*.npz")}
        for file in sorted(present - recordings.used):
            print(f"not used with the notebook's own parameters, so perhaps fit to delete: {shown(file)}")
    sys.exit(failed)


def _compiled_cell(source: str, name: str) -> Any:
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)  # for kernels in cells
    return compile(source, name, "exec")
