"""The command line of `tilescope save`. It imports nothing heavy until it runs."""

from __future__ import annotations

import argparse
import shutil
from pathlib import Path

from ...runner.subject import read_script
from .wishes import GIGABYTES, MOST, WHEN, Wish

SUMMARY = "run a job on its GPU, and save the launch that goes wrong"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--when", choices=WHEN, default=WHEN[0], help="which launch to save (default: nan)")
    parser.add_argument("--kernel", metavar="NAME", help="watch only the kernels whose name has this in it")
    about = "write each launch here (default: launches)"
    parser.add_argument("-o", "--output", type=Path, default=Path("launches"), metavar="DIR", help=about)
    about = f"the most launches that `--when always` saves (default: {MOST})"
    parser.add_argument("--max-launches", type=int, default=MOST, metavar="N", help=about)
    about = f"the most that the saved launches in DIR may take (default: {GIGABYTES:g})"
    parser.add_argument("--max-gigabytes", type=float, default=GIGABYTES, metavar="N", help=about)
    parser.add_argument("-m", dest="module", action="store_true", help="SCRIPT is a module, as with `python -m`")
    parser.add_argument("script", metavar="SCRIPT", help="the job, or a launcher such as torchrun")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARG", help="passed on to the script")


def main(args: argparse.Namespace) -> int:
    wish = Wish(args.when, args.kernel, str(args.output.absolute()), args.max_launches, args.max_gigabytes)
    name = args.script if Path(args.script).exists() else shutil.which(args.script) or args.script
    script = read_script(f"-m {args.script}" if args.module else name)

    from .command import save

    return save(script, args.arguments, wish)
