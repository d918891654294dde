"""A file of accepted findings and unchecked reasons. An entry names a statement by its text, so lines may move."""

from __future__ import annotations

import dataclasses
import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from .errors import TilescopeError
from .facts import Fact
from .files import in_packages, nearest, shown, unshown, write_json
from .findings import Report, Unchecked
from .source import Place, anchor, gist

FORMAT = 1
UNCHECKED = "unchecked"
Mode = Literal["read", "update", "extend"]


@dataclass(frozen=True, order=True)
class Entry:
    file: str = ""
    function: str = ""
    kernel: str = ""
    kind: str = ""
    gist: str = field(init=False)  # `code`, as it is compared
    code: str = field(default="", compare=False)
    repeat: int = 0  # how many statements of that text come earlier in the function
    severity: str = ""
    reason: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "gist", gist(self.code))

    def to_json(self) -> dict[str, str | int]:
        return {name: value for name, value in dataclasses.asdict(self).items() if value and name != "gist"}


class Baseline:
    """In the modes that write, it accepts everything. A later run then sees just what this one saw."""

    def __init__(self, path: Path, mode: Mode = "read") -> None:
        self.path, self.mode = path, mode
        self.entries = _read(path) if mode == "read" or path.exists() else set()  # nor overwrite some other file
        self.met: set[Entry] = set()
        folder = path.resolve().parent
        self._root = nearest(folder, "pyproject.toml", ".git") or folder

    def accepts(self, fact: Fact) -> bool:
        """Only if it knows all the lines that take part. An accepted warning does not cover an error."""
        entries = {self._at(place, kernel=fact.kernel, kind=fact.kind) for place, _ in fact.places}
        return any(
            self._meets({dataclasses.replace(entry, severity=severity) for entry in entries})
            for severity in (fact.severity, "error")
        )

    def sift(self, report: Report) -> None:
        """Takes the accepted reasons out of a report."""
        report.unchecked[:] = [entry for entry in report.unchecked if not self._meets({self._of_reason(entry)})]

    def meet(self, entries: list[object]) -> None:
        """Takes what another process met, as JSON."""
        self.met.update(map(_entry, entries))

    def count_in(self, report: Report) -> None:
        report.accepted_unchecked = sum(entry.kind == UNCHECKED for entry in self.met)
        report.accepted = len(self.met) - report.accepted_unchecked

    def save(self) -> tuple[int, int]:
        """Gives the numbers of entries added and removed."""
        kept = self.met | self.entries if self.mode == "extend" else self.met
        write_json(self.path, {"tilescope_baseline": FORMAT, "accepted": [entry.to_json() for entry in sorted(kept)]})
        return len(kept - self.entries), len(self.entries - kept)

    def _meets(self, entries: set[Entry]) -> bool:
        if self.mode == "read" and not entries <= self.entries:
            return False
        self.met |= entries
        return True

    def _of_reason(self, entry: Unchecked) -> Entry:
        """Sizes, addresses and folders change from run to run."""
        reason = re.sub(r"(?<![\w.])(?:\.{0,2}/[\w.@+-]+)+/", "", entry.reason)
        reason = re.sub(r"\b(?:0x[\da-f]+|\d+(?:[,.]\d+)*(?:e[+-]?\d+)?)\b", "N", reason)
        place = (unshown(entry.file), entry.line or 0) if entry.file else ("", 0)
        return self._at(place, kernel=entry.kernel, kind=UNCHECKED, reason=reason)

    def _at(self, place: Place, *, kernel: str, kind: str, reason: str = "") -> Entry:
        function, code, repeat = anchor(place)
        return Entry(self._portable(place[0]), function, kernel, kind, code, repeat, reason=reason)

    def _portable(self, file: str) -> str:
        """A name that holds on another machine: from the project's root, or else from the file's package."""
        file = re.sub(r", cell \d+$", "", file)
        if not os.path.exists(file):
            return os.path.basename(file)
        if name := in_packages(file):
            return name
        path = Path(file).resolve()
        if path.is_relative_to(self._root):
            return path.relative_to(self._root).as_posix()
        top = next((folder for folder in path.parents if not (folder / "__init__.py").exists()), path.parent)
        return path.relative_to(top).as_posix()


def _read(path: Path) -> set[Entry]:
    name = shown(path)
    try:
        data = json.loads(path.read_bytes())
        if not isinstance(data, dict) or "tilescope_baseline" not in data:
            raise ValueError("it has no key tilescope_baseline")
        if (version := data["tilescope_baseline"]) != FORMAT:
            raise TilescopeError(
                f"the baseline {name} has format {version!r}, and this tilescope reads format {FORMAT}"
            )
        if not isinstance(data.get("accepted"), list):
            raise ValueError("it has no list of what is accepted")
        return set(map(_entry, data["accepted"]))
    except FileNotFoundError:
        hint = "--update-baseline writes it (under pytest, --tilescope-update-baseline)"
        raise TilescopeError(f"the baseline {name} does not exist. {hint}") from None
    except OSError as error:
        raise TilescopeError(f"cannot read the baseline {name}: {error.strerror}") from None
    except ValueError as error:
        raise TilescopeError(f"{name} is damaged, or no baseline: {error}. Mend it, or delete it and update") from None


def _entry(data: object) -> Entry:
    types = {known.name: type(known.default) for known in dataclasses.fields(Entry) if known.init}
    if isinstance(data, dict) and "kind" in data and all(type(v) is types.get(key) for key, v in data.items()):
        return Entry(**data)
    raise ValueError(f"{json.dumps(data)[:200]} is not an entry")
