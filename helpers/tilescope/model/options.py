"""The options of `tilescope check` and `pytest --tilescope`, as `pyproject.toml`, flags and markers give them."""

from __future__ import annotations

import dataclasses
import difflib
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..util.errors import TilescopeError
from ..util.files import nearest, shown
from .findings import KINDS
from .limits import Limits
from .settings import DEPTHS, Settings

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_LIMITS = [limit.name for limit in dataclasses.fields(Limits)]
_SETTINGS: dict[str, type] = {"triton": str, "arch": str, "all_configs": bool, "large": bool, "compiler": str}
_OF_A_TEST = {**_SETTINGS, **dict.fromkeys(_LIMITS, int), "strict": bool, "ignore": list, "ignore_paths": list}
_FILES = ("baseline", "json", "sarif")
_OF_A_RUN = {**_OF_A_TEST, **dict.fromkeys(_FILES, str)}
_WANTED = {str: "a string", bool: "true or false", int: "a whole number, at least 1", list: "a list of strings"}


@dataclass(frozen=True)
class Options:
    root: Path  # the folder of `pyproject.toml`, from which `ignore_paths` start
    settings: Settings = field(default_factory=Settings)
    strict: bool = False
    ignore: tuple[str, ...] = ()
    ignore_paths: tuple[str, ...] = ()
    baseline: Path | None = None
    json: Path | None = None
    sarif: Path | None = None

    @classmethod
    def of_project(cls, folder: Path) -> Options:
        """From the nearest `pyproject.toml` at or above `folder`, or failing that, the working directory."""
        root = nearest(folder, "pyproject.toml") or nearest(Path.cwd(), "pyproject.toml")
        if root is None:
            return cls(Path.cwd())
        path = root / "pyproject.toml"
        try:
            tools = tomllib.loads(path.read_text("utf-8-sig")).get("tool")
        except (OSError, ValueError) as error:
            raise TilescopeError(f"cannot read {shown(path)}: {error}") from None
        table, where = (
            tools.get("tilescope", {}) if isinstance(tools, dict) else {},
            f"[tool.tilescope] of {shown(path)}",
        )
        if not isinstance(table, dict):
            raise TilescopeError(f"{where} must be a table")
        _validate(table, {name.replace("_", "-"): kind for name, kind in _OF_A_RUN.items()}, where)
        return cls(root)._with({key.replace("-", "_"): value for key, value in table.items()}, root)

    def with_flags(self, flags: Mapping[str, Any], prefix: str = "") -> Options:
        """A flag that was not given is None."""
        given = {name: flags[prefix + name] for name in _OF_A_RUN if flags.get(prefix + name) is not None}
        return self._with(given, Path.cwd())

    def with_marker(self, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> Options:
        """What a marker ignores is ignored on top of the rest."""
        where = "pytest.mark.tilescope"
        if arguments:
            raise TilescopeError(f'{where} takes only keywords, as in ignore=["race"]')
        _validate(keywords, _OF_A_TEST, where)
        more = {name: (*getattr(self, name), *keywords.get(name, ())) for name in ("ignore", "ignore_paths")}
        return self._with({**keywords, **more}, self.root)

    def _with(self, values: Mapping[str, Any], folder: Path) -> Options:
        def among(names: Iterable[str]) -> dict[str, Any]:
            return {name: values[name] for name in names if name in values}

        limits = dataclasses.replace(self.settings.limits, **among(_LIMITS))
        changes = among(["strict"])
        changes |= {name: tuple(value) for name, value in among(["ignore", "ignore_paths"]).items()}
        changes |= {name: folder / value for name, value in among(_FILES).items()}
        settings = dataclasses.replace(self.settings, limits=limits, **among(_SETTINGS))
        return dataclasses.replace(self, settings=settings, **changes)


def _validate(values: Mapping[str, Any], types: Mapping[str, type], where: str) -> None:
    for key, value in values.items():
        _require_among(key, types, f"{where}: unknown key")
        if not _is_a(types[key], value):
            raise TilescopeError(f"{where}: {key} must be {_WANTED[types[key]]}, and not {value!r}")
    for kind in values.get("ignore", ()):
        _require_among(kind, KINDS, f"{where}: ignore has the unknown kind")
    _require_among(values.get("compiler", DEPTHS[0]), DEPTHS, f"{where}: compiler has the unknown value")


def _is_a(kind: type, value: Any) -> bool:
    if kind is list:
        return isinstance(value, list | tuple) and all(_is_a(str, item) for item in value)
    return type(value) is kind and value != "" and not (isinstance(value, int) and kind is int and value < 1)


def _require_among(word: str, known: Iterable[str], complaint: str) -> None:
    if word not in (choices := list(known)):
        close = difflib.get_close_matches(word, choices, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(choices)}"
        raise TilescopeError(f"{complaint} {word!r}. {hint}")
