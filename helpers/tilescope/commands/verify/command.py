"""`verify`: re-executes notebooks with papermill, and writes outputs only for those that ran whole."""

from __future__ import annotations

import contextlib
import importlib.util
import logging
import os
import re
import sys
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...render.notebooks import NotebookRuns, find_notebooks, read_notebook, read_parameters, source_of, tags
from ...runner.nesting import executing
from ...util.errors import TilescopeError
from ...util.files import SCRATCH, shown, temporary_folder, write_atomically, write_json
from ...util.patching import Patches

KERNELSPEC = {"name": "python3", "display_name": "Python 3", "language": "python"}
_KERNEL = "tilescope"
# The defaults, 60 s and 4 s of wall time, run out on a busy machine. A kernel that dies is noticed at once regardless.
_PATIENCE = {"start_timeout": 3600, "iopub_timeout": 3600}


class Interrupted(KeyboardInterrupt):
    """Raised on Ctrl-C, with the notebook as far as it got."""

    def __init__(self, notebook: Any) -> None:
        self.notebook = notebook


def require_jupyter(command: str) -> None:
    if not all(map(importlib.util.find_spec, ("papermill", "nbconvert", "ipykernel"))):
        raise TilescopeError(
            f"`{command}` needs Jupyter, which is the extra `jupyter` (tilescope[jupyter]). "
            "Install it with: pip install papermill nbconvert ipykernel jupyterlab"
        )


def verify(
    notebooks: Sequence[str | os.PathLike[str]] = (),
    *,
    output: str | os.PathLike[str] | None = None,
    parameters: Mapping[str, Any] | None = None,
    timeout: int = 1800,
) -> NotebookRuns:
    """Notebooks in a folder called `notebooks` go to `outputs` beside it. Others are updated where they are."""
    require_jupyter("verify")
    import nbformat

    from ...render import pages

    paths = find_notebooks(notebooks)
    loaded = [read_notebook(path) for path in paths]
    given = [read_parameters(path, notebook, parameters or {}) for path, notebook in zip(paths, loaded)]
    runs = NotebookRuns()
    indexed: dict[Path, Path] = {}  # each folder of outputs, and where its notebooks came from
    for path, notebook, values in zip(paths, loaded, given):
        default = path.parent.with_name("outputs") if path.parent.name == "notebooks" else path.parent
        folder, started = default if output is None else Path(output).absolute(), time.monotonic()
        if not os.environ.get("TILESCOPE_QUIET"):
            print(f"Executing {shown(path)}", file=sys.stderr, flush=True)
        executed, failure = _execute(path, notebook, values, timeout)
        if failure is not None:
            runs.failures.append(f"{shown(path)}, {failure}")
            continue
        page = pages.page(executed, path.stem, indexed=folder != path.parent)
        write_atomically(folder / path.name, nbformat.writes(executed) + "\n")
        write_atomically(folder / f"{path.stem}.html", page)
        runs.done.append(f"{shown(folder / path.stem)}.html ({time.monotonic() - started:.0f} s)")
        if folder != path.parent:
            indexed.setdefault(folder, path.parent)
    for folder, sources in indexed.items():
        write_atomically(folder / "index.html", pages.index(folder, sources))
        write_atomically(folder / pages.INDEX_STYLE[0], pages.INDEX_STYLE[1])
    return runs


