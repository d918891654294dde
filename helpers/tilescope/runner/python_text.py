"""Makes Python of text with code fences or IPython's magics. Every line keeps its number."""

from __future__ import annotations

import ast
import builtins
import re
import textwrap
import warnings
from dataclasses import dataclass

from ..util.errors import TilescopeError
from ..util.files import shown

_FENCE = re.compile(r"\s*(?P<mark>`{3,}|~{3,})\s*\{?\.?(?P<language>[\w+-]*)[^`]*$")
_PYTHON = re.compile(r"i?py(thon)?\d?|triton", re.IGNORECASE)
_STATEMENT = re.compile(r"^(import \w|from \S+ import |def \w|class \w|@\w|\w+ = )", re.MULTILINE)
_MAGIC = re.compile(r"(?P<indent>\s*)(?P<target>[\w, ]+=\s*)?(?P<sign>%%?|!+)\s*(?P<name>[\w./~$-]+)\s*(?P<rest>.*)")
_HELP = re.compile(r"(\s*)(\?+[\w.]+|[\w.]+\?+)\s*$")
_WRAPPERS = {"time", "timeit", "prun", "capture"}  # they run the Python that they are given
_OPTIONS = re.compile(r"^(-[nrpsl]\s*\w+\s+|-[oqtc]\s+)*")
# These set up the notebook or look around, and launch nothing.
_HARMLESS = re.compile(
    r"(re)?load_ext|autoreload|matplotlib|config|tilescope|pip3?|uv|conda|mamba|apt(-get)?|nvidia-smi|nvcc|"
    r"ls|pwd|cat|echo|env|whos?|html|markdown|latex|python3? -m pip"
)


@dataclass(frozen=True)
class Piece:
    """Holds Python text that runs as a unit: a whole script, or one cell of a notebook."""

    file: str  # the name under which Python knows it
    text: str
    skipped: tuple[tuple[int, str], ...] = ()  # lines that might have launched a kernel, and are not run


def _fault(text: str) -> SyntaxError | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(text)
    except SyntaxError as error:
        return error
    except ValueError as error:  # a null byte, before Python 3.12
        return SyntaxError(str(error))
    return None


def unfenced(file: str, text: str) -> Piece:
    """Blanks all but the blocks of Python. Valid Python stays as it is, whatever its strings hold."""
    lines = text.split("\n")
    fences = {number: fence for number, line in enumerate(lines) if (fence := _FENCE.match(line))}
    if not fences or not (fault := _fault(text)):
        return Piece(file, text)
    start = min(fences)
    before = "\n".join(lines[:start])
    if _STATEMENT.search(before):
        if not _fault(before) and not fences[start]["language"]:  # the copy began below the opening fence
            fences[-1], start = fences[start], -1
        elif not _FENCE.match(lines[(fault.lineno or 1) - 1]) and _in_string(before):
            return Piece(file, text)
    kept = [""] * len(lines)
    while start < len(lines):
        mark, language = fences[start].group("mark", "language")
        closing = (n for n, f in fences.items() if n > start and f["mark"].startswith(mark) and not f["language"])
        end = min(closing, default=len(lines))
        block = textwrap.dedent("\n".join(lines[start + 1 : end]))
        if block and (_PYTHON.fullmatch(language) or (not language and _is_code(block, "\n".join(kept)))):
            kept[start + 1 : end] = block.split("\n")
        start = min((number for number in fences if number > end), default=len(lines))
    if not any(kept):
        raise TilescopeError(f"{shown(file)} has code fences, but no Python in them; open its block with ```python")
    return Piece(file, "\n".join(kept))


def _in_string(before: str) -> bool:
    return any(before.count(quotes) % 2 for quotes in ('"""', "'''"))


def _is_code(block: str, earlier: str) -> bool:
    """A block with no language may be a command, or a program's output."""
    if _STATEMENT.search(block):
        return not re.search(r"^(Traceback \(|[\w.]+Error: )", block, re.MULTILINE)
    if _fault(block):
        return False
    names = {node.id for node in ast.walk(ast.parse(block)) if isinstance(node, ast.Name)}
    known = set(re.findall(r"(?<![\w.])\w+", earlier)) | set(vars(builtins))
    return "(" in block and bool(names & known)


def as_python(piece: Piece) -> Piece:
    """Replaces IPython's magics. Only a line that fails to parse counts, so `%` in a string or a formula is safe."""
    lines, skipped = piece.text.split("\n"), []
    while fault := _fault("\n".join(lines)):
        if not fault.lineno:
            raise TilescopeError(f"{shown(piece.file)} is not Python source: {fault.msg}")
        at = min(fault.lineno, len(lines)) - 1
        line = lines[at]
        if "U+00A0" in fault.msg and "\xa0" in line:  # web pages indent with no-break spaces
            lines[at] = line.replace("\xa0", " ")
            continue
        if asking := _HELP.match(line):
            lines[at] = f"{asking[1]}pass"
            continue
        if not (magic := _MAGIC.match(line)):
            raise TilescopeError(f"{shown(piece.file)}:{fault.lineno}: syntax error: {fault.msg}")
        code, end = _meaning(magic), at + 1
        if magic["sign"] == "%%" and magic["name"] not in _WRAPPERS:
            end = len(lines)
        while end < len(lines) and lines[end - 1].endswith("\\") and code in (None, "None"):
            end += 1
        if code is None:
            skipped.append((at + 1, line.strip()))
        lines[at:end] = [f"{magic['indent']}{magic['target'] or ''}{code}", *[""] * (end - at - 1)]
        if code in (None, "None") and not magic["target"]:
            lines[at] = f"{magic['indent']}pass  # {line.strip()}"
    return Piece(piece.file, "\n".join(lines), tuple(sorted(skipped)))


def _meaning(magic: re.Match[str]) -> str | None:
    """The Python that a magic stands for, if we know it."""
    sign, name, rest = magic.group("sign", "name", "rest")
    if sign == "%%" and name in _WRAPPERS:
        return rest if name == "timeit" and (rest := _OPTIONS.sub("", rest + " ").strip()) else "None"
    if sign == "%" and name in _WRAPPERS:
        return _OPTIONS.sub("", rest) or "None"
    if sign == "%" and name in ("env", "set_env") and (pair := re.fullmatch(r"(\w+)\s*[= ]\s*(.*)", rest)):
        return f"__import__('os').environ[{pair[1]!r}] = {pair[2].strip()!r}"
    if sign == "%" and name == "cd":
        return f"__import__('os').chdir({rest.strip()!r})"
    return "None" if re.match(rf"({_HARMLESS.pattern})(\s|$)", f"{name} {rest}") else None
