"""Describes how one run of a sweep came out."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass

from ...model.findings import KINDS, Finding, Kind, Report

AXES = ("variant", "triton", "arch", "num_stages", "num_warps")
PLAIN = KINDS | {
    "pipeline (latent)": Kind("hazard, hidden by the assembler", "The assembler hides a pipelining hazard")
}


def in_plain_words(outcome: str) -> str:
    """Spells out a sweep's outcome for a reader: `pipeline` becomes "pipelined wrongly"."""
    others = {"unchecked": "not fully checked", "clean": "no fault found", "compiles": "compiles"}
    return "; ".join(others.get(word) or PLAIN[word].verdict for word in outcome.split(", "))


def fault(finding: Finding) -> str:
    """The finding's key in `PLAIN`."""
    return f"{finding.kind} (latent)" if finding.details.get("latent") else finding.kind


@dataclass
class Cell:
    """One combination of release, architecture and options, with its result."""

    variant: str | None
    triton: str
    arch: str
    num_stages: int | None
    num_warps: int | None
    report: Report | None = None  # None where the CPU was skipped
    compiled_only: bool = False
    gpu_errors: list[float] | None = None  # the largest error of each run
    gpu_source: str | None = None
    gpu_skipped: str | None = None  # why the GPU that is present did not run it

    @property
    def options(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in ("num_stages", "num_warps") if getattr(self, name) is not None}

    @property
    def outcome(self) -> str | None:
        if self.report is None:
            return None
        words = self._faults + ["unchecked"] * bool(self.report.unchecked)
        return ", ".join(words) or ("compiles" if self.compiled_only else "clean")

    @property
    def _faults(self) -> list[str]:
        """Errors come first."""
        findings = self.report.findings if self.report else []
        return list(dict.fromkeys(map(fault, sorted(findings, key=lambda finding: finding.severity))))

    @property
    def detail(self) -> str:
        findings, unchecked = (self.report.findings, self.report.unchecked) if self.report else ([], [])
        skipped = [f"not run on the GPU: {self.gpu_skipped}"] if self.gpu_skipped else []
        return "; ".join([*dict.fromkeys(map(_note, findings)), *(entry.reason for entry in unchecked[:1]), *skipped])


def _note(finding: Finding) -> str:
    details = finding.details
    if "step" not in details:
        return f"line {finding.line}" + (
            f", in {details['pass']}" if finding.kind == "miscompile" and details["pass"] else ""
        )
    why = f": {textwrap.shorten(details['diagnostic'], 70)}" if details["stage"] == "source" else ""
    return f"line {finding.line}, in {details['pass'] or details['step']}{why}"
