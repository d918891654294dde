"""Implements `%load_ext tilescope`: every cell runs on the mock GPU, and shows what came of its launches."""

from __future__ import annotations

import contextlib
import shlex
from typing import Any

from IPython.core.magic_arguments import MagicArgumentParser

from ..model.options import Limits, Settings, add_flags, flag, options_of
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
    """Spells the options that are not at their defaults as flags. The release and the architecture are said anyway."""
    values = {**vars(settings), **vars(settings.limits), "triton": None, "arch": None}
    changed = (each for each in options_of(Settings, Limits) if values[each.name] != each.default)
    return [flag(each.name) + (f" {values[each.name]}" if each.type is not bool else "") for each in changed]


def _amended(settings: Settings, line: str) -> Settings:
    parser = MagicArgumentParser(prog="%tilescope")
    add_flags(parser.add_argument, options_of(Settings, Limits))
    return settings.updated(vars(parser.parse_args(shlex.split(line, comments=True))))
