"""Keeps a file of accepted findings and unchecked reasons. It names statements by text, so lines may move."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ..util.errors import TilescopeError
from ..util.files import in_packages, nearest, shown, unshown, write_json
from .diagnostics import Diagnostic
from .findings import Report, Unchecked
from .source import Place, anchor, gist

FORMAT = 2  # format 1 has no `tests`, `rule` or `cause`
UNCHECKED = "unchecked"
_ANY_TEST = "*"  # stands for a script, or for tests that are not known
Mode = Literal["read", "update", "extend"]
# Whether this run knows all that the named test meets. None asks the same of an entry that names no test.
IsSettled = Callable[[str | None], bool]


@dataclass(frozen=True, order=True)
class Entry:
    """Identifies one accepted statement or unchecked reason."""

    file: str = ""
    function: str = ""
    kernel: str = ""
    kind: str = ""
    gist: str = field(init=False)  # `code`, as it is compared
    code: str = field(default="", compare=False)
    repeat: int = 0  # how many statements of that text come earlier in the function
    severity: str = ""
    why: tuple[str, str] = field(init=False)  # `rule` and `cause`, or else `reason`, as they are compared
    reason: str = field(default="", compare=False)
    rule: str = field(default="", compare=False)
    cause: str = field(default="", compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "gist", gist(self.code))
        object.__setattr__(self, "why", (self.rule, self.cause if self.rule else self.reason))

    def to_json(self) -> dict[str, str | int]:
        return {
            name: value for name, value in dataclasses.asdict(self).items() if value and name not in ("gist", "why")
        }


Entries = dict[Entry, set[str]]  # each with the tests that meet it


def of_a_script(test: str | None) -> bool:
    return test is None


class Baseline:
    """Accepts what its file lists. In the modes that write it accepts everything, and records what it met."""

    def __init__(self, path: Path, mode: Mode = "read") -> None:
        self.path, self.mode = path, mode
        self.entries = _read(path) if mode == "read" or path.exists() else {}  # nor overwrite some other file
        self.met: Entries = {}
        self._test = _ANY_TEST
        folder = path.resolve().parent
        self.root = nearest(folder, "pyproject.toml", ".git") or folder

    @contextlib.contextmanager
    def during(self, test: str) -> Iterator[None]:
        earlier, self._test = self._test, test
        try:
            yield
        finally:
            self._test = earlier

    def accepts(self, diagnostic: Diagnostic) -> bool:
        """Only if it knows all the lines that take part. An accepted warning does not cover an error."""
        entries = {self._at(place, kernel=diagnostic.kernel, kind=diagnostic.kind) for place, _ in diagnostic.places}
        return any(
            self._meets({dataclasses.replace(entry, severity=severity) for entry in entries})
            for severity in (diagnostic.severity, "error")
        )

    def sift(self, report: Report) -> None:
        """Takes the accepted reasons out of a report."""
        report.unchecked[:] = [entry for entry in report.unchecked if not self._meets({self._of_reason(entry)})]

    def met_as_json(self) -> list[dict[str, object]]:
        return _to_json(self.met)

    def meet(self, entries: list[object]) -> None:
        """Takes what another process met, as JSON."""
        _merge(self.met, _from_json(entries))

    def count_in(self, report: Report) -> None:
        report.accepted_unchecked = sum(entry.kind == UNCHECKED for entry in self.met)
        report.accepted = len(self.met) - report.accepted_unchecked

    def save(self, is_settled: IsSettled = of_a_script) -> tuple[int, int, int]:
        """Gives the numbers of entries added, removed, and kept because a test that may meet them did not run."""
        kept = self._unsettled(is_settled if self.mode == "update" else lambda test: False)
        unmet = len(kept.keys() - self.met.keys()) if self.mode == "update" else 0
        _merge(kept, self.met)
        version = 1 if all(tests == {_ANY_TEST} and not entry.rule for entry, tests in kept.items()) else FORMAT
        write_json(self.path, {"tilescope_baseline": version, "accepted": _to_json(kept)})
        return len(kept.keys() - self.entries.keys()), len(self.entries.keys() - kept.keys()), unmet

    def _unsettled(self, is_settled: IsSettled) -> Entries:
        is_open = functools.cache(lambda test: not is_settled(None if test == _ANY_TEST else test))
        left = {entry: set(filter(is_open, tests)) for entry, tests in self.entries.items()}
        return {entry: tests for entry, tests in left.items() if tests}

    def _meets(self, entries: set[Entry]) -> bool:
        if self.mode == "read" and not entries <= self.entries.keys():
            return False
        _merge(self.met, {entry: {self._test} for entry in entries})
        return True

    def _of_reason(self, entry: Unchecked) -> Entry:
        """Gives the entry for an unchecked reason. One that was stored by its words serves until the next update."""
        place = (unshown(entry.file), entry.line or 0) if entry.file else ("", 0)
        worded = dataclasses.replace(
            self._at(place, kernel=entry.kernel, kind=UNCHECKED), reason=_general(entry.reason)
        )
        if worded in self.entries and self.mode != "update":
            return worded
        return dataclasses.replace(worded, rule=entry.rule, cause=_general(entry.cause))

    def _at(self, place: Place, *, kernel: str, kind: str) -> Entry:
        function, code, repeat = anchor(place)
        return Entry(self._portable(place[0]), function, kernel, kind, code, repeat)

    def _portable(self, file: str) -> str:
        """A name that holds on another machine: from the project's root, or else from the file's package."""
        file = re.sub(r", cell \d+$", "", file)
        if not os.path.exists(file):
            return os.path.basename(file)
        if name := in_packages(file):
            return name
        path = Path(file).resolve()
        if path.is_relative_to(self.root):
            return path.relative_to(self.root).as_posix()
        top = next((folder for folder in path.parents if not (folder / "__init__.py").exists()), path.parent)
        return path.relative_to(top).as_posix()


def _general(text: str) -> str:
    """Removes sizes, addresses and folders, which change from run to run."""
    text = re.sub(r"(?<![\w.])(?:\.{0,2}/[\w.@+-]+)+/", "", text)
    return re.sub(r"\b(?:0x[\da-f]+|\d+(?:[,.]\d+)*(?:e[+-]?\d+)?)\b", "N", text)


def _read(path: Path) -> Entries:
    name = shown(path)
    try:
        data = json.loads(path.read_bytes())
        if not isinstance(data, dict) or "tilescope_baseline" not in data:
            raise ValueError("it has no key tilescope_baseline")
        if (version := data["tilescope_baseline"]) not in (1, FORMAT):
            raise TilescopeError(
                f"the baseline {name} has format {version!r}, and this tilescope reads formats 1 and {FORMAT}"
            )
        if not isinstance(data.get("accepted"), list):
            raise ValueError("it has no list of what is accepted")
        return _from_json(data["accepted"])
    except FileNotFoundError:
        hint = "--update-baseline writes it (under pytest, --tilescope-update-baseline)"
        raise TilescopeError(f"the baseline {name} does not exist. {hint}") from None
    except OSError as error:
        raise TilescopeError(f"cannot read the baseline {name}: {error.strerror}") from None
    except ValueError as error:
        raise TilescopeError(f"{name} is damaged, or no baseline: {error}. Mend it, or delete it and update") from None


def _merge(entries: Entries, more: Entries) -> None:
    for entry, tests in more.items():
        entries.setdefault(entry, set()).update(tests)


def _to_json(entries: Entries) -> list[dict[str, object]]:
    named = {entry: {"tests": sorted(tests)} for entry, tests in entries.items() if tests != {_ANY_TEST}}
    return [{**entry.to_json(), **named.get(entry, {})} for entry in sorted(entries)]


def _from_json(accepted: list[object]) -> Entries:
    entries: Entries = {}
    for data in accepted:
        _merge(entries, _entry(data))
    return entries


def _entry(data: object) -> Entries:
    types = {known.name: type(known.default) for known in dataclasses.fields(Entry) if known.init} | {"tests": list}
    if isinstance(data, dict) and "kind" in data and all(type(v) is types.get(key) for key, v in data.items()):
        fields = dict(data)
        if all(isinstance(test, str) for test in fields.pop("tests", ())):
            return {Entry(**fields): set(data.get("tests") or [_ANY_TEST])}
    raise ValueError(f"{json.dumps(data)[:200]} is not an entry")
