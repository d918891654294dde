"""The command line of `tilescope verify`. It imports nothing heavy until it runs."""

from __future__ import annotations

import argparse
from pathlib import Path

from .. import arguments

SUMMARY = "re-execute notebooks with papermill, then write their HTML"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("notebooks", nargs="*", type=Path, metavar="NOTEBOOK", help="default: notebooks/*.ipynb")
    about = "default: outputs/ beside notebooks/, else in place"
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help=about)
    arguments.add_parameters(parser)
    parser.add_argument("--timeout", type=int, default=1800, metavar="SECONDS", help="for one cell (default: 1800)")
    arguments.add_isolation(parser)


def main(args: argparse.Namespace) -> int:
    from .command import verify

    result = verify(args.notebooks, output=args.output, parameters=dict(args.parameters), timeout=args.timeout)
    print(result)
    return 1 if result.failures else 0
