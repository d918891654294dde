"""The command line of `tilescope fuzz`. It imports nothing heavy until it runs."""

from __future__ import annotations

import argparse
from pathlib import Path

from .. import arguments

SUMMARY = "search for an input on which a kernel that passes its tests fails"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_target(parser)
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="chooses the combined changes (default: 0)")
    about = "begin no run after this (default: 60)"
    parser.add_argument("--timeout", type=float, default=60.0, metavar="SECONDS", help=about)
    about = "write each counterexample here (default: counterexamples)"
    parser.add_argument("-o", "--output", type=Path, default=Path("counterexamples"), metavar="DIR", help=about)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the report and the counterexamples here")
    arguments.add_isolation(parser)
    arguments.add_subject(parser)


def main(args: argparse.Namespace) -> int:
    from .command import fuzz

    script = arguments.subject(args)
    destination = arguments.destination(args.json, script)
    result = fuzz(script, args.arguments, **arguments.keywords(args, "seed", "timeout", "output"))
    if destination is not None:
        result.save(destination)
    print(result)
    return result.exit_status()
