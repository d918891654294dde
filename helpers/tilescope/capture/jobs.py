"""Checks a script in a process of its own, so that it cannot disturb the caller, nor one run the next."""

from __future__ import annotations

import json
import math
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..checks.findings import Report, Unchecked
from ..errors import TilescopeError
from ..files import digest, shown, write_atomically
from ..progress import Progress, relay
from ..toolchain import releases, targets
from ..toolchain.process import child, how_it_ended, python_running
from .reading import read_script
from .settings import Settings


@dataclass
class Job:
    report: Report
    output: str = ""
    extras: dict[str, Any] = field(default_factory=dict)  # what each probe gathered
    modules: dict[str, str] = field(default_factory=dict)  # the user's own imported files, and their hashes
    finished: bool = True


def run_job(
    script: Path,
    arguments: Sequence[str],
    settings: Settings,
    probes: Sequence[str] = (),
    deadline: float | None = None,
    cancelled: threading.Event | None = None,
) -> Job:
    """A probe is the name of a module. Its `attach(session, patches)` returns a JSON value that it goes on to fill.

    A job that can be `cancelled` is one of many, whose progress the caller shows.
    """
    read_script(script)
    blank = Report(releases.resolve(settings.triton), targets.target(settings.arch).name)
    releases.location(blank.triton)
    with tempfile.TemporaryDirectory(prefix="tilescope-") as folder:
        answer, log, news = Path(folder, "answer"), Path(folder, "log"), Path(folder, "progress")
        news.touch()
        order = [str(script), list(arguments), settings.to_json(), list(probes), str(answer), str(news)]
        environment = {
            **os.environ,
            "TILESCOPE_QUIET": "1",
            "PYTHONUNBUFFERED": "1",
            "MPLBACKEND": "agg",
            "NO_COLOR": "1",
        }
        environment.pop("FORCE_COLOR", None)
        command = [*python_running(__name__), json.dumps(order)]
        with (
            Progress(f"Checking {shown(script)}", patience=math.inf if cancelled else 3) as progress,
            log.open("wb") as file,
            child(command, stdout=file, stderr=file, env=environment) as process,
        ):
            while process.poll() is None and not (cancelled and cancelled.is_set()):
                if deadline is not None and time.monotonic() > deadline:
                    break
                try:
                    process.wait(0.1)
                except subprocess.TimeoutExpired:
                    progress.advance(0, news.read_text("utf-8", "ignore"))
            status = process.poll()
        output = log.read_text(errors="replace")
        if not answer.exists():
            reason = "the time ran out" if status is None else f"the script's process died: {how_it_ended(status)}"
            blank._skip(Unchecked("", reason))
            return Job(blank, output, finished=False)
        data = json.loads(answer.read_bytes())
    return Job(Report.from_json(data["report"]), output, data["extras"], data["modules"])


def main() -> None:
    import importlib

    from .patching import Patches, is_machinery
    from .script import run_script
    from .session import Session

    script, arguments, settings, probes, answer, news = json.loads(sys.argv[1])
    relay.set(Path(news))
    session = Session(Settings.from_json(settings))

    def publish() -> int:
        files = {getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())}
        own = [Path(file) for file in files if file and "-packages/" not in file and not is_machinery(file)]
        modules = {str(path): digest(path.read_bytes()) for path in own if path.is_file()}
        write_atomically(answer, json.dumps({"report": session.report.to_json(), "extras": extras, "modules": modules}))
        return 0

    with Patches() as patches, session.count_launches():
        extras = {name: importlib.import_module(name).attach(session, patches) for name in probes}
        run_script(session, Path(script), arguments, publish)
    try:
        publish()
    except TilescopeError as error:
        sys.exit(str(error))
