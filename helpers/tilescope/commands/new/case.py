"""Computes the sections of the notebook that `new` writes."""

from __future__ import annotations

import dataclasses
import functools
import html
import importlib.metadata
import json
import linecache
import os
import platform
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ...model.findings import COMPILER_KINDS, KINDS, Finding, Report
from ...model.options import Limits, Settings
from ...render import display, excerpts
from ...render.display import Html
from ...render.text import counted, unchecked_text
from ...runner.jobs import Job, run_job
from ...runner.python_text import Piece
from ...runner.subject import Script, ScriptLike, read_script
from ...util.callers import is_machinery
from ...util.errors import TilescopeError
from ...util.files import shown
from ..explain.command import explain
from ..explain.results import Explanation, without_referral
from . import comparing, wrong_answer
from .secrets import Secrets

_PASSES = display.say("No comparison fails, so there is nothing to experiment on.")


def investigate(
    script: ScriptLike,
    arguments: Sequence[str] = (),
    *,
    triton: str | None = None,
    arch: str | None = None,
    limits: Limits | None = None,
) -> Case:
    """Checks a script, and keeps its output and its comparisons too."""
    script = read_script(script)
    settings = Settings(*script.target(triton, arch), limits=limits or Limits())
    return Case(script, list(arguments), settings.limits, run_job(script, arguments, settings, [comparing.Observer]))


def _paragraphs(*markup: str) -> Html:
    return Html("".join(markup), "(see the HTML output)")


def _where(finding: Finding) -> str:
    """A fault in generated code is named there, and at the line that it was made from."""
    places = [*finding.generated, (finding.file, finding.line)]
    return ", generated from ".join(f"<code>{html.escape(file)}:{line}</code>" for file, line in places)


def _not_run(script: Script) -> str:
    """The lines of the user's file that are not Python: magics, Markdown cells, and the text around code fences."""
    is_notebook = script.source.lstrip().startswith("{") and not script.is_plain_file and '"cells"' in script.source
    texts = ["".join(cell["source"]) for cell in json.loads(script.source)["cells"]] if is_notebook else [script.source]
    python = set(script.text.splitlines())
    return "\n".join(line for text in texts for line in text.splitlines() if line not in python)


def _section(method: Callable[..., Any]) -> Callable[..., Html]:
    """Makes a method's result free of secrets, so that a page stays so when it is rerun."""

    @functools.wraps(method)
    def masked(case: Case, **settings: Any) -> Html:
        result = method(case, **settings)
        markup = result.markup if isinstance(result, Html) else result._repr_html_()
        return Html(case.secrets.hidden_in(markup), case.secrets.hidden_in(repr(result)))

    return masked


