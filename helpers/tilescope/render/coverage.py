"""Renders what launches never exercised: as text, as HTML, and as Cobertura XML."""

from __future__ import annotations

import html
import itertools
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from ..model.coverage import REACHED, Coverage, Gap
from ..util.files import in_packages, within
from .text import counted

if TYPE_CHECKING:
    from .display import Html

_NO_GAP = "No gap was found in what the launches exercised."


@dataclass
class _Line:
    """Whether a line ran, how many outcomes it has, and how many of them came."""

    ran: bool = False
    branches: int = 0
    taken: int = 0


def _grouped(gaps: Iterable[Gap]) -> Iterator[tuple[Gap, list[tuple[Gap, list[str]]]]]:
    """Gives the first gap of each kernel in each file, with the lines there and the messages of each."""
    for _, together in itertools.groupby(gaps, lambda gap: (gap.file, gap.kernel)):
        lines = [list(each) for _, each in itertools.groupby(together, lambda gap: (gap.line, gap.code))]
        yield lines[0][0], [(each[0], [gap.message for gap in each]) for each in lines]


def gaps_text(gaps: Sequence[Gap]) -> str:
    """Lists the gaps for a terminal, each below its line."""
    blocks = []
    for first, lines in _grouped(gaps):
        margin = " " * len(str(max(gap.line for gap, _ in lines)))
        block = [f"never exercised in {first.kernel}", f"{margin}--> {first.file}:{first.line}"]
        for gap, messages in lines:
            block += [f"{gap.line:>{len(margin)}} | {gap.code}", *(f"{margin} = {message}" for message in messages)]
        blocks.append("\n".join(block))
    return "\n\n".join(blocks) or _NO_GAP


def gaps_html(gaps: Sequence[Gap]) -> Html:
    """Lists the gaps for a notebook, each below its line."""
    from .display import PRE, Html, box  # it needs NumPy, which a run that only writes its reports does not

    def prose(text: str) -> str:
        parts = html.escape(text).split("`")
        return "".join(f"<code>{part}</code>" if i % 2 else part for i, part in enumerate(parts))

    boxes = []
    for first, lines in _grouped(gaps):
        parts = [f"<p><strong>Never exercised</strong> in {html.escape(first.kernel)}, {html.escape(first.file)}</p>"]
        for gap, messages in lines:
            parts.append(f'<pre style="{PRE}">{gap.line} | {html.escape(gap.code)}</pre>')
            parts += [f'<div style="margin:0 0 .5em 2em">{prose(message)}</div>' for message in messages]
        boxes.append(box("warning", "".join(parts)))
    return Html("".join(boxes) or box("note", _NO_GAP), gaps_text(gaps))


def _files(coverage: Coverage) -> dict[str, dict[int, _Line]]:
    """Counts by file and line. A function whose outcomes are not known is left out."""
    files: dict[str, dict[int, _Line]] = defaultdict(lambda: defaultdict(_Line))
    for function in coverage.functions.values():
        for site, outcome, came in function.outcomes() if function.is_known else ():
            lines = files[function.file]
            for number in site.lines:
                lines[number].ran |= came
            if outcome != REACHED:
                lines[site.line].branches += 1
                lines[site.line].taken += came
    return files


def _totals(lines: Iterable[_Line]) -> tuple[int, int, int, int]:
    """Gives the lines that ran, all lines, the outcomes that came, and all outcomes."""
    every = list(lines)
    ran, taken = sum(line.ran for line in every), sum(line.taken for line in every)
    return ran, len(every), taken, sum(line.branches for line in every)


def coverage_summary(coverage: Coverage, whole: bool = True) -> str:
    """Sums up in one line. A run that is not `whole` was cut short."""
    if not coverage.functions:
        return "there is no coverage, since no kernel's source was executed"
    ran, lines, taken, branches = _totals(line for each in _files(coverage).values() for line in each.values())
    text = f"the launches exercised {ran:,} of {counted(lines, 'kernel line')}"
    text += f" and {taken:,} of {counted(branches, 'branch')}"
    if lost := sum(bool(function.lost) for function in coverage.functions.values()):
        text += f"; NOT KNOWN for {counted(lost, 'function')}"
    return text + ("" if whole else "; the run was cut short")


def _rates(lines: Iterable[_Line]) -> dict[str, str]:
    ran, count, taken, branches = _totals(lines)
    line_rate, branch_rate = ran / count if count else 0, taken / branches if branches else int(count > 0)
    return {"line-rate": f"{line_rate:.4g}", "branch-rate": f"{branch_rate:.4g}", "complexity": "0"}


def cobertura(coverage: Coverage, root: Path) -> str:
    """Gives Cobertura XML, with paths from `root`. Each outcome of a mask, a condition or a loop is a branch."""
    files = {in_packages(file) or within(file, root) or file: lines for file, lines in _files(coverage).items()}
    every = [line for lines in files.values() for line in lines.values()]
    counts = zip(("lines-covered", "lines-valid", "branches-covered", "branches-valid"), map(str, _totals(every)))
    about = {"version": "tilescope", "timestamp": str(int(time.time() * 1000))}
    add, top = ElementTree.SubElement, ElementTree.Element("coverage", {**_rates(every), **dict(counts), **about})
    add(add(top, "sources"), "source").text = str(root.absolute())
    packages = add(top, "packages")
    for folder in sorted({Path(file).parent for file in files}):
        own = {file: files[file] for file in sorted(files) if Path(file).parent == folder}
        rates = _rates(line for lines in own.values() for line in lines.values())
        classes = add(add(packages, "package", {"name": str(folder).replace("/", "."), **rates}), "classes")
        for file, lines in own.items():
            element = add(classes, "class", {"name": Path(file).name, "filename": file, **_rates(lines.values())})
            add(element, "methods")
            listed = add(element, "lines")
            for number, line in sorted(lines.items()):
                fields = {"number": str(number), "hits": str(int(line.ran)), "branch": str(line.branches > 0).lower()}
                if line.branches:
                    fields["condition-coverage"] = (
                        f"{100 * line.taken // line.branches}% ({line.taken}/{line.branches})"
                    )
                add(listed, "line", fields)
    ElementTree.indent(top)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(top, "unicode")}\n'
