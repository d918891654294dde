"""Source and IR listings, with the guilty lines marked."""

from __future__ import annotations

import html
import inspect
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from ..capture.reading import read_script
from ..errors import TilescopeError
from ..files import shown
from ..outcome import ON_CPU
from ..toolchain.compiler import Compiled
from .display import PRE, Html, source_line

_MARKED = "background:rgba(200,55,45,.18);font-weight:600"


def source(subject: Any, mark: str | Collection[int] = (), *, only: str | None = None) -> Html:
    """A kernel, a function, or a whole file. `mark` is a regular expression, or line numbers.

    `only` keeps the top-level statements whose first line matches it.
    """
    if isinstance(subject, str | os.PathLike):
        file, lines, first = os.fspath(subject), read_script(Path(subject)).split("\n"), 1
    else:
        function = getattr(subject, "fn", subject)
        file, (lines, first) = function.__code__.co_filename, inspect.getsourcelines(function)
    lines = "\n".join(line.rstrip() for line in lines).rstrip().split("\n")
    rows = [
        (str(number), line, bool(re.search(mark, line)) if isinstance(mark, str) else number in mark)
        for number, line in enumerate(lines, first)
    ]
    if only is not None:
        heads = [line if line[:1].strip() else "" for _, line, _ in rows]
        starts = [next(filter(None, heads[i::-1]), "") for i in range(len(heads))]
        rows = [row for row, start in zip(rows, starts) if re.search(only, start)]
        while rows and not rows[-1][1]:
            rows.pop()
    return _listing(rows, shown(file), mark if isinstance(mark, str) else None)


def ir(compiled: Compiled, stage: str, keep: str, mark: str | None = None, *, types: bool = False) -> Html:
    """The lines of one stage that match `keep`, each beside the source line that it came from."""
    if stage not in compiled.stages:
        raise TilescopeError(
            f"there is no {stage} of {compiled.kernel}; there is {', '.join(compiled.stages) or 'none'}"
        )
    text = compiled.stages[stage]
    aliases = dict(re.findall(r"^(#loc\d*) = (.*)$", text, re.MULTILINE))

    def origin(location: str) -> str:
        for file, line, alias in re.findall(r'"([^"]+)":(\d+):\d+|(#loc\d*)', location):
            place = None if alias else compiled._portable.sources.locate(file, int(line))
            if found := origin(aliases.get(alias, "")) if alias else place and str(place[1]):
                return found
        return ""

    rows = []
    for line in text.splitlines():
        if re.search(keep, line) and not line.startswith("#"):
            body, _, location = line.partition(" loc(")
            marked = bool(mark and re.search(mark, body))
            body = re.sub(
                r", #(?:triton_gpu\.)?\w+(?=[,>])|, mutable(, [\dx]+)?| ?\{(contiguity|cache)[^}]*\}",
                "",
                body,
            )
            body = re.sub(r"(?:%[\w:]+ = )?(scf\.for .*?)(?: iter_args| +:).*", r"\1 {", body)
            body = re.sub(r"(\d) : i32(?=[,}])", r"\1", body)
            rows.append((origin(location), (body if types else body.partition(" : ")[0]).expandtabs(2), marked))
    margin = min((len(body) - len(body.lstrip()) for _, body, _ in rows), default=0)
    caption = f"{stage.upper()} of Triton {compiled.triton} for {compiled.arch}, {ON_CPU}. Selected lines"
    caption += "; the margin gives the source line" if any(number for number, _, _ in rows) else ""
    return _listing([(number, body[margin:], marked) for number, body, marked in rows], caption, mark)


def _listing(rows: Sequence[tuple[str, str, bool]], caption: str, pattern: str | None) -> Html:
    if not rows or (pattern and not any(marked for _, _, marked in rows)):
        raise TilescopeError(f"no line to {'mark' if rows else 'show'} in: {caption}")
    width = max(len(number) for number, _, _ in rows)
    spans, plain = [], []
    for number, text, marked in rows:
        margin = f"{'▶' if marked else ' '}{number:>{width}} "
        plain.append(margin + text)
        line = f'<span style="opacity:.5;user-select:none">{margin}</span>{html.escape(text)}'
        spans.append(f'<span style="{_MARKED}">{line}</span>' if marked else line)
    return Html(
        f'<pre class="listing" style="{PRE}">' + "\n".join(spans) + "</pre>" + source_line(caption), "\n".join(plain)
    )
