"""The command line of `tilescope reduce`. It imports nothing heavy until it runs."""

from __future__ import annotations

import argparse
from pathlib import Path

from .. import arguments

SUMMARY = (
    "shrink a kernel while its finding persists; for a wrong answer, only the shapes; for a saved launch, its data"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_target(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="SMALL.py")
    parser.add_argument("--kind", help="the kind of finding to keep (default: the first error, else the first warning)")
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="stop then, with the best so far")
    parser.add_argument("--force", action="store_true", help="overwrite the output")
    arguments.add_isolation(parser)
    arguments.add_subject(parser)


def main(args: argparse.Namespace) -> int:
    from .command import reduce

    script = arguments.subject(args)
    output = arguments.destination(args.output, script)
    print(reduce(script, args.arguments, output=output, **arguments.keywords(args, "kind", "timeout", "force")))
    return 0
