"""The command line of `tilescope new`. It imports nothing heavy until it runs."""

from __future__ import annotations

import argparse
from pathlib import Path

from .. import arguments

SUMMARY = "write and execute a notebook about a script, and render its HTML"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_target(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    parser.add_argument("--force", action="store_true", help="overwrite an earlier investigation in DIR")
    arguments.add_isolation(parser)
    arguments.add_subject(parser)


def main(args: argparse.Namespace) -> int:
    from .command import new

    result = new(arguments.subject(args), args.arguments, **arguments.keywords(args, "output", "force"))
    print(result)
    return result.report.exit_status()
