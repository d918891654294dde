"""Reads a user's script in every form that we take, and refuses at once what Python would."""

from __future__ import annotations

import dataclasses
import importlib.machinery
import importlib.util
import json
import linecache
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from ..saved import container
from ..toolchain import releases, targets
from ..util.errors import TilescopeError
from ..util.files import shown
from .kernelbench import with_its_test
from .python_text import Piece, as_python, unfenced

STDIN = "<stdin>"


@dataclass(frozen=True)
class Script:
    """A subject to run: a file, a notebook, a module, a test or a saved launch.

    It holds its text, since a pipe is read only once.
    """

    name: str  # for messages
    path: Path | None  # absolute; None if it came through a pipe
    pieces: tuple[Piece, ...]  # one, or a notebook's code cells
    source: str  # as the user gave it
    module: str | None = None  # with `-m`
    node: str | None = None  # of a pytest node id, what follows the file, such as `test_norm[fp16-1000]`
    saved: tuple[str, str] | None = None  # of a saved launch, the release and the architecture that it ran on

    def target(self, triton: str | None, arch: str | None) -> tuple[str, str]:
        """Gives the release and the architecture to compile for. Those of a saved launch are the defaults for it."""
        release, card = (releases.nearest(self.saved[0]), self.saved[1]) if self.saved else (None, None)
        return releases.resolve(triton or release), targets.target(arch or card).name

    @property
    def text(self) -> str:
        """Plain Python that does the same. Except in a notebook, its lines have the numbers of the user's."""
        return "\n\n".join(piece.text for piece in self.pieces)

    @property
    def file(self) -> str:
        """The name under which Python knows `text` as a whole."""
        return str(self.path or self.name)

    @property
    def is_plain_file(self) -> bool:
        """Whether Python itself could run `path`."""
        return self.path is not None and self.text == self.source

    @property
    def folder(self) -> Path:
        """Where its imports are looked for first."""
        return Path.cwd() if self.path is None or self.module else self.path.resolve().parent

    def cache_lines(self) -> None:
        """Puts code that no Python file holds into `linecache`, through which Triton and our findings read source."""
        for piece in () if self.is_plain_file else self.pieces:
            lines = [f"{line}\n" for line in piece.text.split("\n")]
            linecache.cache[piece.file] = (len(piece.text), None, lines, piece.file)

    def is_at(self, path: Path) -> bool:
        return self.path is not None and path.exists() and path.samefile(self.path)


ScriptLike = Script | str | os.PathLike[str]


def read_script(given: ScriptLike) -> Script:
    """Reads a file (Python, text with code fences, or a notebook), a pytest node id, `-` or `-m MODULE`."""
    if isinstance(given, Script):
        return given
    file, colons, node = os.fspath(given).partition("::")
    if colons and not os.path.exists(given):
        script = read_script(file)
        return dataclasses.replace(script, name=f"{script.name}::{node}", node=node)
    module = given[3:].strip() if isinstance(given, str) and given.startswith("-m ") else None
    piped = given == "-"
    path = Path(given) if module is None else _module_file(module)
    name = STDIN if piped else shown(path)
    if not piped and container.is_saved_launch(path):
        return _saved(name, path.absolute())
    if piped and sys.stdin.isatty():
        print("tilescope: reading the script from standard input; end it with Ctrl-D", file=sys.stderr)
    try:
        source = importlib.util.decode_source(sys.stdin.buffer.read() if piped else path.read_bytes())
    except OSError as error:
        raise TilescopeError(f"cannot read {name}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        raise TilescopeError(f"{name} is not Python source in UTF-8 or a declared encoding: {error}") from None
    stored = path.absolute() if path.is_file() and not piped else None
    if stored is None and not source.strip():
        raise TilescopeError(f"{name} is empty")
    file = str(stored or name)
    if path.suffix == ".ipynb" or (source.lstrip().startswith("{") and '"nbformat"' in source):
        return Script(name, stored, _cells(file, source), source)
    return Script(name, stored, (with_its_test(as_python(unfenced(file, source))),), source, module)


def _saved(name: str, path: Path) -> Script:
    facts = container.facts_of(path)
    text = f"from tilescope.session.replaying import replay\n\nreplay({path.name!r}, beside=__file__)\n"
    known = facts["circumstances"]
    return Script(
        name, path, (Piece(str(path), text),), f"# {facts['checksum']}", saved=(known["triton"], known["arch"])
    )


def _cells(file: str, source: str) -> tuple[Piece, ...]:
    """Each is a file of its own to Python, so that findings name the cell. Cells of every type count, from 1."""
    try:
        cells = enumerate(json.loads(source)["cells"], 1)
        code = {number: "".join(cell["source"]) for number, cell in cells if cell["cell_type"] == "code"}
    except (ValueError, LookupError, TypeError) as error:
        cause = error if isinstance(error, ValueError) else "it has no list of cells, as format 4 has"
        raise TilescopeError(f"cannot read {shown(file)} as a notebook: {cause}") from None
    return tuple(as_python(Piece(f"{file}, cell {number}", text)) for number, text in code.items() if text.strip())


def _module_file(module: str) -> Path:
    """Found without importing its packages, which may ask for the GPU."""
    if not all(part.isidentifier() for part in module.split(".")):
        raise TilescopeError(f"-m takes a module's name, such as package.module, not {module!r}")
    find, (top, *rest) = importlib.machinery.PathFinder.find_spec, module.split(".")
    spec = find(top, [os.getcwd(), *sys.path]) or importlib.util.find_spec(top)
    for part in rest:
        spec = spec and find(part, list(spec.submodule_search_locations or ()))
    if spec is None:
        raise TilescopeError(f"no module named {module}" + "; leave out the .py" * module.endswith(".py"))
    if spec.submodule_search_locations is not None:
        spec = find("__main__", list(spec.submodule_search_locations))
    if spec is None or not (spec.origin or "").endswith(".py"):
        raise TilescopeError(f"cannot run {module}: it is a package with no __main__.py, or has no Python source")
    return Path(str(spec.origin))
