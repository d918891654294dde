"""Loads the corpus's cases for the tests and the benchmarks. README.md says what each folder holds."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent


@dataclass(frozen=True)
class Case:
    """A script with a bug, the same script mended, and the labels of `expect.json`."""

    name: str
    bug: Path
    fixed: Path
    expected: dict[str, Any]


@dataclass(frozen=True)
class Gap:
    """A script whose docstring ends in the verdict that `tilescope check` must give."""

    script: Path
    statuses: frozenset[int]  # any one of these is right
    kinds: frozenset[str]  # all that may be found, and all that must
    flags: frozenset[str]
    launches: int  # at least


def case(folder: str | Path) -> Case:
    """Loads one case, as in `case("faults/rmsnorm_half")`. An absolute path may lie outside the corpus."""
    path = ROOT / folder
    return Case(path.name, path / "bug.py", path / "fixed.py", json.loads((path / "expect.json").read_text()))


def cases(folder: str | Path) -> list[Case]:
    """Loads every case of a folder, in order of name."""
    labels = sorted((ROOT / folder).glob("*/expect.json"))
    if not labels:
        raise FileNotFoundError(f"{ROOT / folder} holds no case")
    return [case(path.parent) for path in labels]


def sound() -> list[Path]:
    """Lists the correct scripts of `sound/`, in order of name."""
    return sorted(ROOT.glob("sound/*.py"))


def gaps() -> list[Gap]:
    """Loads the scripts of `gaps/`, each with a line such as `Expected: status 0 or 1, race, --strict, 2 launches`."""
    return [_gap(script) for script in sorted(ROOT.glob("gaps/*/*.py"))]


def _gap(script: Path) -> Gap:
    (line,) = re.findall(r"(?m)^Expected: status (.*)", script.read_text())
    statuses, *words = line.split(", ")
    flags = frozenset(word for word in words if word.startswith("--"))
    counts = [int(word.split()[0]) for word in words if word[0].isdigit()]
    kinds = frozenset(word for word in words if word[0].isalpha())
    return Gap(script, frozenset(map(int, statuses.split(" or "))), kinds, flags, sum(counts))
