"""Opens pdb inside a kernel, for `check --break`. It runs on copies, before the launch is checked."""

from __future__ import annotations

import ast
import os
import pdb
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from ...debugger.probes import ProbedLaunch, Site, StopExecution, Visit
from ...debugger.variables import when
from ...machine.programs import program_id
from ...model.launch import Launch
from ...runner.subject import Script
from ...session.plugins import Plugin
from ...session.session import Session
from ...toolchain.description import describe
from ...util.errors import TilescopeError


class Breakpoint(Plugin):
    """Opens pdb in each launch that reaches a line."""

    def __init__(self, session: Session, place: str, program: Sequence[int] | None, script: Script) -> None:
        file, _, line = place.rpartition(":")
        if not file or not line.isdecimal():
            raise TilescopeError(f"--break takes FILE:LINE, not {place!r}")
        if program is not None and (len(program) > 3 or min(program) < 0):
            raise TilescopeError("--program takes one to three ids, from 0 up")
        paths = (Path(file), Path(script.folder, file))
        self._file = next((os.path.realpath(path) for path in paths if path.is_file()), file)
        if not os.path.isfile(self._file) and file not in (piece.file for piece in script.pieces):
            raise TilescopeError(f"--break: there is no file {file}")
        self._session, self._place, self._line, self._program = session, place, int(line), program
        self._folder = os.getcwd()  # the script may leave it
        self._debugger = _Debugger()
        self._reasons: dict[str, None] = {}

    def missed(self) -> str | None:
        """Why it never stopped, if so."""
        if self._debugger.stops:
            return None
        return f"--break {self._place} never stopped: " + ("; ".join(self._reasons) or "it is in no launched kernel")

    def on_launch(self, launch: Launch) -> None:
        if self._debugger.mode != "quit":
            try:
                self._debug(launch)
            except (TilescopeError, TypeError) as error:  # the check, which comes next, judges the launch
                self._reasons[str(error)] = None
                if self._debugger.stops:
                    print(f"tilescope: --break leaves this launch of {launch.name}: {error}", file=sys.stderr)

    def _is_file(self, file: str) -> bool:
        return self._file in (file, os.path.realpath(os.path.join(self._folder, file)))

    def _debug(self, launch: Launch) -> None:
        spec = describe(launch)
        spans = [(*spec.sources.files[f["file"]], len(f["source"].splitlines())) for f in spec.functions]
        if not any(self._is_file(file) and start <= self._line < start + size for file, start, size in spans):
            return
        report = self._session.report
        probed = ProbedLaunch(launch, report.triton, report.arch, self._session.settings.limits)
        stops = {p.site for p in probed.probes.values() if p.site.event == "statement" and self._is_file(p.site.file)}
        sites = {site for site in stops if site.line <= self._line <= site.last_line}
        if not sites:
            lines = ", ".join(map(str, sorted({site.line for site in stops})))
            raise TilescopeError(
                f"{launch.name} has no statement there (a branch on a constexpr may leave it out, and a reduction's "
                f"combining function cannot be stopped in); it can stop at lines {lines}"
            )
        program = _first(probed, sites) if self._program is None else probed.number(self._program)
        before = self._debugger.stops
        if program is not None:
            self._debugger.follow(probed, program, sites)
        if self._debugger.stops == before:
            who = "no program" if self._program is None else "the chosen program"
            self._reasons[f"{who} of {launch.name} {'never ' * (self._program is not None)}reached it"] = None


def _first(probed: ProbedLaunch, sites: set[Site]) -> int | None:
    found: list[int] = []

    def hear(visit: Visit) -> None:
        if visit.probe.site in sites:
            found.append(int(visit.programs[0]))
            if not found[-1]:
                raise StopExecution

    def tick(done: int) -> None:
        if done and found:  # the batch has ended, so no earlier program can still come
            raise StopExecution

    try:
        probed.execute(range(probed.programs), hear, tick=tick)
    except TilescopeError:
        if not found:
            raise
    return min(found, default=None)


