"""`new`: writes and executes a notebook about a user's script, in a folder that stands alone."""

from __future__ import annotations

import dataclasses
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...model.findings import Report
from ...model.options import Limits
from ...render import display
from ...render.text import summary
from ...runner.subject import ScriptLike
from ...toolchain import releases
from ...util.errors import TilescopeError
from ...util.files import shown, write_atomically
from ..verify.command import KERNELSPEC, require_jupyter, verify
from .case import Case, investigate
from .inputs import Inputs, gather, seal

_NAME = "investigation"
_QUICK = ("verdict", "source", "output", "findings", "comparisons", "versions")


@dataclass
class Investigation:
    """What `new` gives back: the report, and where the notebook and the page are."""

    report: Report
    notebook: Path
    page: Path
    inputs: Inputs
    wrong: str = ""  # what is said of a comparison that fails

    def __repr__(self) -> str:
        wrote = f"Wrote {shown(self.notebook)} and {shown(self.page)}"
        reduced = self.page.with_name(self.inputs.reduced)
        wrote += f", and the reduced script {shown(reduced)}" if reduced.exists() else ""
        return "\n".join(
            [f"tilescope: {summary(self.report)}", *filter(None, [self.wrong]), wrote, *self.inputs.lines()]
        )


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
    """The work is done in a draft folder, so a failure leaves `output` as it was. An interrupt keeps what is done."""
    require_jupyter("new")
    import nbformat

    folder = Path(output).absolute()
    if folder.exists() and (not folder.is_dir() or (any(folder.iterdir()) and not force)):
        raise TilescopeError(
            f"{shown(folder)} exists and is not empty; choose another folder" + ", or pass --force" * folder.is_dir()
        )
    case = investigate(script, arguments, triton=triton, arch=arch, limits=limits)
    if not case.report.launches:
        causes = [*(each.reason for each in case.report.unchecked), *map(str, case.report.findings)]
        raise TilescopeError(f"nothing to investigate: {causes[0]}")
    interrupt = None
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".tilescope-", dir=folder.parent) as name:
            draft = Path(name)
            notebook = draft / f"{_NAME}.ipynb"
            inputs = gather(case, draft, notebook.name)
            write_atomically(notebook, nbformat.writes(_notebook(case, inputs)))
            try:
                for failure in verify([notebook]).failures:
                    raise TilescopeError(f"the notebook did not run: {failure.partition(', ')[2]}")
            except KeyboardInterrupt as stop:
                interrupt = stop
                _write_unfinished(notebook, getattr(stop, "notebook", None) or nbformat.read(notebook, 4), case)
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
    result = Investigation(case.report, folder / notebook.name, folder / f"{_NAME}.html", inputs, case.headline())
    if interrupt is not None:
        print(f"{result}\nThe page is unfinished, and says where.", file=sys.stderr)
        raise interrupt
    return result


def _write_unfinished(path: Path, notebook: Any, case: Case) -> None:
    """Cells that did not end get what the first run knows already, or a notice."""
    import nbformat

    from ...render import pages

    case = dataclasses.replace(case, experiments_allowed=False)
    quick = {f"case.{name}()": getattr(case, name) for name in _QUICK}
    missing = display.notice(f"Interrupted before this was done. `tilescope verify {path.name}` finishes the page.")
    for cell in notebook.cells:
        is_section = cell.cell_type == "code" and (last := cell.source.rpartition("\n")[2]).startswith("case.")
        if is_section and not any(output.output_type == "execute_result" for output in cell.outputs):
            shown_as = quick[last]() if last in quick else missing
            cell.outputs = [
                nbformat.v4.new_output(
                    "display_data", {"text/html": shown_as._repr_html_(), "text/plain": repr(shown_as)}
                )
            ]
    write_atomically(path, nbformat.writes(notebook) + "\n")
    write_atomically(path.with_suffix(".html"), pages.page(notebook, path.stem))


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
    swept = [report.triton, *sorted({releases.installed(), *at_hand} - {report.triton}, key=releases.order)]
    only_wrong = case.is_wrong and report.kinds <= {"mismatch"}  # then the time is better spent on experiments
    parameters = {
        "script": inputs.script,
        "arguments": inputs.arguments,
        "triton": report.triton,
        "arch": report.arch,
        "releases": swept,
        "num_stages": [1, 2, 3] if not only_wrong and any(each.get("pipelined") for each in report.launches) else [],
        "sweep_seconds": 20 if only_wrong else 50,
        "reduce_seconds": 20 if only_wrong else 55,
    }
    remarks = {
        "releases": "  # these were installed; any other is fetched on first use",
        "num_stages": "  # empty: as launched",
    }
    changed = {k: v for k, v in dataclasses.asdict(case.limits).items() if v != getattr(Limits(), k)}
    limits = f", limits=Limits(**{changed!r})" if changed else ""
    reduced = Path(inputs.reduced).with_suffix(".launch" if case.script.saved else ".py").name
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
    experiments = {
        "Which experiments were run?": ("case.experiments()",),
        "The faulty line: where do the experiments point?": ("case.suspects()",),
        "The fix: does an edit remove the error?": ("case.fix()",),
    }
    sweep = "case.sweep(triton=releases, arch=arch, num_stages=num_stages, timeout=sweep_seconds)"
    sections = {
        "What does the script do?": ("case.source()", "case.output()"),
        f"{'The faulty line: what' if report.findings and not case.is_wrong else 'What'} did the checks find?": (
            "case.findings()",
        ),
        "The symptom, as a heatmap: where is the error?": ("case.comparisons()",),
        **(experiments if case.is_wrong else {}),
        # A sweep counts findings, so it would call a script clean that only prints its error.
        **({"What does it depend on?": (sweep,)} if report.findings or not case.is_wrong else {}),
        f"What is the smallest {'case' if only_wrong else 'kernel'} that shows it?": (
            f"case.reduce(output={reduced!r}, force=True, timeout=reduce_seconds)",
        ),
        "Which versions?": ("case.versions()",),
    }
    for heading, sources in sections.items():
        cells += [new_markdown_cell(f"## {heading}"), *(code(source, "hide-input") for source in sources)]
    listed = "\n".join(f"- {_as_text(line)}" for line in inputs.lines())
    listed += f"\n- Written here: this notebook, its page, and {_as_text(reduced)} if the script could be reduced"
    cells += [new_markdown_cell("## Which files came along?"), new_markdown_cell(listed)]
    cells.append(new_markdown_cell(f"To rerun this page after an edit: `tilescope verify {_NAME}.ipynb`."))
    return new_notebook(cells=cells, metadata={"kernelspec": KERNELSPEC})
