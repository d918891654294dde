"""Renders prose, tables, logs and reports for a notebook. Whatever came from a user is escaped here."""

from __future__ import annotations

import base64
import html
import re
from dataclasses import dataclass
from typing import Any

from ..model.findings import Finding, Report
from ..model.outcome import MISSING, ON_CPU
from .text import labelled_lines, samples, summary, unchecked_text, whereabouts

# Inline, so that JupyterLab needs no style sheet. The colours are translucent, to suit dark themes too.
_BOX = "border-left:4px solid {};background:rgba(128,140,160,.09);padding:.5em .9em;margin:.6em 0"
_TONES = {"error": "#c8372d", "warning": "#d9902b", "clean": "#3c9a5f", "note": "#8492a6"}
_SOURCE = "font-size:.82em;opacity:.75;margin:.2em 0 .6em"
_UNKNOWN = f"**This is not known:** {MISSING}."
_PROSE = "text-align:left;white-space:normal;overflow-wrap:break-word"
_CHANGED = {"-": "rgba(225,60,50,.22)", "+": "rgba(45,170,90,.24)"}
_EXPONENT = re.compile(r"(?<![\w.-])\d(?:\.\d+)?e[-+]\d+(?![\w-])")
_SENTENCE = 28  # characters, from which the text in a table's cell may wrap
PRE = "overflow-x:auto;white-space:pre;margin:.2em 0"


@dataclass(frozen=True)
class Html:
    """A piece of HTML, with plain text for a terminal."""

    markup: str
    plain: str

    def __repr__(self) -> str:
        return self.plain

    def _repr_html_(self) -> str:
        # Without these classes, JupyterLab would typeset text between dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{self.markup}</div>'


def _prose(text: str) -> str:
    markup = re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(text))
    markup = _EXPONENT.sub(r'<span style="white-space:nowrap">\g<0></span>', markup)  # else a line may break inside
    return re.sub(r"\*\*(.+?)\*\*", r"<strong>\1</strong>", markup)


def say(text: str, source: str | None = None) -> Html:
    """A paragraph whose numbers come from the run. `backticks` and **bold** are the only markup.

    If its `source` includes a missing recording, the claim has nothing to stand on, and a notice takes its place.
    """
    if source is not None and MISSING in source:
        return notice(_UNKNOWN)
    return Html(f'<p class="said">{_prose(text)}</p>', text)


def notice(text: str) -> Html:
    """A boxed remark, with the markup of `say`."""
    return Html(f'<div class="notice" style="{_BOX.format(_TONES["warning"])}">{_prose(text)}</div>', text)


def _sourced(markup: str, plain: str, source: str) -> Html:
    """Results above their source. What rests on a missing recording is not passed off as a result."""
    whole = Html(markup + source_line(source), f"{plain}\nSource: {source}")
    if MISSING not in source:
        return whole
    if not re.search(r"\w", source.replace(MISSING, "")):
        return notice(_UNKNOWN)
    remark = say(f"Some of the GPU's results are not known: {MISSING}.")
    return Html(whole.markup + remark.markup, f"{whole.plain}\n{remark.plain}")


def source_line(source: str) -> str:
    return f'<p class="source" style="{_SOURCE}">Source: {html.escape(source)}</p>'


def table(frame: Any, source: str = ON_CPU, *, index: bool = False, prose: bool = False) -> Html:
    """A pandas table, with its source. With `prose`, its texts wrap, and have the markup of `say`."""
    frame = frame.astype(object).where(frame.notna(), "–").map(lambda v: f"{v:.3g}" if isinstance(v, float) else v)

    def cell(value: Any) -> str:
        text = _prose(str(value)) if prose else html.escape(str(value))
        return f'<div style="{_PROSE}">{text}</div>' if len(str(value)) >= _SENTENCE else text

    names = {"columns": lambda name: html.escape(str(name)), "index": lambda name: html.escape(str(name))}
    escaped = (
        frame.map(cell).rename(**names).rename_axis(**{axis: lambda n, f=f: n and f(n) for axis, f in names.items()})
    )
    body = escaped.to_html(border=0, escape=False, index=index)
    markup = f'<div class="table" style="overflow-x:auto">{body}</div>'
    return _sourced(markup, frame.to_string(index=index), source)