@dataclass
class _Scope:
    start: Site
    at: Site
    variables: dict[str, Any] = field(default_factory=dict)

    def assign(self, name: str, value: Any) -> None:
        """The items of a tuple come one by one, as `t[0]` and `t[1]`."""
        *path, last = [int(key) if key.isdecimal() else key for key in name.replace("]", "").split("[")]
        holder: Any = self.variables
        for key in path:
            holder = holder.setdefault(key, {})
        holder[last] = value

    def frame(self) -> FrameType:
        """A real frame, with the kernel's file, line and variables, so that pdb's own commands work on it."""
        tree = ast.increment_lineno(ast.parse("__frame__()", mode="eval"), self.at.line - 1)
        code = compile(tree, self.start.file, "eval").replace(co_name=self.start.function)
        scope = {name: _tupled(value) for name, value in self.variables.items()}
        found: FrameType = eval(code, {"np": np, **scope, "__frame__": sys._getframe}, scope)
        return found


def _tupled(value: Any) -> Any:
    return tuple(map(_tupled, value.values())) if isinstance(value, dict) else value


class _Debugger(pdb.Pdb):
    """The machine does the running, so the commands that resume only say where to stop next."""

    def __init__(self) -> None:
        super().__init__(nosigint=True, readrc=False)
        self.mode, self.stops = "continue", 0
        self._scopes: list[_Scope] = []

    def follow(self, probed: ProbedLaunch, program: int, sites: set[Site]) -> None:
        scopes, depth, self.mode = self._scopes, 0, "continue"
        scopes.clear()

        def hear(visit: Visit) -> None:
            nonlocal depth
            site = visit.probe.site
            if site.event == "call":
                # One statement may call several helpers in turn. The caller is the innermost that names this one.
                naming = [i for i, scope in enumerate(scopes) if re.search(rf"\b{site.function}\(", scope.at.code)]
                scopes[naming[-1] + 1 if naming else len(scopes) :] = [_Scope(site, site)]
            while (scopes[-1].start.file, scopes[-1].start.function) != (site.file, site.function):
                scopes.pop()  # a helper has returned
            if site.name:
                scopes[-1].assign(site.name, visit.of(program)[()] if visit.value else visit.probe.constant)
            elif site.event == "statement":
                scopes[-1].at = site
                deepest = {"continue": 0, "step": len(scopes), "next": depth, "return": depth - 1}[self.mode]
                if site in sites or len(scopes) <= deepest:
                    depth = len(scopes)
                    self._stop(
                        f"{probed.launch.name}, {when(program_id(probed.launch.grid, program), visit.iteration)}"
                    )

        probed.execute(range(program, program + 1), hear)

    def _stop(self, heading: str) -> None:
        self.stops += 1
        self.message(f"Stopped in {heading}")
        self.reset()
        with np.errstate(all="warn", under="ignore"):
            self.interaction(self._scopes[-1].frame(), None)
        if self.mode == "quit":
            raise StopExecution

    def get_stack(self, frame: Any, traceback: Any) -> tuple[list[tuple[FrameType, int]], int]:
        return [(scope.frame(), scope.at.line) for scope in self._scopes], len(self._scopes) - 1

    def do_longlist(self, arg: str) -> None:
        """longlist | ll: lists the function up to a few lines past the current one."""
        scope = self._scopes[self.curindex]
        self.do_list(f"{scope.start.line}, {scope.at.line + 5}")

    def do_break(self, arg: str, temporary: Any = False) -> None:
        """Not available: give the line to --break, and go on from there with n and s."""
        self.error("not available in a kernel; use c, n, s, r or q")

    do_ll = do_longlist
    do_b = do_tbreak = do_until = do_unt = do_jump = do_j = do_run = do_restart = do_break

    def set_continue(self) -> None:
        self.mode = "continue"

    def set_step(self) -> None:
        self.mode = "step"

    def set_next(self, frame: FrameType) -> None:
        self.mode = "next"

    def set_return(self, frame: FrameType) -> None:
        self.mode = "return"

    def set_quit(self) -> None:
        self.mode = "quit"

    def do_quit(self, arg: str) -> bool:
        """q(uit): stops no more. The script runs on, and the report follows."""
        self.set_quit()
        return True

    do_q = do_exit = do_EOF = do_quit
