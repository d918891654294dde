"""Runs a script as `python script.py` would, or through pytest if it holds only tests, inside a Session."""

from __future__ import annotations

import ast
import atexit
import contextlib
import dataclasses
import importlib
import os
import re
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

import torch

from ..model.findings import COMPILER_KINDS, Unchecked
from ..session.session import Session
from ..session.unchecked_work import cut_short, own_frames, stopped
from ..session.unreached_launches import may_have_launched_more
from ..util import files, isolation
from ..util.callers import is_machinery
from ..util.errors import KernelFailed, TilescopeError, cause_of, is_refusal
from ..util.files import shown, temporary_folder
from ..util.patching import Patches
from .nesting import INSIDE, NestedRun, refuse_inside_a_run
from .subject import Script, ScriptLike, read_script
from .tests import file_for_pytest, holds_only_tests, run_tests

_REFUSED = re.compile(r"cannot be opened|unable to open|readonly database|Permission denied")  # by torch, and SQLite
_LARGE = re.compile(r"^# tilescope: large$", re.MULTILINE)  # a script asks for `--large`


def rerun_script(session: Session, script: Script, arguments: Sequence[str]) -> None:
    """One of many runs in a worker. Each starts from the same files, and from torch's same settings."""
    isolation.reset()
    with Patches() as patches:
        patches.callback(os.chdir, os.getcwd())
        patches.callback(torch.set_default_dtype, torch.get_default_dtype())
        patches.callback(torch.set_grad_enabled, True)
        run_script(session, script, arguments, lambda: 2)


def run_script(session: Session, script: ScriptLike, arguments: Sequence[str], on_hard_exit: Callable[[], int]) -> None:
    """However the script ends, the session's report says so. `on_hard_exit` must publish it, and give the status."""
    refuse_inside_a_run()
    script, report = read_script(script), session.report
    if _LARGE.search(script.text):
        session.settings = dataclasses.replace(session.settings, large=True)
    for piece in script.pieces:
        for line, magic in piece.skipped:
            session.verdict.skip(
                Unchecked("", f"`{magic}` was not run", shown(piece.file), line, "script/magic", magic)
            )
    process, leave = os.getpid(), os._exit

    def hard_exit(status: int) -> None:
        if os.getpid() == process:
            session.shadows.settle()
            session.verdict.skip(Unchecked("", f"the script left through os._exit({status})", rule="script/os-exit"))
            status = on_hard_exit()
            sys.stdout.flush()
        leave(status)

    with Patches() as patches:
        patches.set(sys, "argv", [script.name, *arguments])
        patches.set(sys, "path", [str(script.folder), *sys.path])
        patches.set(sys, "dont_write_bytecode", True)
        patches.set(os, "_exit", hard_exit)
        patches.setenv(INSIDE, "1")
        try:
            with session, _as_a_whole_process(session):
                _run(session, script, arguments)
        except SystemExit as stop:
            if stop.code not in (0, None) and not session.traced("the script", stop):
                session.verdict.skip(
                    stopped(stop, f"the script exited midway, with {stop.code!r}", "script/exited", repr(stop.code))
                )
        except KernelFailed as error:
            if not report.kinds & set(COMPILER_KINDS) and not report.unchecked:
                session.verdict.skip(stopped(error, str(error), "script/kernel-failed", str(error)))
        except NestedRun as error:
            _note_the_rest(session, error)
        except TilescopeError as error:
            session.verdict.skip(stopped(error, f"the script was stopped: {error}", "script/stopped", cause_of(error)))
        except Exception as error:
            _show(error)
            refused = is_refusal(error) and "launch" in report.kinds  # unless a comment silenced it
            if not refused and not session.traced("the script", error):
                entry = cut_short("the script", error)
                hint = isolation.hint() if _may_be_a_refusal(error) else ""
                session.verdict.skip(dataclasses.replace(entry, reason=entry.reason + hint))
    session.require_a_launch("the script")


