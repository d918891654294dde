"""Applies the baseline and writes the reports, for both `tilescope check` and `pytest --tilescope`."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from ...model.baseline import Baseline, IsSettled, Mode, of_a_script
from ...model.coverage import Coverage
from ...model.findings import Report
from ...model.options import Options
from ...model.waivers import Waivers
from ...render.annotations import workflow_commands
from ...render.coverage import cobertura, coverage_summary, gaps_text
from ...render.sarif import sarif
from ...util.errors import TilescopeError
from ...util.files import is_stream, nearest, shown, write_atomically, write_json


class Reporter:
    """Holds the baseline during a run, and writes the JSON, the SARIF, the coverage and the annotations at its end."""

    def __init__(self, options: Options, mode: Mode = "read") -> None:
        """Refuses at once what would otherwise fail after the work."""
        named = options.baseline, options.json, options.sarif, options.coverage
        files = [path for path in named if path and not is_stream(path)]
        for path in files:
            if path.is_dir():
                raise TilescopeError(f"cannot use {shown(path)}: it is a folder")
            if sum(other.resolve() == path.resolve() for other in files) > 1:
                raise TilescopeError(
                    f"{shown(path)} can be only one of the baseline, the JSON, the SARIF and the coverage"
                )
        if mode != "read" and options.baseline is None:
            raise TilescopeError(f"there is no baseline to {mode}: name its file with a flag, or in [tool.tilescope]")
        self.options = options
        self.baseline = Baseline(options.baseline, mode) if options.baseline else None
        self.coverage = Coverage() if options.coverage else None  # for the run to fill
        self._annotating = os.environ.get("GITHUB_ACTIONS") == "true"
        self._repository = Path(os.environ.get("GITHUB_WORKSPACE") or nearest(options.root, ".git") or options.root)

    def waivers(self, options: Options, needs_findings: Callable[[], bool] = bool) -> Waivers:
        return Waivers(options.ignore, options.ignore_paths, options.root, self.baseline, needs_findings)

    def sift(self, report: Report) -> None:
        """For a report that is complete. Findings were sifted as they arose."""
        if self.baseline is not None:
            self.baseline.sift(report)

    def close(self, report: Report, whole: bool, is_settled: IsSettled = of_a_script) -> list[str]:
        """Writes the files, and gives lines to print. A run that is not `whole` leaves the baseline as it is."""
        lines = []
        if (baseline := self.baseline) is not None:
            baseline.count_in(report)
            if baseline.mode != "read" and whole:
                added, removed, kept = baseline.save(is_settled)
                counts = f"{added} added, {removed} removed" + f", {kept} kept for tests that did not run" * bool(kept)
                lines.append(f"tilescope: wrote the baseline {shown(baseline.path)}: {counts}")
            elif baseline.mode != "read":
                lines.append(f"tilescope: the run was cut short, so {shown(baseline.path)} was not written")
        if self.options.json:
            report.save(self.options.json)
        if self.options.sarif:
            write_json(self.options.sarif, sarif(report, self._repository, self.options.strict, whole))
        if self.options.coverage and self.coverage is not None:
            write_atomically(self.options.coverage, cobertura(self.coverage, self.options.root))
            lines += [f"\n{gaps_text(gaps)}\n"] if (gaps := self.coverage.gaps()) else []
            lines.append(f"tilescope: {coverage_summary(self.coverage, whole)}")
        return lines + (workflow_commands(report, self._repository, self.options.strict) if self._annotating else [])
