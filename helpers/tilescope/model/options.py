"""Declares every option, once.

A field that `option` makes is a flag of `tilescope check` and of `pytest --tilescope`, and a key of `[tool.tilescope]`.
One of `Settings` or `Limits` is also a keyword of the pytest marker and a flag of `%tilescope`.
"""

from __future__ import annotations

import argparse
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..util.errors import TilescopeError

_TYPES = {"bool": bool, "int": int, "str": str, "str | None": str, "Path | None": Path, "tuple[str, ...]": list}


def option(default: Any, about: str, metavar: str = "", choices: tuple[str, ...] = ()) -> Any:
    """Declares a dataclass field as an option. Its type comes from the field's annotation."""
    return field(default=default, metadata={"about": about, "metavar": metavar, "choices": choices})


@dataclass(frozen=True)
class Limits:
    """Bounds that turn a kernel or a compiler that never ends into a message."""

    max_programs: int = option(1 << 24, "programs in one grid")
    max_tile: int = option(1 << 20, "elements in one tile")
    max_trips: int = option(1 << 20, "iterations of one loop")
    compile_seconds: int = option(120, "CPU seconds before a compile counts as hung")
    compile_megabytes: int = option(4096, "resident memory of the compiler")
    max_configs: int = option(64, "autotune configs checked for one call")

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if value < 1:
                raise TilescopeError(f"{flag(name)} must be at least 1")


@dataclass(frozen=True)
class Settings:
    """How launches are compiled and checked."""

    triton: str | None = option(None, "compile with this release (default: the installed one)", "V")
    arch: str | None = option(None, "compile for this architecture (default: the GPU present, else sm90)", "A")
    all_configs: bool = option(False, "check every autotune config in every call, with no limit")
    large: bool = option(False, "also find addresses that would wrap at larger sizes")
    compiler: str = option(
        "sample",
        "compare the compiler's stages with the source in no, some or all programs",
        "",
        ("off", "sample", "all"),
    )
    limits: Limits = field(default_factory=Limits)
    options: dict[str, int] = field(default_factory=dict)  # forced on every launch, by a sweep

    def __post_init__(self) -> None:
        for each in options_of(Settings):
            if each.choices and (value := getattr(self, each.name)) not in each.choices:
                raise TilescopeError(f"{each.name} is one of {', '.join(each.choices)}, and not {value!r}")

    def updated(self, values: Mapping[str, Any]) -> Settings:
        """Gives a copy with the settings and limits that `values` names. A value of None changes nothing."""
        limits = dataclasses.replace(self.limits, **given(values, Limits))
        return dataclasses.replace(self, limits=limits, **given(values, Settings))

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


@dataclass(frozen=True)
class Options:
    """The settings, and what a run does with its findings."""

    root: Path  # the folder of `pyproject.toml`, from which `ignore_paths` start
    settings: Settings = field(default_factory=Settings)
    strict: bool = option(False, "warnings count as errors")
    ignore: tuple[str, ...] = option((), "kinds of finding to leave out")
    ignore_paths: tuple[str, ...] = option((), "files and folders whose findings are left out")
    baseline: Path | None = option(None, "fail only on what this file does not accept", "FILE")
    json: Path | None = option(None, "also write the report here", "FILE")
    sarif: Path | None = option(None, "also write the report here, as SARIF", "FILE")
    coverage: Path | None = option(None, "list what the kernels never did, and write Cobertura XML here", "FILE")


@dataclass(frozen=True)
class Option:
    """One row of the table of options."""

    name: str
    type: type
    default: Any
    about: str
    metavar: str
    choices: tuple[str, ...]


def options_of(*owners: Any) -> list[Option]:
    """Lists the options that these dataclasses declare."""
    fields = (each for owner in owners for each in dataclasses.fields(owner) if each.metadata)
    return [Option(each.name, _TYPES[str(each.type)], each.default, **each.metadata) for each in fields]


def given(values: Mapping[str, Any], owner: Any) -> dict[str, Any]:
    """Picks the values that are options of `owner`, and are not None."""
    return {each.name: values[each.name] for each in options_of(owner) if values.get(each.name) is not None}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_flags(add: Callable[..., Any], options: Iterable[Option], prefix: str = "") -> None:
    """Declares options to argparse, through its `add`. A flag that is not given is None, so that settings can decide.

    A list has no flag.
    """
    for each in options:
        name = flag(prefix + each.name)
        if each.type is bool:
            add(name, action=argparse.BooleanOptionalAction, help=each.about)
        elif each.type is int:
            add(name, type=int, metavar="N", help=f"{each.about} (default: {each.default:,})")
        elif each.choices:
            add(name, choices=each.choices, help=f"{each.about} (default: {each.default})")
        elif each.type is not list:
            add(name, type=each.type, metavar=each.metavar, help=each.about)


def add_baseline_flags(add: Callable[..., Any], prefix: str = "") -> None:
    """Declares the two flags that write the baseline. They are actions, so no file of settings can hold them."""
    for mode, about in ("update", "make the baseline what this run finds"), ("extend", "add that to the baseline"):
        add(flag(f"{prefix}{mode}_baseline"), dest=f"{prefix}mode", action="store_const", const=mode, help=about)


def add_pytest_flags(add: Callable[..., Any]) -> None:
    add("--tilescope", action="store_true", help="run Triton kernels on the CPU, and check them")
    add_flags(add, options_of(Settings, Options, Limits), "tilescope_")
    add_baseline_flags(add, "tilescope_")
