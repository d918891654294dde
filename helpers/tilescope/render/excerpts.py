"""Renders listings of source and IR, in which faults, fixes and lines of interest each have a look."""

from __future__ import annotations

import html
import inspect
import os
import re
import textwrap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..model.outcome import ON_CPU
from ..runner.python_text import Piece
from ..runner.subject import read_script
from ..toolchain.compiler import Compiled
from ..util.errors import TilescopeError
from ..util.files import shown
from .display import Html, download, source_line

Lines = str | int | Collection[int]  # a regular expression, or line numbers

_COLUMN = "overflow-x:auto;white-space:pre;margin:0;line-height:1.5"
_GUTTER = f"{_COLUMN};float:left;opacity:.8;-webkit-user-select:none;user-select:none"
_WIDE = "display:inline-block;min-width:100%;vertical-align:top"


@dataclass(frozen=True)
class _Look:
    meaning: str
    sign: str  # for readers who cannot tell the colours apart
    style: str


_FAULT = _Look("fault", "✗", "background:rgba(225,60,50,.22);font-weight:600")
_FIX = _Look("fix", "✓", "background:rgba(45,170,90,.24);font-weight:600")
_INTEREST = _Look("of interest", "▸", "background:rgba(128,145,175,.24)")


@dataclass(frozen=True)
class _Row:
    text: str
    number: int | None = None
    look: _Look | None = None


_GAP = _Row("")


def source(
    subject: Any,
    mark: Lines = (),
    *,
    fault: Lines = (),
    fix: Lines = (),
    only: str | None = None,
    around: int | None = None,
) -> Html:
    """A kernel, a function, or a whole file. `fault`, `fix` and `mark` are regular expressions, or line numbers.

    `only` keeps the top-level statements whose first line matches it. `around` keeps the marked lines, and that many
    on each side. A whole file with a `fix` gets a link to download it.
    """
    caption, text, first = _read(subject)
    lines = dict(enumerate((line.rstrip() for line in text.rstrip().split("\n")), first))
    if only is not None:
        kept, head = {}, ""
        for number, line in lines.items():
            head = line if line[:1].strip() else head
            if re.search(only, head):
                kept[number] = line
        last = max((number for number, line in kept.items() if line), default=0)
        lines = {number: line for number, line in kept.items() if number <= last}
    looks = _looks(lines, caption, mark, fault, fix)
    rows = [_Row(line, number, looks.get(number)) for number, line in lines.items()]
    listing = _listing(rows if around is None else _near_marks(rows, around, caption), caption)
    if fix and isinstance(subject, str | os.PathLike) and only is None and around is None:
        return Html(listing.markup + download(Path(subject).name, text).markup, listing.plain)
    return listing


def _read(subject: Any) -> tuple[str, str, int]:
    """Where it is from, its text, and the number of its first line."""
    if isinstance(subject, str | os.PathLike):
        return shown(os.fspath(subject)), read_script(Path(subject)).text, 1
    if isinstance(subject, Piece):
        return shown(subject.file), subject.text, 1
    compiled = None  # what Triton compiles is a kernel's `src`, which may be patched and need not be the file's text
    while hasattr(subject, "fn"):
        compiled, subject = getattr(subject, "src", None), subject.fn
    lines, first = inspect.getsourcelines(subject)
    file, text = shown(subject.__code__.co_filename), "".join(lines)
    if compiled is None or textwrap.dedent(text).endswith(compiled):
        return file, text, first
    decorators = re.split(r"(?m)^def\s", textwrap.dedent(text))[0]
    return f"{file}, as changed in memory", decorators + compiled, first


def _looks(
    lines: Mapping[int, str], caption: str, mark: Lines | None, fault: Lines | None, fix: Lines | None
) -> dict[int, _Look]:
    """Where they overlap, a fault wins over a fix, and a fix over interest."""
    looks: dict[int, _Look] = {}
    for look, wanted in ((_INTEREST, mark), (_FIX, fix), (_FAULT, fault)):
        if wanted and isinstance(wanted, str):
            found = [number for number, line in lines.items() if re.search(wanted, line)]
            if not found:
                raise TilescopeError(f"no line to mark with `{wanted}` in: {caption}")
            looks |= dict.fromkeys(found, look)
        elif wanted:
            numbers = {wanted} if isinstance(wanted, int) else set(wanted)
            looks |= {number: look for number in lines if number in numbers}
    return looks


