"""The command line. It only parses, calls and prints, and imports nothing heavy before it must."""

from __future__ import annotations

import argparse
import dataclasses
import os
import re
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from .model.limits import Limits, flag
from .model.settings import DEPTHS
from .util.errors import TilescopeError, needing_triton

if TYPE_CHECKING:
    from .runner.subject import Script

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


def _listed(convert: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    def comma_separated(text: str) -> list[Any]:
        return [convert(item.strip()) for item in text.split(",")]

    return comma_separated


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

    def command(run: Callable[[Any], int], summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(run.__name__[1:], help=summary, description=summary, epilog=_STATUS)
        sub.set_defaults(run=run)
        return sub

    def on_script(run: Callable[[Any], int], summary: str, several: bool = False) -> argparse.ArgumentParser:
        sub = command(run, summary)
        kind: Any = _listed(str) if several else str
        default = "one of each minor version from 3.1; or `all`" if several else "the installed one"
        sub.add_argument("--triton", type=kind, metavar="V,V" if several else "V", help=f"release (default: {default})")
        sub.add_argument(
            "--arch", type=kind, metavar="A,A" if several else "A", help="default: the GPU present, else sm90"
        )
        limits = sub.add_argument_group("limits")
        for limit in dataclasses.fields(Limits):
            about = f"{limit.metadata['help']} (default: {limit.default:,})"
            limits.add_argument(flag(limit.name), type=int, metavar="N", help=about)
        sub.add_argument("-m", dest="module", action="store_true", help="SCRIPT is a module, as with `python -m`")
        forms = "Python, text with code fences, a notebook, or - for standard input. It is run, so it must be trusted"
        sub.add_argument("script", metavar="SCRIPT", help=forms)
        sub.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARG", help="passed on to the script")
        return sub

    check = on_script(_check, "run a script on the CPU and check every kernel launch")
    switch = argparse.BooleanOptionalAction  # None unless it is given, so that `[tool.tilescope]` can decide
    check.add_argument("--strict", action=switch, help="warnings count as errors")
    check.add_argument("--all-configs", action=switch, help="check every autotune config in every call, with no limit")
    check.add_argument("--large", action=switch, help="also find addresses that would wrap at larger sizes")
    check.add_argument("--break", dest="place", metavar="FILE:LINE", help="open pdb before this line of a kernel")
    about = "the program to stop in (default: the first that gets there)"
    check.add_argument("--program", type=_listed(int), metavar="X,Y,Z", help=about)
    about = "compare the compiler's stages with the source in no, some or all programs (default: sample)"
    check.add_argument("--compiler", choices=DEPTHS, help=about)
    check.add_argument("--json", type=Path, metavar="FILE", help="also write the report here")
    check.add_argument("--sarif", type=Path, metavar="FILE", help="also write it here as SARIF")
    check.add_argument("--baseline", type=Path, metavar="FILE", help="fail only on what this file does not accept")
    for mode, about in ("update", "make the baseline what this run finds"), ("extend", "add that to the baseline"):
        check.add_argument(f"--{mode}-baseline", dest="mode", action="store_const", const=mode, help=about)

    explain = on_script(_explain, "find by experiment which line makes a script's comparison fail")
    explain.add_argument("--timeout", type=float, metavar="SECONDS", help="stop then, with the best so far")
    explain.add_argument("--json", type=Path, metavar="FILE", help="also write the report and the suspects here")

    sweep = on_script(_sweep, "check a script across releases, options and architectures", several=True)
    sweep.add_argument("--num-stages", type=_listed(int), metavar="N,N", help="force these on every launch")
    sweep.add_argument("--num-warps", type=_listed(int), metavar="N,N", help="force these on every launch")
    sweep.add_argument("--json", type=Path, metavar="FILE", help="also write every run's report here")
    sweep.add_argument("--plot", type=Path, metavar="FILE", help="also write the heatmap here, as PNG")

    reduce = on_script(_reduce, "shrink a kernel while its finding persists; for a wrong answer, only the shapes")
    reduce.add_argument("-o", "--output", type=Path, required=True, metavar="SMALL.py")
    reduce.add_argument("--kind", help="the kind of finding to keep (default: the first error, else the first warning)")
    reduce.add_argument("--timeout", type=float, metavar="SECONDS", help="stop then, with the best so far")
    reduce.add_argument("--force", action="store_true", help="overwrite the output")

    new = on_script(_new, "write and execute a notebook about a script, and render its HTML")
    new.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    new.add_argument("--force", action="store_true", help="overwrite an earlier investigation in DIR")

    verify = command(_verify, "re-execute notebooks with papermill, then write their HTML")
    verify.add_argument("notebooks", nargs="*", type=Path, metavar="NOTEBOOK", help="default: notebooks/*.ipynb")
    verify.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="default: outputs/ beside notebooks/, else in place"
    )
    verify.add_argument("-p", dest="parameters", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"))
    verify.add_argument("--timeout", type=int, default=1800, metavar="SECONDS", help="for one cell (default: 1800)")

    for sub in (explain, sweep, reduce, new, verify):
        about = "let every run of the script change your files and use the network"
        sub.add_argument("--no-isolation", action="store_true", help=about)

    record = command(_record, "on a GPU: refresh the recordings that notebooks replay")
    record.add_argument("notebooks", nargs="*", type=Path, metavar="NOTEBOOK", help="or a case's name; default: all")
    record.add_argument("-p", dest="parameters", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"))
    record.add_argument("--compile-only", action="store_true", help="fill the compile cache for a GPU with no network")
    return parser


def _limits(args: Any) -> Limits:
    values = {limit.name: getattr(args, limit.name) for limit in dataclasses.fields(Limits)}
    return Limits(**{name: value for name, value in values.items() if value is not None})


def _script(args: Any) -> Script:
    from .runner.subject import read_script

    script = read_script(f"-m {args.script}" if args.module else args.script)
    for option in args.misplaced:
        if not re.search(f"['\"]{option}['\"=]", script.text):  # else the script has one of that name
            hint = f"{option} comes after the script, so it goes to the script. If it is meant for us, put it before"
            print(f"tilescope: {hint}", file=sys.stderr)
    return script


def _destination(path: Path | None, script: Script) -> Path | None:
    """Checked before the work, and made absolute because the script may change directory."""
    from .util.files import descriptor

    if path is not None and descriptor(path) == 1:  # it gets standard output to itself, so that it can be piped
        path = Path(f"/dev/fd/{os.dup(1)}")
        os.dup2(2, 1)
    if path is not None and (path.is_dir() or script.is_at(path)):
        what = "a folder" if path.is_dir() else "the script, which is never overwritten"
        raise TilescopeError(f"cannot write to {path}: it is {what}")
    return path and path.absolute()


def _check(args: Any) -> int:
    from .commands.check.reporting import Reporter
    from .model.options import Options
    from .toolchain import releases, targets

    script = _script(args)
    options = Options.of_project(script.folder).with_flags(vars(args))
    release, arch = releases.resolve(options.settings.triton), targets.target(options.settings.arch).name
    settings = dataclasses.replace(options.settings, triton=release, arch=arch)
    json, sarif = _destination(options.json, script), _destination(options.sarif, script)
    gate = Reporter(dataclasses.replace(options, json=json, sarif=sarif), args.mode or "read")
    releases.location(release)

    from .model.findings import Unchecked
    from .util.process import lasting

    with lasting():
        from .runner.script import run_script
        from .session.session import Session

    session = Session(settings)
    session.verdict.waivers = gate.waivers(options)
    stop = None
    if args.place is not None:
        from .commands.check.breakpoints import Breakpoint

        stop = Breakpoint(session, args.place, args.program, script)
    elif args.program:
        raise TilescopeError("--program chooses where --break stops, so it needs --break FILE:LINE")

    def publish(whole: bool = True) -> int:
        report = session.report
        if whole:
            gate.sift(report)
        remarks: list[str] = []
        try:
            remarks = gate.close(report, whole)
        finally:
            if stop and (missed := stop.missed()):
                print(f"tilescope: {missed}", file=sys.__stderr__, flush=True)
            print(f"\n{report}", *remarks, sep="\n", file=sys.__stdout__, flush=True)
        return report.exit_status(options.strict)

    try:
        run_script(session, script, args.arguments, publish)
    except KeyboardInterrupt:
        session.verdict.skip(Unchecked("", "interrupted"))
        publish(whole=False)
        raise
    return publish()


def _explain(args: Any) -> int:
    from .commands.explain.command import explain

    script, settings = _script(args), {name: getattr(args, name) for name in ("triton", "arch", "timeout")}
    destination = _destination(args.json, script)
    result = explain(script, args.arguments, limits=_limits(args), **settings)
    if destination is not None:
        result.save(destination)
    print(result.output, result, sep="\n" if result.output else "")
    return result.exit_status()


def _sweep(args: Any) -> int:
    from .commands.sweep.command import sweep

    script = _script(args)
    table, plot = _destination(args.json, script), _destination(args.plot, script)
    axes = {name: getattr(args, name) for name in ("triton", "arch", "num_stages", "num_warps")}
    result = sweep(script, args.arguments, limits=_limits(args), **axes)
    print(result)
    if table is not None:
        result.save(table)
    if plot is not None:
        result.heatmap().save(plot)
    return result.exit_status()


def _reduce(args: Any) -> int:
    from .commands.reduce.command import reduce

    settings = {name: getattr(args, name) for name in ("triton", "arch", "kind", "timeout", "force")}
    script = _script(args)
    print(reduce(script, args.arguments, output=_destination(args.output, script), limits=_limits(args), **settings))
    return 0


def _new(args: Any) -> int:
    from .commands.new.command import new

    settings = {name: getattr(args, name) for name in ("output", "triton", "arch", "force")}
    result = new(_script(args), args.arguments, limits=_limits(args), **settings)
    print(result)
    return result.report.exit_status()


def _verify(args: Any) -> int:
    from .commands.verify import verify

    result = verify(args.notebooks, output=args.output, parameters=dict(args.parameters), timeout=args.timeout)
    print(result)
    return 1 if result.failures else 0


def _record(args: Any) -> int:
    from .commands.record import record

    result = record(args.notebooks, parameters=dict(args.parameters), compile_only=args.compile_only)
    print(result)
    return 1 if result.failures else 0
