"""The command line of `tilescope record`. It imports nothing heavy until it runs."""

from __future__ import annotations

import argparse
from pathlib import Path

from .. import arguments

SUMMARY = "on a GPU: refresh the recordings that notebooks replay"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("notebooks", nargs="*", type=Path, metavar="NOTEBOOK", help="or a case's name; default: all")
    arguments.add_parameters(parser)
    parser.add_argument("--compile-only", action="store_true", help="fill the compile cache for a GPU with no network")


def main(args: argparse.Namespace) -> int:
    from .command import record

    result = record(args.notebooks, parameters=dict(args.parameters), compile_only=args.compile_only)
    print(result)
    return 1 if result.failures else 0