def _near_marks(rows: Sequence[_Row], around: int, caption: str) -> list[_Row]:
    if around < 0:
        raise TilescopeError(f"around must be 0 or more, not {around}")
    marked = [i for i, row in enumerate(rows) if row.look]
    if not marked:
        raise TilescopeError(f"around needs a marked line, and there is none in: {caption}")
    kept: list[_Row] = []
    for i, row in enumerate(rows):
        if any(abs(i - at) <= around for at in marked):
            kept.append(row)
        elif not kept or kept[-1] is not _GAP:
            kept.append(_GAP)
    return kept


def ir(
    compiled: Compiled,
    stage: str,
    keep: str,
    mark: str | None = None,
    *,
    fault: str | None = None,
    fix: str | None = None,
    types: bool = False,
) -> Html:
    """The lines of one stage that match `keep`, each beside the source line that it came from."""
    if stage not in compiled.stages:
        raise TilescopeError(
            f"there is no {stage} of {compiled.kernel}; there is {', '.join(compiled.stages) or 'none'}"
        )
    text = compiled.stages[stage]
    aliases = dict(re.findall(r"^(#loc\d*) = (.*)$", text, re.MULTILINE))

    def origin(location: str) -> int | None:
        for file, line, alias in re.findall(r'"([^"]+)":(\d+):\d+|(#loc\d*)', location):
            place = None if alias else compiled.spec.sources.locate(file, int(line))
            if found := origin(aliases.get(alias, "")) if alias else place and place[1]:
                return found
        return None

    kept = [line.partition(" loc(") for line in text.splitlines() if re.search(keep, line) and not line.startswith("#")]
    numbers = [origin(location) for _, _, location in kept]
    caption = f"{stage.upper()} of Triton {compiled.triton} for {compiled.arch}, {ON_CPU}. Selected lines"
    caption += "; the margin gives the source line" if any(numbers) else ""
    looks = _looks({i: body for i, (body, _, _) in enumerate(kept)}, caption, mark, fault, fix)
    bodies = [_plainer(body, types) for body, _, _ in kept]
    margin = min((len(body) - len(body.lstrip()) for body in bodies), default=0)
    return _listing([_Row(body[margin:], numbers[i], looks.get(i)) for i, body in enumerate(bodies)], caption)


def _plainer(op: str, types: bool) -> str:
    op = re.sub(r", #(?:triton_gpu\.)?\w+(?=[,>])|, mutable(, [\dx]+)?| ?\{(contiguity|cache)[^}]*\}", "", op)
    op = re.sub(r"(?:%[\w:]+ = )?(scf\.for .*?)(?: iter_args| +:).*", r"\1 {", op)
    op = re.sub(r"(\d) : i32(?=[,}])", r"\1", op)
    return (op if types else op.partition(" : ")[0]).expandtabs(2)


def _listing(rows: Sequence[_Row], caption: str) -> Html:
    """The gutter is a column of its own, so that a selection in the code takes no numbers along, in any browser."""
    if not rows:
        raise TilescopeError(f"no line to show in: {caption}")
    width = max(len(str(row.number or "")) for row in rows)
    gutter, code, plain = [], [], []
    for row in rows:
        margin = f"{row.look.sign if row.look else ' '} {'⋮' if row is _GAP else row.number or '':>{width}} "
        style = f' style="{_WIDE};{row.look.style}"' if row.look else ""
        gutter.append(f"<span{style}>{margin}</span>")
        code.append(f"<span{style}>{html.escape(row.text)}</span>")
        plain.append(margin + row.text)
    used = [look for look in (_FAULT, _FIX, _INTEREST) if any(row.look is look for row in rows)]
    key = " ".join(f'<span style="{look.style};padding:.1em .5em">{look.sign} {look.meaning}</span>' for look in used)
    numbers, lines = "\n".join(gutter), "\n".join(code)
    markup = (
        f'<div class="listing"><pre class="gutter" style="{_GUTTER}">{numbers}</pre>'
        f'<pre class="code" style="{_COLUMN}"><span style="{_WIDE}">{lines}\n</span></pre></div>'
    )
    if used:
        markup += f'<p class="key" style="clear:left;font-size:.82em;margin:.4em 0 .2em">{key}</p>'
        plain.append("Key: " + ", ".join(f"{look.sign} {look.meaning}" for look in used))
    return Html(markup + source_line(caption), "\n".join(plain))