def _execute(path: Path, notebook: Any, parameters: dict[str, Any], timeout: int) -> tuple[Any, str | None]:
    import nbformat
    import papermill
    from nbclient.exceptions import CellTimeoutError, DeadKernelError

    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            cell.update(outputs=[], execution_count=None)
    kernelspec, trouble, interrupted = notebook["metadata"].get("kernelspec"), None, False
    with temporary_folder() as folder, _own_kernel(folder, executing(path), bool(parameters)):
        clean, result = folder / "in.ipynb", folder / "out.ipynb"
        write_json(clean, notebook)
        settings = {"kernel_name": _KERNEL, "language": "python", "cwd": path.parent, "execution_timeout": timeout}
        try:
            papermill.execute_notebook(clean, result, parameters, progress_bar=False, **settings, **_PATIENCE)
        except KeyboardInterrupt:
            if not result.exists():
                raise
            interrupted = True
        except CellTimeoutError:
            trouble = f"timeout: it was still running after {timeout} s"
        except DeadKernelError:
            trouble = "the kernel died"
        except papermill.PapermillExecutionError:
            pass  # the cell's output says it better
        except (RuntimeError, OSError, nbformat.ValidationError) as error:
            return None, f"before cell 1: {error}"
        executed = nbformat.read(result, 4)
    executed.cells = [cell for cell in executed.cells if "papermill-error-cell-tag" not in tags(cell)]
    failure = _failure(executed, trouble)
    _tidy(executed, kernelspec)
    if interrupted:
        raise Interrupted(executed)
    return executed, failure


def _failure(executed: Any, trouble: str | None) -> str | None:
    """papermill marks every cell complete after a dead kernel, and takes sys.exit(0) for success. So look ourselves."""
    own = [cell for cell in executed.cells if "injected-parameters" not in tags(cell)]
    code = [
        (number, cell) for number, cell in enumerate(own, 1) if cell.cell_type == "code" and source_of(cell).strip()
    ]
    started = [entry for entry in code if entry[1].metadata.get("papermill", {}).get("start_time")] or code[:1]

    def named(number: int, cell: Any, what: str) -> str:
        return f"cell {number} (`{source_of(cell).strip().splitlines()[0][:60]}`): {what}"

    if trouble:  # stopping the kernel may add an error of its own
        return named(*started[-1], trouble)
    for number, cell in code:
        for error in (output for output in cell.outputs if output.output_type == "error"):
            if error.ename == "SystemExit":
                return named(number, cell, "early exit: the cell calls sys.exit")
            marked = re.findall(
                r"^-+> *\d+ +(.*)", re.sub(r"\x1b\[[\d;]*m", "", "\n".join(error.traceback)), re.MULTILINE
            )
            return named(
                number,
                cell,
                f"{error.ename}: {error.evalue}".rstrip(": ") + "".join(f"\n        at: {line}" for line in marked[:1]),
            )
        if cell.execution_count is None:
            return named(number, cell, "early exit: the cell never ran")
    return None


def _tidy(executed: Any, kernelspec: Any) -> None:
    """Drops what changes on every run or names this machine: times, progress bars, paths, and our private kernel."""
    executed.metadata.pop("papermill", None)
    executed.metadata["kernelspec"] = kernelspec or KERNELSPEC
    for cell in executed.cells:
        for key in ("papermill", "execution", *(() if tags(cell) else ["tags"])):
            cell.metadata.pop(key, None)
        if "injected-parameters" in tags(cell):
            cell["id"] = "injected-parameters"
        for output in list(cell.get("outputs", ())):
            if output.get("name") == "stderr":
                output.text = re.sub(r"\r(?!\n)[^\n]*", "", output.text)
                if not output.text.strip():
                    cell.outputs.remove(output)


@contextlib.contextmanager
def _own_kernel(folder: Path, environment: dict[str, str], changed_parameters: bool) -> Iterator[None]:
    """A kernel of this very Python, whatever the user's `python3` kernel points to."""
    environment = {**environment, SCRATCH: str(folder), "TILESCOPE_QUIET": "1"}
    environment["TILESCOPE_REQUIRE_RECORDINGS"] = "" if changed_parameters else "1"
    command = [
        sys.executable,
        "-m",
        "ipykernel_launcher",
        "-f",
        "{connection_file}",
        "--log-level=CRITICAL",
        "--HistoryManager.enabled=False",
    ]
    write_json(
        folder / "kernels" / _KERNEL / "kernel.json", {"argv": command, "display_name": _KERNEL, "env": environment}
    )
    with Patches() as patches, warnings.catch_warnings():
        patches.setenv("JUPYTER_PATH", str(folder))
        patches.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.ERROR)  # nbclient logs each failure with a traceback; we report it once
        warnings.simplefilter("ignore")
        yield
