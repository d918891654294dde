"""The command line of `tilescope sweep`. It imports nothing heavy until it runs."""

from __future__ import annotations

import argparse
from pathlib import Path

from .. import arguments

SUMMARY = "check a script across releases, options and architectures"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    words, numbers = arguments.listed(str), arguments.listed(int)
    about = "releases, or `all` (default: one of each minor version from 3.1)"
    parser.add_argument("--triton", type=words, metavar="V,V", help=about)
    parser.add_argument("--arch", type=words, metavar="A,A", help="default: the GPU present, else sm90")
    parser.add_argument("--num-stages", type=numbers, metavar="N,N", help="force these on every launch")
    parser.add_argument("--num-warps", type=numbers, metavar="N,N", help="force these on every launch")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every run's report here")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="also write the heatmap here, as PNG")
    arguments.add_isolation(parser)
    arguments.add_subject(parser)


def main(args: argparse.Namespace) -> int:
    from .command import sweep

    script = arguments.subject(args)
    table, plot = arguments.destination(args.json, script), arguments.destination(args.plot, script)
    result = sweep(script, args.arguments, **arguments.keywords(args, "num_stages", "num_warps"))
    print(result)
    if table is not None:
        result.save(table)
    if plot is not None:
        result.heatmap().save(plot)
    return result.exit_status()
