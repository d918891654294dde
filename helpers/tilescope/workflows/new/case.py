"""Case: one checked script, with a method for each section of the notebook that `new` writes."""

from __future__ import annotations

import dataclasses
import functools
import html
import importlib.metadata
import os
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...core.callers import is_machinery
from ...core.errors import TilescopeError
from ...core.files import shown
from ...core.findings import COMPILER_KINDS, KINDS, Report
from ...core.limits import Limits
from ...core.outcome import Measured
from ...core.reading import Script, ScriptLike, read_script
from ...core.settings import Settings
from ...render import display, excerpts
from ...render.display import Html
from ...render.heatmaps import heatmaps
from ...render.text import counted, unchecked_text
from ...session.jobs import Job, run_job
from . import comparing
from .secrets import Secrets, in_text


def investigate(
    script: ScriptLike,
    arguments: Sequence[str] = (),
    *,
    triton: str | None = None,
    arch: str | None = None,
    limits: Limits | None = None,
) -> Case:
    """Checks a script, and keeps its output and its comparisons too."""
    script, settings = read_script(script), Settings(triton, arch, limits=limits or Limits())
    return Case(script, list(arguments), settings.limits, run_job(script, arguments, settings, [comparing.attach]))


def _paragraphs(*markup: str) -> Html:
    return Html("".join(markup), "(see the HTML output)")


@dataclass
class Case:
    script: Script
    arguments: list[str]
    limits: Limits
    job: Job

    @property
    def report(self) -> Report:
        return self.job.report

    def named_files(self) -> list[str]:
        words = (word.partition("=")[2] if word.startswith("-") else word for word in self.arguments)
        return [word for word in words if os.path.isfile(word)]

    def files(self) -> list[Path]:
        """What the script imported, read, or was given by name; less Python's own and installed packages."""
        opened = self.job.extras.get(comparing.attach, {}).get("opened", ())
        main = [str(self.script.path)] if self.script.module else []
        names = dict.fromkeys(map(os.path.abspath, (*main, *self.job.modules, *opened, *self.named_files())))
        files = (Path(name) for name in names if not is_machinery(name) and not name.startswith(("/proc/", "/sys/")))
        return [file for file in files if file.is_file() and file.suffix != ".pyc"]

    @functools.cached_property
    def secrets(self) -> Secrets:
        known = Secrets.around(f"{self.script.source}\n{self.script.text}", self.arguments, self.files())
        return Secrets(known.values | in_text(self.job.output, is_code=True))

    def verdict(self) -> Html:
        report, e = self.report, html.escape
        parts = [
            f"<p><strong>{e(f.severity.capitalize())}, {e(f.kind)}.</strong> At <code>{e(f.file)}:{f.line}</code>, "
            f"{e(f.message)}.{f' <em>Try:</em> {e(f.advice)}.' if f.advice else ''}</p>"
            for f in sorted(report.findings, key=lambda finding: finding.severity)
        ]
        parts += [f"<p><strong>Not checked:</strong> {e(unchecked_text(entry))}.</p>" for entry in report.unchecked]
        kernels = ", ".join(
            f"<code>{e(name)}</code>" for name in dict.fromkeys(entry["kernel"] for entry in report.launches)
        )
        scope = f"{counted(len(report.launches), 'launch')}{f' of {kernels}' if kernels else ''}"
        scope += f", with Triton {e(report.triton)} for {report.arch}, on the CPU"
        if parts:
            return _paragraphs(*parts, f"<p>This comes from {scope}.</p>")
        pipelined = any(entry.get("pipelined") for entry in report.launches)
        kinds = ", ".join(kind for kind in KINDS if kind not in COMPILER_KINDS and (pipelined or kind != "pipeline"))
        return _paragraphs(
            f"<p><strong>No finding</strong> in {scope}.</p><p>Checked for: {kinds}. "
            f"{'' if pipelined else 'The compiler pipelined nothing. '}"
            f"{f'Comments silenced {report.silenced}. ' if report.silenced else ''}"
            "That covers these inputs only, and does not show that the formula is the one you meant.</p>"
        )

    def source(self) -> Html:
        listings, findings = [], self.report.findings
        for piece in self.script.pieces:
            own = shown(piece.file)
            related = {other.line for finding in findings for other in finding.related if other.file == own}
            masked = dataclasses.replace(piece, text=self.secrets.hidden_in(piece.text))
            listings.append(excerpts.source(masked, related, fault={f.line for f in findings if f.file == own}))
        return listings[0] if len(listings) == 1 else _paragraphs(*(listing._repr_html_() for listing in listings))

    def output(self) -> Html:
        return display.log(self.secrets.hidden_in(self.job.output).replace(os.getcwd() + os.sep, ""))

    def comparisons(self) -> Html:
        parts = []
        for entry in self.job.extras.get(comparing.attach, {}).get("comparisons", {}).values():
            error, shape = np.array(entry["error"], float), entry["shape"]
            size = (
                "holds NaNs"
                if np.isnan(error).any()
                else f"reaches {entry['worst']:.2g}"
                if entry["worst"]
                else "is zero"
            )
            figure = heatmaps(
                {f"shape {shape}": Measured(error)},
                f"The difference at line {entry['line']} {size}",
                ({1: "", 2: "row"}.get(len(shape), "leading axes, flattened"), "last axis"),
                label="absolute difference",
                floor=1e-7,
                height=3.4 if len(shape) > 1 else 2.4,
                shape=(int(np.prod(shape[:-1])), shape[-1]),
            )
            parts += [
                f'<pre class="log" style="{display.PRE}">{html.escape(entry["code"])}</pre>',
                figure._repr_html_(),
            ]
        if not parts:
            return _paragraphs(
                "<p>The script compared no two tensors after a launch, so there is no error to draw.</p>"
            )
        if self.report.kinds & {"race", "missing-barrier", "pipeline"}:
            parts.append(
                "<p>The CPU runs the source in one fixed order. A fault of timing need not show in its result.</p>"
            )
        if self.report.kinds & {"uninitialised", "out-of-bounds", "int-overflow"}:
            parts.append(
                "<p>Here, unwritten floats and those outside their allocation read as NaN; masked lanes read zero.</p>"
            )
        return _paragraphs(*parts)

    def sweep(self, **axes: Any) -> Any:
        """`tilescope.sweep` of this script."""
        from ..sweep.sweeping import sweep

        return sweep(self.script, self.arguments, limits=self.limits, **axes)

    def reduce(self, **settings: Any) -> Any:
        """`tilescope.reduce` of this script, or the reason why there is nothing to reduce."""
        from ..reduce.reducing import reduce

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
