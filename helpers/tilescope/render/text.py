"""Renders findings and reports as text for a terminal."""

from __future__ import annotations

import textwrap

from ..model.findings import COMPILER_KINDS, Finding, Report, Unchecked


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("ch") else "s")


def labelled_lines(finding: Finding) -> list[tuple[str, str]]:
    seen = (
        ""
        if finding.kind in (*COMPILER_KINDS, "broadcast", "mismatch", "miscompile")
        else counted(finding.count, "time")
    )
    pairs = [
        ("source" if finding.kind == "mismatch" else "example", finding.example),
        ("seen", seen),
        ("pass", finding.details.get("pass") if finding.kind == "pipeline" else ""),
        ("try", finding.advice),
    ]
    return [(label, text) for label, text in pairs if text]


def samples(finding: Finding) -> list[str]:
    """Actual beside expected, as the lines of a table; or the lines of the IR that a pass changed, or of the PTX."""
    if finding.kind == "miscompile":
        return list(finding.details.get("ir") or finding.details.get("instructions", ()))
    rows = [
        [
            str(sample["index"]),
            *(f"{v:.7g}" if isinstance(v, float) else str(v) for v in (sample["actual"], sample["expected"])),
        ]
        for sample in finding.details.get("samples", [])
    ]
    rows = rows and [["element", "actual", "expected"], *rows]
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  ".join(cell.rjust(width) for cell, width in zip(row, widths)) for row in rows]


def whereabouts(finding: Finding) -> str:
    """A finding in the script's torch code names the kernel that came before it."""
    return finding.kernel and f"{'after' if finding.details.get('in_torch') else 'in'} {finding.kernel}"


def which_launch(report: Report, position: int) -> tuple[int, int]:
    """Gives a launch's number among those of its kernel, and their count. Trials of other configs do not count."""
    kernel = report.launches[position]["kernel"]
    own = [i for i, entry in enumerate(report.launches) if entry["kernel"] == kernel and not entry.get("trial")]
    number = sum(i < position for i in own) + 1
    return number, max(len(own), number)


def _when(finding: Finding, report: Report) -> str:
    """Says which launches of a kernel went wrong, where others did not."""
    guilty = {
        i
        for i, entry in enumerate(report.launches)
        if entry["kernel"] == finding.kernel and finding.kind in entry.get("kinds", ())
    }
    if not guilty:
        return ""
    number, count = which_launch(report, min(guilty))
    wrong = sum(not report.launches[i].get("trial") for i in guilty)
    if count == 1 or wrong == count:
        return ""
    alike = sum((other.kernel, other.kind) == (finding.kernel, finding.kind) for other in report.findings)
    launch = f"launch {number:,} of {count:,} of this kernel"
    if wrong <= 1:
        return f"in {launch}"
    return f"{'first' if alike == 1 else 'faults of this kind show first'} in {launch}, and in {wrong - 1:,} more"


def nan_input(report: Report) -> str:
    """Tells of the first launch that was given a NaN, unless a finding accounts for one by then."""
    for position, entry in enumerate(report.launches):
        if given := entry.get("nan_input"):
            number, count = which_launch(report, position)
            return (
                f"`{given['tensor']}` already held a NaN when launch {number:,} of {count:,} of {entry['kernel']} "
                f"read it, at {given['file']}:{given['line']}. No kernel was seen to compute it, so look at the data "
                "and at the torch ops before that launch"
            )
        if "numeric" in entry.get("kinds", ()):
            break
    return ""


def finding_text(finding: Finding, report: Report | None = None) -> str:
    width = len(str(max(line for _, line in finding.places)))
    margin = " " * width
    inside = f", {whereabouts(finding)}" if finding.kernel else ""
    lines = [
        f"{finding.severity}[{finding.kind}]: {finding.message}",
        f"{margin}--> {finding.file}:{finding.line}{inside}",
        f"{finding.line:>{width}} | {finding.code}",
    ]
    lines += [f"{margin} |   {row}" for row in samples(finding)]
    for other in finding.related:
        lines += [f"{margin}::: {other.file}:{other.line}" + (f": {other.note}" if other.note else "")]
        lines += [f"{other.line:>{width}} | {other.code}"]
    when = _when(finding, report) if report else ""
    for label, text in [("when", when)] * bool(when) + labelled_lines(finding):
        lines += textwrap.wrap(f"{label}: {text}", 110, initial_indent=f"{margin} = ", subsequent_indent=f"{margin}   ")
    return "\n".join(lines)


def unchecked_text(entry: Unchecked) -> str:
    where = [f"{entry.file}:{entry.line}"] if entry.file else []
    where += [f"in {entry.kernel}"] if entry.kernel else []
    return entry.reason + (f" ({', '.join(where)})" if where else "")


def summary(report: Report) -> str:
    errors = sum(finding.severity == "error" for finding in report.findings)
    counts = [(errors, "error"), (len(report.findings) - errors, "warning")]
    parts = [counted(number, noun) for number, noun in counts if number]
    if report.unchecked:
        parts.append(f"NOT FULLY CHECKED ({counted(len(report.unchecked), 'reason')})")
    verdict = ", ".join(parts) or ("no new findings" if report.accepted else "no findings")
    if report.accepted:
        verdict += f"; {report.accepted:,} accepted by the baseline"
    if report.accepted_unchecked:
        verdict += f"; NOT FULLY CHECKED for {counted(report.accepted_unchecked, 'reason')} that the baseline accepts"
    if report.ignored:
        verdict += f"; {report.ignored:,} ignored by settings"
    if report.silenced:
        verdict += f"; {report.silenced:,} silenced by comments"
    if report.expected:
        verdict += f"; {report.expected:,} expected by tests"
    if shallow := sum("reason" in entry.get("compared", {}) for entry in report.launches):
        verdict += (
            f"; the compiler's work and the barriers were not checked down to PTX in {counted(shallow, 'launch')}"
        )
        verdict += " (see --compiler all)"
    if report.unchecked_configs:
        verdict += f"; {counted(report.unchecked_configs, 'autotune config')} unchecked (see --all-configs)"
    return f"{counted(len(report.launches), 'launch')} on the CPU, Triton {report.triton} for {report.arch}: {verdict}"


def report_text(report: Report) -> str:
    blocks = [finding_text(finding, report) for finding in report.findings]
    blocks += [textwrap.fill(f"note: {note}", 110, subsequent_indent="  ")] if (note := nan_input(report)) else []
    blocks += (
        ["\n".join(f"unchecked: {unchecked_text(entry)}" for entry in report.unchecked)] if report.unchecked else []
    )
    return "\n\n".join([*blocks, f"tilescope: {summary(report)}"])
