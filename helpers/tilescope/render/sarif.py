"""Writes a report as SARIF 2.1.0, which code scanning services and editors read."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..model.findings import Finding, Related, Report, Unchecked
from ..util.files import unshown, within
from .text import labelled_lines, summary, unchecked_text, whereabouts

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_ROOT, _UNCHECKED = "SRCROOT", "unchecked"
_COUNTS = ("silenced", "ignored", "accepted", "accepted_unchecked", "expected", "unchecked_configs")


def sarif(report: Report, root: Path, strict: bool = False, whole: bool = True) -> dict[str, Any]:
    """Every unchecked reason is a notification. GitHub shows only results, so one that has a line is a result too.

    A run that is not `whole`, or that checked nothing, did not succeed: the lack of a result then says nothing.
    """
    succeeded = whole and bool(report.launches or report.findings or not report.unchecked)
    notifications = [_notification(entry, root) for entry in report.unchecked]
    results = [_result(finding, root, strict) for finding in report.findings]
    results += [{"ruleId": _UNCHECKED, **notification} for notification in notifications if notification["locations"]]
    rules = [
        {"id": name, "shortDescription": {"text": "Not checked" if name == _UNCHECKED else f"Triton kernel: {name}"}}
        for name in sorted({result["ruleId"] for result in results})
    ]
    counts = {name: getattr(report, name) for name in _COUNTS}
    run = {
        "tool": {"driver": {"name": "tilescope", "rules": rules}},
        "originalUriBaseIds": {_ROOT: {"uri": root.resolve().as_uri().rstrip("/") + "/"}},
        "invocations": [{"executionSuccessful": succeeded, "toolExecutionNotifications": notifications}],
        "results": results,
        "properties": {"summary": summary(report), "triton": report.triton, "arch": report.arch, **counts},
    }
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _result(finding: Finding, root: Path, strict: bool) -> dict[str, Any]:
    inside = f" ({whereabouts(finding)})" if finding.kernel else ""
    lines = [finding.message + inside, *(f"{label}: {text}" for label, text in labelled_lines(finding))]
    lines += [_link(n, other) for n, other in enumerate(finding.related, 1)]
    return {
        "ruleId": finding.kind,
        "level": "error" if strict else finding.severity,
        "message": {"text": "\n".join(lines)},
        "locations": [_location(finding.file, finding.line, finding.code, root)],
        "relatedLocations": [
            {
                "id": n,
                "message": {"text": other.note or "and here"},
                **_location(other.file, other.line, other.code, root),
            }
            for n, other in enumerate(finding.related, 1)
        ],
    }


def _link(number: int, other: Related) -> str:
    """GitHub shows a related location only if the message links to its id."""
    text = re.sub(r"[][\\]", r"\\\g<0>", f"{other.file}:{other.line}")
    return f"{other.note or 'and here'}: [{text}]({number})"


def _notification(entry: Unchecked, root: Path) -> dict[str, Any]:
    locations = [_location(entry.file, entry.line or 0, "", root)] if entry.file else []
    return {"level": "warning", "message": {"text": f"unchecked: {unchecked_text(entry)}"}, "locations": locations}


def _location(file: str, line: int, code: str, root: Path) -> dict[str, Any]:
    real = unshown(file)
    if inner := within(real, root):
        artifact = {"uri": quote(os.fsencode(inner)), "uriBaseId": _ROOT}
    elif os.path.isfile(real):
        artifact = {"uri": Path(real).absolute().as_uri()}
    else:  # a cell, or standard input
        artifact = {"uri": quote(os.fsencode(file))}
    region = {"startLine": line, **({"snippet": {"text": code}} if code else {})}
    return {"physicalLocation": {"artifactLocation": artifact, **({"region": region} if line > 0 else {})}}
