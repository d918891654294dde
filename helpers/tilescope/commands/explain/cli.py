"""The command line of `tilescope explain`. It imports nothing heavy until it runs."""

from __future__ import annotations

import argparse
from pathlib import Path

from .. import arguments

SUMMARY = "find by experiment which line makes a script's comparison fail"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_target(parser)
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="stop then, with the best so far")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the report and the suspects here")
    arguments.add_isolation(parser)
    arguments.add_subject(parser)


def main(args: argparse.Namespace) -> int:
    from .command import explain

    script = arguments.subject(args)
    destination = arguments.destination(args.json, script)
    result = explain(script, args.arguments, **arguments.keywords(args, "timeout"))
    if destination is not None:
        result.save(destination)
    print(result.output, result, sep="\n" if result.output else "")
    return result.exit_status()
