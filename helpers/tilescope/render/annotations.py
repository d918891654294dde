"""Writes a report as workflow commands, which GitHub Actions shows beside the lines of a pull request."""

from __future__ import annotations

from pathlib import Path

from ..model.findings import Report
from ..util.files import unshown, within
from .text import finding_text, unchecked_text

_IN_TEXT = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_TEXT | str.maketrans({":": "%3A", ",": "%2C"})


def workflow_commands(report: Report, root: Path, strict: bool = False) -> list[str]:
    def command(level: str, title: str, text: str, file: str | None, line: int | None) -> str:
        inner = file and within(unshown(file), root)  # any other file is named by the text alone
        properties = {"file": inner, "line": inner and line, "title": f"tilescope: {title}"}
        listed = ",".join(f"{key}={str(value).translate(_IN_PROPERTY)}" for key, value in properties.items() if value)
        return f"::{level} {listed}::{text.translate(_IN_TEXT)}"

    return [
        *(command("error" if strict else f.severity, f.kind, finding_text(f), f.file, f.line) for f in report.findings),
        *(command("warning", "unchecked", unchecked_text(entry), entry.file, entry.line) for entry in report.unchecked),
    ]
