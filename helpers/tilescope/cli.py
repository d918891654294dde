"""The `tilescope` command. Each subcommand has its flags in `commands/NAME/cli.py`."""

from __future__ import annotations

import argparse
import importlib
import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from .util.errors import TilescopeError, needing_triton

COMMANDS = ("check", "fuzz", "save", "explain", "sweep", "reduce", "new", "verify", "record")
_STATUS = "Exit status: 0 no error found; 1 an error found; 2 something could not be checked, or bad usage."


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    if getattr(args, "no_isolation", False):
        os.environ["TILESCOPE_ISOLATION"] = "off"  # a notebook's kernel inherits it
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with needing_triton():
            return int(args.run(args))
    except TilescopeError as error:
        print(f"tilescope: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("tilescope: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 128 + signal.SIGPIPE


class _Parser(argparse.ArgumentParser):
    """Knows which of its own options stand among the script's arguments, where they are easily put by mistake."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.words: list[str] = []

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self.words = list(args or ())
        parsed, rest = super().parse_known_args(args, namespace)
        vars(parsed).setdefault("misplaced", self._ours(getattr(parsed, "arguments", ())))
        return parsed, rest

    def error(self, message: str) -> NoReturn:
        if "required: -o" in message and {"-o", "--output"} & set(self._ours(self.words)):
            message += ". Options go before the script; what follows it is the script's"
        super().error(message)

    def _ours(self, words: Sequence[str]) -> list[str]:
        options = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", self.format_usage())) - {"-h", "-m"}
        options |= {"--output"} if "-o" in options else set()
        return [name for word in words if (name := word.partition("=")[0]) in options]


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tilescope", description="Find the faulty line of a Triton kernel, with no GPU.", epilog=_STATUS
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        command = importlib.import_module(f".commands.{name}.cli", __package__)
        sub = commands.add_parser(name, help=command.SUMMARY, description=command.SUMMARY, epilog=_STATUS)
        command.add_arguments(sub)
        sub.set_defaults(run=command.main)
    return parser