def run_plainly(script: Script, arguments: Sequence[str]) -> int:
    """Runs a script as Python would, with no session, and gives its exit status."""
    with Patches() as patches:
        patches.set(sys, "argv", [script.name, *arguments])
        patches.set(sys, "path", [str(script.folder), *sys.path])
        try:
            _run(None, script, arguments)
        except SystemExit as stop:
            if isinstance(stop.code, int | None):
                return stop.code or 0
            print(stop.code, file=sys.stderr)
            return 1
        except Exception as error:
            _show(error)
            return 1
    return 0


def _note_the_rest(session: Session, error: NestedRun) -> None:
    """A script or a cell ends where it asks for a run. That loses nothing, unless it had more to launch."""
    if may_have_launched_more(error, set()):
        session.verdict.skip(stopped(error, f"what follows was not run, since {error}", "script/nested-run"))


def _may_be_a_refusal(error: BaseException | None) -> bool:
    """Whether the operating system may have refused a file or a connection."""
    while error is not None and not isinstance(error, OSError) and not _REFUSED.search(str(error)):
        error = error.__context__
    return error is not None


def _run(session: Session | None, script: Script, arguments: Sequence[str]) -> None:
    script.cache_lines()
    if script.node or holds_only_tests(ast.parse(script.text)):
        with temporary_folder() as folder:
            tests = "::".join(filter(None, [str(file_for_pytest(script, folder)), script.node]))
            if session is None:
                sys.exit(importlib.import_module("pytest").main([tests, *arguments]))
            run_tests(session, tests, arguments)
    elif script.module:
        runpy.run_module(script.module, run_name="__main__", alter_sys=True)
    elif script.is_plain_file and files.mirror is None:
        runpy.run_path(str(script.path), run_name="__main__")
    else:
        main, ours = ModuleType("__main__"), sys.modules["__main__"]
        # Beside a copy of the script, what it writes there is not refused.
        vars(main).update(__file__=f"{files.mirror or ''}{script.path}" if script.path else script.name, display=print)
        sys.modules["__main__"] = main
        try:
            for piece in script.pieces:
                try:
                    exec(compile(piece.text, piece.file, "exec", dont_inherit=True), vars(main))
                except NestedRun as error:  # the next cell still runs
                    if session is not None:
                        _note_the_rest(session, error)
        finally:
            sys.modules["__main__"] = ours


@contextlib.contextmanager
def _as_a_whole_process(session: Session) -> Iterator[None]:
    """Python waits for a script's threads and then calls its exit handlers. Both may launch kernels."""
    process, register, unregister = os.getpid(), atexit.register, atexit.unregister
    handlers: list[tuple[Any, Any, Any]] = []

    def note(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        file = sys._getframe(1).f_code.co_filename
        if is_machinery(file) or "-packages/" in file:  # a library's clean-up, which we may still depend on
            return register(function, *args, **kwargs)
        handlers.append((function, args, kwargs))
        return function

    def forget(function: Any) -> None:
        handlers[:] = [handler for handler in handlers if handler[0] != function]
        unregister(function)

    ending: BaseException | None = None
    with Patches() as patches:
        patches.set(atexit, "register", note)
        patches.set(atexit, "unregister", forget)
        try:
            yield
        except (Exception, SystemExit) as error:
            ending = error
        if os.getpid() != process:
            _leave_the_fork(ending)
        session.threads.wait()
        while handlers:
            function, args, kwargs = handlers.pop()
            try:
                function(*args, **kwargs)
            except Exception as error:
                _show(error)
                session.ended_by("an exit handler", error)
    if ending is not None:
        raise ending


def _leave_the_fork(ending: BaseException | None) -> None:
    """The child of an `os.fork` has come to the script's end. The report is its parent's to give."""
    if isinstance(ending, Exception):
        _show(ending)
    status = ending.code if isinstance(ending, SystemExit) else ending
    sys.stdout.flush()
    os._exit(status if isinstance(status, int) else int(status is not None))


def _show(error: BaseException) -> None:
    """The script's own traceback, as Python would have shown it, without our frames."""
    frames = [(shown(frame.filename), frame.lineno, frame.name, frame.line) for frame in own_frames(error)]
    lines = [*traceback.format_list(frames), *traceback.format_exception_only(error)]  # type: ignore[arg-type]
    sys.stdout.flush()
    print("The script raised:\n" + "".join(lines), end="", file=sys.stderr)