@dataclass
class Case:
    """One checked script, with a method for each section of its notebook."""

    script: Script
    arguments: list[str]
    limits: Limits
    job: Job
    experiments_allowed: bool = True  # false for a page that must be written at once

    @property
    def report(self) -> Report:
        return self.job.report

    def named_files(self) -> list[str]:
        words = (word.partition("=")[2] if word.startswith("-") else word for word in self.arguments)
        return [word for word in words if os.path.isfile(word)]

    def files(self) -> list[Path]:
        """What the script imported, read, or was given by name; less Python's own and installed packages."""
        opened = self._observed.opened
        main = [str(self.script.path)] if self.script.module else []
        names = dict.fromkeys(map(os.path.abspath, (*main, *self.job.modules, *opened, *self.named_files())))
        files = (Path(name) for name in names if not is_machinery(name) and not name.startswith(("/proc/", "/sys/")))
        return [file for file in files if file.is_file() and file.suffix != ".pyc"]

    def is_code(self, file: Path) -> bool:
        return file.suffix == ".py" or str(file) in self.job.modules

    @functools.cached_property
    def secrets(self) -> Secrets:
        script, report = self.script, self.report
        files = [file for file in self.files() if not script.is_at(file)]
        modules = set(filter(self.is_code, files))
        errors = [*(entry.reason for entry in report.unchecked), *(finding.message for finding in report.findings)]
        return Secrets(
            [*(piece.text for piece in script.pieces), *("".join(linecache.getlines(str(file))) for file in modules)],
            prose=[_not_run(script)],
            arguments=self.arguments,
            files=[file for file in files if file not in modules],
            environment=os.environ,
            output=self.job.output,
            errors="\n".join(errors),
        )

    @_section
    def verdict(self) -> Html:
        report, e = self.report, html.escape
        parts = [
            f"<p><strong>{e(f.severity.capitalize())}, {e(f.kind)}.</strong> At {_where(f)}, "
            f"{e(f.message)}.{f' <em>Try:</em> {e(f.advice)}.' if f.advice else ''}</p>"
            for f in sorted(report.findings, key=lambda finding: finding.severity)
            if f.kind != "mismatch" or not self.is_wrong
        ]
        parts += [f"<p><strong>Not checked:</strong> {e(unchecked_text(entry))}.</p>" for entry in report.unchecked]
        if self.is_wrong:
            lead = wrong_answer.first_suspect(self.explanation) if self._is_explained else []
            parts = [part.markup for part in (wrong_answer.headline(self._observed.seen[0]), *lead)] + parts
        scope = display.say(self._scope()).markup.removeprefix('<p class="said">').removesuffix("</p>")
        if parts:
            return _paragraphs(*parts, f"<p>This comes from {scope}.</p>")
        pipelined = any(entry.get("pipelined") for entry in report.launches)
        kinds = ", ".join(
            kind for kind in KINDS if kind not in (*COMPILER_KINDS, "mismatch") and (pipelined or kind != "pipeline")
        )
        return _paragraphs(
            f"<p><strong>No finding</strong> in {scope}.</p><p>Checked for: {kinds}. "
            f"{'' if pipelined else 'The compiler pipelined nothing. '}"
            f"{f'Comments silenced {report.silenced}. ' if report.silenced else ''}"
            "That covers these inputs only, and does not show that the formula is the one you meant.</p>"
        )

    @property
    def is_wrong(self) -> bool:
        """Whether a comparison fails, even one that the script only prints."""
        return self._observed.fails

    def headline(self) -> str:
        return re.sub(r"[*`]", "", wrong_answer.headline(self._observed.seen[0]).plain) if self.is_wrong else ""

    @functools.cached_property
    def explanation(self) -> Explanation:
        return explain(
            self.script, self.arguments, triton=self.report.triton, arch=self.report.arch, limits=self.limits
        )

    @_section
    def source(self) -> Html:
        """The script, and the imported files that hold a kernel or a marked line."""
        findings = [f for f in self.report.findings if f.kind != "mismatch"]
        suspects = [(s.file, s.line) for s in (self.explanation.suspects if self._is_explained else ())]
        faults = {(f.file, f.line) for f in findings} | set(suspects[:1])
        others = {(other.file, other.line) for f in findings for other in f.related} | set(suspects)
        listings = []
        for piece in (*self.script.pieces, *self._modules({file for file, _ in faults | others})):
            fault, mark = ({line for file, line in places if file == shown(piece.file)} for places in (faults, others))
            around = 12 if piece not in self.script.pieces and piece.text.count("\n") > 150 and fault | mark else None
            listings.append(excerpts.source(self._masked(piece), mark, fault=fault, around=around))
        return display.joined(*listings)

    @_section
    def findings(self) -> Html:
        """The report. The error heatmap has a section of its own."""
        findings = without_referral(self.report).findings
        found = [dataclasses.replace(f, picture=None) if f.kind == "mismatch" else f for f in findings]
        if self.is_wrong and not found and not self.report.unchecked:
            return display.say(f"No rule is broken in {self._scope()}. So the fault is in what the kernels compute.")
        return Html(display.report_html(dataclasses.replace(self.report, findings=found)), str(self.report))

    @_section
    def experiments(self) -> Html:
        return self.explanation.table() if self.is_wrong else _PASSES

    @_section
    def suspects(self) -> Html:
        if not self.is_wrong or not self.explanation.suspects:
            return display.say(self.explanation.summary) if self.is_wrong else _PASSES
        pieces = {
            shown(p.file): p for p in (*self._modules({s.file for s in self.explanation.suspects}), *self.script.pieces)
        }
        parts = []
        for rank, suspect in enumerate(self.explanation.suspects, 1):
            parts.append(display.say(f"**Suspect {rank}**, line {suspect.line}: {suspect.evidence}."))
            mark, fault = [suspect.line], [suspect.line] if rank == 1 else []
            piece = pieces.get(suspect.file)
            parts.append(
                excerpts.source(self._masked(piece), mark, fault=fault, around=2)
                if piece
                else display.code(suspect.code)
            )
        return display.joined(*parts)

    @_section
    def fix(self) -> Html:
        return (
            display.joined(*wrong_answer.after_the_fix(self.explanation, self._observed.seen))
            if self.is_wrong
            else _PASSES
        )

    @property
    def _observed(self) -> comparing.Observed:
        observed: comparing.Observed = self.job.results.get(comparing.Observer, comparing.Observed())
        return observed

    @property
    def _is_explained(self) -> bool:
        return self.is_wrong and self.experiments_allowed

    def _masked(self, piece: Piece) -> Piece:
        return dataclasses.replace(piece, text=self.secrets.hidden_in(piece.text))

    def _modules(self, marked: set[str]) -> list[Piece]:
        kernels = "|".join(re.escape(entry["kernel"]) for entry in self.report.launches)
        own = {shown(piece.file) for piece in self.script.pieces}
        files = dict.fromkeys(map(os.path.abspath, (*self.job.modules, *sorted(marked))))
        pieces = [Piece(file, "".join(linecache.getlines(file))) for file in files if shown(file) not in own]
        return [p for p in pieces if p.text and (shown(p.file) in marked or re.search(rf"def ({kernels})\(", p.text))]

    def _scope(self) -> str:
        report = self.report
        kernels = ", ".join(f"`{name}`" for name in dict.fromkeys(entry["kernel"] for entry in report.launches))
        launches = f"{counted(len(report.launches), 'launch')}{f' of {kernels}' if kernels else ''}"
        return f"{launches}, with Triton {report.triton} for {report.arch}, on the CPU"

    @_section
    def output(self) -> Html:
        return display.log(self.secrets.hidden_in_output(self.job.output).replace(os.getcwd() + os.sep, ""))

    @_section
    def comparisons(self) -> Html:
        parts = [part.markup for part in wrong_answer.errors(self._observed.seen)]
        if not parts:
            return _paragraphs(
                "<p>The script compared no two tensors after a launch, so there is no error to draw.</p>"
            )
        if self.report.kinds & {"race", "missing-barrier", "pipeline"}:
            parts.append(
                "<p>The CPU runs the source in one fixed order. A fault of timing need not show in its result.</p>"
            )
        if "miscompile" in self.report.kinds:
            parts.append("<p>On the CPU the script gets what its source means. On a GPU it gets the wrong values.</p>")
        if self.report.kinds & {"uninitialised", "out-of-bounds", "int-overflow"}:
            parts.append(
                "<p>Here, unwritten floats and those outside their allocation read as NaN; masked lanes read zero.</p>"
            )
        return _paragraphs(*parts)

    @_section
    def sweep(self, **axes: Any) -> Any:
        """`tilescope.sweep` of this script."""
        from ..sweep.command import sweep

        return sweep(self.script, self.arguments, limits=self.limits, **axes)

    @_section
    def reduce(self, **settings: Any) -> Any:
        """`tilescope.reduce` of this script, or the reason why there is nothing to reduce."""
        from ..reduce.command import reduce

        try:
            return reduce(
                self.script,
                self.arguments,
                triton=self.report.triton,
                arch=self.report.arch,
                limits=self.limits,
                **settings,
            )
        except TilescopeError as error:
            return _paragraphs(f"<p>{html.escape(str(error)[:1].upper() + str(error)[1:])}.</p>")

    def versions(self) -> Html:
        rows = {"Triton, which compiled the kernels": self.report.triton, "architecture": self.report.arch}
        rows |= {name: importlib.metadata.version(name) for name in ("tilescope", "torch", "numpy")}
        rows["Python"] = platform.python_version()
        return display.table(pd.DataFrame(rows.items(), columns=["component", "version"]), "this run's environment")
