"""Declares the arguments that several commands share, and checks them before any work is done."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..model.options import Limits, Settings, add_flags, given, options_of
from ..runner.subject import Script, read_script
from ..util.errors import TilescopeError
from ..util.files import descriptor


def add_subject(parser: argparse.ArgumentParser) -> None:
    """Declares the limits, the script and the script's own arguments."""
    add_flags(parser.add_argument_group("limits").add_argument, options_of(Limits))
    parser.add_argument("-m", dest="module", action="store_true", help="SCRIPT is a module, as with `python -m`")
    forms = "Python, text with code fences, a notebook, a pytest node id, or - for standard input"
    parser.add_argument("script", metavar="SCRIPT", help=f"{forms}. It is run, so it must be trusted")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARG", help="passed on to the script")


def add_target(parser: argparse.ArgumentParser) -> None:
    """Declares `--triton` and `--arch`."""
    add_flags(parser.add_argument, [each for each in options_of(Settings) if each.name in ("triton", "arch")])


def add_isolation(parser: argparse.ArgumentParser) -> None:
    about = "let every run of the script change your files and use the network"
    parser.add_argument("--no-isolation", action="store_true", help=about)


def add_parameters(parser: argparse.ArgumentParser) -> None:
    about = "give a notebook's parameter another value"
    parser.add_argument(
        "-p", dest="parameters", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help=about
    )


def listed(convert: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    """Makes an argparse type for a list with commas."""

    def comma_separated(text: str) -> list[Any]:
        return [convert(item.strip()) for item in text.split(",")]

    return comma_separated


def keywords(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Gives these flags, the release, the architecture and the limits, as a command's function takes them."""
    return {name: getattr(args, name) for name in ("triton", "arch", *names)} | {
        "limits": Limits(**given(vars(args), Limits))
    }


def subject(args: argparse.Namespace) -> Script:
    """Reads the script, and warns of our own options that stand after it."""
    script = read_script(f"-m {args.script}" if args.module else args.script)
    for option in args.misplaced:
        if not re.search(f"['\"]{option}['\"=]", script.text):  # else the script has one of that name
            hint = f"{option} comes after the script, so it goes to the script. If it is meant for us, put it before"
            print(f"tilescope: {hint}", file=sys.stderr)
    return script


def destination(path: Path | None, script: Script) -> Path | None:
    """Refuses an output that cannot be written, and makes it absolute, since the script may change directory."""
    if path is not None and descriptor(path) == 1:  # it gets standard output to itself, so that it can be piped
        path = Path(f"/dev/fd/{os.dup(1)}")
        os.dup2(2, 1)
    if path is not None and (path.is_dir() or script.is_at(path)):
        what = "a folder" if path.is_dir() else "the script, which is never overwritten"
        raise TilescopeError(f"cannot write to {path}: it is {what}")
    return path and path.absolute()
