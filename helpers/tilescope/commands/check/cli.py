"""The command line of `tilescope check`. It imports nothing heavy until it runs."""

from __future__ import annotations

import argparse
import dataclasses
import sys

from ...model.findings import Unchecked
from ...model.options import Options, Settings, add_baseline_flags, add_flags, options_of
from ...util.errors import TilescopeError
from ...util.process import lasting
from .. import arguments

SUMMARY = "run a script on the CPU and check every kernel launch"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser.add_argument, options_of(Settings, Options))
    add_baseline_flags(parser.add_argument)
    parser.add_argument("--break", dest="place", metavar="FILE:LINE", help="open pdb before this line of a kernel")
    about = "the program to stop in (default: the first that gets there)"
    parser.add_argument("--program", type=arguments.listed(int), metavar="X,Y,Z", help=about)
    arguments.add_subject(parser)


def main(args: argparse.Namespace) -> int:
    from ...model.project import project_options, with_flags
    from ...toolchain import releases, workers
    from .reporting import Reporter

    script = arguments.subject(args)
    options = with_flags(project_options(script.folder), vars(args))
    release, arch = script.target(options.settings.triton, options.settings.arch)
    settings = dataclasses.replace(options.settings, triton=release, arch=arch)
    json, sarif = arguments.destination(options.json, script), arguments.destination(options.sarif, script)
    coverage = arguments.destination(options.coverage, script)
    reporter = Reporter(dataclasses.replace(options, json=json, sarif=sarif, coverage=coverage), args.mode or "read")
    releases.location(release)
    workers.start_early(release)  # while torch is imported

    with lasting():
        from ...runner.script import run_script
        from ...session.coverage import Covering
        from ...session.session import Session

    session = Session(settings)
    session.verdict.waivers = reporter.waivers(options)
    if reporter.coverage is not None:
        session.plugins.append(Covering(session, reporter.coverage))
    stop = None
    if args.place is not None:
        from .breakpoints import Breakpoint

        session.plugins.append(stop := Breakpoint(session, args.place, args.program, script))
    elif args.program:
        raise TilescopeError("--program chooses where --break stops, so it needs --break FILE:LINE")

    def publish(whole: bool = True) -> int:
        report = session.report
        if whole:
            reporter.sift(report)
        remarks: list[str] = []
        try:
            remarks = reporter.close(report, whole)
        finally:
            if stop and (missed := stop.missed()):
                print(f"tilescope: {missed}", file=sys.__stderr__, flush=True)
            print(f"\n{report}", *remarks, sep="\n", file=sys.__stdout__, flush=True)
        return report.exit_status(options.strict)

    try:
        run_script(session, script, args.arguments, publish)
    except KeyboardInterrupt:
        session.verdict.skip(Unchecked("", "interrupted", rule="run/interrupted"))
        publish(whole=False)
        raise
    return publish()
