"""`%load_ext tilescope`: every cell runs on the pretended GPU, and shows what came of its launches."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import shlex
from typing import Any

from IPython.core.magic_arguments import MagicArgumentParser

from ..model.limits import Limits, flag
from ..model.settings import Settings
from ..util.ipython import show
from .device import SHARED
from .session import Session

_loaded = contextlib.ExitStack()


def load(shell: Any) -> None:
    with contextlib.ExitStack() as stack:
        stack.enter_context(SHARED.watched())
        cells = _Cells()
        stack.callback(cells.close)
        for event, handler in (("pre_run_cell", cells.begin), ("post_run_cell", cells.end)):
            shell.events.register(event, handler)
            stack.callback(shell.events.unregister, event, handler)
        shell.register_magic_function(cells.configure, "line", "tilescope")
        stack.callback(shell.magics_manager.magics["line"].pop, "tilescope")
        _loaded.push(stack.pop_all())


def unload() -> None:
    _loaded.close()


class _Cells:
    def __init__(self) -> None:
        self.session = Session(Settings(), SHARED, resident=True).__enter__()
        self.begin()

    def begin(self, _: object = None) -> None:
        self.session.count_launches()

    def end(self, result: Any = None) -> None:
        self.session.progress.close()
        error = getattr(result, "error_in_exec", None)
        if error is not None and self.session.report.launches:
            self.session.ended_by("the cell", error)
        elif error is not None:  # it may have compared an earlier cell's results
            self.session.traced("the cell", error)
        report = self.session.take_report(settle=True, ending=error)
        if report.launches or report.findings or report.unchecked:
            show(report)

    def close(self) -> None:
        try:
            self.end()
        finally:
            self.session.__exit__()

    def configure(self, line: str) -> None:
        """%tilescope [--triton V] [--arch A] [--[no-]all-configs] [--[no-]large] [--max-trips N] ...

        Sets options from here on, and says which are in force. The limits are those of `tilescope check`.
        """
        session = Session(_amended(self.session.settings, line), SHARED, resident=True)  # may refuse them
        session.placement.default = self.session.placement.default
        self.close()
        self.session = session.__enter__()
        self.begin()
        build = f"Triton {session.report.triton} for {session.report.arch}"
        print(f"tilescope: checking with {build}", *_changed(session.settings), sep=", ")


def _changed(settings: Settings) -> list[str]:
    """The options that are not at their defaults."""
    words = ["every autotune config"] * settings.all_configs + ["--large"] * settings.large
    defaults = {"compiler": Settings.compiler, **dataclasses.asdict(Limits())}
    values = {"compiler": settings.compiler, **dataclasses.asdict(settings.limits)}
    return words + [f"{flag(name)} {value}" for name, value in values.items() if value != defaults[name]]


def _amended(settings: Settings, line: str) -> Settings:
    parser = MagicArgumentParser(prog="%tilescope")
    parser.add_argument("--triton", default=settings.triton)
    parser.add_argument("--arch", default=settings.arch)
    parser.add_argument("--all-configs", action=argparse.BooleanOptionalAction, default=settings.all_configs)
    parser.add_argument("--large", action=argparse.BooleanOptionalAction, default=settings.large)
    parser.add_argument("--compiler", default=settings.compiler)
    limits = dataclasses.asdict(settings.limits)
    for name, value in limits.items():
        parser.add_argument(flag(name), type=int, default=value)
    given = parser.parse_args(shlex.split(line, comments=True))
    return Settings(
        given.triton,
        given.arch,
        given.all_configs,
        Limits(**{name: getattr(given, name) for name in limits}),
        large=given.large,
        compiler=given.compiler,
    )
