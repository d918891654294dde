"""`new`: writes and executes a notebook about a user's script, in a folder that stands alone."""

from __future__ import annotations

import dataclasses
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...core.errors import TilescopeError
from ...core.files import shown, write_atomically
from ...core.findings import Report
from ...core.limits import Limits
from ...core.reading import ScriptLike
from ...render.text import summary
from ...toolchain import releases
from ..verifying import require_jupyter, verify
from .case import Case, investigate
from .inputs import Inputs, gather, seal

_NAME = "investigation"


@dataclass
class Investigation:
    report: Report
    notebook: Path
    page: Path
    inputs: Inputs

    def __repr__(self) -> str:
        wrote = f"Wrote {shown(self.notebook)} and {shown(self.page)}"
        return "\n".join([f"tilescope: {summary(self.report)}", wrote, *self.inputs.lines()])


def new(
    script: ScriptLike,
    arguments: Sequence[str] = (),
    *,
    output: str | os.PathLike[str],
    triton: str | None = None,
    arch: str | None = None,
    force: bool = False,
    limits: Limits | None = None,
) -> Investigation:
    """The work is done in a draft folder, so a failure or an interrupt leaves `output` as it was."""
    require_jupyter("new")
    import nbformat

    folder = Path(output).absolute()
    if folder.exists() and (not folder.is_dir() or (any(folder.iterdir()) and not force)):
        raise TilescopeError(
            f"{shown(folder)} exists and is not empty; choose another folder" + ", or pass --force" * folder.is_dir()
        )
    case = investigate(script, arguments, triton=triton, arch=arch, limits=limits)
    if not case.report.launches:
        raise TilescopeError(f"nothing to investigate: {case.report.unchecked[0].reason}")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".tilescope-", dir=folder.parent) as name:
            draft = Path(name)
            notebook = draft / f"{_NAME}.ipynb"
            inputs = gather(case, draft, notebook.name)
            write_atomically(notebook, nbformat.writes(_notebook(case, inputs)))
            for failure in verify([notebook]).failures:
                raise TilescopeError(f"the notebook did not run: {failure.partition(', ')[2]}")
            for file in seal(draft, inputs, case.secrets):
                target = folder / file.relative_to(draft)
                if file.relative_to(draft).as_posix() in inputs.copied and _is_original(target, case):
                    continue
                write_atomically(target, file.read_bytes())
    except OSError as error:
        raise TilescopeError(f"cannot write {shown(folder)}: {error.strerror}") from None
    for name in inputs.left_out:
        if not name.startswith(("/", "../")) and (folder / name).exists():
            inputs.left_out[name] += "; but the folder already holds a file of that name, so remove it before sharing"
    return Investigation(case.report, folder / notebook.name, folder / f"{_NAME}.html", inputs)


def _is_original(target: Path, case: Case) -> bool:
    """With `force`, the folder may be the script's own, and a masked copy must not replace its original."""
    return case.script.is_at(target) or (target.exists() and any(map(target.samefile, case.files())))


def _as_text(text: str) -> str:
    """Markdown in which nothing is markup."""
    return re.sub(r"[^A-Za-z0-9 .]", lambda match: f"&#{ord(match[0])};", text)


def _notebook(case: Case, inputs: Inputs) -> Any:
    from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

    def code(source: str, *tags: str) -> Any:
        return new_code_cell(source, metadata={"tags": list(tags)})

    report = case.report
    at_hand = [release for release in ("3.1.0", "3.3.0", "3.6.0", "3.9.0") if releases.is_at_hand(release)]
    swept = sorted({report.triton, releases.installed(), *at_hand}, key=releases.order)
    parameters = {
        "script": inputs.script,
        "arguments": inputs.arguments,
        "triton": report.triton,
        "arch": report.arch,
        "releases": swept,
        "num_stages": [1, 2, 3] if any(entry.get("pipelined") for entry in report.launches) else [],
        "sweep_seconds": 50,
        "reduce_seconds": 55,
    }
    remarks = {
        "releases": "  # these were installed; any other is fetched on first use",
        "num_stages": "  # empty: as launched",
    }
    changed = {k: v for k, v in dataclasses.asdict(case.limits).items() if v != getattr(Limits(), k)}
    limits = f", limits=Limits(**{changed!r})" if changed else ""
    reduced = "reduced.py" if "reduced.py" not in inputs.copied else "reduced_again.py"
    cells = [
        new_markdown_cell(f"# An investigation of {_as_text(case.script.module or inputs.script)}"),
        code(
            "\n".join(f"{name} = {value!r}{remarks.get(name, '')}" for name, value in parameters.items()),
            "parameters",
            "hide-input",
        ),
        code(
            f"from tilescope import {'Limits, ' * bool(changed)}report\n\n"
            f"case = report.investigate(script, arguments, triton=triton, arch=arch{limits})\ncase.verdict()",
            "verdict",
            "hide-input",
        ),
    ]
    sections = {
        "What does the script do?": ("case.source()", "case.output()"),
        "What did the checks find?": ("case.report",),
        "How large is the error?": ("case.comparisons()",),
        "What does it depend on?": (
            "case.sweep(triton=releases, arch=arch, num_stages=num_stages, timeout=sweep_seconds)",
        ),
        "What is the smallest kernel that shows it?": (
            f"case.reduce(output={reduced!r}, force=True, timeout=reduce_seconds)",
        ),
        "Which versions?": ("case.versions()",),
    }
    for heading, sources in sections.items():
        cells += [new_markdown_cell(f"## {heading}"), *(code(source, "hide-input") for source in sources)]
    listed = "\n".join(f"- {_as_text(line)}" for line in inputs.lines())
    cells += [new_markdown_cell("## Which files came along?"), new_markdown_cell(listed)]
    cells.append(new_markdown_cell(f"To rerun this page after an edit: `tilescope verify {_NAME}.ipynb`."))
    return new_notebook(
        cells=cells, metadata={"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    )