def log(text: str, source: str = ON_CPU, *, keep: str | None = None, most: int = 30) -> Html:
    """A program's output: the lines that match `keep`, and no more than `most` of them."""
    lines = [line for line in re.sub(r"\x1b\[[\d;]*m", "", text).splitlines() if keep is None or re.search(keep, line)]
    if len(lines) > most:
        lines = [*lines[: most // 2], f"[{len(lines) - most:,} lines left out]", *lines[most // 2 - most :]]
    body = "\n".join(line[:400] for line in lines) or "(no output)"
    markup = f'<pre class="log" style="{PRE};white-space:pre-wrap">{html.escape(body)}</pre>'
    return _sourced(markup, body, source)


def download(name: str, text: str) -> Html:
    """Gives a link that saves a text as a file. The link holds the text, so it works in a page that stands alone."""
    address = f"data:text/x-python;base64,{base64.b64encode(text.encode()).decode()}"
    link = f'<a download="{html.escape(name)}" href="{address}" style="display:inline-block;padding:.6em 0">'
    return Html(f"{link}Download {html.escape(name)}</a>", "")


def code(text: str) -> Html:
    return Html(f'<pre class="log" style="{PRE}">{html.escape(text)}</pre>', text)


def diff(patch: str) -> Html:
    """A unified diff, with the lines that go and come in colour."""
    lines = []
    for line in patch.rstrip("\n").split("\n"):
        is_header = line.startswith(("--- ", "+++ ", "@@"))
        look = "opacity:.7" if is_header else f"background:{_CHANGED.get(line[:1], 'none')}"
        lines.append(f'<span style="{look}">{html.escape(line)}</span>')
    body = "\n".join(lines)
    return Html(f'<pre class="log" style="{PRE}">{body}</pre>', patch)


def joined(*parts: Html) -> Html:
    return Html("".join(part.markup for part in parts), "\n".join(part.plain for part in parts))


def box(tone: str, markup: str) -> str:
    return f'<div class="finding tex2jax_ignore mathjax_ignore" style="{_BOX.format(_TONES[tone])}">{markup}</div>'


def finding_html(finding: Finding) -> str:
    e = html.escape
    parts = [f"<p><strong>{e(finding.severity)}[{e(finding.kind)}]</strong>: {e(finding.message)}</p>"]
    places = [(finding.file, finding.line, whereabouts(finding), finding.code)]
    for file, line, note, code in places + [
        (other.file, other.line, other.note, other.code) for other in finding.related
    ]:
        parts.append(f'<div style="font-size:.85em;opacity:.8">{e(file)}:{line}{e(note and f", {note}")}</div>')
        parts.append(f'<pre style="{PRE}">{e(code)}</pre>')
    if rows := "\n".join(samples(finding)):
        parts.append(f'<pre style="{PRE};margin-top:.7em">{e(rows)}</pre>')
    parts += [f"<p><em>{label.capitalize()}:</em> {e(text)}</p>" for label, text in labelled_lines(finding)]
    markup = box(finding.severity, "".join(parts))
    if finding.picture is not None:
        from .accesses import picture

        markup += picture(finding)._repr_html_()
    return markup


def report_html(report: Report) -> str:
    parts = [finding_html(finding) for finding in report.findings]
    parts += [
        box("note", f"<strong>unchecked</strong>: {html.escape(unchecked_text(entry))}") for entry in report.unchecked
    ]
    accepted = report.accepted or report.accepted_unchecked
    return "".join(parts) + box("note" if parts or accepted else "clean", html.escape(summary(report)))
